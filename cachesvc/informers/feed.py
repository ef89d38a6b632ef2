"""Every change in one scope's objects, for a queue or a view, whatever becomes of its informers."""

from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import NamedTuple, Self

import msgspec

from cachesvc import clock
from cachesvc.informers.informer import Informer, State
from cachesvc.informers.informer.record import record
from cachesvc.informers.registry.registry import Registry
from cachesvc.informers.watch.subscription import Subscription
from cachesvc.kube import Scope
from cachesvc.kube.encoding import WireFormat, without_managed_fields
from cachesvc.kube.objects import Head
from cachesvc.kube.observations import Absent, Observation, Present, Unknown
from cachesvc.memory import BUDGET
from cachesvc.store import StoredObject
from cachesvc.store.diff import WatchEvent


class Cause(Enum):
    FIRST_LOAD = auto()
    EVENT = auto()
    # Found by comparing states, after a subscription ended. Anything may have happened in between.
    RECOVERY = auto()
    # Its namespace is no longer a member.
    LEAVE = auto()


class FeedEvent(NamedTuple):
    """`old` is None for an addition. `new` is None for a deletion, and `old` is then the last state."""

    key: str
    old: StoredObject | None
    new: StoredObject | None
    version: int
    cause: Cause


# At each step, be it an event or None, the feed's owner may give way to the event loop.
Steps = Iterator[FeedEvent | None]


class Stub(StoredObject):
    """Enough of an object to tell later that it has changed or gone. Its body is PartialObjectMetadata."""

    __slots__ = ()

    @classmethod
    def of(cls, stored: StoredObject) -> Self:
        partial = msgspec.json.decode(without_managed_fields(stored.metadata()))
        partial["metadata"].pop("annotations", None)  # One of them may hold the whole object.
        head = Head(
            stored.key, stored.uid, stored.version, stored.generation, dict(stored.labels), stored.values
        )
        return cls(head, stored.extractor, (msgspec.json.encode(partial), None))


class _Stage(Enum):
    UNCOUNTED = auto()
    WHOLE = auto()
    TOO_LARGE = auto()
    SHRUNK = auto()


class _LastState:
    """It counts as a store, which gives way by shrinking to stubs. Those count too, and stay."""

    __slots__ = ("_on_shortage", "_stage", "bytes")
    is_loading = False

    def __init__(self, on_shortage: Callable[[], None]) -> None:
        self.bytes = 0
        self._stage = _Stage.UNCOUNTED
        self._on_shortage = on_shortage

    @property
    def must_shrink(self) -> bool:
        return self._stage is _Stage.TOO_LARGE

    def count(self, last_seen: dict[str, StoredObject]) -> None:
        if self._stage is _Stage.UNCOUNTED:
            self._stage, self.bytes = _Stage.WHOLE, sum(each.size for each in last_seen.values())
            BUDGET.add_store(self)

    def give_way(self) -> None:
        if self._stage is _Stage.WHOLE and self.bytes:
            self._stage, self.bytes = _Stage.TOO_LARGE, 0
            self._on_shortage()

    def shrink(self, last_seen: dict[str, StoredObject]) -> Iterator[None]:
        self._stage = _Stage.SHRUNK
        BUDGET.remove(self)
        BUDGET.add_fixed(self)
        for key in list(last_seen):
            last_seen[key] = stub = Stub.of(last_seen[key])
            self.bytes += stub.size
            yield

    def close(self) -> None:
        self._stage, self.bytes = _Stage.UNCOUNTED, 0
        BUDGET.remove(self)


class MemberFeed:
    """One namespace of an entry, or the whole cluster. It has no task, so a quiet one costs only memory.

    Its owner catches it up after `on_news`, and after the registry has announced a change of its scope.
    When its subscription has ended, it makes another, and tells the difference from what it told before.
    """

    def __init__(self, registry: Registry, scope: Scope, on_news: Callable[["MemberFeed"], None]) -> None:
        self.registry = registry
        self.scope = scope
        # As it has told them. They are the store's own objects, so each costs only a reference.
        # Once the informer has dropped them, they may become `Stub`s.
        self.last_seen: dict[str, StoredObject] = {}
        self.has_synced = self.has_left = False
        self.subscription: Subscription | None = None
        self.wire_format: WireFormat | None = None
        self._last_state = _LastState(self._note_news)
        self._on_news = on_news
        self._informer: Informer | None = None
        self._was_handed_over = False
        # The version of its last subscription.
        self._reached = 0

    @property
    def informer(self) -> Informer | None:
        """The informer that has the subscription now."""
        if self.subscription is None or self.subscription.ended:
            return None
        if not (self._informer and self._is_on(self._informer)):
            route = self.registry.routes.find(self.scope.resource, self.scope.selector.namespace)
            self._informer, self._was_handed_over = next(filter(self._is_on, route.informers), None), True
        return self._informer

    @property
    def readable_informer(self) -> Informer | None:
        """None unless it could answer a GET."""
        informer = self.informer
        return informer if informer and self.has_synced and _may_serve(informer) else None

    @property
    def is_readable(self) -> bool:
        return self.readable_informer is not None

    @property
    def quiet_informer(self) -> Informer | None:
        """One that ended the subscription after maxStaleness of silence, and has had no news since."""
        found = self.registry.registered.get(self.scope.id)
        if not (self.has_synced and found and found.informer.health.state is State.SYNCED):
            return None
        reached = self.subscription.version if self.subscription else self._reached
        contents = found.informer.contents
        return found.informer if contents and contents.history.version == reached else None

    @property
    def kind(self) -> str | None:
        """None if only discovery can tell."""
        informer = self.informer
        schema = informer.schema if informer and not informer.scope.metadata_only else None
        return schema.wire_format.kind if schema else None

    def catch_up(self) -> Steps:
        if self.subscription and self.subscription.ended:
            self.detach()
        if self.subscription is None and (informer := serving_informer(self.registry, self.scope)):
            yield from self._attach(informer)
        if self.subscription:
            yield from map(self._tell, self.subscription.drain())
        elif self.count_last_state():
            yield from self._last_state.shrink(self.last_seen)
        if (informer := self.informer) and self._was_handed_over and informer.health.may_serve:
            yield from self._share_objects(informer)

    def count_last_state(self) -> bool:
        """For a feed with no subscription. True if memory is too short to keep what it has told."""
        found = self.registry.registered.get(self.scope.id)
        if found is None or found.informer.contents is None:
            self._last_state.count(self.last_seen)
        if found and found.informer.health.state is State.OVERSIZED:
            self._last_state.give_way()
        return self._last_state.must_shrink

    def forget(self) -> None:
        """Drops what it has told. Its next load is a first one."""
        self.last_seen, self.has_synced = {}, False
        self._last_state.close()

    def detach(self) -> None:
        """An ended subscription would keep its informer's history alive."""
        self._last_state.close()
        if subscription := self.subscription:
            self._reached, self.subscription, self._informer = subscription.version, None, None
            subscription.end()

    def leave(self, version: int) -> Iterator[FeedEvent]:
        """Tells that each of its objects has gone. It may be caught up again later, as if it were new."""
        self.has_left, self.has_synced = True, False
        self.detach()
        for key in list(self.last_seen):
            yield FeedEvent(key, self.last_seen.pop(key), None, version, Cause.LEAVE)

    def fence(self, key: str) -> None:
        """From now on, no informer of the resource shows this object older than the feed has."""
        own, resource = self.informer, self.scope.resource
        seen: Observation | None = None
        for informer in self.registry.routes.concerned_by(resource, key.rpartition("/")[0]):
            if informer is not own and informer.scope.selector.spans(key):
                seen = seen or self._observe(key, own)
                if not (isinstance(seen, Present) and seen.version <= informer.version):
                    record(informer, resource, seen, clock.now())

    def fence_all(self) -> None:
        """The same for every object, including those that were gone before it loaded."""
        assert self.subscription
        own, resource, namespace = self.informer, self.scope.resource, self.scope.selector.namespace
        for informer in self.registry.routes.concerned_by(resource, namespace):
            if informer is not own:
                unknown = Unknown(namespace, version=self.subscription.version, listed=True)
                record(informer, resource, unknown, clock.now())

    def _observe(self, key: str, informer: Informer | None) -> Observation:
        namespace, _, name = key.rpartition("/")
        if not (informer and informer.health.may_serve):
            return Unknown(namespace, name)
        assert informer.contents and informer.schema and self.subscription
        version, wire_format = self.subscription.version, informer.schema.wire_format
        if informer.version >= version and (stored := informer.contents.store.objects.get(key)):
            body = wire_format.to_object(stored.body())
            return Present(key, stored.version, body, informer.scope.metadata_only, wire_format.kind)
        is_certain = informer.version >= version and not informer.scope.selector.filtered
        return Absent(key, version) if is_certain else Unknown(namespace, name, version)

    def _is_on(self, informer: Informer) -> bool:
        contents = informer.contents
        return contents is not None and self.subscription in contents.broadcaster.subscriptions

    def _note_news(self) -> None:
        self._on_news(self)

    def _attach(self, informer: Informer) -> Steps:
        assert informer.contents and informer.schema
        self._last_state.close()
        if (version := informer.version) < self._reached:
            # It may only be lagging, and then what it lacks has not been deleted.
            record(informer, self.scope.resource, Unknown(self.scope.selector.namespace), clock.now())
        # The objects and the subscription are taken in one step, so that no event falls between them.
        objects, remaining = informer.contents.select(self.scope.selector)
        self.subscription = informer.contents.broadcaster.subscribe(self.scope, None)
        self.subscription.listen(self._note_news)
        self._informer, self._was_handed_over, self.wire_format = informer, False, informer.schema.wire_format
        cause, missing = Cause.RECOVERY if self.has_synced else Cause.FIRST_LOAD, dict(self.last_seen)
        for new in objects:
            if remaining.matches(new):
                old, self.last_seen[new.key] = missing.pop(new.key, None), new
                if old is None or not _are_same(old, new):
                    yield FeedEvent(new.key, old, new, new.version, cause)
            yield None
        for key, old in missing.items():
            del self.last_seen[key]
            yield FeedEvent(key, old, None, max(version, old.version), cause)
        self.has_synced = True

    def _tell(self, event: WatchEvent | None) -> FeedEvent | None:
        if event and (new := event.new):
            old, self.last_seen[new.key] = self.last_seen.get(new.key), new
            return FeedEvent(new.key, old, new, event.version, Cause.EVENT)
        if event and event.old and self.last_seen.pop(event.old.key, None):
            return FeedEvent(event.old.key, event.old, None, event.version, Cause.EVENT)
        return None

    def _share_objects(self, informer: Informer) -> Iterator[None]:
        """Frees the copies of the informer that has gone."""
        self._was_handed_over = False
        for key in list(self.last_seen):
            stored = informer.contents.store.objects.get(key) if informer.contents else None
            if stored and stored.version == self.last_seen[key].version:
                self.last_seen[key] = stored
            yield


def serving_informer(registry: Registry, scope: Scope) -> Informer | None:
    """The informer of a wanted scope, if it could answer a read now."""
    found = registry.registered.get(scope.id)
    is_loaded = found and found.informer.contents and found.informer.counts.loads
    return found.informer if found and is_loaded and _may_serve(found.informer) else None


def _may_serve(informer: Informer) -> bool:
    return informer.health.may_serve and clock.now() - informer.heard_at <= informer.settings.max_staleness


def _are_same(old: StoredObject, new: StoredObject) -> bool:
    """An etcd restore may give one version to another state."""
    return old is new or (old.version == new.version and (isinstance(old, Stub) or old.body() == new.body()))
