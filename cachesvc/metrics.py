"""The Prometheus series that count events. Those that describe informers are collected at scrape time."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.metrics import disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

READS = Counter(
    "cachesvc_reads",
    "Reads of Kubernetes paths. The hit ratio is hit / (hit + miss).",
    ["group", "version", "resource", "verb", "result", "reason"],
    registry=REGISTRY,
)
READ_SECONDS = Histogram(
    "cachesvc_read_duration_seconds",
    "Time from a read's arrival to the start of its answer.",
    ["verb", "result"],
    buckets=(0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5, 30),
    registry=REGISTRY,
)
UPSTREAM_REQUESTS = Counter(
    "cachesvc_upstream_requests",
    "Requests to the apiserver. The code is `error` where no response came.",
    ["purpose", "method", "code"],
    registry=REGISTRY,
)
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
