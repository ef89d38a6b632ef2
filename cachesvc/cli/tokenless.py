"""An injected sidecar whose pod has no token. The pod may need none, and cannot start unless this does."""

import asyncio
import logging
import signal
from pathlib import Path

from cachesvc.cli.endpoints import Endpoints
from cachesvc.kube import Status
from cachesvc.server.http.messages import Reply, status_reply
from cachesvc.server.http.request import ClientRequest

log = logging.getLogger(__name__)

_POLL_INTERVAL = 1.0


async def stand_by(endpoints: Endpoints, token: Path) -> int:
    """Refuses all but the liveness probe, until a signal or a token comes. Returns the exit status."""
    cause = (
        f"cachesvc serves nothing, since this pod has no service account token in {token.parent};"
        " set automountServiceAccountToken: true, or remove the sidecar"
    )

    def handle(request: ClientRequest) -> Reply:
        if request.path == "/livez" and not request.is_tls:
            return Reply(200, pieces=(b"ok",))
        return status_reply(Status(503, cause))

    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    listeners = endpoints.listeners(handle, handle)
    ends = [listener.serve(sock) for listener, sock in listeners.items()]
    log.error("%s", cause)
    tasks = [asyncio.create_task(each) for each in (*ends, stop.wait(), _appearance_of(token))]
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    await asyncio.gather(*done)
    return 0


async def _appearance_of(token: Path) -> None:
    """A mounted Secret may be filled late."""
    while not await asyncio.to_thread(token.exists):
        await asyncio.sleep(_POLL_INTERVAL)
    log.info("the token has come; exiting, so that the kubelet starts the sidecar with it")
