"""Passes exec, attach, portforward and proxy through, whatever protocol they switch to."""

import asyncio
import contextlib
from dataclasses import replace

from cachesvc.kube import Read, Reason, Status
from cachesvc.server import cache_status
from cachesvc.server.guards import BEARER_PROTOCOL
from cachesvc.server.http.exchange import PIPE, Exchange, TooLargeError
from cachesvc.server.http.pipe import Pipe
from cachesvc.server.http.wrappers import log_switch
from cachesvc.server.proxy import relay, streaming
from cachesvc.server.proxy.writes import MAX_BODY, status_of_failure
from cachesvc.server.stats import ReadStats
from cachesvc.upstream.client import Request, Response, Upstream
from cachesvc.upstream.errors import UnreachableError


class Tunnels:
    """None of these changes an object, so they raise no fence and need no `allowWrites`."""

    def __init__(self, upstream: Upstream, stats: ReadStats) -> None:
        self._upstream = upstream
        self._stats = stats

    async def serve(self, exchange: Exchange, read: Read | None) -> None:
        pipe: Pipe | None = exchange.scope.get(PIPE)
        try:
            body = b"" if pipe else await exchange.body(MAX_BODY)
        except TooLargeError:
            status = Status(413, f"a request's body may be {MAX_BODY >> 20} MiB at most")
            await exchange.refuse(status, [cache_status.REFUSED])
            return
        if read:
            self._stats.count_other(exchange, read, Reason.SUBRESOURCE, exists=False, is_forwarded=True)
        mark = cache_status.forwarded(Reason.SUBRESOURCE) if read else cache_status.FORWARDED_WRITE
        request = relay.upstream_request(exchange, exchange.raw_query, False, body)
        if pipe:
            await self._forward(exchange, _with_upgrade(request, exchange), mark, pipe)
        else:
            await exchange.while_connected(self._forward(exchange, request, mark, None))

    async def _forward(
        self, exchange: Exchange, request: Request, mark: tuple[bytes, bytes], pipe: Pipe | None
    ) -> None:
        try:
            async with self._upstream.open(request) as response:
                headers = relay.downstream_headers(response, mark)
                if pipe and response.status == 101:
                    protocol = response.header("Upgrade").encode("latin-1")
                    pipe.accept([(b"connection", b"Upgrade"), (b"upgrade", protocol), *headers])
                    log_switch(exchange.scope, mark[1])
                    await _join(exchange, pipe, response)
                else:
                    await exchange.while_connected(streaming.stream(exchange, response, headers, [], None))
        except UnreachableError as error:
            await exchange.refuse(status_of_failure("the tunnel's request", error), [mark])


def _with_upgrade(request: Request, exchange: Exchange) -> Request:
    """Puts back the headers that are otherwise for one hop alone."""
    handshake = {
        name: value for name, value in exchange.headers.items() if name.startswith(b"sec-websocket-")
    }
    # The apiserver would hand a token that it has not used on to the pod.
    offered = map(bytes.strip, handshake.pop(b"sec-websocket-protocol", b"").split(b","))
    if protocols := b", ".join(each for each in offered if not each.startswith(BEARER_PROTOCOL)):
        handshake[b"sec-websocket-protocol"] = protocols
    handshake |= {b"connection": b"Upgrade", b"upgrade": exchange.headers[b"upgrade"]}
    added = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in handshake.items()]
    return replace(request, headers=[*request.headers, *added])


async def _join(exchange: Exchange, pipe: Pipe, far: Response) -> None:
    """Until either side closes. Each is read only as fast as the other takes it."""

    async def send_up() -> None:
        with contextlib.suppress(UnreachableError):
            while data := await pipe.read():
                await far.send(data)
            downward.cancel()

    async def send_down() -> None:
        with contextlib.suppress(UnreachableError):
            while data := await far.next_chunk(timeout=None):
                pipe.write(data)
                await exchange.connection.drain()

    upward, downward = asyncio.create_task(send_up()), asyncio.create_task(send_down())
    try:
        await asyncio.wait([downward])
    finally:
        upward.cancel()
        downward.cancel()
        pipe.close()
