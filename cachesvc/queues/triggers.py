"""Follows a queue's sources, and turns their events and the passing of time into keys."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from cachesvc import clock
from cachesvc.config.queues import ChildConfig, QueueConfig, SourceConfig, WatchConfig
from cachesvc.informers.cache import Cache, Cause, FeedEvent, Feeds, Found, MemberFeed
from cachesvc.kube import MalformedError, Resource, managed_fields
from cachesvc.kube.request import Read
from cachesvc.queues.causes import RESYNC, START, Edits, Trigger
from cachesvc.queues.deletions import Deletions
from cachesvc.queues.reading import ChildSource, ClaimRead
from cachesvc.queues.targets import Targets
from cachesvc.queues.when_read import ReadSource
from cachesvc.queues.workqueue import WorkQueue
from cachesvc.store import StoredObject
from cachesvc.upstream.discovery import NotServedError
from cachesvc.upstream.errors import UpstreamError

# A period is spread over this many steps, within these bounds in seconds.
_RESYNC_STEPS, _SHORTEST_STEP, _LONGEST_STEP = 100, 0.1, 1.0
_DELETION_TIME = "metadata.deletionTimestamp"


class _Source(NamedTuple):
    config: SourceConfig
    feeds: Feeds
    # The keys that an object concerns. None if each concerns them all.
    concerned_by: Callable[[StoredObject], Iterable[str]] | None
    reads: ReadSource | None = None


class Triggers:
    def __init__(
        self, config: QueueConfig, cache: Cache, work: WorkQueue, deletions: Deletions, edits: Edits
    ) -> None:
        # A reload that leaves its sources alone replaces it.
        self.config = config
        self.targets = Targets(each.referenced_by for each in config.watches if each.referenced_by)
        # Those of `for`.
        self.own_feeds = cache.subscribe(config.reconciled)
        # Until then it enqueues nothing.
        self.is_enabled = False
        self._sources = [_Source(config.reconciled, self.own_feeds, lambda stored: [stored.key])]
        self._sources += [self._source_of(each, cache.subscribe(each)) for each in config.sources[1:]]
        self.read_sources = [each.reads for each in self._sources if each.reads]
        self._children = [
            ChildSource(each.feeds, each.config.optional)
            for each in self._sources
            if type(each.config) is ChildConfig
        ]
        self._discovery = cache.discovery
        self._work = work
        self._deletions = deletions
        self._edits = edits
        self._kind, self._has_read_own = "", asyncio.Event()
        # Any number of calls for every key, while one is being served, cost one more pass.
        self._everything_is_due = asyncio.Event()
        self._everything_is_urgent, self._everything_because = False, START
        self._has_synced = self._is_enqueueing_everything = False

    @property
    def bytes(self) -> int:
        return self.targets.bytes + sum(each.followed.bytes for each in self.read_sources)

    @property
    def has_synced(self) -> bool:
        if not self._has_synced:
            self._has_synced = all(each.feeds.has_synced or each.config.optional for each in self._sources)
        return self._has_synced

    @property
    def is_able(self) -> bool:
        """False until it has synced, and while each claim would wait for an informer that is in trouble."""
        return (
            self.has_synced and self.own_feeds.is_readable and all(map(ChildSource.can_read, self._children))
        )

    def have_caught_up(self) -> bool:
        """True if every write through this sidecar has had its triggers. Ask again until it is."""
        behind = [each for each in self._sources if not each.feeds.has_told_every_write()]
        return not (behind or self._is_enqueueing_everything or self._everything_is_due.is_set())

    def knows(self, key: str) -> bool:
        return key in self.targets.keys or key in self._deletions

    def hears(self, key: str, resource: Resource, stored: StoredObject) -> bool:
        """True if any change to this object would enqueue that key."""
        return self.is_enabled and any(
            feeds.resource.group_resource == resource.group_resource
            and (config.predicate is None or config.predicate.passes_every_change_to(stored))
            and feeds.last_told(stored.key) is not None
            and (reads.keeps(key, stored.key) if reads else not concerned_by or key in concerned_by(stored))
            for config, feeds, concerned_by, reads in self._sources
        )

    def follow(self, key: str, read: Read) -> None:
        for source in self.read_sources:
            if source.follow(key, read):
                self._work.add(key, False, RESYNC)

    def read(self, key: str) -> ClaimRead:
        return ClaimRead(key, self.config, self.own_feeds, self._children, self._deletions)

    async def kind_of_targets(self) -> str:
        """An informer of metadata alone does not know it. Raises UpstreamError or MalformedError."""
        feeds = self.own_feeds
        self._kind = self._kind or feeds.kind or (await self._discovery.describe(feeds.resource)).kind
        return self._kind

    def enable(self) -> None:
        self.is_enabled = True
        self.enqueue_all(False, START)

    def disable(self) -> None:
        self.is_enabled = False
        for source in self.read_sources:
            source.forget(*source.followed.by_key)

    def enqueue_all(self, urgent: bool, trigger: Trigger) -> None:
        self._everything_is_urgent |= urgent
        self._everything_because = trigger
        self._everything_is_due.set()

    def hand_over(self) -> None:
        """Each object counts as deleted until the next triggers load it, so none is lost in between."""
        for last in filter(None, map(self.own_feeds.last_told, self.targets.keys)):
            self._deletions.add(last)

    def chores(self, on_round: Callable[[], None]) -> list[Coroutine[None, None, None]]:
        def on_own_round() -> None:
            if not self._has_read_own.is_set() and self.own_feeds.is_readable:
                self._has_read_own.set()
            on_round()

        own = self.own_feeds.run(self._on_own_update, on_own_round)
        others = (self._follow_other(each, on_round) for each in self._sources[1:])
        return [self._enqueue_everything(), self._resync(), own, *others]

    def _source_of(self, config: SourceConfig, feeds: Feeds) -> _Source:
        targets, own = self.targets, self.own_feeds
        if not isinstance(config, WatchConfig):
            return _Source(config, feeds, lambda it: targets.controlling(it, own.resource.group, self._kind))
        if config.when_read:
            reads = ReadSource(config, feeds, partial(self._enqueue_each, urgent=False, trigger=RESYNC))
            return _Source(config, feeds, reads.followed.concerned_by, reads)
        if config.referenced_by:
            return _Source(config, feeds, partial(targets.referring_to, config.referenced_by))
        return _Source(config, feeds, None if config.all else partial(targets.named_by, config.name_label))

    async def _follow_other(self, source: _Source, on_round: Callable[[], None]) -> None:
        backoff = clock.Backoff()
        # Owner references name a kind.
        while not (self._kind or isinstance(source.config, WatchConfig)):
            await self._has_read_own.wait()
            with contextlib.suppress(UpstreamError, MalformedError, NotServedError):
                await self.kind_of_targets()
            await asyncio.sleep(0 if self._kind else backoff.next_delay())
        await source.feeds.run(partial(self._on_other_update, source), on_round)

    def _on_own_update(self, feed: MemberFeed, update: FeedEvent) -> Iterable[None]:
        key, old, new, _, cause = update
        if new:
            self.targets.put(new)
            self._deletions.discard(key)
            self._kind = (cause is not Cause.EVENT and feed.kind) or self._kind
        elif old:
            self.targets.remove(key)
            for source in self.read_sources:
                source.forget(key)
            self._deletions.add(Found.as_told(feed, old))
        if self.is_enabled and _matters(self.config.reconciled, update):
            feed.fence(key)
            self._work.add(key, cause is not Cause.FIRST_LOAD, self._trigger_of(feed, update))
        return ()

    def _on_other_update(self, source: _Source, feed: MemberFeed, update: FeedEvent) -> Iterable[None]:
        (config, _, concerned_by, reads), urgent = source, update.cause is not Cause.FIRST_LOAD
        if reads and urgent:
            feed.fence(update.key)  # For the keys that will read it, too.
        if not (self.is_enabled and (_matters(config, update) or self._undoes_apply(config, update))):
            return ()
        if concerned_by is None:
            feed.fence(update.key)
            self.enqueue_all(urgent, self._trigger_of(feed, update))
        elif keys := {key: None for it in (update.old, update.new) if it for key in concerned_by(it)}:
            feed.fence(update.key)
            return self._enqueue_each(keys, urgent, self._trigger_of(feed, update))
        return ()

    def _trigger_of(self, feed: MemberFeed, update: FeedEvent) -> Trigger:
        key, old, new, _, cause = update
        if cause is Cause.FIRST_LOAD:
            return START
        if new is None:
            return Trigger("event", "DELETED", feed.scope.resource, key)
        # After an outage, `old` may be metadata alone.
        edit = self._edits.add(old, new) if cause is Cause.EVENT else None
        return Trigger("event", "MODIFIED" if old else "ADDED", feed.scope.resource, key, edit)

    def _undoes_apply(self, source: SourceConfig, update: FeedEvent) -> bool:
        """A `done` may have found this child unchanged a moment ago, so no predicate may hide it."""
        if type(source) is not ChildConfig or not (update.old and update.new):
            return False
        old, new = (managed_fields.decode(each.metadata()) for each in (update.old, update.new))
        manager = self.config.manager
        return managed_fields.applied_fields(old, manager) != managed_fields.applied_fields(new, manager)

    def _enqueue_each(self, keys: Iterable[str], urgent: bool, trigger: Trigger) -> Iterator[None]:
        for key in keys:
            if not self.is_enabled:
                return
            self._work.add(key, urgent, trigger)
            yield

    async def _enqueue_everything(self) -> None:
        while await self._everything_is_due.wait():
            self._everything_is_due.clear()
            urgent, self._everything_is_urgent = self._everything_is_urgent, False
            keys = [*self.targets.keys, *self._deletions]
            self._is_enqueueing_everything = True
            await clock.run_in_turns(self._enqueue_each(keys, urgent, self._everything_because))
            self._is_enqueueing_everything = False

    async def _resync(self) -> None:
        owed, last = 0.0, clock.now()
        while True:
            await asyncio.sleep(min(max(self.config.resync / _RESYNC_STEPS, _SHORTEST_STEP), _LONGEST_STEP))
            elapsed, last = clock.now() - last, clock.now()
            if self.is_enabled:
                # Each key comes round once in a period, a few at each step.
                count, owed = divmod(owed + len(self.targets.keys) * min(elapsed / self.config.resync, 1), 1)
                due = (self.targets.next_to_resync() for _ in range(int(count)) if self.targets.keys)
                await clock.run_in_turns(self._enqueue_each(due, False, RESYNC))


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
