"""The probes and /metrics. Every pod is asked for them, so they do without FastAPI and its memory."""

import asyncio
import copy
from collections.abc import Iterator

from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector

from cachesvc import clock, metrics
from cachesvc.informers.cache import Cache, Source
from cachesvc.kube import Status
from cachesvc.server.admin.collector import InformerCollector
from cachesvc.server.http.admission import PROBES
from cachesvc.server.http.messages import Later, Reply, status_reply
from cachesvc.server.http.request import ClientRequest
from cachesvc.server.stats import ReadStats

_TEXT = b"content-type: text/plain; charset=utf-8\r\n"
_METRICS_TEXT = b"content-type: text/plain; version=0.0.4; charset=utf-8\r\n"
_SAMPLES_AT_ONCE = 100


class Probes:
    def __init__(self, cache: Cache, stats: ReadStats) -> None:
        self._cache = cache
        self._stats = stats
        self._scraping = asyncio.Lock()
        self._collector = InformerCollector(cache)
        metrics.REGISTRY.register(self._collector)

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
            is_ready, troubles = self._cache.readiness()
            lines = ["ok" if is_ready else "not ready", *troubles]
            return Reply(200 if is_ready else 503, _TEXT, ("\n".join(lines).encode(),))
        return Reply(200, _TEXT, (b"ok",))

    async def _scrape(self) -> Reply:
        """In turns: with hundreds of informers it takes a tenth of a second."""
        async with self._scraping:
            self._collector.statuses = await self._cache.informers()
            configured = (each for each in self._collector.statuses if each.source is Source.FILE)
            self._stats.prime({each.scope.resource for each in configured if each.is_discovered})
            turn, pieces = clock.Turn(), []
            for piece in exposition_of(metrics.REGISTRY):
                pieces.append(piece)
                if turn.is_over():
                    await turn.yield_to_loop()
            self._collector.statuses = []
        return Reply(200, _METRICS_TEXT, pieces)


class _Part(Collector):
    def __init__(self, family: Metric, start: int) -> None:
        self._family = copy.copy(family)
        self._family.samples = family.samples[start : start + _SAMPLES_AT_ONCE]

    def collect(self) -> list[Metric]:
        return [self._family]


def exposition_of(collector: Collector) -> Iterator[bytes]:
    """What `generate_latest` gives, in pieces. A collector may give one family in several parts."""
    previous = None
    for family in collector.collect():
        for start in range(0, len(family.samples) or 1, _SAMPLES_AT_ONCE):
            text = generate_latest(_Part(family, start))
            # HELP and TYPE stand once.
            yield text.split(b"\n", 2)[2] if family.name == previous else text
            previous = family.name
