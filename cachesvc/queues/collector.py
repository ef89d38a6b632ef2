"""The series that describe queues. They are read at scrape time, so a removed one leaves none behind."""

from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from operator import attrgetter

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from cachesvc.queues.claims import Outcome
from cachesvc.queues.stats import BUCKETS, QueueStatus

# The series' name, the field of `QueueStatus`, and the help text.
_SERIES = [
    ("depth", "depth", "Keys that wait for a worker."),
    ("claimed", "claimed", "Open claims."),
    ("leader", "leads", "1 if it holds its Lease, or has none."),
    ("oldest_claim_seconds", "oldest_claim_age", "Age of its oldest open claim."),
    ("hot_keys", "hot_keys", "Keys that run in a loop, and are slowed to once a second."),
    ("adds_total", "counts.adds", "Triggers, before they merge."),
]
_HISTOGRAMS = [
    ("wait_seconds", "counts.waits", "How long keys waited for their claims."),
    ("work_seconds", "counts.work", "How long claims lasted."),
]
_BOUNDS = [*map(str, BUCKETS), "+Inf"]


class QueueCollector(Collector):
    def __init__(self, statuses: Callable[[], Iterable[QueueStatus]]) -> None:
        self._statuses = statuses

    def collect(self) -> Iterator[Metric]:
        if not (queues := list(self._statuses())):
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
            for outcome in Outcome:
                claims.add_metric([queue.name, outcome], queue.counts.outcomes[outcome])
        yield claims

        for name, field, description in _HISTOGRAMS:
            histogram = HistogramMetricFamily(f"cachesvc_queue_{name}", description, labels=["queue"])
            for queue in queues:
                durations = attrgetter(field)(queue)
                buckets = list(zip(_BOUNDS, accumulate(durations.counts), strict=True))
                histogram.add_metric([queue.name], buckets, durations.total)
            yield histogram
