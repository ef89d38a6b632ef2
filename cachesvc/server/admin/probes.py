"""The probes and /metrics. Every pod is asked for them, so they do without FastAPI and its memory."""

from cachesvc.informers.cache import Cache
from cachesvc.kube import Status
from cachesvc.server.admin.scrape import Scraper
from cachesvc.server.http.admission import PROBES
from cachesvc.server.http.messages import Later, Reply, status_reply
from cachesvc.server.http.request import ClientRequest
from cachesvc.server.stats import ReadStats

_TEXT = b"content-type: text/plain; charset=utf-8\r\n"
_METRICS_TEXT = b"content-type: text/plain; version=0.0.4; charset=utf-8\r\n"


class Probes:
    def __init__(self, cache: Cache, stats: ReadStats) -> None:
        self._cache = cache
        self._scraper = Scraper(cache, stats)

    def handle(self, request: ClientRequest) -> Reply | Later:
        path = request.path
        methods = ("GET",) if path == "/metrics" else ("GET", "HEAD")
        if path not in PROBES or request.live:
            return status_reply(Status(404, "Not Found"))
        if request.method not in methods:
            return status_reply(Status(405, "Method Not Allowed"), (b"allow", ", ".join(methods).encode()))
        if path == "/metrics":
            return self._scrape()
        if path == "/readyz":
            is_ready, troubles = self._cache.is_ready(), self._cache.troubles()
            lines = ["ok" if is_ready else "not ready", *troubles]
            return Reply(200 if is_ready else 503, _TEXT, ("\n".join(lines).encode(),))
        return Reply(200, _TEXT, (b"ok",))

    async def _scrape(self) -> Reply:
        return Reply(200, _METRICS_TEXT, await self._scraper.scrape())
