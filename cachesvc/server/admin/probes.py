"""The probes and /metrics. Every pod is asked for them, so they do without FastAPI and its memory."""

from prometheus_client import generate_latest
from starlette.types import ASGIApp, Receive, Scope, Send

from cachesvc import metrics
from cachesvc.informers.cache import Cache, Source
from cachesvc.kube import Status
from cachesvc.server.admin.collector import InformerCollector
from cachesvc.server.stats import ReadStats

_METHODS = {"/metrics": ("GET",)} | dict.fromkeys(("/livez", "/healthz", "/readyz"), ("GET", "HEAD"))
_TEXT = b"text/plain; charset=utf-8"
_METRICS_TEXT = b"text/plain; version=0.0.4; charset=utf-8"


class Probes:
    def __init__(self, cache: Cache, stats: ReadStats) -> None:
        self._cache = cache
        self._stats = stats
        metrics.REGISTRY.register(InformerCollector(cache))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        if path not in _METHODS:
            await send_status(send, Status(404, "Not Found"))
        elif scope["method"] not in _METHODS[path]:
            allow = (b"allow", ", ".join(_METHODS[path]).encode())
            await send_status(send, Status(405, "Method Not Allowed"), allow)
        elif path == "/metrics":
            await _send(send, 200, _METRICS_TEXT, self._scrape())
        elif path == "/readyz":
            is_ready, troubles = self._cache.readiness()
            lines = ["ok" if is_ready else "not ready", *troubles]
            await _send(send, 200 if is_ready else 503, _TEXT, "\n".join(lines).encode())
        else:
            await _send(send, 200, _TEXT, b"ok")

    def in_front_of(self, rest: ASGIApp) -> ASGIApp:
        async def both(scope: Scope, receive: Receive, send: Send) -> None:
            await (self if scope["path"] in _METHODS else rest)(scope, receive, send)

        return both

    def _scrape(self) -> bytes:
        configured = (each for each in self._cache.informers() if each.source is Source.FILE)
        self._stats.prime({each.scope.resource for each in configured if each.is_discovered})
        return generate_latest(metrics.REGISTRY)


async def send_status(send: Send, status: Status, *headers: tuple[bytes, bytes]) -> None:
    await _send(send, status.code, b"application/json", status.encode() + b"\n", *headers)


async def _send(send: Send, code: int, content_type: bytes, body: bytes, *more: tuple[bytes, bytes]) -> None:
    headers = [*more, (b"content-length", b"%d" % len(body)), (b"content-type", content_type)]
    await send({"type": "http.response.start", "status": code, "headers": headers})
    await send({"type": "http.response.body", "body": body})
