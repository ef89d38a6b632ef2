"""What the listener puts around an ASGI application."""

import logging

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cachesvc import clock
from cachesvc.server.http.bodies import BodyRefusedError
from cachesvc.server.http.exchange import REFUSED, Exchange

# Off unless it is given a level of its own: that of its parent does not count.
ACCESS_LOG = logging.getLogger("cachesvc.access")
_LONGEST_TEXT = 2000


def refusing_bodies(app: ASGIApp) -> ASGIApp:
    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await app(scope, receive, send)
        except BodyRefusedError as error:
            await Exchange(scope, receive, send).refuse(error.status, [REFUSED])

    return wrapped


class AccessLogged:
    """Logs each request as its answer starts, so that a watch shows when it opens."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        arrived, is_logged = clock.now(), False

        async def logging_send(message: Message) -> None:
            nonlocal is_logged
            if not is_logged:
                is_logged = True
                cache_status = dict(message.get("headers", ())).get(b"cache-status", b"")
                log_request(scope, message.get("status", 101), cache_status, clock.now() - arrived)
            await send(message)

        try:
            await self._app(scope, receive, logging_send)
        finally:
            if not is_logged:
                log_request(scope, 0, b"", clock.now() - arrived)


def log_request(scope: Scope, code: int, cache_status: bytes, seconds: float) -> None:
    """`code` is 0 if the client left before any answer."""
    query = scope.get("query_string")
    fields = {
        "method": scope.get("method", "GET" if scope["type"] == "websocket" else ""),
        "path": _text(scope.get("raw_path", b"") + (b"?" + query if query else b"")),
        "code": code,
        "cacheStatus": _text(cache_status),
        "seconds": round(seconds, 6),
        "userAgent": _text(dict(scope["headers"]).get(b"user-agent", b"")),
    }
    ACCESS_LOG.info("request", extra={"fields": fields})


def _text(raw: bytes) -> str:
    return raw[:_LONGEST_TEXT].decode(errors="backslashreplace")
