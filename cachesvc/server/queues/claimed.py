"""Refuses the writes of a worker whose claim has ended."""

import contextlib
from urllib.parse import unquote

from starlette.types import Message, Scope

from cachesvc.kube.paths import Target
from cachesvc.queues.queues import Queues
from cachesvc.server import cache_status
from cachesvc.server.http.exchange import Exchange
from cachesvc.server.proxy.writes import Writes
from cachesvc.server.queues.workers import CLAIM_ENDED

PREFIX = b"/cachesvc/claimed/"

_HEADER = b"cachesvc-claim"


class _ClaimEndedError(Exception):
    pass


def with_prefix_as_header(scope: Scope) -> Scope:
    """The prefix is for clients such as kubectl, which take a server's URL but no header."""
    claim_id, _, rest = scope["raw_path"].removeprefix(PREFIX).partition(b"/")
    path, headers = b"/" + rest, [*scope["headers"], (_HEADER, claim_id)]
    return {**scope, "raw_path": path, "path": unquote(path.decode("latin-1")), "headers": headers}


class ClaimedWrites:
    def __init__(self, writes: Writes, queues: Queues) -> None:
        self._writes = writes
        self._queues = queues

    async def serve(self, exchange: Exchange, target: Target | None) -> None:
        if (header := exchange.headers.get(_HEADER)) is None:
            with self._queues.unclaimed_writes:
                await self._writes.serve(exchange, target)
            return
        exchange.scope["headers"] = [each for each in exchange.scope["headers"] if each[0] != _HEADER]
        claim_ids, receive, send = header.decode("latin-1"), exchange.receive, exchange.send
        in_flight = contextlib.ExitStack()

        async def receive_then_check() -> Message:
            """Claims count once the body is whole, or a slow upload could outlast the check."""
            message = await receive()
            if message["type"] == "http.request" and not message.get("more_body"):
                exchange.receive = receive
                self._hold_keys(claim_ids, in_flight)
            return message

        async def release_then_send(message: Message) -> None:
            """The write is over once it has an answer, which a stalled worker may never finish reading."""
            in_flight.close()
            await send(message)

        exchange.send = release_then_send
        try:
            with in_flight:
                if _declares_no_body(exchange):
                    self._hold_keys(claim_ids, in_flight)
                else:
                    exchange.receive = receive_then_check
                await self._writes.serve(exchange, target)
        except _ClaimEndedError:
            await exchange.refuse(CLAIM_ENDED, [cache_status.REFUSED])

    def _hold_keys(self, claim_ids: str, in_flight: contextlib.ExitStack) -> None:
        """A write that names several claims needs them all."""
        for claim_id in claim_ids.split(","):
            if (found := self._queues.find_claim(claim_id.strip())) is None:
                raise _ClaimEndedError
            queue, claim = found
            queue.claims.begin_write(claim)
            in_flight.callback(queue.claims.end_write, claim)


def _declares_no_body(exchange: Exchange) -> bool:
    """Such a request is sent on without a call to `receive`."""
    length = exchange.headers.get(b"content-length")
    return length is not None and int(length) == 0
