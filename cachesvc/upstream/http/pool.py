"""Sends requests, and keeps their connections for the next."""

import functools

from msgspec import Struct

from cachesvc import clock, descriptors
from cachesvc.upstream.errors import SilenceError, UnreachableError
from cachesvc.upstream.http.connection import Connection
from cachesvc.upstream.http.dialling import dial
from cachesvc.upstream.http.response import Response
from cachesvc.upstream.http.routes import Headers, Route, request_head
from cachesvc.upstream.http.sockets import Resolver

# A body up to this size shares its head's TLS record and packet.
_JOINED_BODY = 16 << 10


class Message(Struct):
    method: str
    target: str
    headers: Headers
    body: bytes
    asks_upgrade: bool

    @property
    def may_repeat(self) -> bool:
        """An upgrade may run a command, even as a GET."""
        return self.method in ("GET", "HEAD") and not self.asks_upgrade


class Pool:
    def __init__(self, use: descriptors.Use, idle_seconds: float) -> None:
        self._use = use
        self._idle_seconds = idle_seconds
        self._resolver = Resolver()
        self._is_closed = False
        self._open: set[Connection] = set()
        # In the order in which they became idle. The latest is taken, so that a burst's surplus expires.
        self._idle: dict[Route, dict[Connection, None]] = {}

    async def send(self, route: Route, message: Message, timeout: float, read_ahead: int) -> Response:
        """Returns once the response's head has come. Raises UnreachableError."""
        began, body = clock.now(), message.body
        head = request_head(route, message.method, message.target, message.headers, len(body))
        pieces = [head + body] if len(body) <= _JOINED_BODY else [head, body]
        reused = None if message.asks_upgrade else self._take_idle(route, began)
        while True:
            connection = reused or await self._dial(route, began + timeout - clock.now())
            response = Response(connection, message.method, message.asks_upgrade, read_ahead)
            connection.write(pieces)
            try:
                await response.wait_for_head(timeout, began)
            except UnreachableError as error:
                # The server may have closed an idle connection just as it was taken.
                was_stale = reused and not response.has_begun and not isinstance(error, SilenceError)
                if not (was_stale and message.may_repeat) or self._is_closed:
                    raise
                reused = None
            else:
                return response

    def close(self) -> None:
        self._is_closed = True
        for connection in list(self._open):
            connection.close()

    async def _dial(self, route: Route, timeout: float) -> Connection:
        connection = await dial(route, self._resolver, self._use, timeout)
        connection.on_idle = functools.partial(self._keep, route)
        connection.on_close = functools.partial(self._forget, route)
        self._open.add(connection)
        return connection

    def _take_idle(self, route: Route, now: float) -> Connection | None:
        idle = self._idle.get(route)
        while idle:
            connection, _ = idle.popitem()
            if connection.deadline > now:
                return connection
            connection.close()
        return None

    def _keep(self, route: Route, connection: Connection) -> None:
        self._idle.setdefault(route, {})[connection] = None
        connection.expire_at(clock.now() + self._idle_seconds)

    def _forget(self, route: Route, connection: Connection) -> None:
        self._open.discard(connection)
        idle = self._idle.get(route, {})
        idle.pop(connection, None)
        if not idle:
            self._idle.pop(route, None)
