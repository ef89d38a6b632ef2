"""The one module that knows uvicorn. It applies the limits on connections, and adds quicker ways to write."""

import asyncio
import contextlib
import ssl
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
from cachesvc.server.http import spare
from cachesvc.server.http.backlog import HEADER_OVERHEAD, NEGLIGIBLE, Backlog, size_of_request
from cachesvc.server.http.exchange import CONNECTION, REFUSED, DisconnectedError, Headers
from cachesvc.server.http.sockets import BACKLOG
from cachesvc.server.http.unread import EVICTED, Outlet
from cachesvc.server.http.wrappers import ACCESS_LOG, AccessLogged, log_request, refusing_bodies

MAX_HEAD = 64 << 10
# Closing with unread input would reset the connection before the client has read the refusal.
_LINGER_SECONDS = 1.0
_EXPOSED_IDLE_SECONDS = 10.0
_EXPOSED_CONNECTIONS = 100
_QUEUED_BYTES = "cachesvc.queued_bytes"
_HEAD_TOO_LARGE = Status(431, f"a request's line and headers may be {MAX_HEAD >> 10} KiB at most")

# A handshake is parsed twice, and the second parser has lower limits of its own.
websockets.http11.MAX_LINE_LENGTH = websockets.http11.MAX_NUM_HEADERS = MAX_HEAD


class WebSocketProtocol(Outlet, WebSocketsSansIOProtocol):
    async def run_asgi(self) -> None:
        self.scope["headers"] = [(name.lower(), value) for name, value in self.scope["headers"]]
        self.scope[CONNECTION] = self  # type: ignore[literal-required]
        if ACCESS_LOG.level:
            self.app = AccessLogged(self.app)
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


class HttpProtocol(Outlet, HttpToolsProtocol):
    _longest_pipeline = 1024
    _refused = False
    _in_head = True
    # Since the parser last finished a head or gave a piece of body: what it may be holding.
    _undelivered = 0
    # The request being answered. uvicorn's own `cycle` is the newest, which may be queued behind it.
    _running: RequestResponseCycle | None = None
    _pipelined_bytes = 0
    # Made on first need, so that most connections pay nothing for it.
    _backlog: Backlog | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # Otherwise the few unsent bytes of a large write would keep all of it alive, uncounted.
        # Not 0, at which uvloop's TLS pauses with nothing to send.
        transport.set_write_buffer_limits(high=1, low=0)
        self._is_logged = bool(ACCESS_LOG.level)
        self._is_spare = spare.admit(transport.get_extra_info("socket").fileno(), self._dismiss)

    def _is_writable(self) -> bool:
        return not (self.flow.write_paused or self._refused or self.transport.is_closing())

    def try_write_chunk(self, chunk: bytes) -> bool:
        if (writable := self._is_writable() and not (chunk and EVICTED)) and chunk:
            self.last_write = len(chunk)
            self.transport.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        return writable

    def try_respond(self, code: int, headers: Headers, body: bytes) -> bool:
        """Through ASGI the head and the body are a system call each, which is a third of a hit's cost."""
        cycle = self._running
        if not (cycle and cycle.keep_alive and self._is_writable()) or self._is_logged:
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
        elif self._backlog or self.pipeline or self._undelivered or (self.cycle and self.cycle.body):
            self._count_backlog()

    def _count_backlog(self) -> None:
        if self._backlog is None and self._backlog_bytes() > NEGLIGIBLE:
            self._backlog = Backlog(self._backlog_bytes, self._refuse)
        if self._backlog:
            self._backlog.update()

    def _backlog_bytes(self) -> int:
        if self._refused or self.transport.get_protocol() is not self:
            return 0
        head = len(self.headers or ()) * HEADER_OVERHEAD if self._in_head and self._undelivered else 0
        body = len(self._running.body) if self._running and not self._running.response_complete else 0
        return self._pipelined_bytes + self._undelivered + head + body

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        spare.forget(self._dismiss)
        self._abandon_requests()

    def on_response_complete(self) -> None:
        """Unlike uvicorn's, this never times an idle connection out: a write could race with that close."""
        self.pins = None
        if not self.transport.is_closing():
            self.flow.resume_reading()
            if self.pipeline:
                cycle, app = self.pipeline.pop()
                self._pipelined_bytes -= cycle.scope.get(_QUEUED_BYTES, 0)  # type: ignore[operator]
                self._start_asgi_task(cycle, app)
        if self._backlog:
            self._backlog.note_progress()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        if self._is_spare:
            cycle.keep_alive = False
        if cycle.scope["method"] != "GET":
            app = refusing_bodies(app)
        if self._is_logged:
            app = AccessLogged(app)
        super()._start_asgi_task(cycle, app)

    def _count_as_pipelined(self, size: int) -> None:
        self._pipelined_bytes += size
        self.scope[_QUEUED_BYTES] = self.scope.get(_QUEUED_BYTES, 0) + size  # type: ignore[literal-required,operator]

    def on_header(self, name: bytes, value: bytes) -> None:
        # A trailer would join the headers after the guards have seen them.
        if self._in_head:
            super().on_header(name, value)

    def on_body(self, body: bytes) -> None:
        self._undelivered = 0
        if self.pipeline:
            self._count_as_pipelined(len(body))
        super().on_body(body)

    def on_headers_complete(self) -> None:
        if len(self.url) + sum(len(name) + len(value) + 4 for name, value in self.headers) > MAX_HEAD:
            self._refuse(_HEAD_TOO_LARGE)
        elif len(self.pipeline) >= self._longest_pipeline:
            self._refuse(Status(429, f"at most {self._longest_pipeline} requests may be pipelined"))
        elif self._is_spare and (
            self._should_upgrade() or not spare.is_served(self.parser.get_method(), self.url)
        ):
            self._refuse(spare.shortage())
        if self._refused:
            raise ValueError  # Stops the parser.
        self._in_head, self._undelivered = False, 0
        self.scope[CONNECTION] = self  # type: ignore[literal-required]
        if not self.parser.should_upgrade() or self._should_upgrade():
            super().on_headers_complete()
            # A connection that is not read is never seen to close, and a watch may be ahead in the queue.
            if self.pipeline:
                self._count_as_pipelined(size_of_request(self.url, self.headers))
                self.flow.resume_reading()

    def on_message_complete(self) -> None:
        self._in_head, self._undelivered = True, 0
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
            # This protocol will not hear that the connection is lost.
            self._stop_waiting()
            self._abandon_requests()
            self.handle_websocket_upgrade()
        return b""

    def _abandon_requests(self) -> None:
        self.pipeline.clear()
        self._pipelined_bytes = 0
        if self._backlog:
            self._backlog.clear()
        if self._running and not self._running.response_complete:
            self._running.body = bytearray()
            self._running.disconnected = True
            self._running.message_event.set()

    def _head(self) -> bytes:
        fields = b"".join(b"%s: %s\r\n" % field for field in self.headers)
        return b"%s %s HTTP/1.1\r\n%s\r\n" % (self.parser.get_method(), self.url, fields)

    def _refuse(self, status: Status) -> None:
        if self._refused:
            return
        self._refused = True
        running = self._running if self._running and not self._running.response_complete else None
        # The client would take this for the answer to the write under way, and repeat that write.
        is_writing = running and running.scope["method"] != "GET" and not (running.more_body or running.body)
        self._abandon_requests()
        if self._is_logged and not running:
            self._log_refusal(status)
        if running and (running.response_started or (is_writing and status.code in (408, 429))):
            self.transport.abort()
            return
        body = status.encode()
        fields = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n" % len(body)
        fields += b"%s: %s\r\n" % REFUSED + (b"retry-after: 1\r\n" if status.retry_after else b"")
        self.transport.write(STATUS_LINE[status.code] + fields + b"\r\n" + body)
        if self.transport.can_write_eof():
            self.transport.write_eof()
        self.flow.resume_reading()
        self.loop.call_later(_LINGER_SECONDS, self.transport.close)

    def _log_refusal(self, status: Status) -> None:
        request = {"type": "http", "headers": self.headers or (), "raw_path": getattr(self, "url", b"")}
        method = self.parser.get_method().decode() if request["raw_path"] else ""
        log_request(request | {"method": method}, status.code, REFUSED[1], 0)

    def _dismiss(self, status: Status) -> None:
        if not self.transport.is_closing():
            self._refuse(status)
        self.transport.abort()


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
    def __init__(self, app: ASGIApp, exposed: bool, tls: ssl.SSLContext | None = None) -> None:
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
        config.load()
        config.ssl = tls
        super().__init__(config)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would raise SIGTERM again after its shutdown, and the exit status must be 0."""
        yield

    def stop(self) -> None:
        """`serve` returns once the requests in flight have been answered."""
        self.should_exit = True
