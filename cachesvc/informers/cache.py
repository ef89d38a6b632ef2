"""The facade: all that the server, the queues and the commands can ask of the informers, or tell them."""

from collections.abc import Callable, Coroutine, Iterator
from functools import partial

from cachesvc import clock
from cachesvc.config.errors import ConfigError
from cachesvc.config.schema import Config, ResourceConfig
from cachesvc.informers.answers import Answer, Forward, ObjectHit, Pending, Reject
from cachesvc.informers.entries.entry import NAMESPACES
from cachesvc.informers.entries.names import Validation, check_can_own, check_cluster_scoped
from cachesvc.informers.entries.on_demand import OnDemand
from cachesvc.informers.entries.readiness import Readiness
from cachesvc.informers.entries.status import InformerView, SelectorView, selector_statuses, status_of
from cachesvc.informers.entries.table import Added, NoRoomError, OwnedByFileError, Table
from cachesvc.informers.feed import Cause, FeedEvent, MemberFeed
from cachesvc.informers.informer import State
from cachesvc.informers.informer.record import record
from cachesvc.informers.merged.views import Views
from cachesvc.informers.reads.confirming import refusal_of_update
from cachesvc.informers.reads.current import Current, cached_get_of, current_of
from cachesvc.informers.reads.decision import Confirm, Wait, decide
from cachesvc.informers.reads.feeds import Feeds
from cachesvc.informers.reads.fenced import FencedList, FencedRead, Found
from cachesvc.informers.reads.informer import awaiting_informer, informers_for
from cachesvc.informers.reads.migration import Migration, Migrations
from cachesvc.informers.reads.readable import Candidates, ReadState
from cachesvc.informers.reads.waiting import Waiter
from cachesvc.informers.reflector.verify import Verification
from cachesvc.informers.registry.registry import Registry
from cachesvc.informers.registry.requests import Source
from cachesvc.kube import Read, Resource, Status, Verb
from cachesvc.kube.observations import Observation, Unknown, namespace_of
from cachesvc.kube.paths import Target
from cachesvc.upstream.client import Upstream
from cachesvc.upstream.discovery import Discovery

__all__ = [
    "NAMESPACES",
    "Added",
    "Cache",
    "Cause",
    "Current",
    "FeedEvent",
    "Feeds",
    "FencedList",
    "FencedRead",
    "Found",
    "InformerView",
    "MemberFeed",
    "NoRoomError",
    "OwnedByFileError",
    "SelectorView",
    "Source",
    "State",
    "Validation",
    "Verification",
    "check_can_own",
    "check_cluster_scoped",
]

_NO_HIT = (Wait, Confirm, Forward, Reject)


class Cache:
    def __init__(
        self, upstream: Upstream, config: Config, on_mistake: Callable[[ConfigError], None] | None = None
    ) -> None:
        """Without `on_mistake`, a background task raises one that the apiserver finds in `config`."""
        self.registry = Registry(upstream, config)
        self.table = Table(self.registry, on_mistake)
        self.tenants, self.on_demand = self.table.tenants, OnDemand(self.table)
        self._readiness = Readiness(self.table)
        self._views = Views(self.table, self.on_demand)
        self._waiter = Waiter(self.registry, self.on_demand, self._candidates_for)
        self._migrations = Migrations(self.registry, lambda read: self._candidates_for(read).is_merged)

    def background_tasks(self) -> list[Coroutine[None, None, None]]:
        return [it.run() for it in (self.table, self.registry, self.tenants, self.on_demand, self._readiness)]

    @property
    def config(self) -> Config:
        return self.registry.config

    @property
    def discovery(self) -> Discovery:
        """The informers' own, so that its answers are shared."""
        return self.registry.shared.discovery

    @property
    def is_starting(self) -> bool:
        """True until the config file's resources have their informers."""
        return not self.table.file_is_published

    def resolve(self, read: Read, arrived: float) -> Answer | Pending:
        """A hit never waits, and neither does a read that must plainly be forwarded."""
        candidates, state = self._candidates_for(read), ReadState(arrived)
        decision = decide(read, candidates, state, arrived)
        # To fail `isinstance` for four Structs costs as much as three calls.
        if type(decision) is not ObjectHit and isinstance(decision, _NO_HIT):
            return self._waiter.follow_up(read, candidates, state, decision)
        return decision

    def migration_for(self, read: Read) -> Migration:
        """For a watch that is about to be forwarded as a miss."""
        return Migration(self._migrations, read)

    def current(self, target: Target, now: float) -> Current | None:
        """The whole object, if nothing suggests that it has changed. It never waits or asks."""
        hit = self.resolve(cached_get_of(target), now)
        return current_of(hit, target, self.registry.routes) if type(hit) is ObjectHit else None

    def record(
        self, resource: Resource, observation: Observation | None, sent_at: float | None = None
    ) -> None:
        """Takes what a client is about to be shown, so that no later read takes it back.

        `sent_at` is for a write or a consistent read: its answer shows the object as it was then, or later.
        """
        if observation is not None:
            now = clock.now()
            for informer in self.registry.routes.concerned_by(resource, namespace_of(observation)):
                record(informer, resource, observation, now, sent_at)
            self._views.record(resource, observation, now)

    def subscribe(self, entry: ResourceConfig) -> Feeds:
        """For one of the config's `entries`. Its receiver must run it."""
        return Feeds(self.registry, self.tenants, partial(self.table.entry_of, entry))

    def refusal_of_write(self, method: str, target: Target, content_type: bytes) -> Status | None:
        """For a namespace that has just entered or left a merged view."""
        return self._views.pauses.refusal_of(method, target, content_type, clock.now())

    async def refusal_of_update(self, read: Read, update: bytes, is_patch: bool) -> Status | None:
        """409 for a PUT or PATCH that would erase a field which a pruned event hid."""
        return await refusal_of_update(read, update, is_patch, self.registry)

    def catch_up_with_cluster(self) -> None:
        """From now on, every read shows all that anyone has written so far."""
        now = clock.now()
        for informer in self.registry.running:
            record(informer, informer.scope.resource, Unknown(""), now)

    def follows(self, resource: Resource) -> bool:
        """True if an informer holds these objects, in whichever API version, so that `record` matters."""
        return self.registry.routes.follow(resource) or bool(self._views.showing(resource))

    def has_informer_for(self, target: Target) -> bool:
        views = () if target.namespace else self._views.showing(target.resource)
        is_merged = any(each.scope.resource == target.resource for each in views)
        return is_merged or bool(self.registry.routes.find(target.resource, target.namespace).informers)

    def may_have_shown_newer(self, read: Read, version: int) -> bool:
        """True if the apiserver's own cache, asked for `version` or later, could take something back."""
        informers = self.registry.routes.concerned_by(read.target.resource)
        # With no write pending, a watch has nothing to miss.
        if read.verb is Verb.WATCH and not any(each.fences.pending for each in informers):
            return False
        shown = (max(each.version, each.fences.known.highest) for each in informers)
        return version <= max(shown, default=-1) or any(each.fences.any_without_version for each in informers)

    def validation_of(self, config: Config) -> Validation:
        return self.table.validation_of(config.entries)

    def swaps_names(self, config: Config) -> bool:
        """True if it both adds resource names and drops some, as a typo would."""
        return self.table.swaps_names(config.entries)

    def reconfigure(self, config: Config) -> None:
        """All or nothing; raises ConfigError. It never awaits, so no other source can take the room."""
        table, running = self.table, self.config
        table.check_room(config)
        try:
            self.registry.reconfigure(config)
            table.replace_file(config.entries)
        except Exception:
            self.registry.reconfigure(running)
            table.replace_file(running.entries)
            raise

    def informers(self) -> Iterator[InformerView]:
        """One by one, so that thousands can take turns. One that is removed meanwhile is left out."""
        registered = self.registry.registered
        return map(status_of, filter(None, map(registered.get, list(registered))))

    def informer(self, informer_id: str) -> InformerView | None:
        registration = self.registry.registered.get(self.table.current_id(informer_id))
        return status_of(registration) if registration else None

    async def add_informers(self, entry: ResourceConfig, holder: str) -> Added:
        """Raises ConfigError or NoRoomError."""
        return await self.table.add(entry, holder)

    def remove(self, entry_id: str, holder: str | None) -> None:
        """An informer or a selector. Raises OwnedByFileError."""
        self.table.remove(entry_id, holder)

    def selectors(self) -> Iterator[SelectorView]:
        """Each entry with a `namespaceSelector` or a merged view, and its members."""
        return selector_statuses(self.tenants, self._views.status_of)

    def selector(self, selector_id: str) -> SelectorView | None:
        current_id = self.table.current_id(selector_id)
        return next(selector_statuses(self.tenants, self._views.status_of, current_id), None)

    async def until(self, condition: Callable[[], object], timeout: float) -> None:
        """Waits for a condition on the informers' or entries' states."""
        await self.registry.changes.until(condition, timeout)

    async def verify(self) -> list[Verification]:
        """Compares each informer that has a watch of its own with the apiserver, and repairs it."""
        return await self.registry.verify(with_bodies=True)

    def is_ready(self) -> bool:
        return self._readiness.is_ready()

    def troubles(self) -> list[str]:
        """A line for each informer that is not synced."""
        return self._readiness.troubles()

    def _candidates_for(self, read: Read) -> Candidates:
        target, registry = read.target, self.registry
        if not (target.namespace or target.name) and (views := self._views.candidates_for(read)):
            return views
        route = registry.routes.find(target.resource, target.namespace)
        if registry.config.on_demand and route.informers and not read.bypass:
            self.on_demand.note(read)
        candidates = informers_for(read, route, registry)
        is_awaited = not route.informers and self.table.may_yet_cover(target)
        return awaiting_informer(read, candidates) if is_awaited else candidates
