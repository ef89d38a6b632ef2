"""The Prometheus series that count events. Those that describe informers are collected at scrape time."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily
from prometheus_client.metrics import disable_created_metrics
from prometheus_client.registry import Collector

disable_created_metrics()  # type: ignore[no-untyped-call]

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

READ_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5, 30)


@dataclass(slots=True)
class Durations:
    # One for each of READ_BUCKETS, and one for longer. Each read is in just one.
    buckets: list[int] = field(default_factory=lambda: [0] * (len(READ_BUCKETS) + 1))
    seconds: float = 0.0


class ReadCollector(Collector):
    """Reads are counted in plain integers: prometheus-client's locks would be a large share of a hit."""

    def __init__(self) -> None:
        self._series: list[tuple[tuple[str, ...], Durations]] = []

    def add(self, *labels: str) -> Durations:
        """Takes the group, version, resource, verb, result and reason. Equal series are summed."""
        self._series.append((labels, durations := Durations()))
        return durations

    def collect(self) -> Iterator[Metric]:
        counts: dict[tuple[str, ...], int] = {}
        timed: dict[tuple[str, ...], list[Durations]] = {}
        for labels, durations in self._series:
            counts[labels] = counts.get(labels, 0) + sum(durations.buckets)
            timed.setdefault(labels[3:5], []).append(durations)
        reads = CounterMetricFamily(
            "cachesvc_reads",
            "Reads of Kubernetes paths. The hit ratio is hit / (hit + miss).",
            labels=["group", "version", "resource", "verb", "result", "reason"],
        )
        for labels, count in counts.items():
            reads.add_metric(labels, count)
        yield reads
        seconds = HistogramMetricFamily(
            "cachesvc_read_duration_seconds",
            "Time from a read's arrival to the start of its answer.",
            labels=["verb", "result"],
        )
        bounds = [*(str(float(bound)) for bound in READ_BUCKETS), "+Inf"]
        for labels, parts in timed.items():
            totals = accumulate(map(sum, zip(*(each.buckets for each in parts), strict=True)))
            seconds.add_metric(
                labels, list(zip(bounds, totals, strict=True)), sum(each.seconds for each in parts)
            )
        yield seconds


class UpstreamCollector(Collector):
    """In plain integers too."""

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


READS = ReadCollector()
REGISTRY.register(READS)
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
