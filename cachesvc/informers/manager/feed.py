"""Every change in one scope, for a subscriber inside the process, whatever becomes of its informers."""

from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from cachesvc import clock
from cachesvc.informers.informer import Informer, State
from cachesvc.informers.informer.record import record
from cachesvc.informers.manager.last_state import LastState, Stub
from cachesvc.informers.manager.registry import Registry
from cachesvc.informers.watch.subscription import Subscription
from cachesvc.kube import Scope
from cachesvc.kube.encoding import WireFormat
from cachesvc.kube.observations import Absent, Observation, Present, Unknown
from cachesvc.store import StoredObject


class Cause(Enum):
    FIRST_LOAD = auto()
    EVENT = auto()
    # Found by comparing states, after a subscription ended. Anything may have happened in between.
    RECOVERY = auto()
    # Its namespace is no longer a member.
    LEAVE = auto()


class Update(NamedTuple):
    """`old` is None for an addition. `new` is None for a deletion, and `old` is then the last state."""

    key: str
    old: StoredObject | None
    new: StoredObject | None
    version: int
    cause: Cause


# Its work comes in steps, between which the feed's owner may give way to the event loop.
Handler = Callable[[Update], Iterable[None]]


class Feed:
    """A subscription can end. The feed then makes another, and tells the difference from what it had told.

    It has no task. Its owner calls `catch_up` after `on_news`, and now and then while it has no `host`.
    """

    def __init__(self, registry: Registry, scope: Scope, on_news: Callable[["Feed"], None]) -> None:
        self.registry = registry
        self.scope = scope
        # As the handler has been told. They are the store's own objects, so each costs only a reference.
        # Once the informer has dropped them, they may become `Stub`s.
        self.told: dict[str, StoredObject] = {}
        self.has_synced = self.has_left = False
        self.subscription: Subscription | None = None
        self.wire_format: WireFormat | None = None
        self.last_state = LastState(self._note_news)
        self._on_news = on_news
        self._host: Informer | None = None
        self._shares_with = self._reached = 0

    @property
    def host(self) -> Informer | None:
        """The informer that has the subscription now."""
        if self.subscription is None or self.subscription.ended:
            return None
        # One that has stopped gets no more fences, though it may not have handed over yet.
        running = self.registry.routes.find(self.scope.resource, self.scope.selector.namespace).informers
        if not (self._host and self._is_on(self._host) and self._host in running):
            self._host = next(filter(self._is_on, running), None)
        return self._host

    @property
    def is_readable(self) -> bool:
        """True if it could answer a GET."""
        return self.has_synced and (host := self.host) is not None and _may_serve(host)

    @property
    def quiet_host(self) -> Informer | None:
        """One that ended the subscription after maxStaleness of silence, and has had no news since."""
        found = self.registry.registered.get(self.scope.id) if self.has_synced else None
        if not (
            found and (replica := found.informer.replica) and found.informer.health.state is State.SYNCED
        ):
            return None
        reached = self.subscription.version if self.subscription else self._reached
        return found.informer if replica.history.version == reached else None

    @property
    def kind(self) -> str | None:
        """None if only discovery can tell."""
        host = self.host
        return host.schema.wire_format.kind if host and host.schema and not host.scope.metadata_only else None

    def catch_up(self, handle: Handler) -> Iterator[None]:
        if self.subscription and self.subscription.ended:
            self.detach()
        if self.subscription is None:
            yield from self._attach(handle)
        if self.subscription:
            yield from self._tell(self.subscription, handle)
        elif self.count_last_state():
            yield from self.last_state.shrink(self.told)
        if (host := self.host) and id(host) != self._shares_with and host.health.may_serve:
            self._shares_with = id(host)
            yield from self._share_objects(host)

    def count_last_state(self) -> bool:
        """For a feed with no subscription. True if memory is too short to keep what it has told."""
        found = self.registry.registered.get(self.scope.id)
        if found is None or found.informer.replica is None:
            self.last_state.count(self.told)
        if found and found.informer.health.state is State.OVERSIZED:
            self.last_state.give_way()
        return self.last_state.must_shrink

    def forget(self) -> None:
        """Drops what it has told. Its next load is a first one."""
        self.told, self.has_synced = {}, False
        self.last_state.close()

    def detach(self) -> None:
        """An ended subscription would keep its informer's history alive."""
        self.last_state.close()
        if subscription := self.subscription:
            self._reached, self.subscription, self._host = subscription.version, None, None
            subscription.end()

    def leave(self, handle: Handler, version: int) -> Iterator[None]:
        """Tells that each of its objects has gone. It may be caught up again later, as if it were new."""
        self.has_left, self.has_synced = True, False
        self.detach()
        for key in list(self.told):
            yield from handle(Update(key, self.told.pop(key), None, version, Cause.LEAVE))
            yield

    def fence(self, key: str) -> None:
        """From now on, no informer of the resource shows this object older than the feed has."""
        host, resource = self.host, self.scope.resource
        seen: Observation | None = None
        for informer in self.registry.routes.concerned_by(resource):
            if informer is not host and informer.scope.selector.spans(key):
                seen = seen or self._observe(key, host)
                if not (isinstance(seen, Present) and seen.version <= informer.version):
                    record(informer, resource, seen, clock.now())

    def _observe(self, key: str, host: Informer | None) -> Observation:
        namespace, _, name = key.rpartition("/")
        if not (host and host.replica and host.schema and self.subscription and host.health.may_serve):
            return Unknown(namespace, name)
        version, wire_format = self.subscription.version, host.schema.wire_format
        if host.version >= version and (stored := host.replica.store.objects.get(key)):
            body = wire_format.to_object(stored.body())
            return Present(key, stored.version, body, host.scope.metadata_only, wire_format.kind)
        is_certain = host.version >= version and not host.scope.selector.filtered
        return Absent(key, version) if is_certain else Unknown(namespace, name, version)

    def _is_on(self, informer: Informer) -> bool:
        replica = informer.replica
        return replica is not None and self.subscription in replica.broadcaster.subscriptions

    def _attach(self, handle: Handler) -> Iterator[None]:
        if (informer := serving_informer(self.registry, self.scope)) is None:
            return
        assert informer.replica and informer.schema
        self.last_state.close()
        if informer.version < self._reached:
            # It may only be lagging, and then what it lacks has not been deleted.
            record(informer, self.scope.resource, Unknown(self.scope.selector.namespace), clock.now())
        # The objects and the subscription are taken in one step, so that no event falls between them.
        objects, remaining = informer.replica.select(self.scope.selector)
        self.subscription = informer.replica.broadcaster.subscribe(self.scope, None)
        self.subscription.listen(self._note_news)
        self._shares_with, self.wire_format, version = (
            id(informer),
            informer.schema.wire_format,
            informer.version,
        )
        del informer  # It must not be kept alive after a handover.
        cause, missing = Cause.RECOVERY if self.has_synced else Cause.FIRST_LOAD, dict(self.told)
        for new in objects:
            if remaining.matches(new):
                old, self.told[new.key] = missing.pop(new.key, None), new
                if old is None or not _are_same(old, new):
                    yield from handle(Update(new.key, old, new, new.version, cause))
            yield
        for key, old in missing.items():
            del self.told[key]
            yield from handle(Update(key, old, None, max(version, old.version), cause))
            yield
        self.has_synced = True

    def _note_news(self) -> None:
        self._on_news(self)

    def _tell(self, subscription: Subscription, handle: Handler) -> Iterator[None]:
        for event in subscription.drain():
            if event and event.new:
                key = event.new.key
                old, self.told[key] = self.told.get(key), event.new
                yield from handle(Update(key, old, event.new, event.version, Cause.EVENT))
            elif event and event.old and self.told.pop(event.old.key, None):
                yield from handle(Update(event.old.key, event.old, None, event.version, Cause.EVENT))
            yield

    def _share_objects(self, host: Informer) -> Iterator[None]:
        """After a handover, frees the copies of the informer that has gone."""
        for key in list(self.told):
            stored = host.replica.store.objects.get(key) if host.replica else None
            if stored and stored.version == self.told[key].version:
                self.told[key] = stored
            yield


def serving_informer(registry: Registry, scope: Scope) -> Informer | None:
    """The informer of a wanted scope, if it could answer a read now."""
    found = registry.registered.get(scope.id)
    informer = found.informer if found else None
    return (
        informer if informer and informer.replica and informer.counts.loads and _may_serve(informer) else None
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
