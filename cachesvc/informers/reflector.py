"""Keeps one informer in step with the apiserver: discover, load, watch, and try again."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator

from cachesvc import clock
from cachesvc.informers.informer import Informer, RewoundError, State
from cachesvc.informers.loading import load_pages, load_streaming, verify_history
from cachesvc.informers.retrying import Retry
from cachesvc.informers.settling import Settler
from cachesvc.kube.encoding import Shape
from cachesvc.kube.fields import SELECTABLE_SINCE, selectable_fields
from cachesvc.kube.objects import Layout, MalformedError, UnorderedVersionError
from cachesvc.store.store import Store
from cachesvc.upstream.client import Upstream
from cachesvc.upstream.discovery import Discovery, check_cacheable
from cachesvc.upstream.errors import ApiError, SilenceError, UnreachableError, UpstreamError
from cachesvc.upstream.listwatch import EventStream, ListWatch

log = logging.getLogger(__name__)

# A watch from an expired version gets 200 and then an error, so 200 alone proves nothing.
_PROVEN_AFTER = 0.25
# A routine reconnect that takes longer than this is an outage.
_RECONNECT_GRACE = 2.0
# A watch that ends sooner is a failure in disguise, and must not be reopened in a hot loop.
_HEALTHY_LIFETIME = 1.0
# No event may come to lift a blanket fence, and a doubt's own list may always fail. A relist ends both.
_BLANKET_PATIENCE = 3.0
_DOUBT_PATIENCE = 20.0
_BOOKMARK_INTERVAL = 60.0
# To these the paged list would get the same answer, or be unwelcome.
_FINAL_CODES = (401, 403, 404, 405, 429)


class Reflector:
    def __init__(self, informer: Informer, upstream: Upstream) -> None:
        self.informer = informer
        self.listwatch = ListWatch(upstream, informer.scope)
        self.settler = Settler(informer, self.listwatch)
        self.retry = Retry(informer)
        self.idle_timeout = 90.0
        self._discovery = Discovery(upstream)
        self._streaming_ends = True
        self._gets_bookmarks = False
        self._task: asyncio.Task[None] | None = None
        self._upkeep: asyncio.Task[None] | None = None
        self._kept_up_for: tuple[Layout, int] | None = None
        self._pending_mark: asyncio.TimerHandle | None = None
        self._blanket_since: float | None = None
        self._loading = False
        self._side_list: asyncio.Task[None] | None = None
        # A server whose responses always differ from its events must not be listed without end.
        self._dispute_backoff = clock.Backoff(first=1.0, longest=300.0)
        self._next_dispute_relist = 0.0

    def start(self, inheritance: Iterator[None] | None = None) -> None:
        self._task = asyncio.create_task(self._run(inheritance))

    def stop(self) -> None:
        for running in (self._task, self._upkeep, self._side_list, self._pending_mark):
            if running:
                running.cancel()
        self.settler.stop()

    def tidy(self, now: float) -> None:
        informer = self.informer
        informer.tidy(now)
        self.keep_up()
        if informer.state is not State.SYNCED or self._loading:
            self._blanket_since = self.settler.failing_since = None
            return
        self.settler.settle_leftovers(now)
        self._blanket_since = (
            (self._blanket_since or now) if informer.fences.blanket > informer.version else None
        )
        blanket_stays = now - (self._blanket_since or now) > _BLANKET_PATIENCE
        doubt_stays = now - (self.settler.failing_since or now) > _DOUBT_PATIENCE
        if informer.fences.disputes and now >= self._next_dispute_relist:
            log.info("%s lists again: the apiserver shows another body than its watch did", informer.scope)
            self._next_dispute_relist = now + self._dispute_backoff.next_delay()
            self._restart_with_list()
        elif (blanket_stays or doubt_stays) and self.settler.may_ask:
            self._stop_upkeep()
            self._loading = True
            self._side_list = asyncio.create_task(self._list_beside_watch())

    def _restart_with_list(self) -> None:
        if self._task:
            self.retry.must_relist = True
            self._task.cancel()
            self.start()

    async def _list_beside_watch(self) -> None:
        """The watch is healthy and stays open, since a new one might be refused."""
        informer, began = self.informer, clock.now()
        try:
            store, version = await load_pages(informer, self.listwatch)
            if version >= informer.feed.history.floor:
                informer.replace_behind_watch(store, version, began)
        except RewoundError:
            self._restart_with_list()
        except (UpstreamError, MalformedError) as error:
            self.settler.note_failure(error)
        self._loading, self._side_list = False, None

    def keep_up(self) -> None:
        """Applies new indexes and dictionaries to stored objects. A load shares them, so it goes first."""
        intake = self.informer.intake
        wanted = (intake.layout, intake.packer.generation)
        if self.informer.loaded and not self._loading and wanted != self._kept_up_for:
            self._stop_upkeep()
            self._kept_up_for = wanted
            steps = self.informer.store.upkeep(intake.layout, intake.packer)
            self._upkeep = asyncio.create_task(clock.run_in_turns(steps))

    def _stop_upkeep(self) -> None:
        self._kept_up_for = None
        if self._upkeep:
            self._upkeep.cancel()

    async def _run(self, inheritance: Iterator[None] | None) -> None:
        await clock.run_in_turns(inheritance or ())
        self.informer.notify()
        while True:
            try:
                if self.informer.state is State.SYNCED:
                    self._mark_later(_RECONNECT_GRACE, State.DISCONNECTED, "reconnecting")
                await self._attempt()
                continue
            except (UpstreamError, MalformedError, RewoundError) as error:
                failure: Exception = error
            except Exception as error:
                log.exception("%s failed unexpectedly", self.informer.scope)
                failure, self.retry.must_relist = error, True
            self._cancel_mark()
            # Its traceback would keep a half-built store alive beside the next one.
            await self.retry.after(failure.with_traceback(None))

    async def _attempt(self) -> None:
        informer = self.informer
        self.retry.note_attempt()
        cluster_version = await self._survey()
        self.retry.note_answered()
        if informer.loaded and cluster_version < informer.version:
            raise RewoundError(f"the cluster went back from version {informer.version} to {cluster_version}")
        async with contextlib.AsyncExitStack() as connection:
            stream = None
            if self.retry.must_relist or not informer.loaded:
                stream = await self._load(connection, cluster_version)
            if stream is None:
                stream = await connection.enter_async_context(
                    self.listwatch.watch(informer.resume_version, min(self.idle_timeout, 30))
                )
                if self.retry.outage_was_long:
                    await self._verify(stream)
                self._mark_later(_PROVEN_AFTER, State.SYNCED)
            await self._follow(stream)

    async def _verify(self, stream: EventStream) -> None:
        # After most outages the version has expired, and the relist makes this needless.
        await stream.raise_early_error(_PROVEN_AFTER)
        try:
            is_exact = await verify_history(self.informer, self.listwatch)
        except ApiError:
            self.retry.must_relist = True  # This server may have no exact lists.
            raise
        if not is_exact:
            self.retry.must_relist = True
            raise UnreachableError("the watch was cut among deletions that share a version")

    async def _survey(self) -> int:
        """Learns what the resource is now, and returns the cluster's version."""
        informer, scope = self.informer, self.informer.scope
        info = await self._discovery.describe(scope.resource)
        check_cacheable(info, scope.selector.namespace)
        sample = await self.listwatch.probe()
        server = await self.listwatch.server_version()
        shape = Shape.of(scope.resource.api_version, info.kind, sample)
        if shape.always_continue:
            selectable = tuple([f for f in informer.selectable if await self.listwatch.is_selectable(f.path)])
        elif scope.resource in SELECTABLE_SINCE and not server.is_at_least(SELECTABLE_SINCE[scope.resource]):
            selectable = ()
        else:
            selectable = selectable_fields(scope.resource)
        informer.describe(info, shape, selectable)
        # Another release has other fields and defaults, at the same versions.
        self.retry.must_relist = self.retry.must_relist or server.git_version != informer.server_version
        informer.server_version = server.git_version
        return sample.version

    async def _load(self, connection: contextlib.AsyncExitStack, cluster_version: int) -> EventStream | None:
        """Returns the stream if the load came by one."""
        self._stop_upkeep()
        self._loading = True
        try:
            began = clock.now()
            try:
                stream = await connection.enter_async_context(self.listwatch.watch(None, 30))
                # Even when it is of no use, opening it shows that watching is allowed.
                if self._streaming_ends:
                    self._swap(*await load_streaming(self.informer, stream, cluster_version), began)
                    return stream
            except (UpstreamError, MalformedError) as error:
                if _is_final(error):
                    raise
                self._streaming_ends = self._streaming_ends and not isinstance(error, SilenceError)
                log.debug("%s falls back to a paged list: %s", self.informer.scope, error)
            await connection.aclose()
            began = clock.now()
            self._swap(*await load_pages(self.informer, self.listwatch), began)
            return None
        finally:
            self._loading = False

    def _swap(self, store: Store, version: int, began: float) -> None:
        self.informer.replace(store, version, began)
        if self.informer.feed.history.refreshed_at == version:
            self._dispute_backoff.reset()
        self.retry.note_loaded()
        self._mark(State.SYNCED)

    async def _follow(self, stream: EventStream) -> None:
        """Returns when the watch should simply be reopened."""
        opened_at, turn = clock.now(), clock.Turn()
        self.retry.note_watching()
        try:
            while event := await stream.next(self.idle_timeout):
                self.informer.apply(event)
                self._gets_bookmarks = self._gets_bookmarks or event.type == "BOOKMARK"
                if self._pending_mark:
                    self._mark(State.SYNCED)
                if stream.has_more and turn.is_over():
                    await turn.give_way()
        except SilenceError:
            # Where bookmarks come each minute, this silence was an outage.
            if self._gets_bookmarks and self.idle_timeout > _BOOKMARK_INTERVAL:
                self.retry.note_long_outage()
            log.debug("%s was silent for %g s; reopening its watch", self.informer.scope, self.idle_timeout)
        except (ApiError, MalformedError):
            self.retry.note_bad_event()
            raise
        else:
            # An edit of the CRD closes its watches, whose last events came through the old schema.
            if self.informer.is_custom and not stream.is_due_to_end:
                self.retry.must_relist = True
            if clock.now() - opened_at < _HEALTHY_LIFETIME:
                raise UnreachableError("the apiserver closed the watch at once")
        finally:
            if self._side_list:
                self._side_list.cancel()
                self._loading, self._side_list = False, None
            if clock.now() - opened_at >= _HEALTHY_LIFETIME:
                self.retry.reset()

    def _mark(self, state: State, error: str | None = None) -> None:
        self._cancel_mark()
        self.informer.mark(state, error)

    def _mark_later(self, delay: float, state: State, error: str | None = None) -> None:
        self._cancel_mark()
        self._pending_mark = asyncio.get_running_loop().call_later(delay, self._mark, state, error)

    def _cancel_mark(self) -> None:
        if self._pending_mark:
            self._pending_mark.cancel()
            self._pending_mark = None


def _is_final(error: Exception) -> bool:
    if isinstance(error, ApiError):
        # A streaming list gets 504, with Retry-After, for as long as etcd cannot report its progress.
        return error.status.code in _FINAL_CODES or (bool(error.retry_after) and error.status.code != 504)
    return isinstance(error, UnorderedVersionError)
