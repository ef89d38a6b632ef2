"""A queue's source: keeps the feed of one entry in step with its members, and reads from it."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from cachesvc import clock
from cachesvc.informers.entries.entry import Entry, Members
from cachesvc.informers.entries.tenants import Tenants
from cachesvc.informers.feed import Feed, FeedEvent, MemberFeed
from cachesvc.informers.fences.unknown_outcomes import Subject
from cachesvc.informers.fences.wait import FenceWait
from cachesvc.informers.informer import Informer
from cachesvc.informers.informer.schema import Schema
from cachesvc.informers.reads.fenced import FencedRead, Found
from cachesvc.informers.registry.registry import Registry
from cachesvc.kube import Resource, Scope, Selector

_Handler = Callable[[MemberFeed, FeedEvent], Iterable[None]]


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
        self._feed = Feed(registry, _scope_of(self._entry), lambda _: self._has_work.set())
        self._feeds = self._feed.members

    @property
    def resource(self) -> Resource:
        return self._entry.resource

    @property
    def is_readable(self) -> bool:
        """One namespace that cannot be read holds back only its own keys."""
        return any(feed.is_readable for feed in self._feeds.values()) if self._feeds else self.has_synced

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
        return next((feed.kind for feed in self._feeds.values() if feed.is_readable), None)

    @property
    def scope(self) -> Scope:
        """What it holds of each member."""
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
            self._feed.close()

    def note_entries(self) -> None:
        if (entry := self._current()) != self._entry:
            self._entry = entry
            self._feed.change_scope(_scope_of(entry))
        entered = members.entered if (members := self._members) else ()
        for namespace in (*self._feeds, *self._entry.named, *entered):
            self._feed.mark(namespace)
        self._has_work.set()

    def note_namespace(self, namespace: str) -> None:
        self._feed.mark(namespace)
        self._has_work.set()

    @property
    def _members(self) -> Members | None:
        return None if self._entry.selector is None else self._tenants.entries.get(self._entry)

    def _readable(self) -> Iterator[tuple[MemberFeed, Informer]]:
        return (
            (feed, informer)
            for feed in self._feeds.values()
            if feed.is_readable and (informer := feed.informer)
        )

    def _feed_of(self, key: str) -> MemberFeed:
        namespace = key.rpartition("/")[0]
        return self._feeds.get("") or self._feed.member(namespace)

    def _may_enter(self, namespace: str) -> bool:
        is_starting = self._entry.selector is not None and not self._tenants.namespaces.are_known
        return is_starting or self._belongs(namespace, is_inside=True)

    def _has_first_members(self) -> bool:
        members = self._members
        if self._entry.selector is not None and (
            members is None or members.is_starting or self._feed.has_marked
        ):
            return False
        return all(name in self._feeds and self._feeds[name].has_synced for name in self._entry.named)

    def _work(self, handle: _Handler) -> Iterator[None]:
        # Those that are marked meanwhile wait for the next round, so that no namespace starves another.
        for namespace in self._feed.take_marked():
            feed = self._feeds.get(namespace)
            if self._belongs(namespace, is_inside=feed is not None):
                feed = feed or self._feed.join(namespace)
                yield from feed.catch_up(partial(handle, feed))
                yield from self.after_catch_up(feed)
            elif feed:
                yield from self._feed.leave(
                    namespace, partial(handle, feed), self._tenants.namespaces.version
                )

    def _belongs(self, namespace: str, is_inside: bool) -> bool:
        """Only its labels or its deletion take a namespace out, and never an informer's trouble alone."""
        entry, members = self._entry, self._members
        if namespace in entry.named or (members and namespace in members.entered):
            return True
        return is_inside and self._tenants.namespaces.matches(entry.selector, namespace)


def _scope_of(entry: Entry) -> Scope:
    """For the whole cluster, a range of namespaces is the informer's own."""
    return entry.named.get("", entry.scope)


def _whole_fences(feed: MemberFeed, informer: Informer) -> list[Subject]:
    whole = dict.fromkeys([Subject(feed.scope.selector.namespace), Subject("")])
    return list(informer.fences.unknown.standing_at(clock.now(), whole))
