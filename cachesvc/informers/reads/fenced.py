"""Reads from a feed as a GET or a LIST would, but waits for as long as it takes instead of forwarding."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Generic, NamedTuple, TypeVar

from cachesvc import clock
from cachesvc.informers.feed import MemberFeed, Stub
from cachesvc.informers.fences.fences import Fences
from cachesvc.informers.fences.unknown_outcomes import Subject
from cachesvc.informers.fences.wait import FenceWait
from cachesvc.informers.informer import Informer
from cachesvc.informers.reads.readable import Holdup
from cachesvc.informers.reads.waiting import await_change
from cachesvc.kube import Reason, Selector
from cachesvc.kube.encoding import WireFormat, metadata_of
from cachesvc.store import Objects, StoredObject

# A watch that has gone silent is otherwise noticed only after watchIdleTimeout.
_CATCH_UP_AFTER = 5.0

_Result = TypeVar("_Result")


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


class _FeedRead(ABC, Generic[_Result]):
    def __init__(self, feed: MemberFeed) -> None:
        self.feed = feed
        self.begin_again()

    def begin_again(self) -> None:
        """Takes on the fences that have been raised since it began."""
        self._wait = FenceWait(clock.now(), _CATCH_UP_AFTER)

    @abstractmethod
    def attempt(self) -> _Result | None:
        """None if it must wait."""

    async def wait(self, timeout: float) -> bool:
        """True if `attempt` would succeed now."""
        deadline = clock.now() + timeout
        while self.attempt() is None:
            if (left := deadline - clock.now()) <= 0:
                return False
            await await_change(self.feed.registry, [self._holdup()], left)
        return True

    def _holdup(self) -> Holdup:
        """Why the last attempt failed."""
        if source := self._source():
            return Holdup(Reason.FENCE, informer=source[0], fence=self._wait)
        return Holdup(Reason.NOT_SYNCED, informer=self.feed.readable_informer)

    def _source(self) -> tuple[Informer, Objects] | None:
        """After a handover, the new informer may be behind what the feed has seen."""
        informer, subscription = self.feed.readable_informer, self.feed.subscription
        if not (informer and informer.contents and subscription):
            return None
        if informer.version >= subscription.start:
            return informer, informer.contents.store.objects
        return (informer, self.feed.last_seen) if subscription.caught_up else None

    def _look_up_wide_fences(self, informer: Informer) -> None:
        """No event ends these, and this read may stand in line for a while before it can `wait`."""
        if wide := [each for each in self._wait.unknown if not each.name]:
            self.feed.registry.resolver_of(informer).resolve(wide)

    def _in_scope(self, informer: Informer, objects: Iterable[StoredObject]) -> list[Found]:
        assert informer.schema
        scope = self.feed.scope
        wire_format = None if scope.metadata_only else informer.schema.wire_format
        selected = filter(scope.selector.within(informer.scope.selector).matches, objects)
        return [Found(each, wire_format) for each in selected]


class FencedRead(_FeedRead[Found]):
    """Of one object. That it is gone is confirmed with the apiserver."""

    def __init__(self, feed: MemberFeed, key: str, belongs: Callable[[str], bool]) -> None:
        """`belongs` is true of a namespace whose feed, if it has left, is yet to enter."""
        super().__init__(feed)
        self.key = key
        self._belongs = belongs
        namespace, _, name = key.rpartition("/")
        self._subject = Subject(namespace, name)
        # Those in which it has raised the question of an absence.
        self._asked_in: Fences | None = None
        self._must_ask = False

    def attempt(self) -> Found | None:
        self._must_ask = False
        if self.feed.has_left:
            return None if self._belongs(self._subject.namespace) else _GONE
        if (source := self._source()) is None:
            return None
        informer, objects = source
        if informer.fields.namespaced != bool(
            self._subject.namespace
        ):  # Its CRD came back with another scope.
            return _GONE
        if informer.fences.pending and self._wait.holds_get(informer.fences, self.key, objects):
            self._look_up_wide_fences(informer)
            return None
        if self.key in objects and (found := self._in_scope(informer, [objects[self.key]])):
            return found[0]
        # A lagging watch may have shown a deletion, and not yet that the object is back.
        self._must_ask = not (self._asked_in is informer.fences or informer.settings.trusts_absence)
        return None if self._must_ask else _GONE

    def _holdup(self) -> Holdup:
        if self._must_ask and (informer := self.feed.informer):
            informer.fences.unknown.add(self._subject, clock.now())
            self._asked_in = informer.fences
            self.begin_again()
            self.attempt()
        return super()._holdup()


class FencedList(_FeedRead[list[Found]]):
    """Of the objects that a selector matches, in list order. It may name only fields that are indexed."""

    def __init__(self, feed: MemberFeed, selector: Selector) -> None:
        super().__init__(feed)
        self._selector = selector._replace(namespace=selector.namespace or feed.scope.selector.namespace)

    def attempt(self) -> list[Found] | None:
        if self.feed.has_left:
            return []
        if (source := self._source()) is None:
            return None
        (informer, objects), selector = source, self._selector
        if informer.fences.pending and self._wait.holds_list(informer.fences, [selector], objects):
            self._look_up_wide_fences(informer)
            return None
        if informer.contents and objects is informer.contents.store.objects:
            return self._in_scope(informer, informer.contents.matching(selector).values())
        return self._in_scope(informer, filter(selector.matches, map(objects.__getitem__, sorted(objects))))
