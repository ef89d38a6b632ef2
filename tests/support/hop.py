"""A faulty hop between the sidecar and the real apiserver."""

import asyncio
import contextlib
import ssl
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web
from yarl import URL

_NOT_COPIED = {"host", "connection", "content-length", "transfer-encoding"}
# The hop must pass whatever the apiserver takes or sends.
_LIMITS = {"max_line_size": 10 << 20, "max_field_size": 10 << 20, "max_headers": 1 << 16}


@dataclass
class Seen:
    method: str
    path: str
    query: dict
    headers: dict
    at: float = field(default_factory=time.monotonic)
    open: bool = True
    # Set by Hop.cut, Hop.end and Hop.silence.
    fate: str | None = None
    last_words: bytes = b""
    # The client's address and port, which tell one connection from another.
    peer: tuple | None = None

    @property
    def is_watch(self):
        return self.query.get("watch") in ("1", "true")

    @property
    def from_sidecar(self):
        """Made by the sidecar itself, not forwarded for a client."""
        return self.headers.get("User-Agent", "").startswith("cachesvc/")


def informer_watch(seen):
    return seen.is_watch and seen.from_sidecar


@dataclass(eq=False)
class Rule:
    """What happens to the requests that `when` picks. Its fields may be changed while they run."""

    when: Callable[[Seen], bool]
    times: float = float("inf")
    # Seconds before the request goes on.
    delay: float = 0
    # (code, headers, body) to answer with, in the apiserver's place.
    answer: tuple | None = None
    # Takes and returns the query's parameters.
    rewrite_query: Callable[[dict], dict] | None = None
    # The apiserver gets the request, and its response is lost.
    lose_response: bool = False
    # Seconds by which the response's head, and each piece of its body, are late.
    response_delay: float = 0
    lag: float = 0
    # While true, the body waits at the hop.
    held: bool = False
    # Takes each line of a watch, or another response's whole body, and returns the bytes to send.
    edit: Callable[[bytes], bytes] | None = None
    # Sends the body in pieces of this many bytes.
    split: int = 0
    # Cuts the connection after this many bytes of the body.
    cut_after: float = float("inf")


class Hop:
    """Plain HTTP on loopback, unless given a `tls` context. The first rule that matches applies."""

    def __init__(self, cluster, host="127.0.0.1", port=0, tls=None, prefix=""):
        self.cluster = cluster
        self.requests = []
        self.rules = []
        self._host, self._port, self._tls, self._prefix = host, port, tls, prefix
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    @property
    def url(self):
        host = f"[{self._host}]" if ":" in self._host else self._host
        return f"{'https' if self._tls else 'http'}://{host}:{self._port}{self._prefix}"

    def kubeconfig(self, path, token=None):
        return self.cluster.write_kubeconfig(path, self.url, {"token": token or self.cluster.token})

    def on(self, when, **behaviour):
        self.rules.append(rule := Rule(when, **behaviour))
        return rule

    def cut(self, when=informer_watch):
        self._doom(when, "cut")

    def end(self, when=informer_watch, last_words=b""):
        """Closes matching open responses cleanly, after sending `last_words`."""
        self._doom(when, "end", last_words)

    def silence(self, when=informer_watch):
        """Matching open responses stay open, and deliver nothing more."""
        self._doom(when, "silence")

    def go_down(self):
        """Cuts everything and refuses connections."""
        self._call(self._site.stop())
        self._call(self._drop_connections())

    def come_up(self):
        self._call(self._listen())

    def __enter__(self):
        self._thread.start()
        self._call(self._start())
        return self

    def __exit__(self, *_):
        self._call(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _call(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(30)

    def _doom(self, when, fate, last_words=b""):
        for seen in list(self.requests):
            if seen.open and when(seen):
                seen.last_words, seen.fate = last_words, fate

    async def _start(self):
        trust = ssl.create_default_context(cafile=self.cluster.ca_file)
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=trust),
            timeout=aiohttp.ClientTimeout(total=None),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            **_LIMITS,
        )
        server = web.Server(self._handle, handler_cancellation=True, access_log=None, **_LIMITS)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await self._listen()

    async def _listen(self):
        self._site = web.TCPSite(self._runner, self._host, self._port, ssl_context=self._tls)
        await self._site.start()
        self._port = self._runner.addresses[0][1]

    async def _drop_connections(self):
        for connection in self._runner.server.connections:
            if connection.transport:
                connection.transport.abort()

    async def _stop(self):
        await self._drop_connections()
        await self._runner.cleanup()
        await self._session.close()

    async def _handle(self, request):
        seen = Seen(request.method, request.path, dict(request.query), dict(request.headers))
        seen.peer = request.transport and request.transport.get_extra_info("peername")
        self.requests.append(seen)
        rule = next((r for r in list(self.rules) if r.times > 0 and r.when(seen)), None) or Rule(bool)
        rule.times -= 1
        try:
            body = await request.content.read()
            await asyncio.sleep(rule.delay)
            if rule.answer:
                code, headers, content = rule.answer
                return web.Response(
                    status=code, headers={"Content-Type": "application/json"} | headers, body=content
                )
            return await self._forward(request, body, seen, rule)
        except (aiohttp.ClientError, ConnectionError):
            if request.transport:
                request.transport.close()
            raise asyncio.CancelledError from None
        finally:
            seen.open = False

    async def _forward(self, request, body, seen, rule):
        if not request.raw_path.startswith(f"{self._prefix}/"):
            return web.Response(status=404)
        url = URL(self.cluster.url + request.raw_path.removeprefix(self._prefix), encoded=True)
        if rule.rewrite_query:
            url = url.with_query(rule.rewrite_query(dict(seen.query)))
        options = {"headers": _copied(request.headers), "data": body or None, "allow_redirects": False}
        async with self._session.request(request.method, url, **options) as upstream:
            if rule.lose_response:
                raise ConnectionResetError
            await asyncio.sleep(rule.response_delay)
            response = web.StreamResponse(status=upstream.status, headers=_copied(upstream.headers))
            await response.prepare(request)
            pieces = asyncio.Queue()
            reader = asyncio.create_task(_collect(upstream, seen.is_watch, pieces))
            try:
                await _deliver(pieces, response, seen, rule)
            finally:
                reader.cancel()
            return response


def _copied(headers):
    return [(name, value) for name, value in headers.items() if name.lower() not in _NOT_COPIED]


async def _collect(upstream, by_line, pieces):
    """Queues each piece with its time of arrival, then how the body ended."""
    ending, pending = "cut", b""
    with contextlib.suppress(aiohttp.ClientError):
        while chunk := await upstream.content.readany():
            pending += chunk
            if by_line:
                *lines, pending = pending.split(b"\n")
                for line in lines:
                    pieces.put_nowait((time.monotonic(), line + b"\n"))
        if pending:
            pieces.put_nowait((time.monotonic(), pending))
        ending = "end"
    pieces.put_nowait((time.monotonic(), ending))


async def _deliver(pieces, response, seen, rule):
    sent, waiting = 0, None
    while seen.fate != "end":
        if seen.fate == "cut":
            raise ConnectionResetError
        if waiting is None:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0.02):
                    waiting = await pieces.get()
            continue
        arrived, piece = waiting
        early = arrived + rule.lag - time.monotonic()
        if rule.held or seen.fate or early > 0:
            await asyncio.sleep(min(early, 0.02) if early > 0 else 0.005)
            continue
        waiting = None
        if isinstance(piece, str):
            seen.fate = piece
            continue
        piece = rule.edit(piece) if rule.edit else piece
        if sent + len(piece) > rule.cut_after:
            piece, seen.fate = piece[: int(rule.cut_after) - sent], "cut"
        sent += len(piece)
        step = rule.split or len(piece) or 1
        for start in range(0, len(piece), step):
            await response.write(piece[start : start + step])
            await asyncio.sleep(0)
    if seen.last_words:
        await response.write(seen.last_words)
