"""Follows a queue's sources, and turns their events and the passing of time into keys."""

import asyncio
import contextlib
from collections import OrderedDict
from collections.abc import Callable, Coroutine, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from cachesvc import clock
from cachesvc.config.queues import QueueConfig, SourceConfig, WatchConfig
from cachesvc.informers.cache import Cache, Cause, Feed, Update
from cachesvc.kube import MalformedError
from cachesvc.queues.targets import Targets
from cachesvc.store import StoredObject
from cachesvc.upstream.discovery import Discovery, NotServedError
from cachesvc.upstream.errors import UpstreamError

# A standby keeps a deletion for longer than a handover takes, as the old leader may not have seen it.
_STANDBY_MEMORY = 60.0
_RESYNC_STEP = 0.1
_KIND_POLL = 0.02


class Tombstone(NamedTuple):
    last_state: StoredObject
    since: float


class Triggers:
    def __init__(
        self, config: QueueConfig, cache: Cache, discovery: Discovery, enqueue: Callable[[str, bool], None]
    ) -> None:
        """`enqueue` takes a key, and whether it is urgent."""
        self.targets = Targets(each.referenced_by for each in config.watches if each.referenced_by)
        # The deletions that no worker has finished with, oldest first.
        self.tombstones: OrderedDict[str, Tombstone] = OrderedDict()
        self._config = config
        self._discovery = discovery
        self._enqueue = enqueue
        self._feeds = [(source, cache.subscribe(source)) for source in config.sources]
        self._own_feeds = {feed.scope.selector.namespace: feed for feed in self._feeds[0][1]}
        self._kind, self._knows_kind = "", asyncio.Event()
        self._has_synced = self._is_enabled = False
        # Any number of calls for every key, while one is being served, cost one more pass.
        self._everything_is_due = asyncio.Event()
        self._everything_is_urgent = False

    @property
    def has_synced(self) -> bool:
        required = (feed for source, feeds in self._feeds if not source.optional for feed in feeds)
        self._has_synced = self._has_synced or all(feed.has_synced for feed in required)
        return self._has_synced

    @property
    def is_readable(self) -> bool:
        """One namespace that cannot be read holds back only its own keys."""
        return any(feed.is_readable for feed in self._own_feeds.values())

    @property
    def blocks_every_key(self) -> bool:
        return all(feed.blocks_every_read for feed in self._own_feeds.values())

    def feed_of(self, key: str) -> Feed:
        return self._own_feeds.get("") or self._own_feeds[key.rpartition("/")[0]]

    def last_state(self, key: str) -> StoredObject | None:
        if key in self.targets.keys:
            return self.feed_of(key).told.get(key)
        return tombstone.last_state if (tombstone := self.tombstones.get(key)) else None

    def enable(self, enabled: bool) -> None:
        """While disabled it enqueues nothing, and makes up for that by enqueueing everything afterwards."""
        self._is_enabled = enabled
        if enabled:
            self._everything_is_due.set()

    def chores(self, on_sync: Callable[[], None]) -> Iterator[Coroutine[None, None, None]]:
        yield from (self._enqueue_everything(), self._keep_time())
        if self._config.owns:
            yield self._learn_kind()
        for place, (source, feeds) in enumerate(self._feeds):
            for feed in feeds:
                if place == 0:
                    yield feed.run(partial(self._on_own_update, feed), on_sync)
                else:
                    yield self._follow_other(source, feed, on_sync)

    async def _follow_other(self, source: SourceConfig, feed: Feed, on_sync: Callable[[], None]) -> None:
        if not isinstance(source, WatchConfig):
            await self._knows_kind.wait()
        await feed.run(partial(self._on_other_update, source, feed), on_sync)

    async def _learn_kind(self) -> None:
        """Owner references name a kind, which an informer of metadata alone does not know."""
        backoff = clock.Backoff()
        while not self._kind:
            feed = next((each for each in self._own_feeds.values() if each.is_readable), None)
            if feed is None:
                await asyncio.sleep(_KIND_POLL)
                continue
            with contextlib.suppress(UpstreamError, MalformedError, NotServedError):
                self._kind = feed.kind or (await self._discovery.describe(feed.scope.resource)).kind
            await asyncio.sleep(0 if self._kind else backoff.next_delay())
        self._knows_kind.set()

    def _on_own_update(self, feed: Feed, update: Update) -> Iterable[None]:
        stored = update.new or update.old
        assert stored
        if update.new:
            self.targets.put(stored)
            self.tombstones.pop(stored.key, None)
            self._kind = (update.cause is not Cause.EVENT and feed.kind) or self._kind
        else:
            self.targets.remove(stored.key)
            self.tombstones[stored.key] = Tombstone(stored, clock.now())
        if self._is_enabled and _matters(self._config.reconciled, update):
            feed.fence(stored.key)
            self._enqueue(stored.key, update.cause is not Cause.FIRST_LOAD)
        return ()

    def _on_other_update(self, source: SourceConfig, feed: Feed, update: Update) -> Iterator[None]:
        if not (self._is_enabled and _matters(source, update)):
            return
        states, urgent = list(filter(None, (update.old, update.new))), update.cause is not Cause.FIRST_LOAD
        if isinstance(source, WatchConfig) and source.all:
            feed.fence(states[0].key)
            self._everything_is_urgent |= urgent
            self._everything_is_due.set()
        elif keys := dict.fromkeys(key for state in states for key in self._concerned(source, state)):
            feed.fence(states[0].key)
            yield from self._enqueue_each(keys, urgent)

    def _concerned(self, source: SourceConfig, other: StoredObject) -> Iterable[str]:
        if not isinstance(source, WatchConfig):
            group = next(iter(self._own_feeds.values())).scope.resource.group
            return self.targets.controlling(other, group, self._kind)
        if source.referenced_by:
            return self.targets.referring_to(other, source.referenced_by)
        return self.targets.named_by_label(other, source.name_label)

    def _enqueue_each(self, keys: Iterable[str], urgent: bool) -> Iterator[None]:
        for key in keys:
            if not self._is_enabled:
                return
            self._enqueue(key, urgent)
            yield

    async def _enqueue_everything(self) -> None:
        while True:
            await self._everything_is_due.wait()
            self._everything_is_due.clear()
            urgent, self._everything_is_urgent = self._everything_is_urgent, False
            keys = [*self.targets.keys, *self.tombstones]
            await clock.run_in_turns(self._enqueue_each(keys, urgent))

    async def _keep_time(self) -> None:
        owed, last = 0.0, clock.now()
        while True:
            await asyncio.sleep(_RESYNC_STEP)
            elapsed, last = clock.now() - last, clock.now()
            if self._is_enabled:
                # Each key comes round once in a period, a few at each step.
                count, owed = divmod(owed + len(self.targets.keys) * min(elapsed / self._config.resync, 1), 1)
                due = (self.targets.next_to_resync() for _ in range(int(count)) if self.targets.keys)
                await clock.run_in_turns(self._enqueue_each(due, urgent=False))
            else:
                await clock.run_in_turns(self._forget_deletions_before(last - _STANDBY_MEMORY))

    def _forget_deletions_before(self, moment: float) -> Iterator[None]:
        while (
            not self._is_enabled and self.tombstones and next(iter(self.tombstones.values())).since < moment
        ):
            self.tombstones.popitem(last=False)
            yield


def _matters(source: SourceConfig, update: Update) -> bool:
    # Across an etcd restore or a recreation, an equal generation proves nothing.
    if source.predicate is None or update.cause is not Cause.EVENT:
        return True
    return source.predicate.passes(update.old, update.new)
