"""An application that is imported and built only when it is first asked."""

import asyncio
import logging
import sys
from collections.abc import Callable

from starlette.types import ASGIApp, Receive, Scope, Send

from cachesvc.kube import Status
from cachesvc.server.admin.probes import send_status

log = logging.getLogger(__name__)

# The event loop gives up the interpreter at each system call, and by default waits 5 ms to get it back.
_SWITCH_SECONDS = 0.0001


class Deferred:
    def __init__(self, build: Callable[[], ASGIApp]) -> None:
        """`build` runs in a thread, so that reads go on meanwhile."""
        self._build = build
        self._app: ASGIApp | None = None
        self._building = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            app = self._app or await self._built()
        except (OSError, ImportError) as error:
            # An import needs file descriptors, and a shortage of them passes.
            log.error("cannot load the admin API: %s", error)
            await send_status(
                send, Status(503, f"cannot load the admin API: {error}"), (b"retry-after", b"1")
            )
        else:
            await app(scope, receive, send)

    async def _built(self) -> ASGIApp:
        async with self._building:
            if self._app is None:
                usual = sys.getswitchinterval()
                sys.setswitchinterval(_SWITCH_SECONDS)
                try:
                    # Not followed by gc.freeze: today's informers would then never be collected.
                    self._app = await asyncio.to_thread(self._build)
                finally:
                    sys.setswitchinterval(usual)
            return self._app
