"""Counts reads for Prometheus, and remembers what was read, what missed and who is watching."""

from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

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
_BOUNDS = tuple(map(float, metrics.READ_BUCKETS))


class ReadKey(NamedTuple):
    """Reads with the same key are counted together."""

    resource: Resource
    verb: Verb
    reason: Reason
    # A miss can be refused instead, as with only-if-cached.
    is_forwarded: bool


@dataclass(slots=True)
class _Series:
    durations: metrics.Durations
    before_this_slice: int = 0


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
        self._series: dict[ReadKey, _Series] = {}
        # Kinds of hit that `traffic` knows already, so that the next one costs a single lookup.
        self._hits: dict[tuple[object, ...], tuple[metrics.Durations, Usage]] = {}
        self._slices: deque[tuple[float, Counter[ReadKey]]] = deque(maxlen=RECENT_SECONDS // _SLICE_SECONDS)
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
        durations.buckets[bisect_left(_BOUNDS, seconds)] += 1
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
        durations = (self._series.get(key) or self._series_for(key, exists)).durations
        if now > self._slice_ends:
            self._begin_slice(now)
        durations.buckets[bisect_left(_BOUNDS, now - request.arrived)] += 1
        durations.seconds += now - request.arrived
        is_watched = read is not None and _is_forwarded_as_watched(read, reason)
        self.misses.remember(request, read, reason, is_watched)
        self.watched_reads += is_watched and reason is Reason.LIVE
        # An informer would get the same 400, as for a field that cannot be selected by.
        if read and not read.bypass and (is_watched or reason.result == "miss") and code != 400:
            usage = self.traffic.note(read, exists, is_watched)
            usage.cacheable_reads += code == 200 and (is_watched or reason in _CURED_BY_AN_INFORMER)

    def prime(self, resources: Iterable[Resource]) -> None:
        """Gives a hit ratio both of its terms before the first read of each kind."""
        for resource in resources:
            self._series_for(ReadKey(resource, Verb.GET, Reason.NOT_FOUND, True), exists=True)
            for verb in Verb:
                self._series_for(ReadKey(resource, verb, Reason.FRESH, False), exists=True)

    def totals(self) -> Counter[ReadKey]:
        """The reads since the start."""
        return +Counter({key: sum(series.durations.buckets) for key, series in self._series.items()})

    def recent(self) -> Counter[ReadKey]:
        """The reads of the last RECENT_SECONDS, give or take a slice."""
        since = clock.now() - RECENT_SECONDS
        slices = [*self._slices, (self._slice_ends, self._this_slice())]
        return sum((counts for ends, counts in slices if ends > since), Counter())

    def _first_hit(
        self, key: tuple[object, ...], read: Read, origin: Origin
    ) -> tuple[metrics.Durations, Usage]:
        reason = Reason.DISCONNECTED if origin.disconnected else Reason.FRESH
        series = self._series_for(ReadKey(read.target.resource, read.verb, reason, False), exists=True)
        known = series.durations, self.traffic.note(read, exists=True)
        if is_short(read):
            if len(self._hits) >= _MAX_REMEMBERED:
                self._hits.clear()
            self._hits[key] = known
        return known

    def _this_slice(self) -> Counter[ReadKey]:
        counts = ((key, sum(it.durations.buckets) - it.before_this_slice) for key, it in self._series.items())
        return Counter({key: count for key, count in counts if count})

    def _begin_slice(self, now: float) -> None:
        self._slices.append((self._slice_ends, self._this_slice()))
        self._slice_ends = now + _SLICE_SECONDS
        for series in self._series.values():
            series.before_this_slice = sum(series.durations.buckets)

    def _series_for(self, key: ReadKey, exists: bool) -> _Series:
        if exists and len(self._resources) < _MAX_RESOURCES:
            self._resources.add(key.resource)
        if key.resource not in self._resources:
            key = key._replace(resource=_OTHER)
        if key not in self._series:
            labels = (*key.resource, key.verb.value, key.reason.result, key.reason.value)
            self._series[key] = _Series(metrics.READS.add(*labels))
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
