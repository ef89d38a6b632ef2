"""Passes exec, attach, portforward and proxy through, whatever protocol they switch to."""

import asyncio
import contextlib

from cachesvc.kube import Read, Reason
from cachesvc.server import cache_status
from cachesvc.server.guards import BEARER_PROTOCOL
from cachesvc.server.http.messages import Reply
from cachesvc.server.http.request import ClientRequest
from cachesvc.server.proxy import relay
from cachesvc.server.proxy.writes import MAX_BODY, status_of_failure
from cachesvc.server.stats import ReadStats
from cachesvc.upstream.client import Response, Upstream
from cachesvc.upstream.errors import UnreachableError


class Tunnels:
    """None of these changes an object, so they raise no fence and need no `allowWrites`."""

    def __init__(self, upstream: Upstream, stats: ReadStats) -> None:
        self._upstream = upstream
        self._stats = stats

    async def serve(self, request: ClientRequest, read: Read | None) -> Reply | None:
        body = await request.read_body(MAX_BODY)
        if read:
            self._stats.count_other(request, read, Reason.SUBRESOURCE, exists=False, is_forwarded=True)
        else:
            self._stats.other_requests += 1
        mark = cache_status.forwarded(Reason.SUBRESOURCE) if read else cache_status.FORWARDED_WRITE
        forwarded = relay.upstream_request(request, request.raw_query, False, body)
        if request.upgrade:
            forwarded.headers = [*forwarded.headers, *_upgrade_headers(request)]
            forwarded.asks_upgrade = True
        try:
            async with self._upstream.open(forwarded) as response:
                if response.status != 101:
                    return await relay.pass_on(request, response, mark)
                switch = [
                    (b"connection", b"Upgrade"),
                    (b"upgrade", response.header("Upgrade").encode("latin-1")),
                ]
                request.start(101, [*switch, *relay.downstream_headers(response, mark)])
                request.outlives_client = True  # What it has sent still goes up.
                await _join(request, response)
                return None
        except UnreachableError as error:
            return request.refusal(status_of_failure("the tunnel's request", error), mark)


def _upgrade_headers(request: ClientRequest) -> list[tuple[str, str]]:
    """These are otherwise for one hop alone."""
    handshake = [line for line in request.headers.lines() if line[0].startswith(b"sec-websocket-")]
    handshake = [line for line in handshake if line[0] != b"sec-websocket-protocol"]
    # The apiserver would hand a token that it has not used on to the pod.
    offered = map(bytes.strip, request.headers.get(b"sec-websocket-protocol").split(b","))
    if protocols := b", ".join(each for each in offered if not each.startswith(BEARER_PROTOCOL)):
        handshake.append((b"sec-websocket-protocol", protocols))
    handshake += [(b"connection", b"Upgrade"), (b"upgrade", request.headers.get(b"upgrade"))]
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in handshake]


async def _join(request: ClientRequest, far: Response) -> None:
    """Until either side closes. Each is read only as fast as the other takes it."""

    async def send_up() -> None:
        with contextlib.suppress(UnreachableError):
            while data := await request.read():
                await far.send(data)
            downward.cancel()

    async def send_down() -> None:
        with contextlib.suppress(UnreachableError):
            while data := await far.next_chunk(timeout=None):
                request.write(data)
                await request.connection.drain()

    upward, downward = asyncio.create_task(send_up()), asyncio.create_task(send_down())
    try:
        await asyncio.wait([downward])
    finally:
        upward.cancel()
        downward.cancel()
