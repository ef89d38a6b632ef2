"""Keeps one informer in step with the apiserver: discover, load, watch, and try again."""

import asyncio
import contextlib
import logging
from collections.abc import Iterable
from functools import partial

from cachesvc import clock
from cachesvc.informers.informer import Health, Informer, RewoundError, State
from cachesvc.informers.reflector.background import Background, Footprint
from cachesvc.informers.reflector.load import OPEN_TIMEOUT, Listed, Loader
from cachesvc.informers.reflector.lookups import Lookup
from cachesvc.informers.reflector.phases import EXPECTED_ERRORS, Phase, Retry, refusal_in
from cachesvc.informers.reflector.resolver import Resolver
from cachesvc.informers.reflector.shared import IDLE, Shared
from cachesvc.informers.reflector.verify import Verification, verify, verify_history
from cachesvc.upstream.errors import ApiError, SilenceError, UnreachableError, UpstreamError
from cachesvc.upstream.limiter import Permit
from cachesvc.upstream.listwatch import EventStream, ListWatch

log = logging.getLogger(__name__)

# A watch from an expired version gets 200 and then an error, so 200 alone proves nothing.
_PROVEN_AFTER = 0.25
# A routine reconnect that takes longer than this is an outage.
_RECONNECT_GRACE = 2.0
# A watch that ends sooner is a failure in disguise, and must not be reopened in a hot loop.
_HEALTHY_LIFETIME = 1.0
# No upgrade or etcd restore fits in this time, so another informer's check that is no older will do.
_CHECK_LIFETIME = 5.0
# In idle timeouts: after this, an idle watch no longer waits for a permit to be reopened.
_LONGEST_IDLE = 3
# A watch that has been silent for this long, while it owed an event, is taken for dead.
_LONGEST_OWED = 5.0
_BOOKMARK_INTERVAL = 60.0
_OVERSIZED_RETRY = 3600.0
_SYNCED = Health(State.SYNCED)


class Reflector:
    def __init__(
        self, informer: Informer, shared: Shared, parent: "Reflector | None", first: Iterable[None] = ()
    ) -> None:
        """Starts its task. One that succeeds a `parent` begins with `first`: the copy of its objects."""
        self.informer = informer
        self._shared = shared
        self._listwatch = ListWatch(shared.upstream, informer.scope)
        self.resolver = Resolver(informer, self._listwatch, shared)
        self._loader = Loader(informer, self._listwatch, shared)
        self._background = Background(informer, self.resolver, self._reload)
        self._footprint = Footprint(informer, self._give_up_for_memory)
        self._retry = Retry()
        self._phase = Phase.LOAD
        if parent and parent._phase is not Phase.LOAD:
            self._phase = Phase.VERIFY if parent.informer.health.state is State.DISCONNECTED else Phase.RESUME
        # Of the last watch. The apiserver sends none until its cache has moved past a watch's start.
        self._gets_bookmarks = False
        # Its watch began one version before it had to, and nothing has come of it yet.
        self._began_early = False
        # When its last watch or attempt broke off. None if nothing suggests that the cluster has changed.
        self._broken_at = clock.now() if informer.contents else None
        self._coming_health: asyncio.TimerHandle | None = None
        self._task = asyncio.create_task(self._run(first))

    def stop(self) -> None:
        self._task.cancel()
        self._cancel_coming_health()
        self._background.stop()
        self.resolver.note_watch_ended()
        self._footprint.close()

    def sweep(self, now: float) -> None:
        self.informer.sweep(now, self._phase is Phase.WATCH)
        is_watching = self._phase is Phase.WATCH and not self._background.is_listing
        self.resolver.sweep(now, is_watching)
        if is_watching:
            self._background.list_if_stuck(now)
        if self._phase is not Phase.LOAD:
            self._background.reindex_if_needed()

    def relist(self) -> None:
        """For a watch that is too late for a read which cannot be forwarded. The watch stays open."""
        if self._phase is Phase.WATCH and self.resolver.may_ask and not self._background.is_listing:
            self._background.list_behind_watch()

    async def verify(self, with_bodies: bool) -> Verification:
        with await self._shared.verifying.acquire():
            return await verify(self.informer, self.resolver, with_bodies)

    def ask_for_list_kind(self) -> None:
        scope = self.informer.scope
        lookup = Lookup(scope.resource, scope.selector.namespace, "list kind")
        self._shared.lookups.start(lookup, self._loader.learn_list_kind, is_urgent=True)

    def retry_now(self) -> None:
        """For a first load that was forbidden, and may have a long wait for a permit."""
        if self._awaits_role:
            self.informer.mark(Health(State.SYNCING))
            self._reload()

    def note_reconfigured(self) -> None:
        if self.informer.health.state is State.OVERSIZED:
            self._reload()

    @property
    def _awaits_role(self) -> bool:
        return self.informer.health.state is State.FORBIDDEN and self.informer.contents is None

    @property
    def _check_since(self) -> float | None:
        return self._broken_at and max(self._broken_at, clock.now() - _CHECK_LIFETIME)

    def _reload(self, delay: float = 0) -> None:
        self._task.cancel()
        self._background.stop()
        self._broken_at = clock.now() if self.informer.contents else self._broken_at
        self._phase, self._task = Phase.LOAD, asyncio.create_task(self._run((), delay))

    def _give_up_for_memory(self) -> None:
        self._mark(Health(State.OVERSIZED, "it does not fit in maxMemory; raise that, or narrow the entry"))
        self.informer.forget(None)
        self._reload(_OVERSIZED_RETRY)

    async def _run(self, first: Iterable[None], delay: float = 0) -> None:
        await clock.run_in_turns(first)
        if delay:
            await asyncio.sleep(delay)
        idle_permit = None
        while True:
            answered = False
            try:
                if self.informer.health.state is State.SYNCED:
                    self._mark_later(_RECONNECT_GRACE, Health(State.DISCONNECTED, "reconnecting"))
                with idle_permit or await self._shared.connecting.acquire() as permit:
                    cluster_version = await self._check_cluster(was_idle=idle_permit is not None)
                    answered = True
                    idle_permit = await self._list_and_watch(permit, cluster_version)
                continue
            except Exception as error:
                if not isinstance(error, EXPECTED_ERRORS):
                    log.exception("%s failed unexpectedly", self.informer.scope)
                # Its traceback would keep a half-built store alive beside the next one.
                failure = error.with_traceback(None)
            idle_permit = None
            await self._recover(failure, answered)
            del failure  # Its causes hold the failed connection.

    async def _recover(self, error: Exception, answered: bool) -> None:
        informer, failed_at = self.informer, clock.now()
        self._phase = self._retry.next_phase(self._phase, error, informer.version)
        recovery = self._retry.after(error, informer.health, informer.version > 0, answered, failed_at)
        self._mark(recovery.health)
        if recovery.forget:
            informer.forget(recovery.forget, counts_as_relist=isinstance(error, RewoundError))
        # A role that has yet to come says nothing of the cluster.
        self._broken_at = None if self._awaits_role and refusal_in(error) else failed_at
        await asyncio.sleep(recovery.shortest)
        await self._shared.upstream.wait_for_success(failed_at, recovery.delay - recovery.shortest)
        if refusal_in(error):
            # One that still has objects has watchers waiting to hear whether the refusal lasts.
            await self._shared.refused.acquire(informer.scope.resource, rank=informer.contents is None)

    async def _check_cluster(self, was_idle: bool) -> int:
        """For an upgrade or a restore. Returns the cluster's version, or 0 if there was no need to ask."""
        informer, shared, cluster_version = self.informer, self._shared, 0
        if informer.health.state is State.DISCONNECTED:
            self._broken_at = self._broken_at or clock.now()
        # Where no bookmarks come, a dead connection looks like a quiet one. Those share a check more widely.
        since = self._check_since or (clock.now() - informer.settings.idle_timeout / 6 if was_idle else None)
        if since and informer.contents and self._phase is not Phase.LOAD:
            cluster_version = (await shared.sample(self._listwatch, since)).cluster_version
            if cluster_version < informer.version:  # Another informer may have asked before its last event.
                cluster_version = (await shared.sample(self._listwatch, clock.now())).cluster_version
            self._check_not_rewound(cluster_version)
        server, schema = await shared.server_version(self._check_since), informer.schema
        # Another release has other fields and defaults, at the same versions.
        if not (informer.contents and schema and schema.server_version == server.git_version):
            self._phase = Phase.LOAD
        if self._phase is Phase.LOAD:
            await self._loader.discover(server, self._check_since)
        return cluster_version

    def _check_not_rewound(self, cluster_version: int) -> None:
        if cluster_version < (version := self.informer.version):
            raise RewoundError(f"the cluster went back from version {version} to {cluster_version}")

    async def _list_and_watch(self, permit: Permit, cluster_version: int) -> Permit | None:
        async with contextlib.AsyncExitStack() as connection:
            stream = await self._load(connection, permit) if self._phase is Phase.LOAD else None
            return await self._watch(stream or await self._resume(connection, permit, cluster_version))

    async def _load(self, connection: contextlib.AsyncExitStack, permit: Permit) -> EventStream | None:
        """Returns the watch, if the load has opened it."""
        self._background.stop()
        listed, stream = await self._loader.load(connection, permit, self._check_since)
        # A first list is not served until it is clear that watching is allowed too.
        if not (stream or self.informer.contents):
            try:
                opening = self._listwatch.watch(listed.version, OPEN_TIMEOUT)
                stream = await connection.enter_async_context(opening)
            except UpstreamError as error:
                if not refusal_in(error):
                    self._serve(listed)
                raise
        self._serve(listed)
        return stream

    def _serve(self, listed: Listed) -> None:
        self._check_not_rewound(listed.version)
        self.informer.replace(*listed)
        self._phase, self._gets_bookmarks, self._began_early = Phase.RESUME, False, False
        self._mark(_SYNCED)

    async def _resume(
        self, connection: contextlib.AsyncExitStack, permit: Permit, cluster_version: int
    ) -> EventStream:
        informer, version = self.informer, self.informer.resume_version
        self._began_early = self._gets_bookmarks and not self._broken_at
        if self._began_early:
            # The apiserver's cache may still be at the last bookmark, and a watch from there would get none.
            version = max(1, version - 1)
        opening = self._listwatch.watch(version, min(informer.settings.idle_timeout, OPEN_TIMEOUT))
        stream = await connection.enter_async_context(opening)
        permit.release()
        is_after_outage = informer.health.state is not State.SYNCED or self._phase is Phase.VERIFY
        if self._phase is Phase.VERIFY:
            await self._verify_history(stream)
        if is_after_outage and cluster_version > informer.version:
            now = clock.now()
            informer.lag.note_resumed(cluster_version, now - informer.age(now), now)
        self._mark_later(_PROVEN_AFTER, _SYNCED)
        return stream

    async def _verify_history(self, stream: EventStream) -> None:
        # After most outages the version has expired, and the relist makes this needless.
        await stream.raise_early_error(_PROVEN_AFTER)
        try:
            if await verify_history(self.informer, self._listwatch):
                return
        except ApiError:
            self._phase = Phase.LOAD  # This server may have no exact lists.
            raise
        self._phase = Phase.LOAD
        raise UnreachableError("the watch was cut among deletions that share a version")

    async def _watch(self, stream: EventStream) -> Permit | None:
        """Returns when the watch should simply be reopened: with the permit for that, if it was idle."""
        informer, opened_at, deadline, permit = self.informer, clock.now(), asyncio.timeout(None), None
        self._phase, informer.warnings, self._gets_bookmarks = Phase.WATCH, stream.warnings, False
        self.resolver.on_overtaken = partial(_end_if_dead, stream, deadline)
        idle = asyncio.create_task(self._end_when_idle(stream, deadline))
        try:
            async with deadline:
                await self._apply_events(stream)
        except ApiError as error:
            if not (self._began_early and error.status.code == 410):
                raise
            self._phase = Phase.RESUME  # The apiserver's history may begin at just the version that counts.
        except (SilenceError, TimeoutError):
            permit = idle.result() if idle.done() else None
            # Where bookmarks come each minute, this silence was an outage.
            if self._gets_bookmarks and informer.settings.idle_timeout > _BOOKMARK_INTERVAL:
                # A custom resource's watch may have died unheard as its CRD was edited.
                self._phase, self._broken_at = Phase.LOAD if informer.is_custom else Phase.VERIFY, clock.now()
            else:
                self._phase, self._broken_at = Phase.RESUME, None if permit else clock.now()
            log.debug("%s was silent for watchIdleTimeout; reopening its watch", informer.scope)
        else:
            self._broken_at = None if stream.is_due_to_end else clock.now()
            # An edit of the CRD closes its watches, whose last events came through the old schema.
            self._phase = Phase.LOAD if informer.is_custom and self._broken_at else Phase.RESUME
            if clock.now() - opened_at < _HEALTHY_LIFETIME:
                raise UnreachableError("the apiserver closed the watch at once")
        finally:
            idle.cancel()
            self._background.stop()
            self.resolver.note_watch_ended()
            if clock.now() - opened_at >= _HEALTHY_LIFETIME:
                self._retry.reset()
        return permit

    async def _apply_events(self, stream: EventStream) -> None:
        informer, turn = self.informer, clock.Turn()
        while event := await stream.next(informer.settings.idle_timeout * _LONGEST_IDLE):
            informer.apply(event)
            self._began_early = False
            self._gets_bookmarks = self._gets_bookmarks or event.type == "BOOKMARK"
            if self._coming_health:
                self._mark(_SYNCED)
            if stream.has_more and turn.is_over():
                await turn.yield_to_loop()

    async def _end_when_idle(self, stream: EventStream, deadline: asyncio.Timeout) -> Permit:
        """Until there is a permit for the next watch, this one stays open: it most likely still works."""
        while True:
            heard_at = stream.heard_at
            await asyncio.sleep(heard_at + self.informer.settings.idle_timeout - clock.now())
            if stream.heard_at == heard_at:
                permit = await self._shared.connecting.acquire(IDLE)
                if stream.heard_at == heard_at and not deadline.expired():
                    deadline.reschedule(0)
                    return permit
                permit.release()

    def _mark(self, health: Health) -> None:
        self._cancel_coming_health()
        if self.informer.health.refused and not health.refused:
            # What cured this one has likely cured others.
            self._shared.refused.let_pass(2, self.informer.scope.resource)
        self.informer.mark(health)

    def _mark_later(self, delay: float, health: Health) -> None:
        """Unless something else is heard first."""
        self._cancel_coming_health()
        self._coming_health = asyncio.get_running_loop().call_later(delay, self._mark, health)

    def _cancel_coming_health(self) -> None:
        if self._coming_health:
            self._coming_health.cancel()
            self._coming_health = None


def _end_if_dead(stream: EventStream, deadline: asyncio.Timeout, owed_since: float) -> None:
    if stream.heard_at < owed_since <= clock.now() - _LONGEST_OWED and not deadline.expired():
        deadline.reschedule(0)
