"""What clients have read and written since the start, in bounded memory. Suggestions are made from it."""

import copy
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from cachesvc import clock
from cachesvc.kube import Form, Read, Resource, Selector, Verb
from cachesvc.kube.paths import Target
from cachesvc.server.stats.misses import LONGEST_TEXT

# Stands for the namespaces of a resource beyond the first MOST_NAMESPACES.
OTHER_NAMESPACES = "*"
MOST_NAMESPACES = 200
MOST_SELECTORS = 8
MOST_NAMES = 20

_MOST_RESOURCES = 500
# Made-up resources must leave room for real ones.
_MOST_UNPROVEN = 200
# Usages, and their selectors and names, in all.
_MOST_ITEMS = 10_000


class Listing(NamedTuple):
    """A LIST or WATCH, without its namespace."""

    selector: Selector
    needs_whole_objects: bool
    # Terms were dropped to save room, so no client may have asked for this much.
    is_widened: bool = False

    def merged_with(self, other: "Listing") -> "Listing":
        shared = shared_terms(self.selector, other.selector)
        is_whole = any(it.needs_whole_objects or needs_body(it.selector, shared) for it in (self, other))
        was_asked = any(it.selector == shared and not it.is_widened for it in (self, other))
        return Listing(shared, is_whole, is_widened=not was_asked or is_whole != self.needs_whole_objects)


@dataclass(slots=True)
class Usage:
    """The reads of one resource in one namespace."""

    # Each LIST and WATCH is covered by one of these.
    listings: list[Listing] = field(default_factory=list)
    # The first that were read by a GET.
    names: set[str] = field(default_factory=set)
    # False before the first GET, and once a name has found no room.
    takes_names: bool = False
    has_more_names: bool = False
    gets_whole_objects: bool = False
    has_list: bool = False
    has_watch: bool = False
    # Those that an informer answered, or would have. It asks the apiserver about an absent object too.
    cacheable_reads: int = 0
    # Kept apart: the plain reads of programs that watch the resource. Only `plainReads: cached` serves them.
    watched: "Usage | None" = None

    def copy(self) -> "Usage":
        watched = self.watched and self.watched.copy()
        return replace(self, listings=self.listings.copy(), names=self.names.copy(), watched=watched)


class Traffic:
    def __init__(self) -> None:
        # By namespace, which is empty for all of them and for a cluster-scoped resource.
        self.usages: dict[Resource, dict[str, Usage]] = {}
        self.is_incomplete = False
        # Those that need allowWrites.
        self.writes = 0
        self.first_write = ""
        # Those that were sent, and that `unchangedWrites: skip` would have answered.
        self.unchanged_writes: Counter[Resource] = Counter()
        self.began = clock.now()
        self._room = _MOST_ITEMS

    async def snapshot(self) -> "Traffic":
        snapshot, turn = copy.copy(self), clock.Turn()
        snapshot.usages, snapshot.unchanged_writes = {}, self.unchanged_writes.copy()
        for resource, usages in list(self.usages.items()):
            snapshot.usages[resource] = {namespace: usage.copy() for namespace, usage in usages.items()}
            if turn.is_over():
                await turn.yield_to_loop()
        return snapshot

    def note(self, read: Read, exists: bool, is_watched: bool = False) -> Usage:
        usage = self._usage_of(read.target, exists)
        if is_watched:
            usage.watched = usage.watched or Usage()
            usage = usage.watched
        is_whole = read.form is not Form.METADATA
        if read.verb is Verb.GET:
            usage.gets_whole_objects |= is_whole
            self.note_name(usage, read)
        else:
            usage.has_list |= read.verb is Verb.LIST
            usage.has_watch |= read.verb is Verb.WATCH
            listing = Listing(read.selector._replace(namespace=""), is_whole)
            self._note_listing(usage, listing if is_short(read) else _without_long_terms(listing))
        return usage

    def note_name(self, usage: Usage, read: Read) -> None:
        name = read.target.name
        if read.verb is Verb.GET and name not in usage.names and not usage.has_more_names:
            usage.takes_names = len(usage.names) < MOST_NAMES and len(name) <= LONGEST_TEXT and self._take()
            usage.has_more_names = not usage.takes_names
            if usage.takes_names:
                usage.names.add(name)

    def note_write(self, method: str, path: str) -> None:
        self.writes += 1
        self.first_write = self.first_write or f"{method} {path}"[:LONGEST_TEXT]

    def _usage_of(self, target: Target, exists: bool) -> Usage:
        """One that is kept nowhere, if there is no room."""
        resource, namespace = target.resource, target.namespace
        by_namespace = self.usages.get(resource)
        if by_namespace and namespace in by_namespace:
            return by_namespace[namespace]
        if sum(map(len, resource)) + len(namespace) > LONGEST_TEXT or namespace == OTHER_NAMESPACES:
            return Usage()  # No such thing exists.
        if by_namespace is None:
            if len(self.usages) >= (_MOST_RESOURCES if exists else _MOST_UNPROVEN):
                self.is_incomplete = True
                return Usage()
            by_namespace = self.usages[resource] = {}
        elif namespace and (len(by_namespace) >= MOST_NAMESPACES or not self._take()):
            namespace = OTHER_NAMESPACES
        return by_namespace.setdefault(namespace, Usage())

    def _note_listing(self, usage: Usage, listing: Listing) -> None:
        kept = usage.listings
        if listing in kept:
            return
        if not kept or (len(kept) < MOST_SELECTORS and self._take()):
            kept.append(listing)
            return

        def likeness(other: Listing) -> tuple[bool, int]:
            shared = shared_terms(other.selector, listing.selector)
            same_form = other.needs_whole_objects == listing.needs_whole_objects
            return same_form, len(shared.labels) + len(shared.fields) or -other.selector.filtered

        nearest = max(kept, key=likeness)
        kept[kept.index(nearest)] = nearest.merged_with(listing)

    def _take(self) -> bool:
        self._room -= 1
        return self._room >= 0


def shared_terms(one: Selector, other: Selector) -> Selector:
    """Covers both, namespaces aside."""
    labels = tuple(each for each in one.labels if each in other.labels)
    fields = tuple(each for each in one.fields if each in other.fields)
    return Selector("", labels, fields, one.shard if one.shard == other.shard else None)


def needs_body(read: Selector, held: Selector) -> bool:
    """True if metadata is not enough to pick the objects of `read` from those of `held`."""
    return any(not term.path.startswith("metadata.") for term in read.within(held).fields)


def is_short(read: Read) -> bool:
    """Otherwise a client could pin megabytes in what is remembered of it."""
    params = read.query.params
    length = sum(len(params.get(name, "")) for name in ("labelSelector", "fieldSelector", "shardSelector"))
    return length + len(read.target.namespace) + len(read.target.name) <= LONGEST_TEXT


def _without_long_terms(listing: Listing) -> Listing:
    labels = tuple(each for each in listing.selector.labels[:4] if len(str(each)) <= LONGEST_TEXT // 4)
    fields = tuple(each for each in listing.selector.fields[:4] if len(str(each)) <= LONGEST_TEXT // 4)
    return listing.merged_with(listing._replace(selector=Selector("", labels, fields), is_widened=True))
