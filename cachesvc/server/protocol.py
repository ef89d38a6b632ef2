"""What uvicorn's protocols lack: a limit on the head, a way to cut a connection, and a limit on stalls."""

import asyncio

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from cachesvc.kube.status import Status
from cachesvc.server.exchange import ABORT

MAX_HEAD = 64 << 10
# A client that takes nothing for this long would pin its snapshot for ever.
_STALL_SECONDS = 120.0
# Closing with unread input would reset the connection before the client has read the refusal.
_LINGER_SECONDS = 1.0
_EXPOSED_IDLE_SECONDS = 10.0
_EXPOSED_CONNECTIONS = 100
_HEAD_TOO_LARGE = Status(431, f"a request's line and headers may be {MAX_HEAD >> 10} KiB at most")


class _StallLimit(asyncio.Protocol):
    transport: asyncio.Transport
    loop: asyncio.AbstractEventLoop
    _stall: asyncio.TimerHandle | None = None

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


class WebSocketProtocol(_StallLimit, WebSocketsSansIOProtocol):
    async def run_asgi(self) -> None:
        self.scope["headers"] = [(name.lower(), value) for name, value in self.scope["headers"]]
        self.scope[ABORT] = self.transport.abort  # type: ignore[literal-required]
        await super().run_asgi()


class HttpProtocol(_StallLimit, HttpToolsProtocol):
    _refused = False
    _in_head = True
    # Since the parser last finished a head or gave a piece of body: what it may be holding.
    _undelivered = 0

    def data_received(self, data: bytes) -> None:
        if self._refused:
            return
        self._unset_keepalive_if_required()
        self._undelivered += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError:
            self._refuse(Status(400, "this is not a valid HTTP/1.1 request"))
        else:
            if self._undelivered > MAX_HEAD:
                self._refuse(_HEAD_TOO_LARGE)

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
            raise ValueError  # Stops the parser.
        self._in_head, self._undelivered = False, 0
        self.scope[ABORT] = self.transport.abort  # type: ignore[literal-required]
        if not self.parser.should_upgrade() or self._should_upgrade():
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._in_head = True
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def _upgrade(self, rest: bytes) -> None:
        if self.parser.get_method() == b"CONNECT":
            self._refuse(Status(405, "cachesvc is not a proxy"))
        elif self._should_upgrade():
            self.handle_websocket_upgrade()
        else:
            # Java's HTTP client offers h2c with each request. The parser then skips the body, so start again.
            self.headers = [(name, value) for name, value in self.headers if name != b"upgrade"]
            head, self.parser = self._head(), httptools.HttpRequestParser(self)
            self.data_received(head + rest)

    def _head(self) -> bytes:
        fields = b"".join(b"%s: %s\r\n" % field for field in self.headers)
        return b"%s %s HTTP/1.1\r\n%s\r\n" % (self.parser.get_method(), self.url, fields)

    def _refuse(self, status: Status) -> None:
        if self._refused:
            return
        self._refused = True
        if self.cycle and self.cycle.response_started and not self.cycle.response_complete:
            self.transport.abort()
            return
        if self.cycle and not self.cycle.response_complete:
            self.cycle.disconnected = True
            self.cycle.message_event.set()
        body = status.encode()
        fields = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n" % len(
            body
        )
        self.transport.write(STATUS_LINE[status.code] + fields + body)
        self.transport.write_eof()
        self.loop.call_later(_LINGER_SECONDS, self.transport.close)


class ExposedProtocol(HttpProtocol):
    """For the metrics listener, whose strangers must not use up the controller's file descriptors."""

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
