"""Every change in an entry's objects, for a queue or a view, whatever becomes of its informers."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple, Self
from weakref import WeakValueDictionary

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


# Its work comes in steps, between which the feed's owner may give way to the event loop.
Handler = Callable[[FeedEvent], Iterable[None]]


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


class LastState:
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
    """One namespace of a feed, or the whole cluster.

    A subscription can end. It then makes another, and tells the difference from what its handler last saw.
    """

    def __init__(self, registry: Registry, scope: Scope, on_news: Callable[["MemberFeed"], None]) -> None:
        self.registry = registry
        self.scope = scope
        # As the handler has been told. They are the store's own objects, so each costs only a reference.
        # Once the informer has dropped them, they may become `Stub`s.
        self.last_seen: dict[str, StoredObject] = {}
        self.has_synced = self.has_left = False
        self.subscription: Subscription | None = None
        self.wire_format: WireFormat | None = None
        self.last_state = LastState(self._note_news)
        self._on_news = on_news
        self._informer: Informer | None = None
        self._shares_with = self._reached = 0

    @property
    def informer(self) -> Informer | None:
        """The informer that has the subscription now."""
        if self.subscription is None or self.subscription.ended:
            return None
        # One that has stopped gets no more fences, though it may not have handed over yet.
        running = self.registry.routes.find(self.scope.resource, self.scope.selector.namespace).informers
        if not (self._informer and self._is_on(self._informer) and self._informer in running):
            self._informer = next(filter(self._is_on, running), None)
        return self._informer

    @property
    def is_readable(self) -> bool:
        """True if it could answer a GET."""
        return self.has_synced and (informer := self.informer) is not None and _may_serve(informer)

    @property
    def quiet_informer(self) -> Informer | None:
        """One that ended the subscription after maxStaleness of silence, and has had no news since."""
        found = self.registry.registered.get(self.scope.id) if self.has_synced else None
        if not (
            found and (contents := found.informer.contents) and found.informer.health.state is State.SYNCED
        ):
            return None
        reached = self.subscription.version if self.subscription else self._reached
        return found.informer if contents.history.version == reached else None

    @property
    def kind(self) -> str | None:
        """None if only discovery can tell."""
        informer = self.informer
        return (
            informer.schema.wire_format.kind
            if informer and informer.schema and not informer.scope.metadata_only
            else None
        )

    def catch_up(self, handle: Handler) -> Iterator[None]:
        if self.subscription and self.subscription.ended:
            self.detach()
        if self.subscription is None:
            yield from self._attach(handle)
        if self.subscription:
            yield from self._tell(self.subscription, handle)
        elif self.count_last_state():
            yield from self.last_state.shrink(self.last_seen)
        if (informer := self.informer) and id(informer) != self._shares_with and informer.health.may_serve:
            self._shares_with = id(informer)
            yield from self._share_objects(informer)

    def count_last_state(self) -> bool:
        """For a feed with no subscription. True if memory is too short to keep what it has told."""
        found = self.registry.registered.get(self.scope.id)
        if found is None or found.informer.contents is None:
            self.last_state.count(self.last_seen)
        if found and found.informer.health.state is State.OVERSIZED:
            self.last_state.give_way()
        return self.last_state.must_shrink

    def forget(self) -> None:
        """Drops what it has told. Its next load is a first one."""
        self.last_seen, self.has_synced = {}, False
        self.last_state.close()

    def detach(self) -> None:
        """An ended subscription would keep its informer's history alive."""
        self.last_state.close()
        if subscription := self.subscription:
            self._reached, self.subscription, self._informer = subscription.version, None, None
            subscription.end()

    def leave(self, handle: Handler, version: int) -> Iterator[None]:
        """Tells that each of its objects has gone. It may be caught up again later, as if it were new."""
        self.has_left, self.has_synced = True, False
        self.detach()
        for key in list(self.last_seen):
            yield from handle(FeedEvent(key, self.last_seen.pop(key), None, version, Cause.LEAVE))
            yield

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
        if not (
            informer
            and informer.contents
            and informer.schema
            and self.subscription
            and informer.health.may_serve
        ):
            return Unknown(namespace, name)
        version, wire_format = self.subscription.version, informer.schema.wire_format
        if informer.version >= version and (stored := informer.contents.store.objects.get(key)):
            body = wire_format.to_object(stored.body())
            return Present(key, stored.version, body, informer.scope.metadata_only, wire_format.kind)
        is_certain = informer.version >= version and not informer.scope.selector.filtered
        return Absent(key, version) if is_certain else Unknown(namespace, name, version)

    def _is_on(self, informer: Informer) -> bool:
        contents = informer.contents
        return contents is not None and self.subscription in contents.broadcaster.subscriptions

    def _attach(self, handle: Handler) -> Iterator[None]:
        if (informer := serving_informer(self.registry, self.scope)) is None:
            return
        assert informer.contents and informer.schema
        self.last_state.close()
        if informer.version < self._reached:
            # It may only be lagging, and then what it lacks has not been deleted.
            record(informer, self.scope.resource, Unknown(self.scope.selector.namespace), clock.now())
        # The objects and the subscription are taken in one step, so that no event falls between them.
        objects, remaining = informer.contents.select(self.scope.selector)
        self.subscription = informer.contents.broadcaster.subscribe(self.scope, None)
        self.subscription.listen(self._note_news)
        self._shares_with, self.wire_format, version = (
            id(informer),
            informer.schema.wire_format,
            informer.version,
        )
        del informer  # It must not be kept alive after a handover.
        cause, missing = Cause.RECOVERY if self.has_synced else Cause.FIRST_LOAD, dict(self.last_seen)
        for new in objects:
            if remaining.matches(new):
                old, self.last_seen[new.key] = missing.pop(new.key, None), new
                if old is None or not _are_same(old, new):
                    yield from handle(FeedEvent(new.key, old, new, new.version, cause))
            yield
        for key, old in missing.items():
            del self.last_seen[key]
            yield from handle(FeedEvent(key, old, None, max(version, old.version), cause))
            yield
        self.has_synced = True

    def _note_news(self) -> None:
        self._on_news(self)

    def _tell(self, subscription: Subscription, handle: Handler) -> Iterator[None]:
        for event in subscription.drain():
            if event and event.new:
                key = event.new.key
                old, self.last_seen[key] = self.last_seen.get(key), event.new
                yield from handle(FeedEvent(key, old, event.new, event.version, Cause.EVENT))
            elif event and event.old and self.last_seen.pop(event.old.key, None):
                yield from handle(FeedEvent(event.old.key, event.old, None, event.version, Cause.EVENT))
            yield

    def _share_objects(self, informer: Informer) -> Iterator[None]:
        """After a handover, frees the copies of the informer that has gone."""
        for key in list(self.last_seen):
            stored = informer.contents.store.objects.get(key) if informer.contents else None
            if stored and stored.version == self.last_seen[key].version:
                self.last_seen[key] = stored
            yield


class Feed:
    """A `MemberFeed` for each namespace of an entry. It has no task, so quiet members cost only memory.

    A member is marked at its events, and when its informer changes. After `on_news`, the feed's owner takes
    the marked ones and catches each up.
    """

    def __init__(self, registry: Registry, scope: Scope, on_news: Callable[[MemberFeed], None]) -> None:
        """`scope` is what it holds of each member."""
        self.scope = scope
        self.members: dict[str, MemberFeed] = {}
        self._registry = registry
        self._on_news = on_news
        # A read may still hold one of these, and must find the same one if its namespace comes back.
        self._departed: WeakValueDictionary[str, MemberFeed] = WeakValueDictionary()
        self._marked: dict[str, None] = {}

    @property
    def has_marked(self) -> bool:
        return bool(self._marked)

    def member(self, namespace: str) -> MemberFeed:
        """For a namespace that is no member, one that `has_left`."""
        if (member := self.members.get(namespace) or self._departed.get(namespace)) is None:
            member = MemberFeed(self._registry, self._scope_in(namespace), self._note_news)
            member.has_left, self._departed[namespace] = True, member
        return member

    def join(self, namespace: str) -> MemberFeed:
        if not self.members:
            self._registry.changes.listen(self._note_change)
        member = self.members[namespace] = self.member(namespace)
        member.has_left = False
        return member

    def leave(self, namespace: str, handle: Handler, version: int) -> Iterator[None]:
        """The steps tell that each of its objects has gone, at `version`."""
        member = self._departed[namespace] = self.members.pop(namespace)
        if not self.members:
            self._registry.changes.unlisten(self._note_change)
        return member.leave(handle, version)

    def mark(self, namespace: str) -> None:
        self._marked[namespace] = None

    def take_marked(self) -> list[str]:
        """Some may be no members."""
        marked, self._marked = list(self._marked), {}
        return marked

    def change_scope(self, scope: Scope) -> None:
        """For a resource name that has come to mean another. Members then tell the difference."""
        self.scope = scope
        for namespace, member in (*self.members.items(), *self._departed.items()):
            member.detach()
            member.scope = self._scope_in(namespace)

    def close(self) -> None:
        self._registry.changes.unlisten(self._note_change)
        for member in self.members.values():
            member.detach()

    def _scope_in(self, namespace: str) -> Scope:
        return replace(self.scope, selector=self.scope.selector._replace(namespace=namespace))

    def _note_change(self, scope: Scope) -> None:
        if (member := self.members.get(scope.selector.namespace)) and member.scope == scope:
            self._note_news(member)

    def _note_news(self, member: MemberFeed) -> None:
        self.mark(member.scope.selector.namespace)
        self._on_news(member)


def serving_informer(registry: Registry, scope: Scope) -> Informer | None:
    """The informer of a wanted scope, if it could answer a read now."""
    found = registry.registered.get(scope.id)
    informer = found.informer if found else None
    return (
        informer
        if informer and informer.contents and informer.counts.loads and _may_serve(informer)
        else None
    )


def fence_every_informer(registry: Registry) -> None:
    now = clock.now()
    for informer in registry.running:
        record(informer, informer.scope.resource, Unknown(""), now)


def _may_serve(informer: Informer) -> bool:
    return informer.health.may_serve and clock.now() - informer.heard_at <= informer.settings.max_staleness


def _are_same(old: StoredObject, new: StoredObject) -> bool:
    """An etcd restore may give one version to another state."""
    return old is new or (old.version == new.version and (isinstance(old, Stub) or old.body() == new.body()))
