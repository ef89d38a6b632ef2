"""An injected sidecar whose pod has no token. The pod may need none, and cannot start unless this does."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
import ssl
from pathlib import Path

from cachesvc.cli.endpoints import Endpoints
from cachesvc.config.pod import with_controllers_route
from cachesvc.config.schema import Address
from cachesvc.kube import Status
from cachesvc.server.http.messages import Reply, status_reply
from cachesvc.server.http.request import ClientRequest
from cachesvc.server.http.sockets import BACKLOG
from cachesvc.upstream.auth.addresses import proxy_for
from cachesvc.upstream.http.dialling import keep_alive
from cachesvc.upstream.http.request import connect_head, endpoint_of

log = logging.getLogger(__name__)

_POLL_INTERVAL = 1.0
_CHUNK = 1 << 16
# As client-go.
_CONNECT_SECONDS = 30.0


async def stand_by(endpoints: Endpoints, token: Path) -> int:
    """Only passes its probe and relays TLS, until a signal or a token comes. Returns the exit status."""
    cause = (
        f"cachesvc caches nothing, since this pod has no service account token in {token.parent};"
        " set automountServiceAccountToken: true, or remove the sidecar"
    )

    def handle(request: ClientRequest) -> Reply:
        return Reply(200, pieces=(b"ok",)) if request.path == "/livez" else status_reply(Status(503, cause))

    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    listeners = endpoints.listeners(handle, handle)
    ends = [_relay(sock) if each.connections.is_tls else each.serve(sock) for each, sock in listeners.items()]
    log.error("%s", cause)
    tasks = [asyncio.create_task(each) for each in (*ends, stop.wait(), _appearance_of(token))]
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    await asyncio.gather(*done)
    return 0


async def _relay(listening: socket.socket) -> None:
    """The pod's variables name this port, so a client with credentials of its own must find the apiserver."""

    async def join(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        with contextlib.closing(to_client), contextlib.suppress(OSError):
            # A TLS client speaks first. The relay says nothing to itself, so such a connection ends here.
            if not (hello := await from_client.read(_CHUNK)):
                return
            try:
                async with asyncio.timeout(_CONNECT_SECONDS):
                    from_server, to_server = await _connect(_address(to_client, "sockname"))
            except (OSError, EOFError, ValueError, asyncio.LimitOverrunError) as error:
                log.warning("cannot relay to the apiserver: %s", str(error) or "timed out")
                return
            with contextlib.closing(to_server):
                to_server.write(hello)
                await asyncio.gather(_copy(from_client, to_server), _copy(from_server, to_client))

    await (await asyncio.start_server(join, sock=listening, backlog=BACKLOG)).serve_forever()


async def _connect(own_address: Address) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """By the controller's route, with its proxy if it has one."""
    route = with_controllers_route(os.environ)
    port = int(route.get("KUBERNETES_SERVICE_PORT") or 443)
    url = f"https://{Address(route['KUBERNETES_SERVICE_HOST'], port)}"
    server, proxy = endpoint_of(url), proxy_for(url, route)
    nearest = endpoint_of(proxy) if proxy else server
    reader, writer = await asyncio.open_connection(nearest.host, nearest.port)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(writer.close)
        if _address(writer, "peername") == own_address:
            raise ConnectionError(f"{own_address} is the sidecar itself")
        keep_alive(writer.get_extra_info("socket"))
        if proxy:
            if nearest.is_tls:
                await writer.start_tls(ssl.create_default_context(), server_hostname=nearest.host)
            writer.write(connect_head(server, nearest))
            if (await reader.readuntil(b"\r\n\r\n")).split()[1:2] != [b"200"]:
                raise ConnectionError("the proxy refused to connect")
        on_failure.pop_all()
    return reader, writer


def _address(writer: asyncio.StreamWriter, end: str) -> Address:
    """A socket for both families spells an IPv4 address as IPv6. One that was reset has no address."""
    host, port, *_ = writer.get_extra_info(end) or ("", 0)
    return Address(host.removeprefix("::ffff:"), port)


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer):
        while (chunk := await reader.read(_CHUNK)) and not writer.is_closing():
            writer.write(chunk)
            await writer.drain()


async def _appearance_of(token: Path) -> None:
    """A mounted Secret may be filled late."""
    while not await asyncio.to_thread(token.exists):
        await asyncio.sleep(_POLL_INTERVAL)
    log.info("the token has come; exiting, so that the kubelet starts the sidecar with it")
