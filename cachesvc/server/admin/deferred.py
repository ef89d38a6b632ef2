"""An application that is imported and built only when it is first asked."""

import asyncio
import logging
from collections.abc import Callable

from starlette.types import ASGIApp, Receive, Scope, Send

from cachesvc.kube import Status
from cachesvc.server.admin.probes import send_status

log = logging.getLogger(__name__)


class Deferred:
    def __init__(self, build: Callable[[], ASGIApp]) -> None:
        """`build` runs in a thread, so that reads go on meanwhile."""
        self._build = build
        self._app: ASGIApp | None = None
        self._building = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            # Not followed by gc.freeze: today's informers would then never be collected.
            async with self._building:
                self._app = self._app or await asyncio.to_thread(self._build)
        except (OSError, ImportError) as error:
            # An import needs file descriptors, and a shortage of them passes.
            log.error("cannot load the admin API: %s", error)
            await send_status(
                send, Status(503, f"cannot load the admin API: {error}"), (b"retry-after", b"1")
            )
        else:
            await self._app(scope, receive, send)
