"""Refuses the writes of a worker whose claim has ended."""

import contextlib
from urllib.parse import unquote

from starlette.types import Scope

from cachesvc.kube.paths import Target
from cachesvc.kube.status import Status
from cachesvc.queues.queues import Queues
from cachesvc.server.http import prefixes
from cachesvc.server.http.exchange import Exchange
from cachesvc.server.proxy.writes import Writes
from cachesvc.server.queues.workers import CLAIM_ENDED


def with_prefix_as_header(scope: Scope) -> Scope:
    claim_id, path = prefixes.split_claim(scope["raw_path"])
    headers = [*scope["headers"], (prefixes.CLAIM_HEADER, claim_id)]
    return {**scope, "raw_path": path, "path": unquote(path.decode("latin-1")), "headers": headers}


class ClaimedWrites:
    def __init__(self, writes: Writes, queues: Queues) -> None:
        self._writes = writes
        self._queues = queues

    async def serve(self, exchange: Exchange, target: Target | None) -> None:
        if not (claim_ids := _take_claim_ids(exchange)):
            with self._queues.unclaimed_writes:
                await self._writes.serve(exchange, target)
            return
        with contextlib.ExitStack() as in_flight:
            claims = _HeldClaims(self._queues, claim_ids, in_flight)
            await self._writes.serve(exchange, target, claims)

    def refusal_of_tunnel(self, exchange: Exchange) -> Status | None:
        """Only its opening is checked: a tunnel may stay open for hours, and holds no key back."""
        return None if all(map(self._queues.find_claim, _take_claim_ids(exchange))) else CLAIM_ENDED


def _take_claim_ids(exchange: Exchange) -> list[str]:
    if (header := exchange.headers.get(prefixes.CLAIM_HEADER)) is None:
        return []
    exchange.scope["headers"] = [
        each for each in exchange.scope["headers"] if each[0] != prefixes.CLAIM_HEADER
    ]
    return [each.strip() for each in header.decode("latin-1").split(",")]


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

    def before_answering(self) -> None:
        self._in_flight.close()
