"""The Prometheus series that count events. Reads and informers are collected at scrape time."""

from collections import defaultdict
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily
from prometheus_client.metrics import disable_created_metrics
from prometheus_client.registry import Collector

disable_created_metrics()  # type: ignore[no-untyped-call]

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)


class UpstreamCollector(Collector):
    """In plain integers: prometheus-client's locks would be a large share of a request."""

    def __init__(self) -> None:
        # By purpose, method and status, which is 0 where no response came.
        self.counts: defaultdict[tuple[str, str, int], int] = defaultdict(int)
        # By purpose, those that the apiserver's audit log has: sent, whether or not they were answered.
        self.delivered: defaultdict[str, int] = defaultdict(int)

    def collect(self) -> Iterator[Metric]:
        requests = CounterMetricFamily(
            "cachesvc_upstream_requests",
            "Requests to the apiserver. The code is `error` where no response came.",
            labels=["purpose", "method", "code"],
        )
        for (purpose, method, status), count in self.counts.items():
            requests.add_metric([str(purpose), method, str(status or "error")], count)
        yield requests


UPSTREAM_REQUESTS = UpstreamCollector()
REGISTRY.register(UPSTREAM_REQUESTS)
WRITES = Counter(
    "cachesvc_writes",
    "Clients' writes: forwarded, skipped as unchanged, or refused by the sidecar.",
    ["result"],
    registry=REGISTRY,
)
FORWARDED_WRITES, SKIPPED_WRITES, REFUSED_WRITES = map(WRITES.labels, ("forwarded", "skipped", "refused"))
FENCE_WAITS = Counter(
    "cachesvc_fence_waits",
    "Reads that waited for the cache to show a write, by whether it caught up in time.",
    ["outcome"],
    registry=REGISTRY,
)
FENCE_WAIT_SECONDS = Histogram(
    "cachesvc_fence_wait_seconds",
    "How long those reads waited.",
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5),
    registry=REGISTRY,
)
FORWARDED_WATCHES = Gauge(
    "cachesvc_forwarded_watches", "Open watches that the apiserver serves.", registry=REGISTRY
)
CONFIG_RELOADS = Counter(
    "cachesvc_config_reloads", "Reloads of the config file.", ["result"], registry=REGISTRY
)
CONFIG_VALID = Gauge(
    "cachesvc_config_valid", "0 while the config file is bad and an older one runs.", registry=REGISTRY
)
CONFIG_VALID.set(1)

# A series that starts at zero lets increase() see its first event.
for _outcome in ("caught-up", "timed-out"):
    FENCE_WAITS.labels(_outcome)
for _result in ("ok", "error"):
    CONFIG_RELOADS.labels(_result)
