"""A queue's source: keeps a feed for each member of one entry, and reads from them."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from weakref import WeakValueDictionary

from cachesvc import clock
from cachesvc.informers.entries.entry import Entry
from cachesvc.informers.entries.members import Members
from cachesvc.informers.entries.tenants import Tenants
from cachesvc.informers.feed import FeedEvent, MemberFeed, Steps
from cachesvc.informers.fences.unknown_outcomes import Subject
from cachesvc.informers.fences.wait import FenceWait
from cachesvc.informers.informer import Informer
from cachesvc.informers.informer.schema import Schema
from cachesvc.informers.reads.fenced import FencedRead, Found
from cachesvc.informers.registry.registry import Registry
from cachesvc.kube import Resource, Scope, Selector

# Its work comes in steps, between which the event loop may turn.
_Handler = Callable[[MemberFeed, FeedEvent], Iterable[None]]
_readable_informer = attrgetter("readable_informer")


class Feeds:
    def __init__(self, registry: Registry, tenants: Tenants, current: Callable[[], Entry]) -> None:
        """The entry changes if its resource's name comes to mean another."""
        self.has_synced = self._is_working = False
        # Further work for a member whose updates have been handled.
        self.after_catch_up: Callable[[MemberFeed], Iterable[None]] = lambda _: ()
        self._registry = registry
        self._tenants = tenants
        self._current = current
        self._entry = current()
        self._has_work = asyncio.Event()
        self._feeds: dict[str, MemberFeed] = {}
        # A read may still hold one of these, and must find the same one if its namespace comes back.
        self._departed: WeakValueDictionary[str, MemberFeed] = WeakValueDictionary()
        self._marked: dict[str, None] = {}

    @property
    def resource(self) -> Resource:
        return self._entry.resource

    @property
    def is_readable(self) -> bool:
        """One namespace that cannot be read holds back only its own keys."""
        return any(map(_readable_informer, self._feeds.values())) if self._feeds else self.has_synced

    @property
    def blocks_every_read(self) -> bool:
        """Whoever stops reading for that must call `look_up_fences`, as nothing else may end them."""
        return bool(self._feeds) and all(
            informer.fences.known.holds_every_read or _whole_fences(feed, informer)
            for feed, informer in self._readable()
        )

    @property
    def age(self) -> float:
        """That of the informer which is furthest behind, of those that can be read."""
        return max((informer.age(clock.now()) for _, informer in self._readable()), default=0)

    @property
    def kind(self) -> str | None:
        """None if only discovery can tell."""
        return next((feed.kind for feed, _ in self._readable()), None)

    @property
    def scope(self) -> Scope:
        """What it holds of each member. For the whole cluster, that includes any range of namespaces."""
        return self._entry.named.get("", self._entry.scope)

    @property
    def schema(self) -> Schema | None:
        """None unless a member can be read."""
        return next((informer.schema for _, informer in self._readable()), None)

    def members_for(self, namespace: str) -> list[MemberFeed] | None:
        """Those that hold a namespace's objects, or with none all. None while it is yet to enter."""
        if not namespace:
            return list(self._feeds.values())
        if feed := self._feeds.get("") or self._feeds.get(namespace):
            return [feed]
        return None if "" in self._entry.named or self._may_enter(namespace) else []

    def selector_in(self, namespace: str) -> Selector | None:
        """None outside its namespaces."""
        return None if self.members_for(namespace) == [] else self.scope.selector

    def read(self, key: str) -> FencedRead:
        """In a namespace that is no member, every object is gone."""
        return FencedRead(self._feed_of(key), key, self._may_enter)

    def last_told(self, key: str) -> Found | None:
        stored = (feed := self._feed_of(key)).last_seen.get(key)
        return Found.as_told(feed, stored) if stored else None

    def look_up_fences(self) -> None:
        for feed, informer in self._readable():
            self._registry.resolver_of(informer).resolve(_whole_fences(feed, informer))

    def has_told_every_write(self) -> bool:
        """Of those through this sidecar. It asks the apiserver what it must, so a later call may be true."""
        has_told = not (self._is_working or self._has_work.is_set())
        for feed, informer in self._readable():
            wait, contents = FenceWait(clock.now()), informer.contents
            if contents and wait.holds_list(informer.fences, [feed.scope.selector], contents.store.objects):
                self._registry.resolver_of(informer).resolve(wait.unknown)
                has_told = False
        return has_told

    async def run(self, handle: _Handler, on_round: Callable[[], None]) -> None:
        """`on_round` is called after each round of work. Any change of a member's informer brings one."""
        self._tenants.listeners.append(self)
        self._registry.changes.listen(self._note_change)
        self.note_entries()
        try:
            while await self._has_work.wait():
                self._has_work.clear()
                self._is_working = True
                await clock.run_in_turns(self._work(handle))
                self._is_working = False
                self.has_synced = self.has_synced or self._has_first_members()
                on_round()
        finally:
            self._tenants.listeners.remove(self)
            self._registry.changes.unlisten(self._note_change)
            for feed in self._feeds.values():
                feed.detach()

    def note_entries(self) -> None:
        if (entry := self._current()) != self._entry:
            self._entry = entry
            for namespace, feed in (*self._feeds.items(), *self._departed.items()):
                feed.detach()  # It then tells the difference.
                feed.scope = self.scope.in_namespace(namespace)
        entered = members.entered if (members := self._members) else ()
        self._marked |= dict.fromkeys([*self._feeds, *self._entry.named, *entered])
        self._has_work.set()

    def note_namespace(self, namespace: str) -> None:
        self._marked[namespace] = None
        self._has_work.set()

    def _note_change(self, scope: Scope) -> None:
        if (feed := self._feeds.get(scope.selector.namespace)) and feed.scope == scope:
            self._note_news(feed)

    def _note_news(self, feed: MemberFeed) -> None:
        self.note_namespace(feed.scope.selector.namespace)

    @property
    def _members(self) -> Members | None:
        return None if self._entry.selector is None else self._tenants.entries.get(self._entry)

    def _readable(self) -> Iterator[tuple[MemberFeed, Informer]]:
        return ((feed, informer) for feed in self._feeds.values() if (informer := feed.readable_informer))

    def _feed_of(self, key: str) -> MemberFeed:
        return self._feeds.get("") or self._feed_in(key.rpartition("/")[0])

    def _feed_in(self, namespace: str) -> MemberFeed:
        """For a namespace that is no member, one that `has_left`."""
        if (feed := self._feeds.get(namespace) or self._departed.get(namespace)) is None:
            feed = MemberFeed(self._registry, self.scope.in_namespace(namespace), self._note_news)
            feed.has_left, self._departed[namespace] = True, feed
        return feed

    def _may_enter(self, namespace: str) -> bool:
        is_starting = self._entry.selector is not None and not self._tenants.namespaces.are_known
        return is_starting or self._belongs(namespace, is_inside=True)

    def _has_first_members(self) -> bool:
        members = self._members
        if self._entry.selector is not None and (members is None or members.is_starting or self._marked):
            return False
        return all(name in self._feeds and self._feeds[name].has_synced for name in self._entry.named)

    def _work(self, handle: _Handler) -> Iterator[None]:
        # Those that are marked meanwhile wait for the next round, so that no namespace starves another.
        marked, self._marked = self._marked, {}
        for namespace in marked:
            if self._belongs(namespace, is_inside=namespace in self._feeds):
                feed = self._feeds[namespace] = self._feed_in(namespace)
                feed.has_left = False
                yield from _handled(feed, feed.catch_up(), handle)
                yield from self.after_catch_up(feed)
            elif namespace in self._feeds:
                feed = self._departed[namespace] = self._feeds.pop(namespace)
                yield from _handled(feed, feed.leave(self._tenants.namespaces.version), handle)

    def _belongs(self, namespace: str, is_inside: bool) -> bool:
        """Only its labels or its deletion take a namespace out, and never an informer's trouble alone."""
        entry, members = self._entry, self._members
        if namespace in entry.named or (members and namespace in members.entered):
            return True
        return is_inside and self._tenants.namespaces.matches(entry.selector, namespace)


def _handled(feed: MemberFeed, steps: Steps, handle: _Handler) -> Iterator[None]:
    for event in steps:
        if event:
            yield from handle(feed, event)
        yield


def _whole_fences(feed: MemberFeed, informer: Informer) -> list[Subject]:
    whole = dict.fromkeys([Subject(feed.scope.selector.namespace), Subject("")])
    return list(informer.fences.unknown.standing_at(clock.now(), whole))
