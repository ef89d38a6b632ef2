"""Keeps one informer in step with the apiserver: discover, load, watch, and try again."""

import asyncio
import contextlib
import logging
from collections.abc import Iterable

from cachesvc import clock
from cachesvc.informers.informer import Health, Informer, Replica, RewoundError, State
from cachesvc.informers.reflector.door import Passage
from cachesvc.informers.reflector.footprint import Footprint
from cachesvc.informers.reflector.load import survey, verify_history
from cachesvc.informers.reflector.loader import Loader
from cachesvc.informers.reflector.marks import SYNCED, Marks
from cachesvc.informers.reflector.phases import Load, Phase, Resume, Verify, Watch, after_failure
from cachesvc.informers.reflector.resolver import Resolver
from cachesvc.informers.reflector.retry import EXPECTED_ERRORS, Retry, refusal_in
from cachesvc.informers.reflector.shared import Shared
from cachesvc.informers.reflector.silence import Silence
from cachesvc.informers.reflector.upkeep import Reindexing, StuckFences
from cachesvc.upstream.discovery import Discovery
from cachesvc.upstream.errors import ApiError, SilenceError, UnreachableError
from cachesvc.upstream.listwatch import EventStream, ListWatch

log = logging.getLogger(__name__)

# A watch from an expired version gets 200 and then an error, so 200 alone proves nothing.
_PROVEN_AFTER = 0.25
# A routine reconnect that takes longer than this is an outage.
_RECONNECT_GRACE = 2.0
# A watch that ends sooner is a failure in disguise, and must not be reopened in a hot loop.
_HEALTHY_LIFETIME = 1.0
# In idle timeouts: after this, a silent watch no longer waits for its turn to be reopened.
_LONGEST_SILENCE = 3
_BOOKMARK_INTERVAL = 60.0
_OVERSIZED_RETRY = 3600.0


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
        self._loader = Loader(informer, self._listwatch)
        self._marks = Marks(informer, shared.refused_turns)
        self._reindexing = Reindexing(informer)
        self._stuck_fences = StuckFences(informer, self.resolver, self._reload)
        # What this apiserver has turned out to do.
        self._sends_bookmarks = False
        # Its turn to replace a silent watch.
        self._reopening: Passage | None = None
        self._task = asyncio.create_task(self._run(first))

    def stop(self) -> None:
        self._task.cancel()
        self._marks.cancel()
        self._reindexing.stop()
        self._stuck_fences.stop()
        self.resolver.note_watch_ended()
        self._footprint.close()
        self._shared.surveys.forget(self.informer)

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

    def retry_now(self) -> None:
        """For a first load that was forbidden, and may have a long wait for its turn."""
        if self.informer.health.state is State.FORBIDDEN and self.informer.contents is None:
            self.informer.mark(Health(State.SYNCING))
            self._reload()

    def note_reconfigured(self) -> None:
        if self.informer.health.state is State.OVERSIZED:
            self._reload()

    def _reload(self, delay: float = 0) -> None:
        self._task.cancel()
        self._phase, self._task = Load(), asyncio.create_task(self._run((), delay))

    def _give_up_for_memory(self) -> None:
        self._reindexing.stop()
        self._marks.set(
            Health(State.OVERSIZED, "it does not fit in maxMemory; raise that, or narrow the entry")
        )
        self.informer.forget(None)
        self._reload(_OVERSIZED_RETRY)

    async def _run(self, first: Iterable[None], delay: float = 0) -> None:
        await clock.run_in_turns(first)
        if delay:
            await asyncio.sleep(delay)
        is_routine = False
        while True:
            answered, ended_at = False, clock.now()
            try:
                if self.informer.health.state is State.SYNCED:
                    self._marks.set_later(_RECONNECT_GRACE, Health(State.DISCONNECTED, "reconnecting"))
                with await self._shared.door.passage() as passage:
                    surveys = self._shared.surveys
                    version = surveys.vouch_for(self.informer, ended_at, clock.now()) if is_routine else None
                    if version is None:
                        version = await self._survey()
                        passage.leave()  # The watch takes the survey's connection.
                    answered = True
                    await self._list_and_watch(version, passage)
                is_routine = isinstance(self._phase, Resume)
                continue
            except Exception as error:
                if not isinstance(error, EXPECTED_ERRORS):
                    log.exception("%s failed unexpectedly", self.informer.scope)
                # Its traceback would keep a half-built store alive beside the next one.
                failure = error.with_traceback(None)
            is_routine = False
            await self._recover(failure, answered)
            del failure  # Its causes hold the failed connection.

    async def _recover(self, error: Exception, answered: bool) -> None:
        informer = self.informer
        if not refusal_in(error):
            self._shared.surveys.forget(informer)
        self._phase = after_failure(self._phase, error, informer.version)
        recovery = self._retry.after(error, informer.health, informer.version > 0, answered, clock.now())
        self._marks.set(recovery.health)
        if recovery.forget:
            informer.forget(recovery.forget, counts_as_relist=isinstance(error, RewoundError))
        failed_at = clock.now()
        await asyncio.sleep(recovery.shortest)
        await self._shared.upstream.wait_for_success(failed_at, recovery.delay - recovery.shortest)
        if refusal_in(error):
            # One that still has objects has watchers waiting to hear whether the refusal lasts.
            await self._shared.refused_turns.wait(informer.scope.resource, is_urgent=informer.version > 0)

    async def _survey(self) -> int:
        informer, before, began = self.informer, self.informer.schema, clock.now()
        cluster_version = await survey(informer, Discovery(self._shared.upstream), self._listwatch)
        self._shared.surveys.note(informer, began, clock.now(), cluster_version)
        # Another release has other fields and defaults, at the same versions.
        upgraded = before and informer.schema and before.server_version != informer.schema.server_version
        if upgraded or informer.contents is None:
            self._phase = Load()
        for listener in self._shared.survey_listeners:
            listener(informer)
        return cluster_version

    async def _list_and_watch(self, cluster_version: int, passage: Passage) -> None:
        informer = self.informer
        if cluster_version < informer.version:
            raise RewoundError(f"the cluster went back from version {informer.version} to {cluster_version}")
        async with contextlib.AsyncExitStack() as connection:
            stream = await self._load(connection, cluster_version) if isinstance(self._phase, Load) else None
            if stream is None:
                watch = self._listwatch.watch(
                    informer.resume_version, min(informer.settings.idle_timeout, 30)
                )
                stream = await connection.enter_async_context(watch)
                passage.leave()
                if self._reopening:
                    self._reopening.leave()
                is_after_outage = informer.health.state is not State.SYNCED or isinstance(self._phase, Verify)
                if isinstance(self._phase, Verify) and informer.contents:
                    await self._verify(informer.contents, stream)
                if is_after_outage and cluster_version > informer.version:
                    now = clock.now()
                    informer.lag.note_resumed(cluster_version, now - informer.age(now), now)
                self._marks.set_later(_PROVEN_AFTER, SYNCED)
            await self._watch(stream)

    async def _load(self, connection: contextlib.AsyncExitStack, cluster_version: int) -> EventStream | None:
        """Returns the stream if the load came by one."""
        self._reindexing.stop()
        stream = await self._loader.load(connection, cluster_version)
        self._phase = Resume()
        self._marks.set(SYNCED)
        return stream

    async def _verify(self, contents: Replica, stream: EventStream) -> None:
        # After most outages the version has expired, and the relist makes this needless.
        await stream.raise_early_error(_PROVEN_AFTER)
        try:
            if await verify_history(contents, self._listwatch):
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
        self._phase, informer.warnings = Watch(bad_event), stream.warnings
        try:
            async with asyncio.timeout(None) as deadline:
                silence = Silence(informer, stream, self._shared.reopening, deadline)
                try:
                    await self._apply_events(stream)
                finally:
                    silence.stop()
                    self._reopening = silence.passage
        except (SilenceError, TimeoutError):
            # Where bookmarks come each minute, this silence was an outage.
            was_outage = self._sends_bookmarks and informer.settings.idle_timeout > _BOOKMARK_INTERVAL
            self._phase = Verify(bad_event) if was_outage else Resume(bad_event)
            if was_outage and informer.is_custom:  # The watch may have died unheard as its CRD was edited.
                self._phase = Load()
            log.debug("%s was silent for watchIdleTimeout; reopening its watch", informer.scope)
        else:
            # An edit of the CRD closes its watches, whose last events came through the old schema.
            self._phase = Load() if informer.is_custom and not stream.is_due_to_end else Resume(bad_event)
            if clock.now() - opened_at < _HEALTHY_LIFETIME:
                raise UnreachableError("the apiserver closed the watch at once")
        finally:
            self._stuck_fences.stop()
            self.resolver.note_watch_ended()
            if clock.now() - opened_at >= _HEALTHY_LIFETIME:
                self._retry.reset()

    async def _apply_events(self, stream: EventStream) -> None:
        informer, turn = self.informer, clock.Turn()
        while event := await stream.next(informer.settings.idle_timeout * _LONGEST_SILENCE):
            informer.apply(event)
            self._sends_bookmarks = self._sends_bookmarks or event.type == "BOOKMARK"
            if self._marks.pending:
                self._marks.set(SYNCED)
            if stream.has_more and turn.is_over():
                await turn.give_way()
