"""Opens a connection to the apiserver: its addresses, then TCP, then the proxy's tunnel, then TLS."""

import asyncio
import errno
import math
import os
import socket
import ssl
from collections.abc import Sequence
from functools import partial
from typing import Any

from cachesvc import clock, descriptors
from cachesvc.upstream.auth.tls import explain_refusal
from cachesvc.upstream.errors import UnreachableError
from cachesvc.upstream.http.connection import UpstreamConnection
from cachesvc.upstream.http.request import Endpoint, Purpose, Request, UpstreamRoute, connect_head
from cachesvc.upstream.http.response import Response
from cachesvc.upstream.shared_requests import SharedRequests, has_failed

CONNECT_TIMEOUT = 5.0

_AddressInfo = tuple[Any, ...]  # An item of getaddrinfo's.

_LOOKUP_LIFETIME = 10.0
# An address that is silent for this long is joined by the next, as in RFC 8305.
_HEAD_START = 0.25
# A forwarded watch may be silent for good reason, so only TCP can tell that its peer has gone.
_TCP_OPTIONS = (("TCP_NODELAY", 1), ("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 10), ("TCP_KEEPCNT", 3))


class DnsCache:
    """Hundreds of informers reconnect together, and share one lookup."""

    def __init__(self) -> None:
        self._lookups = SharedRequests[Sequence[_AddressInfo]](kept_for=_LOOKUP_LIFETIME)

    async def addresses(self, host: str, port: int) -> list[_AddressInfo]:
        try:
            return [*socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)]
        except socket.gaierror:
            look_up = partial(asyncio.get_running_loop().getaddrinfo, host, port, type=socket.SOCK_STREAM)
        return list(await self._lookups.answer((host, port), clock.now() - _LOOKUP_LIFETIME, look_up))


async def dial(
    route: UpstreamRoute, dns: DnsCache, use: descriptors.Use, timeout: float
) -> UpstreamConnection:
    """Raises UnreachableError, and never one that is `maybe_sent`."""
    try:
        async with asyncio.timeout(min(timeout, CONNECT_TIMEOUT)):
            return await _dial(route, dns, use)
    except OSError as error:
        cause = "timed out" if isinstance(error, TimeoutError) else str(error)
        if isinstance(error, ssl.SSLError):
            cause = explain_refusal(error)
        through = " through its proxy" if route.proxy else ""
        message = f"cannot connect to the apiserver{through}: {cause}"
        raise UnreachableError(message, maybe_sent=False) from error


async def _dial(route: UpstreamRoute, dns: DnsCache, use: descriptors.Use) -> UpstreamConnection:
    nearest = route.proxy or route.server
    untried = await dns.addresses(nearest.host, nearest.port)
    while True:
        connection = await _connect_to_any(untried, use)
        try:
            await _negotiate(connection, route)
        except BaseException as error:
            connection.close()
            if not (untried and isinstance(error, OSError)):
                raise
        else:
            return connection


async def _negotiate(connection: UpstreamConnection, route: UpstreamRoute) -> None:
    server, proxy = route.server, route.proxy
    # As in client-go, an https proxy is verified by the same CAs as the server.
    if proxy and proxy.is_tls:
        await connection.start_tls(route.tls, proxy.host.rstrip("."))
    if server.is_tls:
        if proxy:
            await _open_tunnel(connection, server, proxy)
        await connection.start_tls(route.tls, (route.server_name or server.host).rstrip("."))
    _require_open(connection)


async def _open_tunnel(connection: UpstreamConnection, server: Endpoint, proxy: Endpoint) -> None:
    _require_open(connection)
    response = Response(connection, Request(Purpose.FORWARD, "", method="CONNECT"))
    connection.write([connect_head(server, proxy)])
    try:
        await response.with_head(math.inf, clock.now())
    except UnreachableError as error:
        raise ConnectionError("the proxy gave no valid answer to CONNECT") from error
    if response.status != 200:
        raise UnreachableError(f"the proxy answered {response.status}", maybe_sent=False)


def _require_open(connection: UpstreamConnection) -> None:
    if not connection.is_open:
        raise ConnectionResetError("it closed the connection at once")


async def _connect_to_any(untried: list[_AddressInfo], use: descriptors.Use) -> UpstreamConnection:
    """Removes from `untried` each address that it tries. Raises the last one's OSError."""
    attempts: set[asyncio.Task[socket.socket]] = set()
    try:
        while True:
            if untried:
                attempts.add(asyncio.create_task(_connected_socket(untried.pop(0), use)))
            done, _ = await asyncio.wait(
                attempts, timeout=_HEAD_START if untried else None, return_when=asyncio.FIRST_COMPLETED
            )
            for attempt in done:
                attempts.remove(attempt)
                if not has_failed(attempt) or not (attempts or untried):
                    loop = asyncio.get_running_loop()
                    return (await loop.create_connection(UpstreamConnection, sock=attempt.result()))[1]
    finally:
        for attempt in attempts:
            attempt.cancel()
            attempt.add_done_callback(_close_unused)


async def _connected_socket(address: _AddressInfo, use: descriptors.Use) -> socket.socket:
    opened = socket.socket(*address[:3])
    try:
        if descriptors.is_reserved(opened.fileno(), use):
            raise OSError(errno.EMFILE, descriptors.report_shortage())
        opened.setblocking(False)
        keep_alive(opened)
        try:
            await asyncio.get_running_loop().sock_connect(opened, address[4])
        except OSError as error:
            # The loop's own message has the address, but only a number for the cause.
            cause = os.strerror(error.errno) if error.errno else error
            raise OSError(error.errno, f"{cause} at {address[4][0]} port {address[4][1]}") from None
    except BaseException:
        opened.close()
        raise
    return opened


def keep_alive(opened: socket.socket) -> None:
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _TCP_OPTIONS:
        if hasattr(socket, name):
            opened.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _close_unused(attempt: asyncio.Task[socket.socket]) -> None:
    if not has_failed(attempt):
        attempt.result().close()
