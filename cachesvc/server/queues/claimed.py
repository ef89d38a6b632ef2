"""Writes under a claim, by its worker or by the sidecar. None is sent once the claim has ended."""

import contextlib
from typing import NamedTuple

from cachesvc.kube import Resource
from cachesvc.kube.negotiation import JSON
from cachesvc.kube.paths import Target
from cachesvc.kube.status import Status
from cachesvc.queues.claims import Claim, ClaimedWrite, Claims
from cachesvc.queues.queues import Queues
from cachesvc.queues.writing.finisher import CLAIM_ENDED
from cachesvc.queues.writing.requests import OwnWrite, path_of
from cachesvc.server.http.messages import RefusedError, Reply
from cachesvc.server.http.request import ClientRequest
from cachesvc.server.proxy.writes import Writes
from cachesvc.server.stats import ReadStats
from cachesvc.store import StoredObject
from cachesvc.upstream.client import Purpose, Upstream
from cachesvc.upstream.errors import ApiError, UnreachableError


class ClaimedWrites:
    def __init__(self, writes: Writes, queues: Queues, upstream: Upstream, stats: ReadStats) -> None:
        self._writes = writes
        self._upstream = upstream
        self._stats = stats
        self._queues = queues

    async def serve(self, request: ClientRequest, target: Target | None) -> Reply | None:
        if not (claim_ids := request.claim_ids):
            with self._queues.unclaimed_writes:
                return await self._writes.serve(request, target)
        with contextlib.closing(_HeldClaims(self._queues, claim_ids, request.method, target)) as claims:
            return await self._writes.serve(request, target, claims)

    async def send(self, claim_id: str, write: OwnWrite) -> bytes | Status:
        """It counts as the worker's."""
        self._stats.count_write(write.method, path_of(write.target))
        with contextlib.closing(_HeldClaims(self._queues, [claim_id], write.method, write.target)) as claims:
            return await self._writes.send(write, claims)

    async def read_live(self, target: Target) -> bytes | Status:
        try:
            return await self._upstream.fetch(Purpose.CONFIRM, path_of(target), JSON)
        except ApiError as error:
            return error.status
        except UnreachableError as error:
            return Status(503, str(error))

    def check_tunnel(self, request: ClientRequest) -> None:
        """Only its opening is checked: a tunnel may stay open for hours, and holds no key back."""
        if not all(map(self._queues.find_claim, request.claim_ids)):
            raise RefusedError(CLAIM_ENDED)


class UnderClaim(NamedTuple):
    """The apiserver, as the sidecar reaches it for one claim."""

    writes: ClaimedWrites
    claim_id: str

    async def write(self, write: OwnWrite) -> bytes | Status:
        return await self.writes.send(self.claim_id, write)

    async def read(self, target: Target) -> bytes | Status:
        return await self.writes.read_live(target)


class _HeldClaims:
    """Keeps the claims' keys from other workers while the write is in flight. It needs every claim."""

    def __init__(self, queues: Queues, claim_ids: list[str], method: str, target: Target | None) -> None:
        self._queues = queues
        self._claim_ids = claim_ids
        self._method = method
        self._target = target
        self._held: list[tuple[Claims, Claim]] = []

    def before_sending(self) -> Status | None:
        for claim_id in self._claim_ids:
            if (found := self._queues.find_claim(claim_id)) is None:
                self.close()
                return CLAIM_ENDED
            queue, claim = found
            queue.claims.begin_write(claim)
            self._held.append((queue.claims, claim))
        return None

    def hears(self, resource: Resource, stored: StoredObject) -> bool:
        claims = filter(None, map(self._queues.find_claim, self._claim_ids))
        return any(queue.triggers.hears(claim.key, resource, stored) for queue, claim in claims)

    def before_answering(self, code: int | None) -> None:
        self.close(ClaimedWrite(self._method, self._target, code))

    def close(self, sent: ClaimedWrite | None = None) -> None:
        while self._held:
            claims, claim = self._held.pop()
            claims.end_write(claim, sent)
