"""Refuses the writes of a worker whose claim has ended."""

import contextlib

from cachesvc.kube import Resource
from cachesvc.kube.paths import Target
from cachesvc.kube.status import Status
from cachesvc.queues.queues import Queues
from cachesvc.server.http.messages import RefusedError, Reply
from cachesvc.server.http.request import ClientRequest
from cachesvc.server.proxy.writes import Writes
from cachesvc.server.queues.workers import CLAIM_ENDED
from cachesvc.store import StoredObject


class ClaimedWrites:
    def __init__(self, writes: Writes, queues: Queues) -> None:
        self._writes = writes
        self._queues = queues

    async def serve(self, request: ClientRequest, target: Target | None) -> Reply | None:
        if not (claim_ids := request.claim_ids):
            with self._queues.unclaimed_writes:
                return await self._writes.serve(request, target)
        with contextlib.ExitStack() as in_flight:
            claims = _HeldClaims(self._queues, claim_ids, in_flight)
            return await self._writes.serve(request, target, claims)

    def check_tunnel(self, request: ClientRequest) -> None:
        """Only its opening is checked: a tunnel may stay open for hours, and holds no key back."""
        if not all(map(self._queues.find_claim, request.claim_ids)):
            raise RefusedError(CLAIM_ENDED)


class _HeldClaims:
    """Keeps the claims' keys from other workers while the write is in flight. It needs every claim."""

    def __init__(self, queues: Queues, claim_ids: list[str], in_flight: contextlib.ExitStack) -> None:
        self._queues = queues
        self._claim_ids = claim_ids
        self._in_flight = in_flight

    def before_sending(self) -> Status | None:
        for claim_id in self._claim_ids:
            if (found := self._queues.find_claim(claim_id)) is None:
                self._in_flight.close()
                return CLAIM_ENDED
            queue, claim = found
            queue.claims.begin_write(claim)
            self._in_flight.callback(queue.claims.end_write, claim)
        return None

    def hears(self, resource: Resource, stored: StoredObject) -> bool:
        claims = filter(None, map(self._queues.find_claim, self._claim_ids))
        return any(queue.hears(claim, resource, stored) for queue, claim in claims)

    def before_answering(self) -> None:
        self._in_flight.close()
