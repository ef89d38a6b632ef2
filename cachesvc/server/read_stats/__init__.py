"""Counts reads for Prometheus, and remembers for `status` what missed and who is watching."""

from collections import Counter as Tally
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from prometheus_client import Counter, Histogram

from cachesvc import clock, metrics
from cachesvc.informers.answers import Origin
from cachesvc.kube import Read, Reason, Resource, Verb
from cachesvc.server.http.exchange import Exchange
from cachesvc.server.read_stats.misses import NO_RESOURCE, Misses
from cachesvc.server.read_stats.watchers import Watcher

RECENT_SECONDS = 300
_SLICE_SECONDS = 10
# Only resources known to exist become label values, and no more than this.
_MAX_RESOURCES = 500
_OTHER = Resource("other", "other", "other")


class Kind(NamedTuple):
    resource: Resource
    result: str
    # A miss can be refused instead, as with only-if-cached.
    is_forwarded: bool


@dataclass(slots=True)
class _Series:
    kind: Kind
    reads: Counter
    seconds: Histogram
    in_this_slice: int = 0


class ReadStats:
    def __init__(self) -> None:
        self.misses = Misses()
        # Oldest first.
        self.watchers: dict[Watcher, None] = {}
        self._resources = {NO_RESOURCE, _OTHER}
        self._series: dict[tuple[Resource, Verb, Reason, bool], _Series] = {}
        self._slices: deque[tuple[float, Tally[Kind]]] = deque(maxlen=RECENT_SECONDS // _SLICE_SECONDS)
        self._slice_ends = 0.0

    def count_hit(self, exchange: Exchange, read: Read, origin: Origin) -> None:
        reason = Reason.DISCONNECTED if origin.disconnected else Reason.FRESH
        self._count(exchange, (read.target.resource, read.verb, reason, False), exists=True)

    def count_other(
        self, exchange: Exchange, read: Read | None, reason: Reason, exists: bool, is_forwarded: bool = False
    ) -> None:
        """`exists` says that the resource has an informer, or that the apiserver serves it."""
        # The cache itself asks the apiserver about an object that it lacks.
        if read and reason is Reason.NOT_FOUND and not read.freshness.only_if_cached:
            is_forwarded = True
        resource, verb = (read.target.resource, read.verb) if read else (NO_RESOURCE, Verb.GET)
        self._count(exchange, (resource, verb, reason, is_forwarded), exists)
        self.misses.remember(exchange, read, reason)

    def prime(self, resources: Iterable[Resource]) -> None:
        """Gives a hit ratio both of its terms before the first read of each kind."""
        for resource in resources:
            self._series_for(resource, Verb.GET, Reason.NOT_FOUND, True, exists=True)
            for verb in Verb:
                self._series_for(resource, verb, Reason.FRESH, False, exists=True)

    def recent(self) -> Tally[Kind]:
        """The reads of the last RECENT_SECONDS, give or take a slice."""
        since = clock.now() - RECENT_SECONDS
        slices = [*self._slices, (self._slice_ends, self._this_slice())]
        return sum((counts for ends, counts in slices if ends > since), Tally())

    def _count(self, exchange: Exchange, key: tuple[Resource, Verb, Reason, bool], exists: bool) -> None:
        series, now = self._series.get(key) or self._series_for(*key, exists), clock.now()
        if now > self._slice_ends:
            self._begin_slice(now)
        series.in_this_slice += 1
        series.reads.inc()
        series.seconds.observe(now - exchange.arrived)

    def _this_slice(self) -> Tally[Kind]:
        counts: Tally[Kind] = Tally()
        for series in self._series.values():
            if series.in_this_slice:
                counts[series.kind] += series.in_this_slice
        return counts

    def _begin_slice(self, now: float) -> None:
        self._slices.append((self._slice_ends, self._this_slice()))
        self._slice_ends = now + _SLICE_SECONDS
        for series in self._series.values():
            series.in_this_slice = 0

    def _series_for(
        self, resource: Resource, verb: Verb, reason: Reason, is_forwarded: bool, exists: bool
    ) -> _Series:
        if exists and len(self._resources) < _MAX_RESOURCES:
            self._resources.add(resource)
        if resource not in self._resources:
            resource = _OTHER
        if (key := (resource, verb, reason, is_forwarded)) not in self._series:
            self._series[key] = _Series(
                Kind(resource, reason.result, is_forwarded),
                metrics.READS.labels(*resource, verb, reason.result, reason),
                metrics.READ_SECONDS.labels(verb, reason.result),
            )
        return self._series[key]
