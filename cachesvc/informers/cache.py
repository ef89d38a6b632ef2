"""The facade: all that the server and the queues can ask of the informers, or tell them."""

from functools import partial

from cachesvc import clock
from cachesvc.config.schema import Config, ResourceConfig
from cachesvc.informers.answers import Answer, Forward, Pending, Reject, WatchAccepted, settled
from cachesvc.informers.entries.manager import Manager, OwnedByFileError
from cachesvc.informers.entries.status import (
    InformerStatus,
    MemberStatus,
    SelectorStatus,
    ViewStatus,
    selector_statuses,
    status_of,
)
from cachesvc.informers.entries.table import Added, NoRoomError
from cachesvc.informers.entries.verifying import verify_all
from cachesvc.informers.feed import Cause, MemberFeed, Update, fence_every_informer
from cachesvc.informers.informer import State
from cachesvc.informers.informer.record import record
from cachesvc.informers.merged.opening import Opening
from cachesvc.informers.merged.pauses import Write
from cachesvc.informers.merged.reads import MergedReads
from cachesvc.informers.merged.refusals import refusal
from cachesvc.informers.merged.views import Views
from cachesvc.informers.reads import hits
from cachesvc.informers.reads.confirming import confirm, refusal_of_update
from cachesvc.informers.reads.decision import AwaitSync, Confirm, Serve
from cachesvc.informers.reads.feeds import Feeds
from cachesvc.informers.reads.fenced import FencedRead, Found
from cachesvc.informers.reads.moves import Move, Moves
from cachesvc.informers.reads.waiting import Decider, Final
from cachesvc.informers.reflector.verify import Verification
from cachesvc.informers.registry.requests import Source
from cachesvc.kube import Read, Reason, Resource, Status, Verb
from cachesvc.kube.observations import Observation, namespace_of
from cachesvc.kube.paths import Target

__all__ = [
    "Added",
    "Cache",
    "Cause",
    "Feeds",
    "FencedRead",
    "Found",
    "InformerStatus",
    "MemberFeed",
    "MemberStatus",
    "NoRoomError",
    "OwnedByFileError",
    "SelectorStatus",
    "Source",
    "State",
    "Update",
    "Verification",
    "ViewStatus",
]


class Cache:
    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._registry = manager.registry
        self._decider = Decider(manager.registry, manager.on_demand)
        self._views = Views(manager.registry, manager.tenants, manager.on_demand.note_use)
        self._opening = Opening(manager)
        self._merged = MergedReads(manager, self._views, self._opening)
        self._moves = Moves(manager.registry, self._merged.concerns)

    @property
    def config(self) -> Config:
        return self._registry.config

    @property
    def is_starting(self) -> bool:
        """True until the config file's resources have their informers."""
        return not self._manager.declared.file_is_published

    def resolve(self, read: Read, arrived: float) -> Answer | Pending:
        """A hit never waits, and neither does a read that must plainly be forwarded."""
        if self._opening.awaits_names and self._opening.may_yet_concern(read):
            return Pending(partial(self._resolve_after_names, read))
        if self._views.by_resource and self._merged.concerns(read):
            return self._resolve_merged(read, arrived)
        decision = self._decider.decide(read, arrived)
        if type(decision) is Serve:
            return self._hit(read, decision, arrived)
        if self._manager.may_come_to_merge(read):
            return Pending(partial(self._resolve_after_discovery, read, arrived))
        if isinstance(decision, Forward | Reject) and not self._decider.may_become_hit(read, decision):
            return decision
        return Pending(partial(self._conclude, read, arrived))

    def move_for(self, read: Read) -> Move:
        """For a watch that is about to be forwarded as a miss."""
        return Move(self._moves, read)

    def record(self, resource: Resource, observation: Observation | None) -> None:
        """Takes what a client is about to be shown, so that no later read takes it back."""
        if observation is not None:
            now = clock.now()
            for informer in self._registry.routes.concerned_by(resource, namespace_of(observation)):
                record(informer, resource, observation, now)
            self._views.record(resource, observation, now)

    def subscribe(self, entry: ResourceConfig) -> Feeds:
        """For one of the config's `entries`. Its receiver must run it."""
        return Feeds(
            self._registry, self._manager.tenants, partial(self._manager.declared.selection_of, entry)
        )

    def refusal_of_write(self, method: str, target: Target, content_type: bytes) -> Status | None:
        """For a namespace that has just entered or left a merged view."""
        return self._views.pauses.refusal_of(Write(method, target, content_type), clock.now())

    async def refusal_of_update(self, read: Read, update: bytes, is_patch: bool) -> Status | None:
        """409 for a PUT or PATCH that would erase a field which a pruned event hid."""
        return await refusal_of_update(read, update, is_patch, self._registry)

    def catch_up_with_cluster(self) -> None:
        """From now on, every read shows all that anyone has written so far."""
        fence_every_informer(self._registry)

    def follows(self, resource: Resource) -> bool:
        """True if an informer holds these objects, in whichever API version, so that `record` matters."""
        return self._registry.routes.follow(resource) or bool(self._views.showing(resource))

    def has_informer_for(self, target: Target) -> bool:
        is_merged = not target.namespace and target.resource in self._views.by_resource
        return is_merged or bool(self._registry.routes.find(target.resource, target.namespace).informers)

    def may_have_shown_newer(self, read: Read, version: int) -> bool:
        """True if the apiserver's own cache, asked for `version` or later, could take something back."""
        informers = self._registry.routes.concerned_by(read.target.resource)
        # With no write pending, a watch has nothing to miss.
        if read.verb is Verb.WATCH and not any(each.fences.pending for each in informers):
            return False
        shown = (max(each.version, each.fences.known.highest) for each in informers)
        return version <= max(shown, default=-1) or any(each.fences.any_without_version for each in informers)

    def informers(self) -> list[InformerStatus]:
        return list(map(status_of, self._registry.registered.values()))

    def informer(self, informer_id: str) -> InformerStatus | None:
        registration = self._manager.find(informer_id)
        return status_of(registration) if registration else None

    async def add_informers(self, entry: ResourceConfig, holder: str) -> Added:
        """Raises ConfigError or NoRoomError."""
        return await self._manager.declared.add(entry, holder)

    def remove_informer(self, informer_id: str, holder: str | None) -> None:
        self._manager.remove(informer_id, holder)

    def selectors(self) -> list[SelectorStatus]:
        """Each entry with a `namespaceSelector` or a merged view, and its members."""
        return list(map(self._views.with_view, selector_statuses(self._manager.tenants)))

    def selector(self, selector_id: str) -> SelectorStatus | None:
        current_id = self._manager.declared.held_selections.current_id(selector_id)
        return next(map(self._views.with_view, selector_statuses(self._manager.tenants, current_id)), None)

    def remove_selector(self, status: SelectorStatus, holder: str | None) -> None:
        self._manager.remove_selector(status, holder)

    async def verify(self) -> list[Verification]:
        """Compares each informer that has a watch of its own with the apiserver, and repairs it."""
        return await verify_all(self._registry, with_bodies=True)

    def readiness(self) -> tuple[bool, list[str]]:
        """Whether it is ready, and a line for each informer that is not synced."""
        return self._manager.is_ready(), self._manager.troubles()

    def _hit(self, read: Read, serve: Serve, now: float) -> Answer | Pending:
        if read.verb is Verb.GET:
            return hits.object_hit(serve, now)
        if read.verb is Verb.LIST:
            return hits.list_hit(read, serve, now)
        hit = hits.watch_hit(read, serve, now)
        self._registry.resolver_of(serve.informer).verify_start(hit.subscription)
        return hit

    def _resolve_merged(self, read: Read, arrived: float) -> Answer | Pending:
        self._manager.on_demand.note_use(read.target.resource)
        answer = self._merged.resolve(read, arrived)
        if isinstance(answer, Reject) and self._decider.may_start_informer(answer):
            return Pending(partial(self._start_view, read, arrived))
        return answer

    async def _resolve_after_names(self, read: Read) -> Answer:
        if not await self._opening.wait_for_names():
            return refusal(read, Reason.NOT_SYNCED, "the apiserver's discovery has not answered yet")
        return await settled(self.resolve(read, clock.now()))

    async def _resolve_after_discovery(self, read: Read, arrived: float) -> Answer:
        if not await self._manager.merge_if_namespaced(read):
            return refusal(read, Reason.NOT_SYNCED, "the apiserver's discovery has not answered")
        if self._merged.concerns(read):
            return await settled(self._merged.resolve(read, arrived))
        return await self._conclude(read, arrived)

    async def _start_view(self, read: Read, arrived: float) -> Answer:
        await self._manager.on_demand.start_for(read)
        return await settled(self._merged.resolve(read, arrived))

    async def _conclude(self, read: Read, arrived: float) -> Answer:
        # The event loop may have turned since the first decision, and the awaited event have come.
        first = self._decider.decide(read, arrived)
        final = await self._decider.conclude(read, first)
        if self._merged.concerns(read):  # The read may have started a view, or a reload may have.
            return await settled(self._merged.resolve(read, arrived))
        return await self._answer(read, final)

    async def _after_sync(self, read: Read, accepted: AwaitSync) -> Answer | None:
        final = await self._decider.await_sync(read, accepted)
        return await self._answer(read, final) if final else None

    async def _answer(self, read: Read, final: Final) -> Answer:
        match final:
            case Serve():
                return await settled(self._hit(read, final, clock.now()))
            case AwaitSync(_, informer):
                after_sync = partial(self._after_sync, read, final)
                return WatchAccepted(hits.origin_of(informer, clock.now()), after_sync)
            case Confirm(informer):
                return await confirm(read, informer, self._registry)
        return final
