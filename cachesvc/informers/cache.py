"""The facade: all that the server and the queues can ask of the informers, or tell them."""

from functools import partial

from cachesvc import clock
from cachesvc.config.schema import Config, ResourceConfig
from cachesvc.informers.answers import Answer, Forward, Pending, Reject, WatchAccepted
from cachesvc.informers.informer import State
from cachesvc.informers.informer.record import record
from cachesvc.informers.manager.declared import NoRoomError
from cachesvc.informers.manager.manager import Manager, OwnedByFileError
from cachesvc.informers.manager.status import InformerStatus, status_of
from cachesvc.informers.manager.verifying import verify_all
from cachesvc.informers.manager.wants import Source
from cachesvc.informers.reads import hits
from cachesvc.informers.reads.confirming import confirm
from cachesvc.informers.reads.decision import AwaitSync, Confirm, Serve
from cachesvc.informers.reads.feed import Cause, Feed, Update, fence_every_informer
from cachesvc.informers.reads.fenced import FencedRead, Found
from cachesvc.informers.reads.waiting import Decider, Final
from cachesvc.informers.reflector.verify import Verification
from cachesvc.kube import Read, Resource, Scope, Verb
from cachesvc.kube.observations import Observation, namespace_of
from cachesvc.kube.paths import Target

__all__ = [
    "Cache",
    "Cause",
    "Feed",
    "FencedRead",
    "Found",
    "InformerStatus",
    "NoRoomError",
    "OwnedByFileError",
    "Source",
    "State",
    "Update",
    "Verification",
]


class Cache:
    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._registry = manager.registry
        self._decider = Decider(manager.registry, manager.on_demand)

    @property
    def config(self) -> Config:
        return self._registry.config

    def resolve(self, read: Read, arrived: float) -> Answer | Pending:
        """A hit never waits, and neither does a read that must plainly be forwarded."""
        decision = self._decider.decide(read, arrived)
        if type(decision) is Serve:
            return self._hit(read, decision, arrived)
        if isinstance(decision, Forward | Reject) and not self._decider.may_start_informer(decision):
            return decision
        return Pending(partial(self._conclude, read, arrived))

    def record(self, resource: Resource, observation: Observation | None) -> None:
        """Takes what a client is about to be shown, so that no later read takes it back."""
        if observation is not None:
            now = clock.now()
            for informer in self._registry.routes.concerned_by(resource, namespace_of(observation)):
                record(informer, resource, observation, now)

    def subscribe(self, entry: ResourceConfig) -> list[Feed]:
        """A feed for each namespace of one of the config's `entries`. Its receiver must run it."""

        def scope_of(part: ResourceConfig) -> Scope:
            return self._manager.declared.scopes_of(part)[0]

        return [
            Feed(self._registry, partial(scope_of, part)) for part in self._manager.declared.parts_of(entry)
        ]

    def catch_up_with_cluster(self) -> None:
        """From now on, every read shows all that anyone has written so far."""
        fence_every_informer(self._registry)

    def follows(self, resource: Resource) -> bool:
        """True if an informer holds these objects, in whichever API version, so that `record` matters."""
        return self._registry.routes.follow(resource)

    def has_informer_for(self, target: Target) -> bool:
        return bool(self._registry.routes.find(target.resource, target.namespace).informers)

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

    async def add_informers(self, entry: ResourceConfig, holder: str) -> list[str]:
        """Returns their ids. Raises ConfigError or NoRoomError."""
        return await self._manager.declared.add(entry, holder)

    def remove_informer(self, informer_id: str, holder: str | None) -> None:
        self._manager.remove(informer_id, holder)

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

    async def _conclude(self, read: Read, arrived: float) -> Answer:
        # The event loop may have turned since the first decision, and the awaited event have come.
        first = self._decider.decide(read, arrived)
        return await self._answer(read, await self._decider.conclude(read, first))

    async def _after_sync(self, read: Read, accepted: AwaitSync) -> Answer | None:
        final = await self._decider.await_sync(read, accepted)
        return await self._answer(read, final) if final else None

    async def _answer(self, read: Read, final: Final) -> Answer:
        match final:
            case Serve():
                hit = self._hit(read, final, clock.now())
                return await hit.answer() if isinstance(hit, Pending) else hit
            case AwaitSync(_, informer):
                after_sync = partial(self._after_sync, read, final)
                return WatchAccepted(hits.origin_of(informer, clock.now()), after_sync)
            case Confirm(informer):
                return await confirm(read, informer, self._registry)
        return final
