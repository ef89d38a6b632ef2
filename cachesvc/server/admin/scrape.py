"""The text of /metrics. Informers are read at scrape time, so a removed one leaves no series behind."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from cachesvc import clock, metrics
from cachesvc.bodies import resource_fields
from cachesvc.informers.cache import Cache, InformerView, SelectorView, Source, State
from cachesvc.memory import BUDGET
from cachesvc.server.http.holding import BACKLOGS, BODIES, RESPONSES
from cachesvc.server.stats import ReadStats

# For informers with a watch of their own: the field of `InformerView` that names the series, and its help.
_GAUGES = {
    "objects": "Objects in its store.",
    "bytes": "Estimated memory of its store.",
    "history_bytes": "Estimated memory of its history.",
    "snapshot_bytes": "Estimated memory that only paged lists keep.",
    "lag_seconds": "How far its watch is known to be behind.",
    "age_seconds": "Time since it heard from the apiserver.",
    "watchers": "Client watches that it serves.",
    "fences": "Observations that it has yet to reach.",
    "snapshots": "Lists that clients may still be paging.",
}
_COUNTERS = {
    "events": "Events from the apiserver.",
    "relists": "Loads after its first.",
    "mismatches": "Objects that a verification found wrong.",
    "dropped_watchers": "Watchers cut for falling behind.",
}
_NAMES = {key: f"cachesvc_informer_{key}{'_total' * (key in _COUNTERS)}" for key in _GAUGES | _COUNTERS}
_SUMMED = _GAUGES.keys() - {"lag_seconds", "age_seconds"}
_OF_VIEWS = ("history_bytes", "snapshot_bytes", "watchers")
_STATE, _REQUIRED, _MEMBERS = (
    "cachesvc_informer_state",
    "cachesvc_informer_required",
    "cachesvc_selector_members",
)


class Page:
    """The text format, filled in any order. `generate_latest` takes no turns, and is four times slower."""

    def __init__(self) -> None:
        self.families: dict[str, bytearray] = {}

    def describe(self, name: str, kind: str, description: str) -> None:
        self.families[name] = bytearray(f"# HELP {name} {description}\n# TYPE {name} {kind}\n".encode())

    def add(self, family: str, labels: str, value: float, suffix: str = "") -> None:
        text = floatToGoString(value)  # type: ignore[no-untyped-call]
        self.families[family] += f"{family}{suffix}{labels} {text}\n".encode()

    def add_family(self, family: Metric) -> Iterator[None]:
        name = f"{family.name}_total" if family.type == "counter" else family.name
        self.describe(name, family.type, family.documentation)
        for sample in family.samples:
            self.add(name, _spelled(sample.labels), sample.value, sample.name.removeprefix(name))
            yield

    def add_states(self, family: str, labels: Mapping[str, str], counts: Mapping[State, int]) -> None:
        before, _, after = _spelled({**labels, "state": ""}).rpartition('state=""')
        for state in State:
            self.add(family, f'{before}state="{state}"{after}', counts.get(state, 0))

    def add_informer(
        self, of: InformerView | SelectorView, namespace: str, state: State, values: Mapping[str, float]
    ) -> None:
        labels = {"id": of.id, "namespace": namespace, **resource_fields(of.subject)}
        self.add_states(_STATE, labels, {state: 1})
        self.add(_REQUIRED, spelled := _spelled(labels), of.required)
        for key, value in values.items():
            self.add(_NAMES[key], spelled, value)


def _spelled(labels: Mapping[str, str]) -> str:
    pairs = [f'{name}="{_escaped(value)}"' for name, value in sorted(labels.items())]
    return f"{{{','.join(pairs)}}}" if pairs else ""


def _escaped(text: str) -> str:
    return text.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")


@dataclass
class _Members:
    """A selector's members show as one informer, so that the series do not grow with the tenants."""

    sums: Counter[str] = field(default_factory=Counter)
    states: Counter[State] = field(default_factory=Counter)
    ages: dict[State, float] = field(default_factory=dict)
    lag: float = 0.0

    def add(self, member: InformerView) -> None:
        for key in _SUMMED:
            self.sums[key] += getattr(member, key)
        self.states[member.state] += 1
        self.ages[member.state] = max(self.ages.get(member.state, 0), member.age_seconds)
        self.lag = max(self.lag, member.lag_seconds)

    def write(self, page: Page, selector: SelectorView, totals: Counter[str]) -> None:
        """One tenant's trouble is not the selector's, so it is synced while any member is."""
        state = State.SYNCED if State.SYNCED in self.states else self.states.most_common(1)[0][0]
        age = self.ages.get(State.SYNCED, max(self.ages.values()))
        counted = {key: totals[key] for key in _COUNTERS}
        page.add_informer(
            selector, "", state, {**self.sums, **counted, "age_seconds": age, "lag_seconds": self.lag}
        )


class Scraper:
    def __init__(self, cache: Cache, stats: ReadStats) -> None:
        self._cache = cache
        self._stats = stats
        self._one_at_a_time = asyncio.Lock()
        # A counter must not fall when a member leaves, so a selector's totals grow by its members' increases.
        self._totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._last_seen: dict[str, dict[str, int]] = {}

    async def scrape(self) -> list[memoryview]:
        page = Page()
        async with self._one_at_a_time:
            await clock.run_in_turns(self._write_informers(page))
            families = chain(self._of_process(), self._stats.collect(), metrics.REGISTRY.collect())
            await clock.run_in_turns(chain.from_iterable(map(page.add_family, families)))
        return [memoryview(text) for text in page.families.values()]

    def _of_process(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("cachesvc_ready", "1 once /readyz answers 200.", self._cache.is_ready())
        yield GaugeMetricFamily("cachesvc_tasks", "Tasks on the event loop.", len(asyncio.all_tasks()))
        yield GaugeMetricFamily("cachesvc_memory_limit_bytes", "maxMemory, or 0.", BUDGET.limit or 0)
        held = GaugeMetricFamily(
            "cachesvc_client_bytes", "Estimated memory held for clients.", labels=["kind"]
        )
        for kind, size in client_bytes().items():
            held.add_metric([kind], size)
        yield held

    def _write_informers(self, page: Page) -> Iterator[None]:
        """No record is kept: thousands of them would bring on a full garbage collection."""
        page.describe(_MEMBERS, "gauge", "Namespaces of an entry, by state.")
        page.describe(_STATE, "gauge", "1 for its current state.")
        page.describe(_REQUIRED, "gauge", "1 if readiness waits for it.")
        for key, description in (_GAUGES | _COUNTERS).items():
            page.describe(_NAMES[key], "counter" if key in _COUNTERS else "gauge", description)
        members, seen = defaultdict[str, _Members](_Members), set[str]()
        for each in self._cache.informers():
            if each.source is Source.FILE and each.is_discovered:
                self._stats.prime(each.subject)
            if each.is_only_a_member:
                members[each.selectors[0]].add(each)
                self._count(each.selectors[0], each.id, {key: getattr(each, key) for key in _COUNTERS})
                seen.add(each.id)
            else:
                values = {} if each.shared_with else {key: getattr(each, key) for key in _NAMES}
                page.add_informer(each, each.namespace, each.state, values)
            yield
        totals = defaultdict[str, Counter[str]](Counter)
        for selector in self._cache.selectors():
            labels = {"id": selector.id, **resource_fields(selector.subject)}
            page.add_states(_MEMBERS, labels, Counter(each.state for each in selector.members))
            totals[selector.id] = self._totals[selector.id]
            if own := members.get(selector.id):
                # Several selectors may feed one view.
                if (view := selector.merged) and view.id not in seen:
                    own.sums.update({key: getattr(view, key) for key in _OF_VIEWS})
                    self._count(selector.id, view.id, {"dropped_watchers": view.dropped_watchers})
                    seen.add(view.id)
                own.write(page, selector, totals[selector.id])
            yield
        self._totals, self._last_seen = totals, {source: self._last_seen[source] for source in seen}

    def _count(self, selector_id: str, source: str, counts: dict[str, int]) -> None:
        before, self._last_seen[source] = self._last_seen.get(source, {}), counts
        for key, count in counts.items():
            self._totals[selector_id][key] += max(0, count - before.get(key, 0))


def client_bytes() -> dict[str, int]:
    return {"backlog": BACKLOGS.bytes, "bodies": BODIES.bytes, "responses": RESPONSES.bytes}
