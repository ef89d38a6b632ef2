"""uvicorn's server, for one socket."""

import asyncio
import contextlib
import ssl
from collections.abc import Iterator
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from cachesvc.server.http.batch import Batch
from cachesvc.server.http.connection import HttpProtocol
from cachesvc.server.http.shortcut import Responder, Shortcut
from cachesvc.server.http.sockets import BACKLOG
from cachesvc.server.http.tls import TlsProtocol
from cachesvc.server.http.users import Users

_EXPOSED_IDLE_SECONDS = 10.0
_EXPOSED_CONNECTIONS = 100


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


def _websocket_protocol(**arguments: Any) -> asyncio.Protocol:
    from cachesvc.server.http.websocket import WebSocketProtocol

    return WebSocketProtocol(**arguments)


class Listener(uvicorn.Server):
    def __init__(
        self,
        app: ASGIApp,
        exposed: bool,
        tls: ssl.SSLContext | None = None,
        responder: Responder[Any] | None = None,
        users: Users | None = None,
    ) -> None:
        batch = Batch(Shortcut(responder, is_tls=tls is not None)) if responder else None

        def protocol(**arguments: Any) -> asyncio.Protocol:
            plain = (ExposedProtocol if exposed else HttpProtocol)(batch, users, **arguments)
            return TlsProtocol(tls, plain) if tls else plain

        # uvicorn asks for classes, and only calls them.
        http: Any = protocol
        websocket: Any = "none" if exposed else _websocket_protocol
        config = uvicorn.Config(
            app,
            http=http,
            ws=websocket,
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
