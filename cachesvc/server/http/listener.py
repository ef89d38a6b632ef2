"""uvicorn's server for one socket, with our own protocol."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import Iterator
from typing import Any

import uvicorn

from cachesvc.server.http.admission import Users
from cachesvc.server.http.connection import ClientConnection, Connections
from cachesvc.server.http.request import Handler
from cachesvc.server.http.sockets import BACKLOG
from cachesvc.server.http.tls import TlsLayer

_EXPOSED_IDLE_SECONDS = 10.0
_EXPOSED_CONNECTIONS = 100
_SHUTDOWN_POLL = 0.01


class _ExposedConnection(ClientConnection):
    """For the metrics listener, whose strangers must not use up the controller's file descriptors."""

    longest_pipeline = 16

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._idle = self.loop.call_later(_EXPOSED_IDLE_SECONDS, transport.abort)
        if len(connections := self._connections.open) > _EXPOSED_CONNECTIONS:
            # The longest idle goes, not the newcomer, which may be the kubelet.
            others = (each for each in connections if isinstance(each, _ExposedConnection))
            connections.discard(oldest := min(others, key=lambda each: each._idle.when()))
            oldest.transport.abort()

    def answer_next(self) -> None:
        if self.has_room():
            self._idle.cancel()
            self._idle = self.loop.call_later(_EXPOSED_IDLE_SECONDS, self.transport.abort)
        super().answer_next()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._idle.cancel()


class _ServerWithoutSignals(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would raise SIGTERM again after its shutdown, and the exit status must be 0."""
        yield


class HttpListener:
    def __init__(
        self,
        handle: Handler,
        exposed: bool = False,
        tls: ssl.SSLContext | None = None,
        users: Users | None = None,
    ) -> None:
        self.connections = Connections(handle, tls is not None, users or Users())

        def make_protocol(**_: object) -> asyncio.Protocol:
            connection = (_ExposedConnection if exposed else ClientConnection)(self.connections)
            return TlsLayer(tls, connection) if tls else connection

        # uvicorn asks for a class, and only calls it. Only its own protocols call the application.
        protocol: Any = make_protocol
        config = uvicorn.Config(
            handle,
            http=protocol,
            ws="none",
            interface="asgi3",
            lifespan="off",
            log_config=None,
            proxy_headers=False,
            backlog=BACKLOG,
        )
        self._server = _ServerWithoutSignals(config)

    async def serve(self, listening: socket.socket) -> None:
        """Returns after `stop`, once the requests in flight have been answered."""
        await self._server.serve([listening])
        for connection in list(self.connections.open):
            connection.shut_down()
        while self.connections.open or self.connections.tasks:
            await asyncio.sleep(_SHUTDOWN_POLL)

    def stop(self) -> None:
        self._server.should_exit = self.connections.is_stopping = True
