"""Keeps one informer in step with the apiserver: discover, load, watch, and try again."""

import asyncio
import contextlib
import logging
from collections.abc import Iterable

from cachesvc import clock
from cachesvc.informers.informer import Health, Informer, RewoundError, State
from cachesvc.informers.reflector.background import Reindexing, StuckFences
from cachesvc.informers.reflector.footprint import Footprint
from cachesvc.informers.reflector.limiter import Limiter, Permit
from cachesvc.informers.reflector.load import Loader, check_not_rewound
from cachesvc.informers.reflector.lookups import Lookup
from cachesvc.informers.reflector.phases import (
    EXPECTED_ERRORS,
    Load,
    Phase,
    Resume,
    Retry,
    Verify,
    Watch,
    after_failure,
    refusal_in,
)
from cachesvc.informers.reflector.resolver import Resolver
from cachesvc.informers.reflector.shared import IDLE, Shared
from cachesvc.informers.reflector.verify import Verification, verify, verify_history
from cachesvc.upstream.errors import ApiError, SilenceError, UnreachableError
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


class IdleTimeout:
    """Makes `deadline` expire after `watchIdleTimeout`, once there is a permit for the next watch.

    Until then the watch stays open, since it most likely still works.
    """

    __slots__ = ("_deadline", "_informer", "_limiter", "_stream", "_timer", "permit")

    def __init__(
        self, informer: Informer, stream: EventStream, limiter: Limiter, deadline: asyncio.Timeout
    ) -> None:
        self.permit: Permit | None = None
        self._informer, self._stream, self._limiter, self._deadline = informer, stream, limiter, deadline
        self._timer: asyncio.TimerHandle | None = None
        self._check()

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self.permit and not self._deadline.expired():
            self._give_up_permit(self.permit)

    def note_overtaken(self, owed_since: float) -> None:
        is_dead = self._stream.heard_at < owed_since <= clock.now() - _LONGEST_OWED
        if is_dead and not (self.permit or self._deadline.expired()):
            self._deadline.reschedule(0)

    def _check(self, granted: asyncio.Future[None] | None = None) -> None:
        if granted and self.permit is None:  # It has stopped.
            return
        if (remaining := self._stream.heard_at + self._informer.settings.idle_timeout - clock.now()) > 0:
            self._timer = asyncio.get_running_loop().call_later(remaining + 0.001, self._check)
            if self.permit:
                self._give_up_permit(self.permit)
        elif self.permit:
            self._deadline.reschedule(0)
        else:
            self.permit = self._limiter.request(IDLE)
            self.permit.granted.add_done_callback(self._check)

    def _give_up_permit(self, permit: Permit) -> None:
        self.permit = None
        permit.release()


class Reflector:
    def __init__(self, informer: Informer, shared: Shared, phase: Phase, first: Iterable[None] = ()) -> None:
        """Starts its task, which begins with `first`: the copy from a wider informer."""
        self.informer = informer
        self._shared = shared
        self._listwatch = ListWatch(shared.upstream, informer.scope)
        self.resolver = Resolver(informer, self._listwatch, shared)
        self._footprint = Footprint(informer, self._give_up_for_memory)
        self._phase = phase
        self._retry = Retry()
        self._loader = Loader(informer, self._listwatch, shared)
        self._reindexing = Reindexing(informer)
        self._stuck_fences = StuckFences(informer, self.resolver, self._reload)
        # Of the open watch. The apiserver sends none until its cache has moved past a watch's start.
        self._gets_bookmarks = False
        # When its last watch or attempt broke off. None if nothing suggests that the cluster has changed.
        self._broken_at = clock.now() if informer.contents else None
        # With which its last watch was given up as idle.
        self._idle_permit: Permit | None = None
        self._coming_health: asyncio.TimerHandle | None = None
        self._task = asyncio.create_task(self._run(first))

    def stop(self) -> None:
        self._task.cancel()
        self._cancel_coming_health()
        self._reindexing.stop()
        self._stuck_fences.stop()
        self.resolver.note_watch_ended()
        self._footprint.close()

    @property
    def phase_for_successor(self) -> Phase:
        if isinstance(self._phase, Load):
            return self._phase
        return Verify() if self.informer.health.state is State.DISCONNECTED else Resume()

    def sweep(self, now: float) -> None:
        self.informer.sweep(now, isinstance(self._phase, Watch))
        is_watching = isinstance(self._phase, Watch) and not self._stuck_fences.is_listing
        self.resolver.sweep(now, is_watching)
        if is_watching:
            self._stuck_fences.check(now)
        if isinstance(self._phase, Load) or self._stuck_fences.is_listing:
            self._reindexing.stop()
        elif self.informer.health.may_serve:
            self._reindexing.keep_up()

    def relist(self) -> None:
        """For a watch that is too late for a read which cannot be forwarded. The watch stays open."""
        if isinstance(self._phase, Watch) and self.resolver.may_ask and not self._stuck_fences.is_listing:
            self._reindexing.stop()
            self._stuck_fences.list_behind_watch()

    async def verify(self, with_bodies: bool) -> Verification:
        with await self._shared.verifying.acquire():
            return await verify(self.informer, self.resolver, with_bodies)

    def ask_for_list_kind(self) -> None:
        scope = self.informer.scope
        lookup = Lookup(scope.resource, scope.selector.namespace, "list kind")
        self._shared.lookups.start(lookup, self._loader.learn_list_kind, is_urgent=True)

    def retry_now(self) -> None:
        """For a first load that was forbidden, and may have a long wait for a permit."""
        if self.informer.health.state is State.FORBIDDEN and self.informer.contents is None:
            self.informer.mark(Health(State.SYNCING))
            self._reload()

    def note_reconfigured(self) -> None:
        if self.informer.health.state is State.OVERSIZED:
            self._reload()

    def _reload(self, delay: float = 0) -> None:
        self._task.cancel()
        self._broken_at = clock.now() if self.informer.contents else self._broken_at
        self._phase, self._task = Load(), asyncio.create_task(self._run((), delay))

    def _give_up_for_memory(self) -> None:
        self._reindexing.stop()
        self._mark(Health(State.OVERSIZED, "it does not fit in maxMemory; raise that, or narrow the entry"))
        self.informer.forget(None)
        self._reload(_OVERSIZED_RETRY)

    async def _run(self, first: Iterable[None], delay: float = 0) -> None:
        await clock.run_in_turns(first)
        if delay:
            await asyncio.sleep(delay)
        while True:
            answered, idle_permit, self._idle_permit = False, self._idle_permit, None
            try:
                if self.informer.health.state is State.SYNCED:
                    self._mark_later(_RECONNECT_GRACE, Health(State.DISCONNECTED, "reconnecting"))
                with idle_permit or await self._shared.connecting.acquire() as permit:
                    cluster_version = await self._check_cluster(was_idle=idle_permit is not None)
                    answered = True
                    await self._list_and_watch(cluster_version, permit)
                continue
            except Exception as error:
                if not isinstance(error, EXPECTED_ERRORS):
                    log.exception("%s failed unexpectedly", self.informer.scope)
                # Its traceback would keep a half-built store alive beside the next one.
                failure = error.with_traceback(None)
            await self._recover(failure, answered)
            del failure  # Its causes hold the failed connection.

    async def _recover(self, error: Exception, answered: bool) -> None:
        informer, failed_at = self.informer, clock.now()
        self._phase = after_failure(self._phase, error, informer.version)
        recovery = self._retry.after(error, informer.health, informer.version > 0, answered, failed_at)
        self._mark(recovery.health)
        if recovery.forget:
            informer.forget(recovery.forget, counts_as_relist=isinstance(error, RewoundError))
        # A role that has yet to come says nothing of the cluster.
        awaits_role = informer.health.state is State.FORBIDDEN and informer.contents is None
        self._broken_at = None if awaits_role and refusal_in(error) else failed_at
        await asyncio.sleep(recovery.shortest)
        await self._shared.upstream.wait_for_success(failed_at, recovery.delay - recovery.shortest)
        if refusal_in(error):
            # One that still has objects has watchers waiting to hear whether the refusal lasts.
            await self._shared.refused.acquire(informer.scope.resource, rank=informer.contents is None)

    @property
    def _check_since(self) -> float | None:
        return self._broken_at and max(self._broken_at, clock.now() - _CHECK_LIFETIME)

    async def _check_cluster(self, was_idle: bool) -> int:
        """For an upgrade or a restore. Returns the cluster's version, or 0 if there was no need to ask."""
        informer, shared, cluster_version = self.informer, self._shared, 0
        if informer.health.state is State.DISCONNECTED:
            self._broken_at = self._broken_at or clock.now()
        # Where no bookmarks come, a dead connection looks like a quiet one. Those share a check more widely.
        since = self._check_since or (clock.now() - informer.settings.idle_timeout / 6 if was_idle else None)
        if since and informer.contents and not isinstance(self._phase, Load):
            cluster_version = (await shared.sample(self._listwatch, since)).cluster_version
            if cluster_version < informer.version:  # Another informer may have asked before its last event.
                cluster_version = (await shared.sample(self._listwatch, clock.now())).cluster_version
            check_not_rewound(informer, cluster_version)
        server = await shared.server_version(self._check_since)
        # Another release has other fields and defaults, at the same versions.
        if not (
            informer.contents and informer.schema and informer.schema.server_version == server.git_version
        ):
            self._phase = Load()
        if isinstance(self._phase, Load):
            await self._loader.discover(server, self._check_since)
        return cluster_version

    async def _list_and_watch(self, cluster_version: int, permit: Permit) -> None:
        informer = self.informer
        async with contextlib.AsyncExitStack() as connection:
            stream = await self._load(connection, permit) if isinstance(self._phase, Load) else None
            if stream is None:
                timeout = min(informer.settings.idle_timeout, 30)
                stream = await connection.enter_async_context(
                    self._listwatch.watch(informer.resume_version, timeout)
                )
                permit.release()
                is_after_outage = informer.health.state is not State.SYNCED or isinstance(self._phase, Verify)
                if isinstance(self._phase, Verify):
                    await self._verify_history(stream)
                if is_after_outage and cluster_version > informer.version:
                    now = clock.now()
                    informer.lag.note_resumed(cluster_version, now - informer.age(now), now)
                self._mark_later(_PROVEN_AFTER, _SYNCED)
            await self._watch(stream)

    async def _load(self, connection: contextlib.AsyncExitStack, permit: Permit) -> EventStream | None:
        self._reindexing.stop()
        loads = self.informer.counts.loads
        try:
            return await self._loader.load(connection, permit, self._check_since)
        finally:
            # The list may have come, though its watch did not.
            if self.informer.counts.loads > loads:
                self._phase = Resume()
                self._mark(_SYNCED)

    async def _verify_history(self, stream: EventStream) -> None:
        # After most outages the version has expired, and the relist makes this needless.
        await stream.raise_early_error(_PROVEN_AFTER)
        try:
            if await verify_history(self.informer, self._listwatch):
                return
        except ApiError:
            self._phase = Load()  # This server may have no exact lists.
            raise
        self._phase = Load()
        raise UnreachableError("the watch was cut among deletions that share a version")

    async def _watch(self, stream: EventStream) -> None:
        """Returns when the watch should simply be reopened."""
        informer, opened_at = self.informer, clock.now()
        bad_event = None if isinstance(self._phase, Load) else self._phase.bad_event
        self._phase, informer.warnings, self._gets_bookmarks = Watch(bad_event), stream.warnings, False
        try:
            async with asyncio.timeout(None) as deadline:
                idle = IdleTimeout(informer, stream, self._shared.connecting, deadline)
                self.resolver.on_overtaken = idle.note_overtaken
                try:
                    await self._apply_events(stream)
                finally:
                    idle.stop()
        except (SilenceError, TimeoutError):
            # Where bookmarks come each minute, this silence was an outage.
            was_outage = self._gets_bookmarks and informer.settings.idle_timeout > _BOOKMARK_INTERVAL
            self._phase = Verify(bad_event) if was_outage else Resume(bad_event)
            if was_outage and informer.is_custom:  # The watch may have died unheard as its CRD was edited.
                self._phase = Load()
            self._idle_permit, self._broken_at = (
                idle.permit,
                None if idle.permit and not was_outage else clock.now(),
            )
            log.debug("%s was silent for watchIdleTimeout; reopening its watch", informer.scope)
        else:
            self._broken_at = None if stream.is_due_to_end else clock.now()
            # An edit of the CRD closes its watches, whose last events came through the old schema.
            self._phase = Load() if informer.is_custom and self._broken_at else Resume(bad_event)
            if clock.now() - opened_at < _HEALTHY_LIFETIME:
                raise UnreachableError("the apiserver closed the watch at once")
        finally:
            self._stuck_fences.stop()
            self.resolver.note_watch_ended()
            if clock.now() - opened_at >= _HEALTHY_LIFETIME:
                self._retry.reset()

    async def _apply_events(self, stream: EventStream) -> None:
        informer, turn = self.informer, clock.Turn()
        while event := await stream.next(informer.settings.idle_timeout * _LONGEST_IDLE):
            informer.apply(event)
            self._gets_bookmarks = self._gets_bookmarks or event.type == "BOOKMARK"
            if self._coming_health:
                self._mark(_SYNCED)
            if stream.has_more and turn.is_over():
                await turn.yield_to_loop()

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
