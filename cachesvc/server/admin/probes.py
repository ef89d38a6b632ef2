"""The probes and /metrics. Every pod is asked for them, so they do without FastAPI and its memory."""

from prometheus_client import generate_latest

from cachesvc import metrics
from cachesvc.informers.cache import Cache, Source
from cachesvc.kube import Status
from cachesvc.server.admin.collector import InformerCollector
from cachesvc.server.http.admission import PROBES
from cachesvc.server.http.messages import Reply, status_reply
from cachesvc.server.http.request import ClientRequest
from cachesvc.server.stats import ReadStats

_TEXT = b"content-type: text/plain; charset=utf-8\r\n"
_METRICS_TEXT = b"content-type: text/plain; version=0.0.4; charset=utf-8\r\n"


class Probes:
    def __init__(self, cache: Cache, stats: ReadStats) -> None:
        self._cache = cache
        self._stats = stats
        metrics.REGISTRY.register(InformerCollector(cache))

    def handle(self, request: ClientRequest) -> Reply:
        path = request.path
        methods = ("GET",) if path == "/metrics" else ("GET", "HEAD")
        if path not in PROBES or request.live:
            return status_reply(Status(404, "Not Found"))
        if request.method not in methods:
            return status_reply(Status(405, "Method Not Allowed"), (b"allow", ", ".join(methods).encode()))
        if path == "/metrics":
            return Reply(200, _METRICS_TEXT, (self._scrape(),))
        if path == "/readyz":
            is_ready, troubles = self._cache.readiness()
            lines = ["ok" if is_ready else "not ready", *troubles]
            return Reply(200 if is_ready else 503, _TEXT, ("\n".join(lines).encode(),))
        return Reply(200, _TEXT, (b"ok",))

    def _scrape(self) -> bytes:
        configured = (each for each in self._cache.informers() if each.source is Source.FILE)
        self._stats.prime({each.scope.resource for each in configured if each.is_discovered})
        return generate_latest(metrics.REGISTRY)
