"""The series that describe informers. They are read at scrape time, so a removed one leaves none behind."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import attrgetter

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from cachesvc.informers.cache import Cache, InformerStatus, SelectorStatus, State
from cachesvc.memory import BUDGET
from cachesvc.server.admin.member_totals import MemberTotals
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
        self._totals = MemberTotals()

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
        selectors = self._cache.selectors()
        yield _members(selectors)
        informers = [
            (_labels(*each), each[1]) for each in self._totals.fold(self._cache.informers(), selectors)
        ]
        states = _family("state", "1 for its current state.", "state")
        required = _family("required", "1 if readiness waits for it.")
        for labels, each in informers:
            required.add_metric(labels, each.required)
            for state in State:
                states.add_metric([*labels, state], each.state is state)
        yield from (states, required)

        for name, field, description in _SERIES:
            family = _family(name, description)
            for labels, each in informers:
                if not each.shared_with:
                    family.add_metric(labels, attrgetter(field)(each))
            yield family


def _family(name: str, description: str, *more_labels: str) -> CounterMetricFamily | GaugeMetricFamily:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    return kind(f"cachesvc_informer_{name}", description, labels=[*_LABELS, *more_labels])


def _members(selectors: Sequence[SelectorStatus]) -> GaugeMetricFamily:
    labels = ["id", "group", "version", "resource", "state"]
    family = GaugeMetricFamily(
        "cachesvc_selector_members", "Namespaces of an entry, by state.", labels=labels
    )
    for each in selectors:
        counts = Counter(member.state for member in each.members)
        for state in State:
            family.add_metric([each.id, *each.scope.resource, state], counts[state])
    return family


def _labels(informer_id: str, status: InformerStatus) -> list[str]:
    return [informer_id, *status.scope.resource, status.scope.selector.namespace]
