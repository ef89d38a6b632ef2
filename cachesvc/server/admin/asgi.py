"""Gives requests to an ASGI application, which is imported and built only when it is first asked."""

import asyncio
import logging
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from starlette.types import ASGIApp, Message, Scope

from cachesvc.kube.status import try_again
from cachesvc.server.http.messages import Reply, fields_of, status_reply
from cachesvc.server.http.request import ClientRequest

log = logging.getLogger(__name__)

MAX_BODY = 64 << 10
# The event loop gives up the interpreter at each system call, and by default waits 5 ms to get it back.
_SWITCH_SECONDS = 0.0001
_THREAD = ThreadPoolExecutor(1, "admin")

_Result = TypeVar("_Result")


async def beside_reads(work: Callable[[], _Result]) -> _Result:
    """In a thread, for long work that cannot take turns, and touches nothing that the event loop changes."""

    def run() -> _Result:
        usual = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_SECONDS)
        try:
            return work()
        finally:
            sys.setswitchinterval(usual)

    return await asyncio.get_running_loop().run_in_executor(_THREAD, run)


class DeferredAsgi:
    def __init__(self, build: Callable[[], ASGIApp]) -> None:
        self._build = build
        self._app: ASGIApp | None = None
        self._building = asyncio.Lock()

    async def handle(self, request: ClientRequest) -> Reply:
        body = await request.read_body(MAX_BODY)
        request.outlives_client = True  # ASGI tells an application, and lets it finish.
        try:
            app = self._app or await self._built()
        except (OSError, ImportError) as error:
            # An import needs file descriptors, and a shortage of them passes.
            log.error("cannot load the admin API: %s", error)
            return status_reply(try_again(503, f"cannot load the admin API: {error}"))
        return await _call(app, request, body)

    async def _built(self) -> ASGIApp:
        async with self._building:
            # Not followed by gc.freeze: today's informers would then never be collected.
            self._app = self._app or await beside_reads(self._build)
            return self._app


async def _call(app: ASGIApp, request: ClientRequest, body: bytes) -> Reply:
    unread: list[Message] = [{"type": "http.request", "body": body}]
    sent: list[Message] = []

    async def receive() -> Message:
        if unread:
            return unread.pop()
        await request.read()  # Nothing more comes, so it waits until the client has gone.
        return {"type": "http.disconnect"}

    async def send(message: Message) -> None:
        sent.append(message)

    await app(_scope_of(request), receive, send)
    start, *pieces = sent
    fields = fields_of(header for header in start["headers"] if header[0] != b"content-length")
    return Reply(start["status"], fields, [piece.get("body", b"") for piece in pieces])


def _scope_of(request: ClientRequest) -> Scope:
    return {
        "type": "http",
        "asgi": {"version": "3.0"},
        "http_version": "1.1",
        "method": request.method,
        "scheme": "https" if request.is_tls else "http",
        "path": request.path,
        "raw_path": request.raw_path,
        "query_string": request.raw_query,
        "headers": request.headers.lines(),
    }
