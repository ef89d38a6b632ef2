"""Reads one object of a feed as a GET would, but waits for as long as it takes instead of forwarding."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import NamedTuple

from cachesvc import clock
from cachesvc.informers.feed import MemberFeed, Stub
from cachesvc.informers.fences.fences import Barrier, Fences
from cachesvc.informers.fences.unknown_outcomes import Subject
from cachesvc.informers.informer import Informer
from cachesvc.informers.reads.waiting import EVENT_HEAD_START
from cachesvc.kube.encoding import WireFormat, metadata_of
from cachesvc.store import Objects, StoredObject

_RECONSIDER_SECONDS = 0.25


class Found(NamedTuple):
    # None if it is certainly deleted, or outside the feed's scope.
    stored: StoredObject | None
    # None for metadata alone.
    wire_format: WireFormat | None

    @classmethod
    def as_told(cls, feed: MemberFeed, stored: StoredObject) -> "Found":
        return cls(stored, None if feed.scope.metadata_only else feed.wire_format)

    def render(self) -> bytes:
        assert self.stored
        body, is_whole = self.stored.body(), not isinstance(self.stored, Stub)
        return self.wire_format.to_object(body) if self.wire_format and is_whole else metadata_of(body)


_GONE = Found(None, None)


class FencedRead:
    """Fences that are raised after it began do not concern it, so a stream of writes cannot starve it."""

    def __init__(self, feed: MemberFeed, key: str, belongs: Callable[[str], bool]) -> None:
        """`belongs` is true of a namespace whose feed, if it has left, is yet to enter."""
        self.feed = feed
        self.key = key
        self._belongs = belongs
        namespace, _, name = key.rpartition("/")
        self._subject = Subject(namespace, name)
        self._barrier = Barrier(clock.now())
        # Those to which the barrier's version, and the question about an absence, belong.
        self._fences: Fences | None = None
        self._must_ask = self._has_asked = False

    def begin_again(self) -> None:
        """Takes on the fences that have been raised since."""
        self._barrier = Barrier(clock.now())

    def attempt(self) -> Found | None:
        """None if it must wait."""
        self._must_ask = False
        if self.feed.has_left:
            return None if self._belongs(self._subject.namespace) else _GONE
        host = self.feed.informer if self.feed.is_readable else None
        if not (host and host.schema) or (objects := self._objects(host)) is None:
            return None
        if host.fields.namespaced != bool(self._subject.namespace):  # Its CRD came back with another scope.
            return _GONE
        if host.fences is not self._fences:
            self._fences, self._barrier, self._has_asked = host.fences, Barrier(self._barrier.arrived), False
        if host.fences.pending and (
            held := host.fences.barrier_for_get(self._subject, objects, self._barrier)
        ):
            self._barrier = held
            # No event ends these, and this read may stand in line for a while before it can `wait`.
            if whole := [each for each in held.unknown if not each.name]:
                self.feed.registry.resolver_of(host).resolve(whole)
            return None
        scope, stored = self.feed.scope, objects.get(self.key)
        if stored and not scope.selector.within(host.scope.selector).matches(stored):
            stored = None
        # A lagging watch may have shown a deletion, and not yet that the object is back.
        self._must_ask = stored is None and not (self._has_asked or host.settings.trusts_absence)
        return (
            None
            if self._must_ask
            else Found(stored, None if scope.metadata_only else host.schema.wire_format)
        )

    async def wait(self, timeout: float) -> bool:
        """True if `attempt` would succeed now."""
        began = clock.now()
        while self.attempt() is None:
            if (waited := clock.now() - began) >= timeout:
                return False
            if not (self.feed.is_readable and (host := self.feed.informer)):
                await asyncio.sleep(_RECONSIDER_SECONDS)
                continue
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._hasten(host, waited)):
                    await host.changed()
        return True

    def _objects(self, host: Informer) -> Objects | None:
        """After a handover, the new informer may be behind what the old one told the feed."""
        subscription = self.feed.subscription
        assert subscription and host.contents
        if host.version >= subscription.start:
            return host.contents.store.objects
        return self.feed.last_seen if subscription.caught_up else None

    def _hasten(self, host: Informer, waited: float) -> float:
        """Starts the requests that would end the wait. Returns when to look again."""
        unknown = host.fences.unknown
        if self._must_ask:
            unknown.add(self._subject, now := clock.now())
            self._barrier, self._has_asked = Barrier(now, (self._subject,)), True
        subjects = list(unknown.standing_at(self._barrier.arrived, self._barrier.unknown))
        if subjects and waited < EVENT_HEAD_START and unknown.events_would_resolve(subjects):
            return EVENT_HEAD_START
        self.feed.registry.resolver_of(host).resolve(subjects)
        return _RECONSIDER_SECONDS
