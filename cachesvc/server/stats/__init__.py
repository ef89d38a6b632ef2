"""Counts reads for Prometheus, and remembers what was read, what missed and who is watching."""

from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric

from cachesvc import clock, metrics
from cachesvc.informers.answers import Origin
from cachesvc.kube import Read, Reason, Resource, Verb
from cachesvc.kube.negotiation import FULL
from cachesvc.kube.paths import is_self_review
from cachesvc.kube.reasons import UNCOVERED
from cachesvc.server.http.request import ClientRequest
from cachesvc.server.stats.misses import LONGEST_TEXT, NO_RESOURCE, Misses, user_agent_of
from cachesvc.server.stats.traffic import Traffic, Usage, is_short

RECENT_SECONDS = 300
_SLICE_SECONDS = 10
# Only resources known to exist become label values, and no more than this.
_MAX_RESOURCES = 500
_OTHER = Resource("other", "other", "other")
_MAX_REMEMBERED = 2048
_CURED_BY_AN_INFORMER = UNCOVERED | {Reason.NOT_SYNCED}
# As floats alone, which compare fastest.
BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 30.0)


class ReadKey(NamedTuple):
    """Reads with the same key are counted together."""

    resource: Resource
    verb: Verb
    reason: Reason
    # A miss can be refused instead, as with only-if-cached.
    is_forwarded: bool


@dataclass(slots=True)
class _Durations:
    """In plain integers: prometheus-client's locks would be a large share of a hit."""

    # One for each of BUCKETS, and one for longer. Each read is in just one.
    buckets: list[int] = field(default_factory=lambda: [0] * (len(BUCKETS) + 1))
    seconds: float = 0.0


class ReadStats:
    def __init__(self) -> None:
        self.misses = Misses()
        self.traffic = Traffic()
        # The bypasses that `plainReads: cached` would make hits.
        self.watched_reads = 0
        # All but reads: writes, access reviews and tunnels.
        self.other_requests = 0
        # Oldest first.
        self.watchers: dict[Watcher, None] = {}
        self._resources = {NO_RESOURCE, _OTHER}
        self._series: dict[ReadKey, _Durations] = {}
        # Kinds of hit that `traffic` knows already, so that the next one costs a single lookup.
        self._hits: dict[tuple[object, ...], tuple[_Durations, Usage]] = {}
        # When each ends, and the totals at its start.
        self._slices: deque[tuple[float, Counter[ReadKey]]] = deque(
            maxlen=RECENT_SECONDS // _SLICE_SECONDS + 1
        )
        self._slice_ends = 0.0

    def count_hit(self, arrived: float, read: Read, origin: Origin) -> None:
        target, now = read.target, clock.now()
        # An Enum is hashed by Python code, which is slow.
        is_whole = read.form is FULL
        key = (target.resource, target.namespace, read.verb, is_whole, read.selector, origin.disconnected)
        durations, usage = self._hits.get(key) or self._first_hit(key, read, origin)
        if now > self._slice_ends:
            self._begin_slice(now)
        seconds = now - arrived
        durations.buckets[bisect_left(BUCKETS, seconds)] += 1
        durations.seconds += seconds
        usage.cacheable_reads += 1
        if usage.takes_names and target.name not in usage.names:
            self.traffic.note_name(usage, read)

    def count_write(self, method: str, path: str) -> None:
        """For refused ones too."""
        self.other_requests += 1
        if not is_self_review(method, path.encode(errors="replace")):
            self.traffic.note_write(method, path)

    def count_unchanged(self, resource: Resource, is_skipped: bool) -> None:
        """Only for a write that `unchangedWrites: skip` does answer, or would."""
        if is_skipped:
            metrics.SKIPPED_WRITES.inc()
        else:
            self.traffic.unchanged_writes[resource] += 1

    def count_other(
        self,
        request: ClientRequest,
        read: Read | None,
        reason: Reason,
        exists: bool,
        is_forwarded: bool = False,
        code: int | None = None,
    ) -> None:
        """`exists` says that the resource has an informer, or that the apiserver serves it.

        `code` is that of the apiserver's answer.
        """
        # The cache itself asks the apiserver about an object that it lacks.
        if read and reason is Reason.NOT_FOUND and not read.freshness.only_if_cached:
            is_forwarded = True
        resource, verb = (read.target.resource, read.verb) if read else (NO_RESOURCE, Verb.GET)
        key, now = ReadKey(resource, verb, reason, is_forwarded), clock.now()
        durations = self._series.get(key) or self._series_for(key, exists)
        if now > self._slice_ends:
            self._begin_slice(now)
        durations.buckets[bisect_left(BUCKETS, now - request.arrived)] += 1
        durations.seconds += now - request.arrived
        is_watched = read is not None and _is_forwarded_as_watched(read, reason)
        self.misses.remember(request, read, reason, is_watched)
        self.watched_reads += is_watched and reason is Reason.LIVE
        # An informer would get the same 400, as for a field that cannot be selected by.
        if read and not read.bypass and (is_watched or reason.result == "miss") and code != 400:
            usage = self.traffic.note(read, exists, is_watched)
            usage.cacheable_reads += code == 200 and (is_watched or reason in _CURED_BY_AN_INFORMER)

    def prime(self, resource: Resource) -> None:
        """Gives a hit ratio both of its terms before the first read of each kind."""
        self._series_for(ReadKey(resource, Verb.GET, Reason.NOT_FOUND, True), exists=True)
        for verb in Verb:
            self._series_for(ReadKey(resource, verb, Reason.FRESH, False), exists=True)

    def totals(self) -> Counter[ReadKey]:
        """The reads since the start."""
        return Counter({key: count for key, it in self._series.items() if (count := sum(it.buckets))})

    def recent(self) -> Counter[ReadKey]:
        """The reads of the last RECENT_SECONDS, give or take a slice."""
        since, totals = clock.now() - RECENT_SECONDS, self.totals()
        return totals - next((before for ends, before in self._slices if ends > since), totals)

    def collect(self) -> Iterator[Metric]:
        counts, timed = Counter[tuple[str, ...]](), dict[tuple[str, str], list[_Durations]]()
        for (resource, verb, reason, _), durations in self._series.items():
            counts[*resource, verb.value, reason.result, reason.value] += sum(durations.buckets)
            timed.setdefault((verb.value, reason.result), []).append(durations)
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
        for labels, parts in timed.items():
            totals = accumulate(map(sum, zip(*(each.buckets for each in parts), strict=True)))
            buckets = list(zip([*map(str, BUCKETS), "+Inf"], totals, strict=True))
            seconds.add_metric(labels, buckets, sum(each.seconds for each in parts))
        yield seconds

    def _first_hit(self, key: tuple[object, ...], read: Read, origin: Origin) -> tuple[_Durations, Usage]:
        reason = Reason.DISCONNECTED if origin.disconnected else Reason.FRESH
        series = self._series_for(ReadKey(read.target.resource, read.verb, reason, False), exists=True)
        known = series, self.traffic.note(read, exists=True)
        if is_short(read):
            if len(self._hits) >= _MAX_REMEMBERED:
                self._hits.clear()
            self._hits[key] = known
        return known

    def _begin_slice(self, now: float) -> None:
        self._slice_ends = now + _SLICE_SECONDS
        self._slices.append((self._slice_ends, self.totals()))

    def _series_for(self, key: ReadKey, exists: bool) -> _Durations:
        if exists and len(self._resources) < _MAX_RESOURCES:
            self._resources.add(key.resource)
        if key.resource not in self._resources:
            key = key._replace(resource=_OTHER)
        if key not in self._series:
            self._series[key] = _Durations()
        return self._series[key]


def _is_forwarded_as_watched(read: Read, reason: Reason) -> bool:
    """True if its program's watch made it live, or would have if an informer covered it."""
    if not read.is_watched or read.bypass or not (reason is Reason.LIVE or reason in UNCOVERED):
        return False
    return read.means_current_state("auto") and not read.means_current_state("cached")


class Watcher:
    def __init__(self, request: ClientRequest, read: Read) -> None:
        self.path = request.path[:LONGEST_TEXT]
        self.label_selector = read.query.params.get("labelSelector", "")[:LONGEST_TEXT]
        self.field_selector = read.query.params.get("fieldSelector", "")[:LONGEST_TEXT]
        self.user_agent = user_agent_of(request)
        self.forwarded_for: Reason | None = None
        # Where it started or, if forwarded, its last event's. 0 is unknown.
        self.version = read.query.version or 0
        # A cached watch is asked instead, which costs its events nothing.
        self.position: Callable[[], int] | None = None
