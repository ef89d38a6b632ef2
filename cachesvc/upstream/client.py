"""HTTP to the apiserver. The sole importer of aiohttp."""

import asyncio
import contextlib
import errno
import functools
import io
import math
import socket
import ssl
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from importlib.metadata import version
from typing import Any

import aiohttp
from yarl import URL

from cachesvc import clock, descriptors, metrics
from cachesvc.kube.status import parse_status
from cachesvc.upstream.auth.credentials import Credentials
from cachesvc.upstream.auth.rotation import RotatingCredentials
from cachesvc.upstream.auth.tls import explain_refusal
from cachesvc.upstream.errors import ApiError, SilenceError, UnreachableError

_USER_AGENT = f"cachesvc/{version('cachesvc')}"
_CONNECT_TIMEOUT = 5.0
# The apiserver gives up on a request after 60 s, and says so.
REQUEST_TIMEOUT = 70.0
_TIMER_RESOLUTION = 0.001
_LONGEST_ERROR = 1 << 20
# client-go takes 10 MiB of headers, however they are divided. The apiserver sends a header for each warning.
_LONGEST_HEADER = 10 << 20
_MOST_HEADERS = 1 << 16
# Twice this is read ahead for each client that is slow to take its response.
_FORWARD_BUFFER = 64 << 10
_METHODS = ("GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE")


class Purpose(StrEnum):
    INFORMER = "informer"
    FORWARD = "forward"
    CONFIRM = "confirm"
    LEASE = "lease"


@dataclass(frozen=True)
class Request:
    purpose: Purpose
    target: str  # Path and query, already percent-encoded.
    headers: Sequence[tuple[str, str]] = ()
    method: str = "GET"
    body: bytes = b""
    # The headers hold the caller's own Authorization, so none of the sidecar's credentials are sent.
    as_caller: bool = False
    timeout: float = REQUEST_TIMEOUT


class Response:
    def __init__(self, raw: aiohttp.ClientResponse) -> None:
        self._raw = raw
        self.status = raw.status
        self.headers = [(name.lower(), value) for name, value in raw.raw_headers]
        self._timeout: float | None = None
        self._alarm: asyncio.TimerHandle | None = None
        self._waiting_since = self._alarm_at = 0.0

    def header(self, name: str) -> str:
        return self._raw.headers.get(name, "")

    async def next_chunk(self, timeout: float | None = REQUEST_TIMEOUT) -> bytes:
        """Empty at the body's clean end. Silence for `timeout` seconds ends the response."""
        # One timer serves many chunks: a timeout for each would be a tenth of an event's cost.
        self._timeout, self._waiting_since = timeout, clock.now()
        if timeout and (self._alarm is None or self._alarm_at > self._waiting_since + timeout):
            self._set_alarm(timeout)
        try:
            return await self._raw.content.readany()
        except Exception:
            with _translated_errors(timeout):
                raise
        finally:
            self._timeout = None

    def close(self) -> None:
        if self._alarm:
            self._alarm.cancel()
        self._raw.release()  # This closes the connection unless the body was read to its end.

    def _set_alarm(self, delay: float) -> None:
        if self._alarm:
            self._alarm.cancel()
        self._alarm, self._alarm_at = (
            asyncio.get_running_loop().call_later(delay, self._ring),
            clock.now() + delay,
        )

    def _ring(self) -> None:
        self._alarm = None
        if self._timeout:
            if (remaining := self._waiting_since + self._timeout - clock.now()) > 0:
                self._set_alarm(remaining + _TIMER_RESOLUTION)
            else:
                self._raw.content.set_exception(TimeoutError())

    async def read(self, most: float = math.inf) -> bytes:
        """The whole body, or its beginning if that is longer than `most`."""
        # Unlike joining a list of chunks, this never holds the body twice.
        body = io.BytesIO()
        while body.tell() <= most and (chunk := await self.next_chunk()):
            body.write(chunk)
        return body.getvalue()

    async def raise_for_status(self) -> None:
        if self.status != 200:
            delay = self.header("Retry-After")
            seconds = int(delay) if delay.isascii() and delay.isdigit() and len(delay) < 9 else None
            raise ApiError(parse_status(await self.read(_LONGEST_ERROR), self.status), seconds)


class Upstream:
    def __init__(self, credentials: RotatingCredentials) -> None:
        self.credentials = credentials
        self._succeeded_at, self._success = -math.inf, asyncio.Event()
        self._pooled = _session(descriptors.Use.FORWARDING, keepalive_timeout=20)
        # An informer reconnects because a connection may be dead, so it takes only one that has just worked.
        # Not `Connection: close`: uvloop drops what it has buffered if TLS closes while its reader is behind.
        self._short_lived = _session(descriptors.Use.INFORMER, keepalive_timeout=0.5)

    async def close(self) -> None:
        await self._pooled.close()
        await self._short_lived.close()

    async def wait_for_success(self, since: float, timeout: float) -> None:
        """Returns early once a request for a client has got through, which shows that an outage is over."""
        if self._succeeded_at < since and timeout > 0:
            self._success.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._success.wait(), timeout)

    async def fetch(
        self, purpose: Purpose, target: str, accept: str, timeout: float = REQUEST_TIMEOUT
    ) -> bytes:
        async with self.open(Request(purpose, target, [("Accept", accept)], timeout=timeout)) as response:
            await response.raise_for_status()
            return await response.read()

    @contextlib.asynccontextmanager
    async def open(self, request: Request) -> AsyncIterator[Response]:
        raw = await self._send_renewing(request)
        if request.purpose is not Purpose.INFORMER and raw.status < 500 and raw.status != 429:
            self._succeeded_at = clock.now()
            self._success.set()
        with contextlib.closing(Response(raw)) as response:
            yield response

    async def _send_renewing(self, request: Request) -> aiohttp.ClientResponse:
        """A 401 or a TLS failure may mean rotated credentials. Only a read is then sent again."""
        credentials = self.credentials.current
        is_read = request.method in ("GET", "HEAD")
        try:
            raw = await self._send(request, credentials)
        except UnreachableError as error:
            tls_failed = isinstance(error.__cause__, aiohttp.ClientSSLError | ssl.SSLError)
            if not (tls_failed and await self.credentials.renew(credentials) and is_read):
                raise
        else:
            if raw.status != 401 or request.as_caller:
                return raw
            with contextlib.ExitStack() as unless_returned:
                unless_returned.callback(raw.release)
                if not (await self.credentials.renew(credentials) and is_read):
                    unless_returned.pop_all()
                    return raw
        return await self._send(request, self.credentials.current)

    async def _send(self, request: Request, credentials: Credentials) -> aiohttp.ClientResponse:
        session = self._short_lived if request.purpose is Purpose.INFORMER else self._pooled
        code = "error"
        try:
            with _translated_errors(request.timeout):
                async with asyncio.timeout(request.timeout):
                    raw = await session.request(
                        request.method,
                        URL(credentials.server + request.target, encoded=True),
                        headers=_headers(request, credentials),
                        data=request.body or None,
                        allow_redirects=False,
                        read_bufsize=_FORWARD_BUFFER if request.purpose is Purpose.FORWARD else None,
                        ssl=credentials.anonymous_tls if request.as_caller else credentials.tls,
                        server_hostname=credentials.server_name,
                        proxy=credentials.proxy,
                        middlewares=() if request.method in ("GET", "HEAD") else (_send_once,),
                    )
            code = str(raw.status)
            return raw
        finally:
            method = request.method if request.method in _METHODS else "other"
            metrics.UPSTREAM_REQUESTS.labels(request.purpose, method, code).inc()


def _headers(request: Request, credentials: Credentials) -> list[tuple[str, str]]:
    headers = list(request.headers)
    names = {name.lower() for name, _ in headers}
    if "user-agent" not in names:
        headers.append(("User-Agent", _USER_AGENT))
    if not request.as_caller:
        if credentials.authorization:
            headers.append(("Authorization", credentials.authorization))
        headers += credentials.impersonation
    return headers


async def _send_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp repeats a PUT or DELETE whose connection drops, unless the error is not one of its own."""
    with _translated_errors(None):
        return await send(request)


@contextlib.contextmanager
def _translated_errors(timeout: float | None) -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
        refusal = getattr(error, "certificate_error", None)
        cause = explain_refusal(refusal) if refusal else getattr(error, "os_error", "timed out")
        raise UnreachableError(f"cannot connect to the apiserver: {cause}", maybe_sent=False) from error
    except aiohttp.ClientHttpProxyError as error:
        raise UnreachableError(f"the proxy answered {error.status}", maybe_sent=False) from error
    except TimeoutError as error:
        raise SilenceError(f"the apiserver was silent for {timeout or REQUEST_TIMEOUT:g} s") from error
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
        # Only the type: aiohttp's messages can quote bytes of a body.
        raise UnreachableError(f"the connection to the apiserver broke ({type(error).__name__})") from error


def _session(use: descriptors.Use, **pooling: Any) -> aiohttp.ClientSession:
    new_socket = functools.partial(_probing_socket, use)
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, socket_factory=new_socket, **pooling),
        timeout=aiohttp.ClientTimeout(total=None, connect=_CONNECT_TIMEOUT),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        max_line_size=_LONGEST_HEADER,
        max_field_size=_LONGEST_HEADER,
        max_headers=_MOST_HEADERS,
    )


def _probing_socket(use: descriptors.Use, address: aiohttp.AddrInfoType) -> socket.socket:
    """A forwarded watch may be silent for good reason, so only TCP can tell that its peer has gone."""
    connection = socket.socket(*address[:3])
    if descriptors.is_reserved(connection.fileno(), use):
        connection.close()
        raise OSError(errno.EMFILE, descriptors.report_shortage())
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in (("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 10), ("TCP_KEEPCNT", 3)):
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return connection
