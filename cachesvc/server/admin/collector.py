"""The series that describe informers. They are read at scrape time, so a removed one leaves none behind."""

import asyncio
from collections.abc import Iterator
from operator import attrgetter

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from cachesvc.informers.cache import Cache, InformerStatus, State
from cachesvc.memory import BUDGET
from cachesvc.server.http.holding import BACKLOGS, BODIES, RESPONSES

_LABELS = ["id", "group", "version", "resource", "namespace"]
# For informers with a watch of their own: the series' name, the field of `InformerStatus`, and the help text.
_SERIES = [
    ("objects", "objects", "Objects in its store."),
    ("bytes", "bytes", "Estimated memory of its store."),
    ("history_bytes", "history_bytes", "Estimated memory of its history."),
    ("snapshot_bytes", "snapshot_bytes", "Estimated memory that only paged lists keep."),
    ("lag_seconds", "lag", "How far its watch is known to be behind."),
    ("age_seconds", "age", "Time since it heard from the apiserver."),
    ("watchers", "watchers", "Client watches that it serves."),
    ("fences", "fences", "Observations that it has yet to reach."),
    ("snapshots", "snapshots", "Lists that clients may still be paging."),
    ("events_total", "counts.events", "Events from the apiserver."),
    ("relists_total", "counts.relists", "Loads after its first."),
    ("mismatches_total", "counts.mismatches", "Objects that a verification found wrong."),
    ("dropped_watchers_total", "counts.dropped_watchers", "Watchers cut for falling behind."),
]


class InformerCollector(Collector):
    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("cachesvc_ready", "1 once /readyz answers 200.", self._cache.readiness()[0])
        yield GaugeMetricFamily("cachesvc_tasks", "Tasks on the event loop.", len(asyncio.all_tasks()))
        yield GaugeMetricFamily("cachesvc_memory_limit_bytes", "maxMemory, or 0.", BUDGET.limit or 0)
        held = GaugeMetricFamily(
            "cachesvc_client_bytes", "Estimated memory held for clients.", labels=["kind"]
        )
        for kind, pool in (("backlog", BACKLOGS), ("bodies", BODIES), ("responses", RESPONSES)):
            held.add_metric([kind], pool.bytes)
        yield held
        informers = self._cache.informers()
        states = _family("state", "1 for its current state.", "state")
        required = _family("required", "1 if readiness waits for it.")
        for each in informers:
            required.add_metric(_labels(each), each.required)
            for state in State:
                states.add_metric([*_labels(each), state], each.state is state)
        yield from (states, required)

        for name, field, description in _SERIES:
            family = _family(name, description)
            for each in informers:
                if not each.shared_with:
                    family.add_metric(_labels(each), attrgetter(field)(each))
            yield family


def _family(name: str, description: str, *more_labels: str) -> CounterMetricFamily | GaugeMetricFamily:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    return kind(f"cachesvc_informer_{name}", description, labels=[*_LABELS, *more_labels])


def _labels(status: InformerStatus) -> list[str]:
    return [status.scope.id, *status.scope.resource, status.scope.selector.namespace]
