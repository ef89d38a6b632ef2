"""Sends requests, and keeps their connections for the next."""

import math

from cachesvc import clock, descriptors, metrics
from cachesvc.upstream.errors import SilenceError, UnreachableError
from cachesvc.upstream.http.connection import UpstreamConnection
from cachesvc.upstream.http.dialling import DnsCache, dial
from cachesvc.upstream.http.request import Headers, Request, UpstreamRoute, request_head
from cachesvc.upstream.http.response import Response

# A body up to this size shares its head's TLS record and packet.
_JOINED_BODY = 16 << 10
# A load balancer may forget connections without a word. Silence on one casts doubt on the idle ones.
_DOUBT_SECONDS = 1.0
# As long as client-go gives a Lease's renewal.
_GIVE_UP_SECONDS = 5.0
# After a new connection too has been slow, silence is put down to the apiserver for this long.
_SLOW_SECONDS = 60.0


class ConnectionPool:
    def __init__(self, use: descriptors.Use, idle_seconds: float) -> None:
        self._use = use
        self._idle_seconds = idle_seconds
        self._dns = DnsCache()
        self._is_closed = False
        self._slow_until = -math.inf
        self._open: dict[UpstreamConnection, UpstreamRoute] = {}
        # In the order in which they became idle. The latest is taken, so that a burst's surplus expires.
        self._idle: dict[UpstreamConnection, None] = {}

    async def send(self, route: UpstreamRoute, request: Request, own_headers: Headers = ()) -> Response:
        """Returns once the response's head has come. Raises UnreachableError."""
        began, body, delivered = clock.now(), request.body, metrics.UPSTREAM_REQUESTS.delivered
        head = request_head(
            route, request.method, request.target, [*request.headers, *own_headers], len(body)
        )
        pieces = [head + body] if len(body) <= _JOINED_BODY else [head, body]
        if not request.asks_upgrade and (reused := self._take_idle(route, began)):
            response = Response(reused, request)
            try:
                reused.write(pieces)
                delivered[request.purpose] += 1
                if not await self._gives_up(reused, request, response, began):
                    return await response.with_head(request.timeout, began)
                delivered[request.purpose] -= reused.is_unacknowledged()
                response.close()
            except BaseException as error:
                response.close()
                if response.has_begun:
                    raise
                self._doubt_idle(began)
                # The server may have closed an idle connection just as it was taken.
                was_stale = isinstance(error, UnreachableError) and not isinstance(error, SilenceError)
                if not (was_stale and request.may_repeat) or self._is_closed:
                    raise
                delivered[request.purpose] -= 1
        connection = await dial(route, self._dns, self._use, began + request.timeout - clock.now())
        connection.on_release, self._open[connection] = self._take_back, route
        response, sent = Response(connection, request), clock.now()
        connection.write(pieces)
        delivered[request.purpose] += 1
        await response.with_head(request.timeout, began)
        if clock.now() - sent > _DOUBT_SECONDS and request.is_quick:
            self._slow_until = clock.now() + _SLOW_SECONDS
        return response

    def close(self) -> None:
        self._is_closed = True
        for connection in list(self._open):
            connection.close()

    async def _gives_up(
        self, reused: UpstreamConnection, request: Request, response: Response, began: float
    ) -> bool:
        """True for a read that is better sent again, on a new connection."""
        if not await response.is_silent_until(began + min(_DOUBT_SECONDS, request.timeout)):
            return False
        self._doubt_idle(began)
        if not request.may_repeat or request.timeout <= _GIVE_UP_SECONDS:
            return False
        is_quick = request.is_quick and began > self._slow_until
        is_silent = await response.is_silent_until(began + _GIVE_UP_SECONDS)
        return is_silent and (is_quick or reused.is_unacknowledged())

    def _take_idle(self, route: UpstreamRoute, now: float) -> UpstreamConnection | None:
        for connection in reversed(self._idle):
            if connection.deadline > now and self._open[connection] == route:
                del self._idle[connection]
                return connection
        return None

    def _doubt_idle(self, since: float) -> None:
        """Closes those that have not worked since then."""
        for connection in list(self._idle):
            if connection.deadline <= since + self._idle_seconds:
                connection.close()

    def _take_back(self, connection: UpstreamConnection) -> None:
        if connection.is_open:
            self._idle[connection] = None
            connection.wake_at(clock.now() + self._idle_seconds)
        else:
            del self._open[connection]
            self._idle.pop(connection, None)
