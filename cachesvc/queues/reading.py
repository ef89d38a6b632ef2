"""Reads what a claim shows: an object and its children, each behind its fences."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from cachesvc.config.queues import QueueConfig
from cachesvc.informers.cache import Feeds, FencedList, FencedRead, Found, MemberFeed
from cachesvc.kube import Resource, Selector
from cachesvc.kube.fields import OWNER, Term
from cachesvc.queues.deletions import Deletions
from cachesvc.queues.targets import is_controlled_by

# A key that was blocked must also pass the fences that were raised meanwhile. But only this often, or a
# stream of writes to its object would starve it.
_MOST_FRESH_STARTS = 3


class ChildSource:
    """One item of a queue's `children`, as it runs."""

    def __init__(self, feeds: Feeds, is_optional: bool) -> None:
        self.feeds = feeds
        self.kind, self.is_namespaced = "", True
        self._is_optional = is_optional

    @property
    def resource(self) -> Resource:
        return self.feeds.resource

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
        self, key: str, config: QueueConfig, feeds: Feeds, sources: Sequence[ChildSource], gone: Deletions
    ) -> None:
        self._own = feeds.read(key)
        self.key, self.feed, self.uid = key, self._own.feed, ""
        self._config = config
        self._feeds = feeds
        self._sources = sources
        self._gone = gone
        self._lists: dict[MemberFeed, FencedList] = {}
        self._held_by: FencedRead | FencedList | None = None
        self._fresh_starts = 0
        # As of the last attempt.
        self._listed: list[tuple[ChildSource, list[Found]]] = []

    @property
    def waits_for(self) -> str:
        """Why its last attempt failed, in words."""
        if self._held_by is None:
            return "the children's sources to load its namespace"
        if (feed := self._held_by.feed).is_readable:
            return f"the watch of {feed.scope} to catch up with an earlier write or read"
        return f"the informer of {feed.scope} to sync"

    def begin_again(self) -> None:
        self._fresh_starts += 1
        if self._fresh_starts <= _MOST_FRESH_STARTS:
            self._own.begin_again()
            for read in self._lists.values():
                read.begin_again()

    def attempt(self) -> Found | None:
        """None if it must wait."""
        if (found := self._own.attempt()) is None:
            self._held_by = self._own
            return None
        last = found if found.stored else self._feeds.last_told(self.key)
        if (uid := last.stored.uid if last and last.stored else self._gone.uid_of(self.key)) != self.uid:
            self.uid, self._lists = uid, {}
        return found if not self._sources or self._list_children() else None

    async def wait(self, timeout: float) -> bool:
        """True if `attempt` would succeed now. It may give up early, when one of several waits is over."""
        await (self._held_by.wait(timeout) if self._held_by else asyncio.sleep(timeout))
        return self.attempt() is not None

    def contents(self, found: Found) -> ClaimContents | None:
        """For what `attempt` has just found. None if the object is gone, and so is its last state."""
        if not found.stored and self.key in self._gone:
            body = self._gone.last_state(self.key)
        elif last := found if found.stored else self._feeds.last_told(self.key):
            body = last.render()
        else:
            return None
        # By uid, as two sources may select one object.
        owned = {
            child.stored.uid: ShownChild(source, child)
            for source, listed in self._listed
            for child in listed
            if child.stored and is_controlled_by(child.stored, self.uid)
        }
        config, gone = self._config, found.stored is None
        children = None if config.children is None else list(owned.values())
        return ClaimContents(self.key, gone, body, children, self._feeds, self._sources, config.finalizer)

    def _list_children(self) -> bool:
        namespace, is_whole = self.key.rpartition("/")[0], True
        self._held_by, self._listed = None, []
        for source in self._sources:
            members = source.members_to_read(namespace)
            is_whole &= members is not None
            # Every list begins now, or each would take on the fences raised while the last one waited.
            for member in members or ():
                if member not in self._lists:
                    selector = Selector(namespace, fields=(Term(OWNER, self.uid),))
                    self._lists[member] = FencedList(member, selector)
                if listed := self._lists[member].attempt():
                    self._listed.append((source, listed))
                elif listed is None:
                    self._held_by, is_whole = self._lists[member], False
        return is_whole
