"""What the listener puts around an ASGI application."""

import logging
from collections.abc import Callable

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cachesvc import clock
from cachesvc.server.http.bodies import BodyRefusedError
from cachesvc.server.http.exchange import REFUSED, Exchange

# Off unless it is given a level of its own: that of its parent does not count.
ACCESS_LOG = logging.getLogger("cachesvc.access")
_LONGEST_TEXT = 2000
_LOG_ONCE = "cachesvc.log_once"


def refusing_bodies(app: ASGIApp) -> ASGIApp:
    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await app(scope, receive, send)
        except BodyRefusedError as error:
            await Exchange(scope, receive, send).refuse(error.status, [REFUSED])

    return wrapped


def ending_with(callback: Callable[[], None], app: ASGIApp) -> ASGIApp:
    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await app(scope, receive, send)
        finally:
            callback()

    return wrapped


class AccessLogged:
    """Logs each request as its answer starts, so that a watch shows when it opens."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        arrived, is_logged = clock.now(), False

        def log_once(code: int, cache_status: bytes) -> None:
            nonlocal is_logged
            if not is_logged:
                is_logged = True
                log_request(scope, code, cache_status, clock.now() - arrived)

        async def logging_send(message: Message) -> None:
            if not is_logged:
                log_once(
                    message.get("status", 101), dict(message.get("headers", ())).get(b"cache-status", b"")
                )
            await send(message)

        scope[_LOG_ONCE] = log_once
        try:
            await self._app(scope, receive, logging_send)
        finally:
            log_once(0, b"")


def log_switch(scope: Scope, cache_status: bytes) -> None:
    """A tunnel's 101 is no ASGI message."""
    if log_once := scope.get(_LOG_ONCE):
        log_once(101, cache_status)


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
