"""The series that describe queues. They are read at scrape time, so a removed one leaves none behind."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator
from itertools import accumulate
from operator import attrgetter
from typing import TYPE_CHECKING

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

if TYPE_CHECKING:
    from cachesvc.queues.queue import Queue

_BUCKETS = (0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1.0, 5.0, 10.0, 30.0, 60.0, 300.0, 1800.0)
_BOUNDS = [*map(str, _BUCKETS), "+Inf"]
# The series' name, the attribute of `Queue`, and the help text.
_SERIES = [
    ("depth", "depth", "Keys that wait for a worker."),
    ("claimed", "claimed", "Open claims."),
    ("leader", "leads", "1 if it holds its Lease, or has none."),
    ("oldest_claim_seconds", "claims.oldest_age", "Age of its oldest open claim."),
    ("hot_keys", "hot_keys", "Keys that run in a loop, and are slowed to once a second."),
    ("adds_total", "work.adds", "Triggers, before they merge."),
]
_HISTOGRAMS = [
    ("wait_seconds", "waits", "How long keys waited for their claims."),
    ("work_seconds", "durations", "How long claims lasted."),
]


class Durations:
    """A histogram in plain numbers: prometheus-client's locks would be a large share of a claim."""

    def __init__(self) -> None:
        self.counts, self.total = [0] * len(_BOUNDS), 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(_BUCKETS, seconds)] += 1
        self.total += seconds


class QueueCollector(Collector):
    def __init__(self, queues: Callable[[], Collection["Queue"]]) -> None:
        self._queues = queues

    def collect(self) -> Iterator[Metric]:
        if not (queues := list(self._queues())):
            return
        for name, field, description in _SERIES:
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"cachesvc_queue_{name}", description, labels=["queue"])
            for queue in queues:
                family.add_metric([queue.name], attrgetter(field)(queue))
            yield family

        claims = CounterMetricFamily(
            "cachesvc_queue_claims_total", "Claims that have ended.", labels=["queue", "outcome"]
        )
        for queue in queues:
            for outcome, count in queue.outcomes.items():
                claims.add_metric([queue.name, outcome], count)
        yield claims

        for name, field, description in _HISTOGRAMS:
            histogram = HistogramMetricFamily(f"cachesvc_queue_{name}", description, labels=["queue"])
            for queue in queues:
                durations = getattr(queue, field)
                buckets = list(zip(_BOUNDS, accumulate(durations.counts), strict=True))
                histogram.add_metric([queue.name], buckets, durations.total)
            yield histogram
