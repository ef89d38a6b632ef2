"""Opens a connection along a route: TCP, then the proxy's tunnel, then TLS."""

import asyncio
import math
import ssl

from cachesvc import clock, descriptors
from cachesvc.upstream.auth.tls import explain_refusal
from cachesvc.upstream.errors import UnreachableError
from cachesvc.upstream.http.connection import Connection
from cachesvc.upstream.http.response import Response
from cachesvc.upstream.http.routes import Endpoint, Route, connect_head
from cachesvc.upstream.http.sockets import Resolver, connect_to_any

CONNECT_TIMEOUT = 5.0


async def dial(route: Route, resolver: Resolver, use: descriptors.Use, timeout: float) -> Connection:
    """Raises UnreachableError, and never one that is `maybe_sent`."""
    try:
        async with asyncio.timeout(min(timeout, CONNECT_TIMEOUT)):
            return await _dial(route, resolver, use)
    except OSError as error:
        cause = "timed out" if isinstance(error, TimeoutError) else str(error)
        if isinstance(error, ssl.SSLError):
            cause = explain_refusal(error)
        through = " through its proxy" if route.proxy else ""
        message = f"cannot connect to the apiserver{through}: {cause}"
        raise UnreachableError(message, maybe_sent=False) from error


async def _dial(route: Route, resolver: Resolver, use: descriptors.Use) -> Connection:
    nearest = route.proxy or route.server
    untried = await resolver.addresses(nearest.host, nearest.port)
    while True:
        connection = await connect_to_any(untried, use)
        try:
            await _negotiate(connection, route)
        except BaseException as error:
            connection.close()
            if not (untried and isinstance(error, OSError)):
                raise
        else:
            return connection


async def _negotiate(connection: Connection, route: Route) -> None:
    server, proxy = route.server, route.proxy
    # As in client-go, an https proxy is verified by the same CAs as the server.
    if proxy and proxy.is_tls:
        await connection.start_tls(route.tls, proxy.host.rstrip("."))
    if server.is_tls:
        if proxy:
            await _open_tunnel(connection, server, proxy)
        await connection.start_tls(route.tls, (route.server_name or server.host).rstrip("."))
    _require_open(connection)


async def _open_tunnel(connection: Connection, server: Endpoint, proxy: Endpoint) -> None:
    _require_open(connection)
    response = Response(connection, "CONNECT", may_upgrade=False, read_ahead=0)
    connection.write([connect_head(server, proxy)])
    try:
        await response.wait_for_head(math.inf, clock.now())
    except UnreachableError as error:
        raise ConnectionError("the proxy gave no valid answer to CONNECT") from error
    if response.status != 200:
        raise UnreachableError(f"the proxy answered {response.status}", maybe_sent=False)


def _require_open(connection: Connection) -> None:
    if not connection.is_open:
        raise ConnectionResetError("it closed the connection at once")
