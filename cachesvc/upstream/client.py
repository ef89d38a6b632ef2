"""Requests to the apiserver, with the credentials that each should bear."""

import asyncio
import contextlib
import functools
import math
import ssl
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from enum import StrEnum
from importlib.metadata import version

from cachesvc import clock, descriptors, metrics
from cachesvc.kube.paths import parse_path
from cachesvc.upstream.auth.credentials import Credentials
from cachesvc.upstream.auth.rotation import RotatingCredentials
from cachesvc.upstream.errors import UnreachableError
from cachesvc.upstream.flow_control import FlowControl, Priority
from cachesvc.upstream.http.pool import ConnectionPool, Message
from cachesvc.upstream.http.response import REQUEST_TIMEOUT as REQUEST_TIMEOUT
from cachesvc.upstream.http.response import Response as Response
from cachesvc.upstream.http.routes import UpstreamRoute, endpoint_of

_USER_AGENT = ("User-Agent", f"cachesvc/{version('cachesvc')}")
# Reading pauses once this much of a body waits: little for a client, which may be slow and one of many.
_FORWARD_READ_AHEAD = 16 << 10
_OWN_READ_AHEAD = 512 << 10
_METHODS = ("GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE")


class Purpose(StrEnum):
    INFORMER = "informer"
    FORWARD = "forward"
    CONFIRM = "confirm"
    LEASE = "lease"


@dataclass(slots=True)
class Request:
    purpose: Purpose
    target: str  # Path and query, already percent-encoded.
    headers: Sequence[tuple[str, str]] = ()
    method: str = "GET"
    body: bytes = b""
    # The headers hold the caller's own Authorization, so none of the sidecar's credentials are sent.
    as_caller: bool = False
    timeout: float = REQUEST_TIMEOUT


_FOR_CLIENTS = (Purpose.FORWARD, Purpose.CONFIRM)


class _Opening:
    """As `asynccontextmanager` would make, without the cost of a generator for each request."""

    def __init__(
        self,
        send: Callable[[Request], Coroutine[None, None, Response]],
        request: Request,
        flow_control: FlowControl,
    ) -> None:
        self._send = send
        self._request = request
        self._flow_control = flow_control
        # Informers and Leases are few, and never wait.
        self._priority = Priority.of(request.target) if request.purpose in _FOR_CLIENTS else None

    async def __aenter__(self) -> Response:
        request, flow_control, priority = self._request, self._flow_control, self._priority
        if priority and not flow_control.try_enter(priority):
            agent = next((value for name, value in request.headers if name == "user-agent"), "")
            await flow_control.enter(priority, agent, is_write=request.method not in ("GET", "HEAD"))
        try:
            self._response = await self._send(request)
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
            self._flow_control.leave(self._priority)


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
        """A request with an Upgrade header gets a connection of its own, and may be answered with 101."""
        return _Opening(self._send_renewing, request, self._flow_control)

    async def _send_renewing(self, request: Request) -> Response:
        """A 401 or a TLS failure may mean rotated credentials. Only a read is then sent again."""
        credentials = self.credentials.current
        message = _message(request, credentials)
        try:
            response = await self._send(request, message, credentials)
        except UnreachableError as error:
            tls_failed = isinstance(error.__cause__, ssl.SSLError)
            if not (tls_failed and await self.credentials.renew(credentials) and message.may_repeat):
                raise
        else:
            if response.status != 401 or request.as_caller:
                return response
            with contextlib.ExitStack() as unless_returned:
                unless_returned.callback(response.close)
                if not (await self.credentials.renew(credentials) and message.may_repeat):
                    unless_returned.pop_all()
                    return response
        credentials = self.credentials.current
        return await self._send(request, _message(request, credentials), credentials)

    async def _send(self, request: Request, message: Message, credentials: Credentials) -> Response:
        purpose, status = request.purpose, 0
        pool = self._short_lived if purpose is Purpose.INFORMER else self._pooled
        read_ahead = _FORWARD_READ_AHEAD if purpose is Purpose.FORWARD else _OWN_READ_AHEAD
        try:
            response = await pool.send(_route(request, credentials), message, request.timeout, read_ahead)
            status = response.status
        finally:
            method = request.method if request.method in _METHODS else "other"
            metrics.UPSTREAM_REQUESTS.counts[purpose, method, status] += 1
        if pool is self._pooled and status < 500 and status != 429:
            self._succeeded_at = clock.now()
            self._success.set()
        return response


def _route(request: Request, credentials: Credentials) -> UpstreamRoute:
    return UpstreamRoute(
        endpoint_of(credentials.server),
        endpoint_of(credentials.proxy) if credentials.proxy else None,
        credentials.anonymous_tls if request.as_caller else credentials.tls,
        credentials.server_name,
    )


def _message(request: Request, credentials: Credentials) -> Message:
    headers = list(request.headers)
    names = {name.lower() for name, _ in headers}
    if "user-agent" not in names:
        headers.append(_USER_AGENT)
    if not request.as_caller:
        if credentials.authorization:
            headers.append(("Authorization", credentials.authorization))
        headers += credentials.impersonation
    count = functools.partial(_count_delivery, request.purpose)
    return Message(
        request.method, request.target, headers, request.body, "upgrade" in names, _is_quick(request), count
    )


def _count_delivery(purpose: Purpose, change: int) -> None:
    metrics.UPSTREAM_REQUESTS.delivered[purpose] += change


def _is_quick(request: Request) -> bool:
    """A client waits for this read of one object, or of discovery."""
    if request.purpose not in _FOR_CLIENTS or request.method != "GET":
        return False
    path, _, query = request.target.partition("?")
    target = parse_path(path)
    return target is None or (not target.subresource and bool(target.name or "metadata.name" in query))
