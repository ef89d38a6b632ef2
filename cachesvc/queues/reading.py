"""Reads what a claim shows: an object and its children, each behind its fences."""

import asyncio
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cachesvc.informers.cache import Feeds, FencedList, FencedRead, Found, MemberFeed
from cachesvc.kube import Resource, Selector
from cachesvc.kube.fields import OWNER, Term
from cachesvc.queues.targets import is_controlled_by


class ChildSource:
    """One item of a queue's `children`, as it runs."""

    def __init__(self, feeds: Feeds, is_optional: bool) -> None:
        self.feeds = feeds
        self.kind, self.is_namespaced = "", True
        self._is_optional = is_optional

    @property
    def resource(self) -> Resource:
        return self.feeds.resource

    @property
    def can_read(self) -> bool:
        return self._is_optional or self.feeds.is_readable

    def selector_in(self, namespace: str) -> Selector | None:
        return self.feeds.selector_in(namespace)

    def members_to_read(self, namespace: str) -> list[MemberFeed] | None:
        """None if it is too early to tell. An optional source holds no key back."""
        if not self.kind:
            self.learn_kind()
        members = self.feeds.members_for(namespace)
        return [each for each in members or () if each.is_readable] if self._is_optional else members

    def learn_kind(self) -> None:
        """It keeps the last, for claims that end while the informer is in trouble."""
        if schema := self.feeds.schema:
            self.kind, self.is_namespaced = schema.wire_format.kind, schema.namespaced


class ShownChild(NamedTuple):
    source: ChildSource
    found: Found


class ClaimContents(NamedTuple):
    """What a claim's worker was given, and where it came from. A reload does not change it."""

    key: str
    gone: bool
    body: bytes
    # None for a queue without `children`.
    children: Sequence[ShownChild] | None
    own_feeds: Feeds
    sources: Sequence[ChildSource]
    finalizer: str


class ClaimRead:
    def __init__(
        self, own: FencedRead, sources: Sequence[ChildSource], last_uid: Callable[[str], str]
    ) -> None:
        """`last_uid` is asked about a key whose object is gone."""
        self.key, self.feed, self.uid = own.key, own.feed, ""
        self._last_uid = last_uid
        # As of the last attempt that succeeded.
        self.children: list[ShownChild] = []
        self._own = own
        self._sources = sources
        self._lists: dict[MemberFeed, FencedList] = {}
        self._held_by: FencedRead | FencedList | None = None

    @property
    def waits_for(self) -> str:
        """Why its last attempt failed, in words."""
        if self._held_by is None:
            return "the children's sources to load its namespace"
        if (feed := self._held_by.feed).is_readable:
            return f"the watch of {feed.scope} to catch up with an earlier write or read"
        return f"the informer of {feed.scope} to sync"

    def begin_again(self) -> None:
        self._own.begin_again()
        for read in self._lists.values():
            read.begin_again()

    def attempt(self) -> Found | None:
        """None if it must wait."""
        if (found := self._own.attempt()) is None:
            self._held_by = self._own
            return None
        if (uid := found.stored.uid if found.stored else self._last_uid(self.key)) != self.uid:
            self.uid, self._lists = uid, {}
        return found if not self._sources or self._read_children() else None

    async def wait(self, timeout: float) -> bool:
        """True if `attempt` would succeed now. It may give up early, when one of several waits is over."""
        if self.attempt() is None:
            await (self._held_by.wait(timeout) if self._held_by else asyncio.sleep(timeout))
        return self.attempt() is not None

    def _read_children(self) -> bool:
        namespace, self._held_by = self.key.rpartition("/")[0], None
        owned: list[tuple[ChildSource, Found]] = []
        is_whole = True
        for source in self._sources:
            members = source.members_to_read(namespace)
            is_whole &= members is not None
            # Every list begins now, or each would take on the fences raised while the last one waited.
            for read in (self._list_in(member, namespace) for member in members or ()):
                if (listed := read.attempt()) is None:
                    self._held_by, is_whole = read, False
                owned += [(source, found) for found in listed or ()]
        if is_whole:
            # By uid, as two sources may select one object.
            children = {
                found.stored.uid: ShownChild(source, found)
                for source, found in owned
                if found.stored and is_controlled_by(found.stored, self.uid)
            }
            self.children = list(children.values())
        return is_whole

    def _list_in(self, member: MemberFeed, namespace: str) -> FencedList:
        if member not in self._lists:
            selector = Selector(namespace, fields=(Term(OWNER, self.uid),))
            self._lists[member] = FencedList(member, selector)
        return self._lists[member]
