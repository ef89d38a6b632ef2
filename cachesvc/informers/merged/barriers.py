"""What one merged read waits for in each member: its fences, and proof that it is as fresh as was asked."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from cachesvc.informers.entries.tenants import Tenants
from cachesvc.informers.fences.fences import Barrier, Fences
from cachesvc.informers.informer import Health, Informer, State
from cachesvc.informers.merged.survey import MEMBERSHIP, PATIENCE, Holdup, informers_of
from cachesvc.informers.merged.view import View
from cachesvc.informers.reads.waiting import EVENT_HEAD_START, LONGEST_WAIT
from cachesvc.informers.registry.registry import Registry
from cachesvc.kube import Read, Reason, Selector
from cachesvc.kube.fields import NAME, NAMESPACE
from cachesvc.store import Objects

# A second watch loses no event, so it gets this long before a list takes its place.
_RELIST_AFTER = 1.0
# Lookups run a few at a time, so more than this in one round would only wait in line.
_MOST_ASKED = 64
# A second watch keeps its place among the lookups for a second.
_MOST_OVERTAKEN = 4


class _Wait(NamedTuple):
    informer: Informer
    fences: Fences
    # None while it has yet to be confirmed.
    barrier: Barrier | None
    since: float


class Barriers:
    """Fences that are raised after the read has arrived do not concern it."""

    def __init__(
        self, view: View, tenants: Tenants, registry: Registry, read: Read, is_live: bool, arrived: float
    ) -> None:
        self.view = view
        # By namespace: when the confirmations on which the read relies were asked for.
        self.confirmed: dict[str, float] = {}
        # The highest version that a member or a consistent list has shown the cluster to have reached.
        self.reached = 0
        self._tenants = tenants
        self._registry = registry
        self._read = read
        self._is_live = is_live
        self._arrived = arrived
        self._waits: dict[str, _Wait] = {}
        self._passed: dict[str, Fences] = {}

    @property
    def awaited(self) -> list[Informer]:
        return [each.informer for each in self._waits.values()]

    def review(self, now: float) -> list[Holdup]:
        before, self._waits = self._waits, {}
        if self._has_nothing_to_pass():
            return []
        members = informers_of(self.view, self._tenants, self._read.selector)
        return [holdup for each in members if (holdup := self._review(*each, before.get(each[0]), now))]

    def hasten(self, now: float) -> None:
        """Starts the requests that would end the wait."""
        waits = [each for each in self._waits.values() if self._registry.runs(each.informer)]
        late = [each for each in waits if each.barrier and each.barrier.version]
        for informer, fences, barrier, since in waits[:_MOST_ASKED]:
            if barrier is None:
                self._registry.resolver_of(informer).confirm()
            elif now - since >= EVENT_HEAD_START or not fences.unknown.events_would_resolve(barrier.unknown):
                self._registry.resolver_of(informer).resolve(barrier.unknown)
        for informer, fences, _, since in late[:_MOST_OVERTAKEN]:
            if now - since >= LONGEST_WAIT:
                self._registry.resolver_of(informer).catch_up(fences.known.highest)
            if now - since >= _RELIST_AFTER:
                self._registry.reflector_of(informer).relist()

    def _has_nothing_to_pass(self) -> bool:
        """As for most reads, which then need no look at each member."""
        read, view, namespaces = self._read, self.view, self._tenants.namespaces
        if self._is_live or read.query.version or read.freshness.max_age is not None:
            return False
        if view.stand_ins or view.has_fences:
            return False
        return (informer := namespaces.informer) is None or bool(
            namespaces.feed.informer and not len(informer.fences)
        )

    def _review(
        self, namespace: str, informer: Informer, health: Health, earlier: _Wait | None, now: float
    ) -> Holdup | None:
        fences, was_confirmed = informer.fences, namespace in self.confirmed
        if reason := self._why_unconfirmed(namespace, informer, health, now):
            if not self._is_refused(namespace, informer, health):
                self._waits[namespace] = _Wait(informer, fences, None, now)
                patience = 0 if self._read.freshness.only_if_cached else PATIENCE
                return Holdup(
                    namespace, reason, _with_cause("could not be confirmed in time", health), patience
                )
            # Only a read that sets its own limit fails for a refusal, or one tenant could stop all.
            if self._read.freshness.live or _exceeds(informer.age(now), self._read.freshness.max_age):
                return Holdup(
                    namespace, Reason.TOO_STALE, _with_cause("is refused, so it may be stale", health)
                )
        self.reached = max(self.reached, informer.version, fences.known.highest)
        if not len(fences) or self._passed.get(namespace) is fences:
            return None
        so_far, since = Barrier(self._arrived), now
        if (
            earlier
            and earlier.fences is fences
            and earlier.barrier
            and was_confirmed == (namespace in self.confirmed)
        ):
            so_far, since = earlier.barrier, earlier.since
        is_refused = self._is_refused(namespace, informer, health)
        barriers = (
            self._barrier(fences, *each, so_far, is_refused) for each in self._selections(namespace, informer)
        )
        if (barrier := next(filter(None, barriers), None)) is None:
            if not reason:  # A stream of other reads' confirmations must not hold it again.
                self._passed[namespace] = fences
            return None
        self._waits[namespace] = _Wait(informer, fences, barrier, since)
        cure = "; permit it again, or take it out of the entry" if is_refused else ""
        problem = _with_cause(f"is behind what a client has written or seen{cure}", health)
        return Holdup(namespace, Reason.FENCE, problem, PATIENCE)

    def _why_unconfirmed(
        self, namespace: str, informer: Informer, health: Health, now: float
    ) -> Reason | None:
        """A confirmation raises fences for all that differs, so the read must pass those afterwards."""
        least, max_age = self._read.query.version or 0, self._read.freshness.max_age
        # A healthy watch may be silent for longer than a short maxStaleness.
        max_silence = informer.settings.max_staleness if health.state is State.SYNCED else math.inf
        is_too_old = _exceeds(informer.age(now), max_age) or now - informer.heard_at > max_silence
        is_behind = least and not (informer.contents and informer.contents.position.has_reached(least))
        if namespace in self.confirmed or not (self._is_live or is_behind or is_too_old):
            return None
        if self._registry.runs(informer) and (found := self._registry.resolver_of(informer).confirmation):
            is_recent = not is_too_old or not (
                _exceeds(now - found.at, max_age) or now - found.at > max_silence
            )
            if found.at >= self._arrived or (is_recent and found.version >= least and not self._is_live):
                self.confirmed[namespace] = found.at
                self._passed.pop(namespace, None)
                return None
        return Reason.TOO_STALE if self._is_live or is_too_old else Reason.VERSION_AHEAD

    def _is_refused(self, namespace: str, informer: Informer, health: Health) -> bool:
        """A watch stays open when its permission is taken away, so a lookup may be the first to tell."""
        lookups, scope = self._registry.shared.lookups, informer.scope
        return health.refused or any(
            lookups.are_forbidden(scope.resource, it) for it in (namespace, scope.selector.namespace)
        )

    def _selections(self, namespace: str, informer: Informer) -> Iterator[tuple[Selector, Objects]]:
        """What the read takes from this informer."""
        if namespace != MEMBERSHIP:
            selector = self._read.selector._replace(namespace=namespace).within(informer.scope.selector)
            yield (
                selector,
                informer.contents.store.objects
                if informer.contents
                else self.view.feeds[namespace].last_seen,
            )
            return
        objects = (
            informer.contents.store.objects if informer.contents else self._tenants.namespaces.feed.last_seen
        )
        terms = tuple(
            term._replace(path=NAME) for term in self._read.selector.fields if term.path == NAMESPACE
        )
        for members in self.view.entries:
            if members.entry.selector is not None:
                yield members.entry.selector._replace(fields=terms), objects

    def _barrier(
        self, fences: Fences, selector: Selector, objects: Objects, so_far: Barrier, is_refused: bool
    ) -> Barrier | None:
        barrier = fences.barrier_for_list(selector, objects, so_far)
        if barrier is None or not is_refused:
            return barrier
        # Nothing can settle a mere doubt there, so only a change that is certain counts.
        is_deleted = any(
            fences.unknown.events_would_resolve([it]) and not fences.unknown.is_from_lists(it)
            for it in barrier.unknown
        )
        return barrier if is_deleted or fences.known.block_list(selector, objects, self._arrived) else None


def _exceeds(age: float, max_age: int | None) -> bool:
    return max_age is not None and int(age) > max_age


def _with_cause(problem: str, health: Health) -> str:
    return f"{problem}: {health.error}" if health.error else problem
