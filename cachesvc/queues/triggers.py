"""Follows a queue's sources, and turns their events and the passing of time into keys."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Iterable, Iterator
from functools import partial

from cachesvc import clock
from cachesvc.config.queues import ChildConfig, QueueConfig, SourceConfig, WatchConfig
from cachesvc.informers.cache import Cache, Cause, FeedEvent, Feeds, Found, MemberFeed
from cachesvc.kube import MalformedError, Resource, managed_fields
from cachesvc.queues.causes import RESYNC, START, Edits, Trigger
from cachesvc.queues.deletions import Deletions
from cachesvc.queues.reading import ChildSource, ClaimContents, ClaimRead
from cachesvc.queues.targets import Targets
from cachesvc.queues.when_read import ReadSource
from cachesvc.store import StoredObject
from cachesvc.upstream.discovery import NotServedError
from cachesvc.upstream.errors import UpstreamError

# A period is spread over this many steps, within these bounds in seconds.
_RESYNC_STEPS, _SHORTEST_STEP, _LONGEST_STEP = 100, 0.1, 1.0
_AGE_INTERVAL = 1.0
_DELETION_TIME = "metadata.deletionTimestamp"


class Triggers:
    def __init__(
        self,
        config: QueueConfig,
        cache: Cache,
        deletions: Deletions,
        edits: Edits,
        enqueue: Callable[[str, bool, Trigger], None],
    ) -> None:
        """`enqueue` takes a key, whether it is urgent, and why."""
        self.targets = Targets(each.referenced_by for each in config.watches if each.referenced_by)
        self.resync = config.resync
        self._config = config
        self._discovery = cache.discovery
        self._deletions = deletions
        self._edits = edits
        self._enqueue = enqueue
        self._feeds = [(source, cache.subscribe(source)) for source in config.sources]
        # Those of `for`.
        self.own_feeds = self._feeds[0][1]
        self._children = [
            ChildSource(feeds, source.optional)
            for source, feeds in self._feeds
            if type(source) is ChildConfig
        ]
        # By the identity of their configs, which cannot be hashed.
        self._read_sources: dict[int, ReadSource] = {}
        for source, feeds in self._feeds:
            if isinstance(source, WatchConfig) and source.when_read:
                rerun = partial(self._enqueue_each, urgent=False, trigger=RESYNC)
                self._read_sources[id(source)] = read_source = ReadSource(source, feeds, rerun)
                feeds.after_catch_up = read_source.after_catch_up
        self.read_sources = list(self._read_sources.values())
        self._kind, self._knows_kind = "", asyncio.Event()
        self._had_own_round = asyncio.Event()
        self._has_synced = self._is_enabled = False
        # Any number of calls for every key, while one is being served, cost one more pass.
        self._everything_is_due = asyncio.Event()
        self._everything_is_urgent, self._everything_because = False, START
        self._is_enqueueing_everything = False

    @property
    def has_synced(self) -> bool:
        required = (feeds for source, feeds in self._feeds if not source.optional)
        self._has_synced = self._has_synced or all(feeds.has_synced for feeds in required)
        return self._has_synced

    @property
    def can_read(self) -> bool:
        """False while every claim would wait for an informer that is missing, refused or stale."""
        return self.own_feeds.is_readable and all(each.can_read for each in self._children)

    def have_caught_up(self) -> bool:
        """True if every write through this sidecar has had its triggers. Ask again until it is."""
        behind = [feeds for _, feeds in self._feeds if not feeds.has_told_every_write()]
        return not (behind or self._is_enqueueing_everything or self._everything_is_due.is_set())

    def knows(self, key: str) -> bool:
        return key in self.targets.keys or key in self._deletions

    def hears(self, key: str, resource: Resource, stored: StoredObject) -> bool:
        """True if any change to this object would enqueue that key."""
        return self._is_enabled and any(
            feeds.resource.group_resource == resource.group_resource
            and (source.predicate is None or source.predicate.passes_every_change_to(stored))
            and feeds.last_told(stored.key) is not None
            and self._maps_to(key, source, stored)
            for source, feeds in self._feeds
        )

    def last_state(self, key: str) -> bytes | None:
        if key in self._deletions:
            return self._deletions.last_state(key)
        return last.render() if (last := self.own_feeds.last_told(key)) else None

    def read(self, key: str) -> ClaimRead:
        return ClaimRead(self.own_feeds.read(key), self._children, self._last_uid)

    def shown(self, read: ClaimRead, gone: bool, body: bytes) -> ClaimContents:
        children = None if self._config.children is None else read.children
        return ClaimContents(
            read.key, gone, body, children, self.own_feeds, self._children, self._config.finalizer
        )

    async def kind_of_targets(self) -> str:
        """An informer of metadata alone does not know it. Raises UpstreamError or MalformedError."""
        feeds = self.own_feeds
        self._kind = self._kind or feeds.kind or (await self._discovery.describe(feeds.resource)).kind
        return self._kind

    def enable(self, enabled: bool) -> None:
        """While disabled it enqueues nothing, and makes up for that by enqueueing everything afterwards."""
        if enabled and not self._is_enabled:
            self.enqueue_all(False, START)
        elif self._is_enabled and not enabled:
            for source in self.read_sources:
                source.followed.clear()
        self._is_enabled = enabled

    def enqueue_all(self, urgent: bool, trigger: Trigger) -> None:
        self._everything_is_urgent |= urgent
        self._everything_because = trigger
        self._everything_is_due.set()

    def hand_over(self) -> None:
        """Each object counts as deleted until the next triggers load it, so none is lost in between."""
        for last in filter(None, map(self.own_feeds.last_told, self.targets.keys)):
            self._deletions.add(last)

    def chores(self, on_round: Callable[[], None]) -> Iterator[Coroutine[None, None, None]]:
        def on_own_round() -> None:
            self._had_own_round.set()
            on_round()

        yield from (self._enqueue_everything(), self._resync(), self._tend_deletions())
        if self._config.owns or self._config.children:
            yield self._learn_kind()
        yield self.own_feeds.run(self._on_own_update, on_own_round)
        for source, feeds in self._feeds[1:]:
            yield self._follow_other(source, feeds, on_round)

    def _last_uid(self, key: str) -> str:
        last = self.own_feeds.last_told(key)
        return last.stored.uid if last and last.stored else self._deletions.uid_of(key)

    async def _follow_other(self, source: SourceConfig, feeds: Feeds, on_round: Callable[[], None]) -> None:
        if not isinstance(source, WatchConfig):
            await self._knows_kind.wait()
        await feeds.run(partial(self._on_other_update, source), on_round)

    async def _learn_kind(self) -> None:
        """Owner references name a kind."""
        backoff = clock.Backoff()
        while not self._kind:
            if not self.own_feeds.is_readable:
                self._had_own_round.clear()
                await self._had_own_round.wait()
                continue
            with contextlib.suppress(UpstreamError, MalformedError, NotServedError):
                await self.kind_of_targets()
            await asyncio.sleep(0 if self._kind else backoff.next_delay())
        self._knows_kind.set()

    def _on_own_update(self, feed: MemberFeed, update: FeedEvent) -> Iterable[None]:
        stored = update.new or update.old
        assert stored
        if update.new:
            self.targets.put(stored)
            self._deletions.discard(stored.key)
            self._kind = (update.cause is not Cause.EVENT and feed.kind) or self._kind
        else:
            self.targets.remove(stored.key)
            for source in self.read_sources:
                source.followed.forget(stored.key)
            self._deletions.add(Found.as_told(feed, stored))
        if self._is_enabled and _matters(self._config.reconciled, update):
            feed.fence(stored.key)
            self._enqueue(stored.key, update.cause is not Cause.FIRST_LOAD, self._trigger_of(feed, update))
        return ()

    def _on_other_update(self, source: SourceConfig, feed: MemberFeed, update: FeedEvent) -> Iterator[None]:
        if id(source) in self._read_sources and update.cause is not Cause.FIRST_LOAD:
            feed.fence(update.key)  # For the keys that will read it, too.
        if not (self._is_enabled and (_matters(source, update) or self._undoes_apply(source, update))):
            return
        states, urgent = list(filter(None, (update.old, update.new))), update.cause is not Cause.FIRST_LOAD
        if isinstance(source, WatchConfig) and source.all:
            feed.fence(states[0].key)
            self.enqueue_all(urgent, self._trigger_of(feed, update))
        elif keys := dict.fromkeys(key for state in states for key in self._concerned(source, state)):
            feed.fence(states[0].key)
            yield from self._enqueue_each(keys, urgent, self._trigger_of(feed, update))

    def _trigger_of(self, feed: MemberFeed, update: FeedEvent) -> Trigger:
        key, old, new, _, cause = update
        if cause is Cause.FIRST_LOAD:
            return START
        if new is None:
            return Trigger("event", "DELETED", feed.scope.resource, key)
        # After an outage, `old` may be metadata alone.
        edit = self._edits.add(old, new) if cause is Cause.EVENT else None
        return Trigger("event", "MODIFIED" if old else "ADDED", feed.scope.resource, key, edit)

    def _maps_to(self, key: str, source: SourceConfig, stored: StoredObject) -> bool:
        if source is self._config.reconciled:
            return key == stored.key
        if read_source := self._read_sources.get(id(source)):
            return read_source.followed.is_kept(key, stored.key)
        return (isinstance(source, WatchConfig) and source.all) or key in self._concerned(source, stored)

    def _undoes_apply(self, source: SourceConfig, update: FeedEvent) -> bool:
        """A `done` may have found this child unchanged a moment ago, so no predicate may hide it."""
        if type(source) is not ChildConfig or not (update.old and update.new):
            return False
        old, new = (managed_fields.decode(each.metadata()) for each in (update.old, update.new))
        manager = self._config.manager
        return managed_fields.applied_fields(old, manager) != managed_fields.applied_fields(new, manager)

    def _concerned(self, source: SourceConfig, other: StoredObject) -> Iterable[str]:
        if not isinstance(source, WatchConfig):
            group = self.own_feeds.resource.group
            return self.targets.controlling(other, group, self._kind)
        if source.when_read:
            return self._read_sources[id(source)].followed.concerned_by(other)
        if source.referenced_by:
            return self.targets.referring_to(other, source.referenced_by)
        return self.targets.named_by_label(other, source.name_label)

    def _enqueue_each(self, keys: Iterable[str], urgent: bool, trigger: Trigger) -> Iterator[None]:
        for key in keys:
            if not self._is_enabled:
                return
            self._enqueue(key, urgent, trigger)
            yield

    async def _enqueue_everything(self) -> None:
        while True:
            await self._everything_is_due.wait()
            self._everything_is_due.clear()
            urgent, self._everything_is_urgent = self._everything_is_urgent, False
            keys = [*self.targets.keys, *self._deletions]
            self._is_enqueueing_everything = True
            await clock.run_in_turns(self._enqueue_each(keys, urgent, self._everything_because))
            self._is_enqueueing_everything = False

    async def _resync(self) -> None:
        owed, last = 0.0, clock.now()
        while True:
            await asyncio.sleep(min(max(self.resync / _RESYNC_STEPS, _SHORTEST_STEP), _LONGEST_STEP))
            elapsed, last = clock.now() - last, clock.now()
            if self._is_enabled:
                # Each key comes round once in a period, a few at each step.
                count, owed = divmod(owed + len(self.targets.keys) * min(elapsed / self.resync, 1), 1)
                due = (self.targets.next_to_resync() for _ in range(int(count)) if self.targets.keys)
                await clock.run_in_turns(self._enqueue_each(due, False, RESYNC))

    async def _tend_deletions(self) -> None:
        while True:
            if self.own_feeds.has_synced and self.own_feeds.is_readable:
                self._deletions.note_told(self.own_feeds.age)
            await clock.run_in_turns(self._deletions.trim())
            await asyncio.sleep(_AGE_INTERVAL)


def _matters(source: SourceConfig, update: FeedEvent) -> bool:
    old, new = update.old, update.new
    # Across an etcd restore or a recreation, an equal generation proves nothing.
    if source.predicate is None or update.cause is not Cause.EVENT or not (old and new):
        return True
    return source.predicate.passes(old, new) or _starts_deletion(old, new)


def _starts_deletion(old: StoredObject, new: StoredObject) -> bool:
    """A finalizer must hear of it. It raises the generation, if there is one, which spares most a parse."""
    may_start = not new.generation or new.generation != old.generation
    return may_start and bool(new.field(_DELETION_TIME)) and not old.field(_DELETION_TIME)
