"""Counts reads for Prometheus, and remembers what missed."""

import time
from collections import OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

from prometheus_client import Counter, Histogram

from cachesvc import clock, metrics
from cachesvc.informers.answers import Origin
from cachesvc.kube import Read, Reason, Resource, Verb
from cachesvc.server.http.exchange import Exchange

# Only resources known to exist become label values, and no more than this.
_MAX_RESOURCES = 500
_OTHER = Resource("other", "other", "other")
_NO_RESOURCE = Resource("", "", "")

_MISSES_KEPT = 500
_MISSES_SHOWN = 50
_MISS_LIFETIME = 3600.0
_LONGEST_TEXT = 400


class Miss(NamedTuple):
    path: str
    verb: Verb
    resource: Resource
    namespace: str
    label_selector: str
    field_selector: str
    user_agent: str
    reason: Reason


class ReadStats:
    def __init__(self) -> None:
        self._resources = {_NO_RESOURCE, _OTHER}
        self._series: dict[tuple[Resource, Verb, Reason], tuple[Counter, Histogram]] = {}
        self._misses: OrderedDict[Miss, tuple[int, float]] = OrderedDict()

    def count_hit(self, exchange: Exchange, read: Read, origin: Origin) -> None:
        reason = Reason.DISCONNECTED if origin.disconnected else Reason.FRESH
        self._count(exchange, read.target.resource, read.verb, reason, exists=True)

    def count_other(self, exchange: Exchange, read: Read | None, reason: Reason, exists: bool) -> None:
        """`exists` says that the resource has an informer, or that the apiserver serves it."""
        if read is None:
            self._count(exchange, _NO_RESOURCE, Verb.GET, reason, exists)
            return
        self._count(exchange, read.target.resource, read.verb, reason, exists)
        if reason.result == "miss":
            self._remember(_miss_of(exchange, read, reason))

    def prime(self, resources: Iterable[Resource]) -> None:
        """Gives a hit ratio both of its terms before the first read of each kind."""
        for resource in resources:
            self._series_for(resource, Verb.GET, Reason.NOT_FOUND, exists=True)
            for verb in Verb:
                self._series_for(resource, verb, Reason.FRESH, exists=True)

    def top_misses(self) -> list[tuple[Miss, int, float]]:
        """Each with its count, and the Unix time at which it was last seen."""
        since = time.time() - _MISS_LIFETIME
        recent = [(miss, count, seen) for miss, (count, seen) in self._misses.items() if seen > since]
        return sorted(recent, key=lambda each: each[1:], reverse=True)[:_MISSES_SHOWN]

    def _count(
        self, exchange: Exchange, resource: Resource, verb: Verb, reason: Reason, exists: bool
    ) -> None:
        key = (resource, verb, reason)
        reads, seconds = self._series.get(key) or self._series_for(*key, exists)
        reads.inc()
        seconds.observe(clock.now() - exchange.arrived)

    def _series_for(
        self, resource: Resource, verb: Verb, reason: Reason, exists: bool
    ) -> tuple[Counter, Histogram]:
        if exists and len(self._resources) < _MAX_RESOURCES:
            self._resources.add(resource)
        if resource not in self._resources:
            resource = _OTHER
        series = (
            metrics.READS.labels(*resource, verb, reason.result, reason),
            metrics.READ_SECONDS.labels(verb, reason.result),
        )
        self._series[resource, verb, reason] = series
        return series

    def _remember(self, miss: Miss) -> None:
        count, _ = self._misses.pop(miss, (0, 0.0))
        self._misses[miss] = (count + 1, time.time())
        if len(self._misses) > _MISSES_KEPT:
            # A flood of one-off misses must not push out the frequent ones.
            older = list(self._misses)[: _MISSES_KEPT * 3 // 4]
            for rare in sorted(older, key=lambda each: self._misses[each][0])[: _MISSES_KEPT // 4]:
                del self._misses[rare]


def _miss_of(exchange: Exchange, read: Read, reason: Reason) -> Miss:
    params = read.query.params
    return Miss(
        exchange.path[:_LONGEST_TEXT],
        read.verb,
        Resource(*(part[:_LONGEST_TEXT] for part in read.target.resource)),
        read.target.namespace[:_LONGEST_TEXT],
        params.get("labelSelector", "")[:_LONGEST_TEXT],
        params.get("fieldSelector", "")[:_LONGEST_TEXT],
        exchange.headers.get(b"user-agent", b"")[:_LONGEST_TEXT].decode(errors="replace"),
        reason,
    )
