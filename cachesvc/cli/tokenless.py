"""An injected sidecar whose pod has no token. The pod may need none, and cannot start unless this does."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
from pathlib import Path

from cachesvc.cli.endpoints import Endpoints
from cachesvc.config.pod import with_controllers_route
from cachesvc.kube import Status
from cachesvc.server.http.messages import Reply, status_reply
from cachesvc.server.http.request import ClientRequest

log = logging.getLogger(__name__)

_POLL_INTERVAL = 1.0
_CHUNK = 1 << 16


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
    route = with_controllers_route(os.environ)
    host, port = route["KUBERNETES_SERVICE_HOST"], route.get("KUBERNETES_SERVICE_PORT") or "443"

    async def join(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        with contextlib.closing(to_client), contextlib.suppress(OSError):
            from_server, to_server = await asyncio.open_connection(host, port)
            with contextlib.closing(to_server):
                # A connection to ourselves would be relayed without end.
                if to_server.get_extra_info("peername") != listening.getsockname():
                    await asyncio.gather(_copy(from_client, to_server), _copy(from_server, to_client))

    await (await asyncio.start_server(join, sock=listening)).serve_forever()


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
