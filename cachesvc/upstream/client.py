"""Requests to the apiserver, with the credentials that each should bear."""

import asyncio
import contextlib
import math
import ssl
from importlib.metadata import version

from cachesvc import clock, descriptors, metrics
from cachesvc.upstream.auth.credentials import Credentials
from cachesvc.upstream.auth.rotation import RotatingCredentials
from cachesvc.upstream.errors import UnreachableError
from cachesvc.upstream.flow_control import FlowControl, Priority
from cachesvc.upstream.http.pool import ConnectionPool
from cachesvc.upstream.http.request import REQUEST_TIMEOUT, Purpose, Request, UpstreamRoute, endpoint_of
from cachesvc.upstream.http.response import Response

__all__ = ["REQUEST_TIMEOUT", "Purpose", "Request", "Response", "Upstream"]

_USER_AGENT = ("user-agent", f"cachesvc/{version('cachesvc')}")
_METHODS = ("GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE")


class _Opening:
    """As `asynccontextmanager` would make, without the cost of a generator for each request."""

    def __init__(self, upstream: "Upstream", request: Request) -> None:
        self._upstream = upstream
        self._request = request
        # Informers and Leases are few, and never wait.
        self._priority = Priority.of(request.target) if request.is_for_client else None

    async def __aenter__(self) -> Response:
        request, flow_control, priority = self._request, self._upstream._flow_control, self._priority
        if priority and not flow_control.try_enter(priority):
            is_write = request.method not in ("GET", "HEAD")
            await flow_control.enter(priority, request.user_agent or "", is_write)
        try:
            self._response = await self._upstream._send_renewing(request)
        except BaseException:
            self._leave()
            raise
        finally:
            if priority:
                flow_control.note_answer()
        return self._response

    async def __aexit__(self, *_: object) -> None:
        self._response.close()
        self._leave()

    def _leave(self) -> None:
        if self._priority:
            self._upstream._flow_control.leave(self._priority)


class Upstream:
    def __init__(self, credentials: RotatingCredentials) -> None:
        self.credentials = credentials
        self._succeeded_at, self._success = -math.inf, asyncio.Event()
        self._flow_control = FlowControl()
        self._pooled = ConnectionPool(descriptors.Use.FORWARDING, idle_seconds=20)
        # An informer reconnects because a connection may be dead, so it takes only one that has just worked.
        self._short_lived = ConnectionPool(descriptors.Use.INFORMER, idle_seconds=0.5)

    async def close(self) -> None:
        self._pooled.close()
        self._short_lived.close()

    async def wait_for_success(self, since: float, timeout: float) -> None:
        """Returns early once a request for a client has got through, which shows that an outage is over."""
        if self._succeeded_at < since and timeout > 0:
            self._success.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._success.wait()

    async def fetch(
        self, purpose: Purpose, target: str, accept: str, timeout: float = REQUEST_TIMEOUT
    ) -> bytes:
        async with self.open(Request(purpose, target, [("Accept", accept)], timeout=timeout)) as response:
            await response.raise_for_status()
            return await response.read()

    def open(self, request: Request) -> contextlib.AbstractAsyncContextManager[Response, None]:
        return _Opening(self, request)

    async def _send_renewing(self, request: Request) -> Response:
        """A 401 or a TLS failure may mean rotated credentials. Only a read is then sent again."""
        credentials = self.credentials.current
        try:
            response = await self._send(request, credentials)
        except UnreachableError as error:
            tls_failed = isinstance(error.__cause__, ssl.SSLError)
            if not (tls_failed and await self.credentials.renew(credentials) and request.may_repeat):
                raise
        else:
            if response.status != 401 or request.as_caller:
                return response
            with contextlib.ExitStack() as unless_returned:
                unless_returned.callback(response.close)
                if not (await self.credentials.renew(credentials) and request.may_repeat):
                    unless_returned.pop_all()
                    return response
        return await self._send(request, self.credentials.current)

    async def _send(self, request: Request, credentials: Credentials) -> Response:
        route = UpstreamRoute(
            endpoint_of(credentials.server),
            endpoint_of(credentials.proxy) if credentials.proxy else None,
            credentials.anonymous_tls if request.as_caller else credentials.tls,
            credentials.server_name,
        )
        headers = [_USER_AGENT] if request.user_agent is None else []
        if not request.as_caller:
            if credentials.authorization:
                headers.append(("Authorization", credentials.authorization))
            headers += credentials.impersonation
        pool, status = self._short_lived if request.purpose is Purpose.INFORMER else self._pooled, 0
        try:
            response = await pool.send(route, request, headers)
            status = response.status
        finally:
            method = request.method if request.method in _METHODS else "other"
            metrics.UPSTREAM_REQUESTS.counts[request.purpose, method, status] += 1
        if pool is self._pooled and status < 500 and status != 429:
            self._succeeded_at = clock.now()
            self._success.set()
        return response
