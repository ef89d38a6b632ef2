"""The one module that knows uvicorn. It adds limits on the head and on stalls, and quicker ways to write."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any

import httptools
import uvicorn
import websockets.http11
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle
from uvicorn.protocols.utils import ClientDisconnected
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from cachesvc.kube import Status
from cachesvc.server.http.exchange import CONNECTION, DisconnectedError, Headers
from cachesvc.server.http.sockets import BACKLOG

MAX_HEAD = 64 << 10
# A client that takes nothing for this long would pin its snapshot for ever.
_STALL_SECONDS = 120.0
# Closing with unread input would reset the connection before the client has read the refusal.
_LINGER_SECONDS = 1.0
_EXPOSED_IDLE_SECONDS = 10.0
_EXPOSED_CONNECTIONS = 100
_HEAD_TOO_LARGE = Status(431, f"a request's line and headers may be {MAX_HEAD >> 10} KiB at most")

# A handshake is parsed twice, and the second parser has lower limits of its own.
websockets.http11.MAX_LINE_LENGTH = websockets.http11.MAX_NUM_HEADERS = MAX_HEAD


class _Connection(asyncio.Protocol):
    transport: asyncio.Transport
    loop: asyncio.AbstractEventLoop
    _stall: asyncio.TimerHandle | None = None

    def abort(self) -> None:
        self.transport.abort()

    async def cut(self) -> None:
        self.abort()
        # uvicorn logs an error for a response left open, unless it has seen the connection close.
        await asyncio.sleep(0.01)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._stall = self.loop.call_later(_STALL_SECONDS, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._stall:
            self._stall.cancel()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._stall:
            self._stall.cancel()


class WebSocketProtocol(_Connection, WebSocketsSansIOProtocol):
    async def run_asgi(self) -> None:
        self.scope["headers"] = [(name.lower(), value) for name, value in self.scope["headers"]]
        self.scope[CONNECTION] = self  # type: ignore[literal-required]
        await super().run_asgi()

    async def send(self, message: Any) -> None:
        try:
            await super().send(message)
        except ClientDisconnected:
            raise DisconnectedError from None

    def try_write_chunk(self, chunk: bytes) -> bool:
        return False

    def try_respond(self, code: int, headers: Headers, body: bytes) -> bool:
        return False

    def send_receive_event_to_app(self) -> None:
        """A watch has no use for its client's messages."""
        self.frames = []


class HttpProtocol(_Connection, HttpToolsProtocol):
    _longest_pipeline = 1024
    _refused = False
    _in_head = True
    # Since the parser last finished a head or gave a piece of body: what it may be holding.
    _undelivered = 0
    # The request being answered. uvicorn's own `cycle` is the newest, which may be queued behind it.
    _running: RequestResponseCycle | None = None

    def _is_writable(self) -> bool:
        return not (self.flow.write_paused or self._refused or self.transport.is_closing())

    def try_write_chunk(self, chunk: bytes) -> bool:
        if (writable := self._is_writable()) and chunk:
            self.transport.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        return writable

    def try_respond(self, code: int, headers: Headers, body: bytes) -> bool:
        """Through ASGI the head and the body are a system call each, which is a third of a hit's cost."""
        cycle = self._running
        if not (cycle and cycle.keep_alive and self._is_writable()):
            return False
        if (method := cycle.scope["method"]) != "GET" and (method == "HEAD" or cycle.more_body):
            return False
        fields = b"\r\n".join(map(b": ".join, cycle.default_headers + headers))
        self.transport.write(b"".join((STATUS_LINE[code], fields, b"\r\n\r\n", body)))
        cycle.response_started = cycle.response_complete = True
        cycle.message_event.set()
        self.on_response_complete()
        return True

    def data_received(self, data: bytes) -> None:
        while data and not self._refused:
            self._undelivered += len(data)
            try:
                self.parser.feed_data(data)
                data = b""
            except httptools.HttpParserUpgrade as upgrade:
                data = self._upgrade(data[upgrade.args[0] :])
            except httptools.HttpParserError:
                self._refuse(Status(400, "this is not a valid HTTP/1.1 request"))
        if self._undelivered > MAX_HEAD:
            self._refuse(_HEAD_TOO_LARGE)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._abandon_requests()

    def on_response_complete(self) -> None:
        """Unlike uvicorn's, this never times an idle connection out: a write could race with that close."""
        if not self.transport.is_closing():
            self.flow.resume_reading()
            if self.pipeline:
                self._start_asgi_task(*self.pipeline.pop())

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        super()._start_asgi_task(cycle, app)

    def on_header(self, name: bytes, value: bytes) -> None:
        # A trailer would join the headers after the guards have seen them.
        if self._in_head:
            super().on_header(name, value)

    def on_body(self, body: bytes) -> None:
        self._undelivered = 0
        super().on_body(body)

    def on_headers_complete(self) -> None:
        if len(self.url) + sum(len(name) + len(value) + 4 for name, value in self.headers) > MAX_HEAD:
            self._refuse(_HEAD_TOO_LARGE)
        elif len(self.pipeline) >= self._longest_pipeline:
            self._refuse(Status(429, f"at most {self._longest_pipeline} requests may be pipelined"))
        if self._refused:
            raise ValueError  # Stops the parser.
        self._in_head, self._undelivered = False, 0
        self.scope[CONNECTION] = self  # type: ignore[literal-required]
        if not self.parser.should_upgrade() or self._should_upgrade():
            super().on_headers_complete()
            # A connection that is not read is never seen to close, and a watch may be ahead in the queue.
            if self.pipeline:
                self.flow.resume_reading()

    def on_message_complete(self) -> None:
        self._in_head = True
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def _upgrade(self, rest: bytes) -> bytes:
        """Returns what the parser must be fed next."""
        if self.parser.get_method() == b"CONNECT":
            self._refuse(Status(405, "cachesvc is not a proxy"))
        elif not self._should_upgrade():
            # Java's HTTP client offers h2c with each request. The parser then skips the body, so start again.
            self.headers = [(name, value) for name, value in self.headers if name != b"upgrade"]
            head, self.parser = self._head(), httptools.HttpRequestParser(self)
            return head + rest
        elif self._running and not self._running.response_complete:
            self._refuse(Status(400, "a WebSocket handshake cannot be pipelined"))
        else:
            self.handle_websocket_upgrade()
        return b""

    def _abandon_requests(self) -> None:
        self.pipeline.clear()
        if self._running and not self._running.response_complete:
            self._running.disconnected = True
            self._running.message_event.set()

    def _head(self) -> bytes:
        fields = b"".join(b"%s: %s\r\n" % field for field in self.headers)
        return b"%s %s HTTP/1.1\r\n%s\r\n" % (self.parser.get_method(), self.url, fields)

    def _refuse(self, status: Status) -> None:
        if self._refused:
            return
        self._refused = True
        self._abandon_requests()
        if self._running and self._running.response_started and not self._running.response_complete:
            self.transport.abort()
            return
        body = status.encode()
        fields = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n"
        self.transport.write(STATUS_LINE[status.code] + fields % len(body) + body)
        self.transport.write_eof()
        self.loop.call_later(_LINGER_SECONDS, self.transport.close)


class ExposedProtocol(HttpProtocol):
    """For the metrics listener, whose strangers must not use up the controller's file descriptors."""

    _longest_pipeline = 16

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._idle = self.loop.call_later(_EXPOSED_IDLE_SECONDS, transport.abort)
        if len(self.connections) > _EXPOSED_CONNECTIONS:
            # The longest idle goes, not the newcomer, which may be the kubelet.
            others = (each for each in self.connections if isinstance(each, ExposedProtocol))
            oldest = min(others, key=lambda each: each._idle.when())
            self.connections.discard(oldest)
            oldest.transport.abort()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._idle.cancel()
        self._idle = self.loop.call_later(_EXPOSED_IDLE_SECONDS, self.transport.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._idle.cancel()


class Listener(uvicorn.Server):
    def __init__(self, app: ASGIApp, exposed: bool) -> None:
        config = uvicorn.Config(
            app,
            http=ExposedProtocol if exposed else HttpProtocol,
            ws="none" if exposed else WebSocketProtocol,
            interface="asgi3",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=BACKLOG,
            ws_max_size=64 << 10,
            ws_ping_interval=None,
            ws_per_message_deflate=False,
        )
        super().__init__(config)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would raise SIGTERM again after its shutdown, and the exit status must be 0."""
        yield

    def stop(self) -> None:
        """`serve` returns once the requests in flight have been answered."""
        self.should_exit = True
