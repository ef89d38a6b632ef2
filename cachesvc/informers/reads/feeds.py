"""The feeds of one entry: one for each of its namespaces, as those come and go. They share one task."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from weakref import WeakValueDictionary

from cachesvc import clock
from cachesvc.informers.entries.entry import Entry, Members
from cachesvc.informers.entries.tenants import Tenants
from cachesvc.informers.feed import MemberFeed, Update
from cachesvc.informers.fences.unknown_outcomes import Subject
from cachesvc.informers.informer import Informer
from cachesvc.informers.informer.schema import Schema
from cachesvc.informers.reads.fenced import FencedRead, Found
from cachesvc.informers.registry.registry import Registry
from cachesvc.kube import Resource, Scope, Selector

# A scope may be registered, or its informer recover, with nothing to wake its feed.
_POLL = 0.05


class Feeds:
    def __init__(self, registry: Registry, tenants: Tenants, current: Callable[[], Entry]) -> None:
        """The selection changes if its resource's name comes to mean another."""
        self.has_synced = False
        self._registry = registry
        self._tenants = tenants
        self._current = current
        self._selection = current()
        self._feeds: dict[str, MemberFeed] = {}
        # A read may still hold one of these, and must find the same feed if its namespace comes back.
        self._departed: WeakValueDictionary[str, MemberFeed] = WeakValueDictionary()
        self._marked: dict[str, None] = {}
        self._detached: set[str] = set()
        self._has_work = asyncio.Event()

    @property
    def resource(self) -> Resource:
        return self._selection.resource

    @property
    def is_readable(self) -> bool:
        """One namespace that cannot be read holds back only its own keys."""
        return any(feed.is_readable for feed in self._feeds.values()) if self._feeds else self.has_synced

    @property
    def blocks_every_read(self) -> bool:
        """Whoever stops reading for that must call `look_up_fences`, as nothing else may end them."""
        return bool(self._feeds) and all(
            host.fences.known.holds_every_read or _whole_fences(feed, host) for feed, host in self._readable()
        )

    @property
    def age(self) -> float:
        """That of the informer which is furthest behind, of those that can be read."""
        return max((host.age(clock.now()) for _, host in self._readable()), default=0)

    @property
    def kind(self) -> str | None:
        """None if only discovery can tell."""
        return next((feed.kind for feed in self._feeds.values() if feed.is_readable), None)

    @property
    def scope(self) -> Scope:
        """What it holds of each member."""
        return self._selection.named.get("", self._selection.scope)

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
        return None if "" in self._selection.named or self._may_enter(namespace) else []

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
        for feed, host in self._readable():
            self._registry.resolver_of(host).resolve(_whole_fences(feed, host))

    async def run(
        self, handle: Callable[[MemberFeed, Update], Iterable[None]], on_sync: Callable[[], None]
    ) -> None:
        self._tenants.listeners.append(self)
        self.note_entries()
        try:
            while True:
                self._has_work.clear()
                await clock.run_in_turns(self._work(handle))
                if not self.has_synced and self._has_first_members():
                    self.has_synced = True
                    on_sync()
                if not self._has_work.is_set():
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(_POLL if self._detached or not self.has_synced else None):
                            await self._has_work.wait()
        finally:
            self._tenants.listeners.remove(self)
            for feed in self._feeds.values():
                feed.detach()

    def note_entries(self) -> None:
        if (selection := self._current()) != self._selection:
            self._selection = selection
            for namespace, feed in (*self._feeds.items(), *self._departed.items()):
                feed.detach()
                feed.scope = selection.config.scope_in(selection.resource, namespace) or feed.scope
        entered = members.entered if (members := self._members) else ()
        for namespace in (*self._feeds, *self._selection.named, *entered):
            self.note_namespace(namespace)
        self._has_work.set()

    def note_namespace(self, namespace: str) -> None:
        self._marked[namespace] = None
        self._has_work.set()

    def sweep(self, now: float) -> None:
        """It keeps no history."""

    @property
    def _members(self) -> Members | None:
        return None if self._selection.selector is None else self._tenants.entries.get(self._selection)

    def _readable(self) -> Iterator[tuple[MemberFeed, Informer]]:
        return ((feed, host) for feed in self._feeds.values() if feed.is_readable and (host := feed.informer))

    def _feed_of(self, key: str) -> MemberFeed:
        namespace = key.rpartition("/")[0]
        return self._feeds.get("") or self._feeds.get(namespace) or self._outsider(namespace)

    def _may_enter(self, namespace: str) -> bool:
        is_starting = self._selection.selector is not None and not self._tenants.namespaces.are_known
        return is_starting or self._belongs(namespace, is_inside=True)

    def _has_first_members(self) -> bool:
        members = self._members
        if self._selection.selector is not None and (members is None or members.is_starting or self._marked):
            return False
        return all(name in self._feeds and self._feeds[name].has_synced for name in self._selection.named)

    def _work(self, handle: Callable[[MemberFeed, Update], Iterable[None]]) -> Iterator[None]:
        if (self._detached or not self.has_synced) and self._current() != self._selection:
            self.note_entries()
        # Those that are marked meanwhile wait for the next round, so that no namespace starves another.
        marked, self._marked = self._marked | dict.fromkeys(self._detached), {}
        for namespace in marked:
            feed = self._feeds.get(namespace)
            self._detached.discard(namespace)
            if self._belongs(namespace, is_inside=feed is not None):
                feed = self._feeds[namespace] = feed or self._outsider(namespace)
                yield from self._catch_up(feed, namespace, handle)
            elif feed:
                self._departed[namespace] = self._feeds.pop(namespace)
                yield from feed.leave(partial(handle, feed), self._tenants.namespaces.version)

    def _catch_up(
        self, feed: MemberFeed, namespace: str, handle: Callable[[MemberFeed, Update], Iterable[None]]
    ) -> Iterator[None]:
        feed.has_left = False
        yield from feed.catch_up(partial(handle, feed))
        if feed.subscription is None:
            self._detached.add(namespace)

    def _belongs(self, namespace: str, is_inside: bool) -> bool:
        """Only its labels or its deletion take a namespace out, and never an informer's trouble alone."""
        selection, members = self._selection, self._members
        if namespace in selection.named or (members and namespace in members.entered):
            return True
        return is_inside and self._tenants.namespaces.matches(selection.selector, namespace)

    def _outsider(self, namespace: str) -> MemberFeed:
        if (feed := self._departed.get(namespace)) is None:
            scope = self._selection.config.scope_in(self.resource, namespace) or self._selection.scope
            feed = self._departed[namespace] = MemberFeed(self._registry, scope, self._note_news)
            feed.has_left = True
        return feed

    def _note_news(self, feed: MemberFeed) -> None:
        self.note_namespace(feed.scope.selector.namespace)


def _whole_fences(feed: MemberFeed, host: Informer) -> list[Subject]:
    whole = dict.fromkeys([Subject(feed.scope.selector.namespace), Subject("")])
    return list(host.fences.unknown.standing_at(clock.now(), whole))
