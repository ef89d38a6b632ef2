"""Every change in one scope, for a subscriber inside the process, whatever becomes of its informers."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from cachesvc import clock
from cachesvc.informers.consistency.unknown_outcomes import Subject
from cachesvc.informers.informer import Informer, Replica
from cachesvc.informers.informer.record import record
from cachesvc.informers.manager.registry import Registry
from cachesvc.informers.watch.subscription import Subscription
from cachesvc.kube import Scope
from cachesvc.kube.observations import Absent, Observation, Present, Unknown
from cachesvc.store import StoredObject

# A scope may be registered, or move to another informer, with nothing to wake its feed.
_REGISTRATION_POLL = 0.05
_RECONSIDER_SECONDS = 0.5


class Cause(Enum):
    FIRST_LOAD = auto()
    EVENT = auto()
    # Found by comparing states, after a subscription ended. Anything may have happened in between.
    RECOVERY = auto()


class Update(NamedTuple):
    """`old` is None for an addition. `new` is None for a deletion, and `old` is then the last state."""

    old: StoredObject | None
    new: StoredObject | None
    cause: Cause


# Its work comes in steps, between which the feed may give way to the event loop.
Handler = Callable[[Update], Iterable[None]]


class Feed:
    """A subscription can end. The feed then makes another, and tells the difference from what it had told."""

    def __init__(self, registry: Registry, current_scope: Callable[[], Scope]) -> None:
        """The scope changes if its resource's name comes to mean another."""
        self.registry = registry
        self.scope = current_scope()
        # As the handler has been told. They are the store's own objects, so each costs only a reference.
        self.told: dict[str, StoredObject] = {}
        self.has_synced = False
        self.subscription: Subscription | None = None
        self._current_scope = current_scope
        self._host: Informer | None = None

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
    def blocks_every_read(self) -> bool:
        if not (self.is_readable and (host := self.host)):
            return True
        whole = (Subject(self.scope.selector.namespace), Subject(""))
        return host.fences.known.holds_every_read or any(host.fences.unknown.standing_at(clock.now(), whole))

    @property
    def kind(self) -> str | None:
        """None if only discovery can tell."""
        host = self.host
        return host.schema.wire_format.kind if host and host.schema and not host.scope.metadata_only else None

    async def run(self, handle: Handler, on_sync: Callable[[], None]) -> None:
        reached = 0
        while True:
            informer, replica = await self._serving_informer()
            if informer.version < reached:
                # It may only be lagging, and then what it lacks has not been deleted.
                record(informer, self.scope.resource, Unknown(self.scope.selector.namespace), clock.now())
            # The objects and the subscription are taken in one step, so that no event falls between them.
            objects, remaining = replica.select(self.scope.selector)
            self.subscription = subscription = replica.broadcaster.subscribe(self.scope, None)
            del informer, replica  # Neither may be kept alive after a handover.
            try:
                await clock.run_in_turns(self._compare(objects, remaining.matches, handle))
                del objects
                self.has_synced = True
                on_sync()
                await self._follow(subscription, handle)
            finally:
                subscription.end()
            # An ended subscription would keep its informer's history alive.
            reached, self.subscription = subscription.version, None
            del subscription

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

    async def _serving_informer(self) -> tuple[Informer, Replica]:
        while True:
            self.scope = self._current_scope()
            found = self.registry.registered.get(self.scope.id)
            if found and found.informer.replica and _may_serve(found.informer):
                return found.informer, found.informer.replica
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_RECONSIDER_SECONDS if found else _REGISTRATION_POLL):
                    await (found.informer.changed() if found else asyncio.Event().wait())

    def _compare(
        self, objects: list[StoredObject], matches: Callable[[StoredObject], bool], handle: Handler
    ) -> Iterator[None]:
        cause, missing = Cause.RECOVERY if self.has_synced else Cause.FIRST_LOAD, dict(self.told)
        for new in objects:
            if matches(new):
                old, self.told[new.key] = missing.pop(new.key, None), new
                if old is None or not _are_same(old, new):
                    yield from handle(Update(old, new, cause))
            yield
        for key, old in missing.items():
            del self.told[key]
            yield from handle(Update(old, None, cause))
            yield

    async def _follow(self, subscription: Subscription, handle: Handler) -> None:
        news, shared_with = asyncio.Event(), self.host
        subscription.listen(news.set)
        while not subscription.ended:
            news.clear()
            await clock.run_in_turns(self._tell(subscription, handle))
            if (host := self.host) and host is not shared_with and host.health.may_serve:
                shared_with = host
                await clock.run_in_turns(self._share_objects(host))
            await news.wait()

    def _tell(self, subscription: Subscription, handle: Handler) -> Iterator[None]:
        for event in subscription.drain():
            if event and event.new:
                old, self.told[event.new.key] = self.told.get(event.new.key), event.new
                yield from handle(Update(old, event.new, Cause.EVENT))
            elif event and event.old and self.told.pop(event.old.key, None):
                yield from handle(Update(event.old, None, Cause.EVENT))
            yield

    def _share_objects(self, host: Informer) -> Iterator[None]:
        """After a handover, frees the copies of the informer that has gone."""
        for key in list(self.told):
            stored = host.replica.store.objects.get(key) if host.replica else None
            if stored and stored.version == self.told[key].version:
                self.told[key] = stored
            yield


def fence_every_informer(registry: Registry) -> None:
    now = clock.now()
    for informer in registry.running:
        record(informer, informer.scope.resource, Unknown(""), now)


def _may_serve(informer: Informer) -> bool:
    return informer.health.may_serve and clock.now() - informer.heard_at <= informer.settings.max_staleness


def _are_same(old: StoredObject, new: StoredObject) -> bool:
    """An etcd restore may give one version to another state."""
    return old is new or (old.version == new.version and old.body() == new.body())
