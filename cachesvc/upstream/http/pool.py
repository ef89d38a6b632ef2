"""Sends requests, and keeps their connections for the next."""

import functools
import math
from collections.abc import Callable

from msgspec import Struct

from cachesvc import clock, descriptors
from cachesvc.upstream.errors import SilenceError, UnreachableError
from cachesvc.upstream.http.connection import UpstreamConnection
from cachesvc.upstream.http.dialling import DnsCache, dial
from cachesvc.upstream.http.response import Response
from cachesvc.upstream.http.routes import Headers, UpstreamRoute, request_head

# A body up to this size shares its head's TLS record and packet.
_JOINED_BODY = 16 << 10
# A load balancer may forget connections without a word. Silence on one casts doubt on the idle ones.
_DOUBT_SECONDS = 1.0
# As long as client-go gives a Lease's renewal.
_GIVE_UP_SECONDS = 5.0
# After a new connection too has been slow, silence is put down to the apiserver for this long.
_SLOW_SECONDS = 60.0


class Message(Struct):
    method: str
    target: str
    headers: Headers
    body: bytes
    asks_upgrade: bool
    # A healthy apiserver answers it at once, and to ask twice costs little. A list is neither.
    is_quick: bool = False
    # Gets 1 for each sending, and -1 for one that turns out not to have arrived.
    count: Callable[[int], None] = lambda _: None

    @property
    def may_repeat(self) -> bool:
        """An upgrade may run a command, even as a GET."""
        return self.method in ("GET", "HEAD") and not self.asks_upgrade


class ConnectionPool:
    def __init__(self, use: descriptors.Use, idle_seconds: float) -> None:
        self._use = use
        self._idle_seconds = idle_seconds
        self._dns = DnsCache()
        self._is_closed = False
        self._slow_until = -math.inf
        self._open: set[UpstreamConnection] = set()
        # In the order in which they became idle. The latest is taken, so that a burst's surplus expires.
        self._idle: dict[UpstreamRoute, dict[UpstreamConnection, None]] = {}

    async def send(self, route: UpstreamRoute, message: Message, timeout: float, read_ahead: int) -> Response:
        """Returns once the response's head has come. Raises UnreachableError."""
        began, body = clock.now(), message.body
        head = request_head(route, message.method, message.target, message.headers, len(body))
        pieces = [head + body] if len(body) <= _JOINED_BODY else [head, body]
        if not message.asks_upgrade and (reused := self._take_idle(route, began)):
            response = Response(reused, message.method, False, read_ahead)
            timers = [reused.loop.call_later(_DOUBT_SECONDS, self._doubt, route, began, response)]
            if message.may_repeat:
                is_quick = message.is_quick and began > self._slow_until
                give_up = functools.partial(_give_up, reused, response, message, is_quick)
                timers.append(reused.loop.call_later(_GIVE_UP_SECONDS, give_up))
            try:
                reused.write(pieces)
                message.count(1)
                await response.wait_for_head(timeout, began)
                return response
            except UnreachableError as error:
                # The server may have closed an idle connection just as it was taken.
                was_stale = not response.has_begun and not isinstance(error, SilenceError)
                if not (was_stale and message.may_repeat) or self._is_closed:
                    raise
                message.count(-1)
            finally:
                self._doubt(route, began, response)
                for timer in timers:
                    timer.cancel()
        connection = await self._dial(route, began + timeout - clock.now())
        response = Response(connection, message.method, message.asks_upgrade, read_ahead)
        connection.write(pieces)
        message.count(1)
        sent = clock.now()
        await response.wait_for_head(timeout, began)
        if message.is_quick and clock.now() - sent > _DOUBT_SECONDS:
            self._slow_until = clock.now() + _SLOW_SECONDS
        return response

    def close(self) -> None:
        self._is_closed = True
        for connection in list(self._open):
            connection.close()

    async def _dial(self, route: UpstreamRoute, timeout: float) -> UpstreamConnection:
        connection = await dial(route, self._dns, self._use, timeout)
        connection.on_idle = functools.partial(self._keep, route)
        connection.on_close = functools.partial(self._forget, route)
        self._open.add(connection)
        return connection

    def _take_idle(self, route: UpstreamRoute, now: float) -> UpstreamConnection | None:
        idle = self._idle.get(route)
        while idle:
            connection, _ = idle.popitem()
            if connection.deadline > now:
                return connection
            connection.close()
        return None

    def _doubt(self, route: UpstreamRoute, since: float, response: Response) -> None:
        """Unless the response has begun, closes the idle connections that have not worked since then."""
        if not response.has_begun:
            for connection in list(self._idle.get(route, ())):
                if connection.deadline <= since + self._idle_seconds:
                    connection.close()

    def _keep(self, route: UpstreamRoute, connection: UpstreamConnection) -> None:
        self._idle.setdefault(route, {})[connection] = None
        connection.expire_at(clock.now() + self._idle_seconds)

    def _forget(self, route: UpstreamRoute, connection: UpstreamConnection) -> None:
        self._open.discard(connection)
        idle = self._idle.get(route, {})
        idle.pop(connection, None)
        if not idle:
            self._idle.pop(route, None)


def _give_up(connection: UpstreamConnection, response: Response, message: Message, is_quick: bool) -> None:
    """Has a read sent again, on a new connection."""
    if not response.has_begun and (is_quick or connection.is_unacknowledged()):
        if not connection.is_unacknowledged():
            message.count(1)  # Unlike on a connection that the server has closed, it did arrive.
        connection.close()
