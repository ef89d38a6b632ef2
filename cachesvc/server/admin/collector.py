"""The series that describe informers. They are read at scrape time, so a removed one leaves none behind."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import product
from operator import attrgetter
from statistics import mode
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from cachesvc.informers.cache import Cache, InformerStatus, SelectorStatus, State
from cachesvc.memory import BUDGET
from cachesvc.server.http.holding import BACKLOGS, BODIES, RESPONSES

_LABELS = ["id", "group", "version", "resource", "namespace"]
# So that a scrape of thousands of informers can take turns with reads.
_AT_ONCE = 100
_REQUIRED = ("required", "required", "1 if readiness waits for it.")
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

_OF_VIEWS = ("history_bytes", "snapshot_bytes", "watchers")
_SUMMED = ("objects", "bytes", "snapshots", *_OF_VIEWS)


class InformerCollector(Collector):
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._totals = _MemberTotals()
        # The scrape gathers them first, since `collect` cannot await.
        self.statuses: Sequence[InformerStatus] = []

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("cachesvc_ready", "1 once /readyz answers 200.", self._cache.readiness()[0])
        yield GaugeMetricFamily("cachesvc_tasks", "Tasks on the event loop.", len(asyncio.all_tasks()))
        yield GaugeMetricFamily("cachesvc_memory_limit_bytes", "maxMemory, or 0.", BUDGET.limit or 0)
        held = GaugeMetricFamily(
            "cachesvc_client_bytes", "Estimated memory held for clients.", labels=["kind"]
        )
        for kind, size in client_bytes().items():
            held.add_metric([kind], size)
        yield held
        selectors = self._cache.selectors()
        yield _members(selectors)
        informers = [(_labels(*each), each[1]) for each in self._totals.fold(self.statuses, selectors)]
        parts = [informers[start : start + _AT_ONCE] for start in range(0, len(informers) or 1, _AT_ONCE)]
        for part in parts:
            states = _family("state", "1 for its current state.", "state")
            for (labels, each), state in product(part, State):
                states.add_metric([*labels, state], each.state is state)
            yield states

        for (name, field, description), part in product([_REQUIRED, *_SERIES], parts):
            family = _family(name, description)
            for labels, each in part:
                if not each.shared_with or name == "required":
                    family.add_metric(labels, attrgetter(field)(each))
            yield family


def client_bytes() -> dict[str, int]:
    return {"backlog": BACKLOGS.bytes, "bodies": BODIES.bytes, "responses": RESPONSES.bytes}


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


class _MemberTotals:
    """Shows a selector's members as one informer, so that the series do not grow with the tenants.

    A counter must not fall when a member leaves, so each total grows by its members' increases.
    """

    def __init__(self) -> None:
        self._last_seen: dict[str, Counter[str]] = {}
        self._totals: dict[str, Counter[str]] = {}

    def fold(
        self, informers: Iterable[InformerStatus], selectors: Sequence[SelectorStatus]
    ) -> Iterator[tuple[str, InformerStatus]]:
        """Each with its id."""
        members: dict[str, list[InformerStatus]] = {each.id: [] for each in selectors}
        for each in informers:
            if each.is_only_a_member:
                members.setdefault(each.selectors[0], []).append(each)
            else:
                yield each.scope.id, each
        before, self._last_seen = self._last_seen, {}
        self._totals = {each.id: self._totals.get(each.id, Counter()) for each in selectors}
        views_counted: set[str] = set()
        for selector in (each for each in selectors if members[each.id]):
            counts = {
                it.scope.id: Counter(asdict(it.counts)) for it in members[selector.id] if not it.shared_with
            }
            status = _sum_of(selector, members[selector.id])
            # Several selectors may feed one view.
            if (view := selector.view) and view.id not in views_counted:
                views_counted.add(view.id)
                counts[view.id] = Counter(dropped_watchers=view.dropped_watchers)
                status = replace(
                    status, **{key: getattr(status, key) + getattr(view, key) for key in _OF_VIEWS}
                )
            for source, now in counts.items():
                self._totals[selector.id] += now - before.get(source, Counter())
            self._last_seen |= counts
            yield selector.id, replace(status, counts=type(status.counts)(**self._totals[selector.id]))


def _sum_of(selector: SelectorStatus, members: Sequence[InformerStatus]) -> InformerStatus:
    """One tenant's trouble is not the selector's, so it is synced while any member is."""
    serving = [each for each in members if each.state is State.SYNCED] or members
    sums: dict[str, Any] = {key: sum(getattr(each, key) for each in members) for key in _SUMMED}
    return replace(
        members[0],
        scope=selector.scope,
        required=selector.required,
        shared_with=None,
        state=mode(each.state for each in serving),
        age=max(each.age for each in serving),
        lag=max(each.lag for each in members),
        fences=sum(each.fences for each in members if not each.shared_with),
        **sums,
    )
