"""The cluster's Namespaces, and how each stands in an entry. No I/O."""

from collections.abc import Callable, Iterator

from cachesvc import clock
from cachesvc.informers.entries.entry import NAMESPACES, Entry
from cachesvc.informers.feed import FeedEvent, MemberFeed, serving_informer
from cachesvc.informers.informer import Informer
from cachesvc.informers.registry.registry import Registry
from cachesvc.informers.registry.requests import ScopeRequest
from cachesvc.kube import Selector
from cachesvc.kube.wire import parse_envelope

# Each costs a watch for each entry, and a look whenever an entry changes.
MOST_MEMBERS = 10_000
# At most this much of the wait for first members passes before one has entered, or an outage would use it up.
_FIRST_ENTRY_ALLOWANCE = 5.0


class Namespaces:
    """Their labels, from one metadata informer that all selectors share."""

    def __init__(self, registry: Registry, on_news: Callable[[MemberFeed], None]) -> None:
        self.feed = MemberFeed(registry, NAMESPACES, on_news)
        # The highest version that it has seen, which is the cluster's at some time since the start.
        self.version = 0
        self.terminating: set[str] = set()
        # Those of them in which the sidecar has lost its rights, and so will hear of nothing more.
        self.abandoned: set[str] = set()
        self._registry, self._on_news = registry, on_news
        self._are_needed = False

    @property
    def are_known(self) -> bool:
        """Once true, it stays so in an outage: an error never takes a member away."""
        return self.feed.has_synced

    @property
    def informer(self) -> Informer | None:
        found = self._registry.registered.get(NAMESPACES.id) if self._are_needed else None
        return found.informer if found else None

    @property
    def has_news(self) -> bool:
        """Its informer has more than `catch_up` has told."""
        if (subscription := self.feed.subscription) and not subscription.ended:
            return not subscription.caught_up
        return bool(self._are_needed and serving_informer(self._registry, NAMESPACES))

    def matches(self, selector: Selector | None, name: str) -> bool:
        stored = None if name in self.abandoned else self.feed.last_seen.get(name)
        return selector is not None and stored is not None and selector.matches(stored)

    def follow(self, are_needed: bool) -> None:
        if self._are_needed and not are_needed:
            self.feed.detach()
            self.feed = MemberFeed(self._registry, NAMESPACES, self._on_news)
            self.terminating, self.abandoned = set(), set()
        self._are_needed = are_needed

    def catch_up(self) -> Iterator[str | None]:
        """At each step, the name of one that may now be selected otherwise, or None."""
        for event in self.feed.catch_up() if self._are_needed else ():
            yield event.key if event and self._apply(event) else None
        if self.feed.subscription:
            self.version = self.feed.subscription.version

    def _apply(self, event: FeedEvent) -> bool:
        name, old, new = event[:3]
        is_same = old and new and old.uid == new.uid
        if not is_same:
            self.terminating.discard(name)
            self.abandoned.discard(name)
        if new and parse_envelope(new.body()).metadata.deletion_timestamp:
            self.terminating.add(name)
        return name in self.terminating or not (old and new and is_same and old.labels == new.labels)


class Members:
    """How each namespace of an entry stands."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        # Those that have an informer, or share one.
        self.requests: dict[str, ScopeRequest] = {}
        # Those of them that views and queues show, and the others.
        self.entered: set[str] = set()
        self.waiting: set[str] = set()
        # Those of the waiting that a merged view began with, until a refusal there has proved to last.
        self.first: set[str] = set()
        # Selected, but past the limit. They have no informer.
        self.excess: set[str] = set()
        # Until its first members have entered, or have been waited for long enough.
        self.is_starting = True
        self.began = clock.now()
        # Its entry is gone, and it keeps its members only until their other entries have taken them over.
        self.is_retired = False

    def includes(self, namespace: str) -> bool:
        return namespace in self.requests or namespace in self.excess

    @property
    def error(self) -> str | None:
        if not self.excess:
            return None
        count = f"{len(self.requests) + len(self.excess):,} namespaces, and the limit is {MOST_MEMBERS:,}"
        return f"the entry selects {count}; narrow namespaceSelector, or divide them by shardSelector"

    def add(self, namespace: str) -> ScopeRequest | None:
        """Returns its new request, if it gets one."""
        if (request := self.entry.request_in(namespace)) is None:
            return None
        if len(self.requests) >= MOST_MEMBERS:
            self.excess.add(namespace)
            return None
        self.excess.discard(namespace)
        self.requests[namespace] = request
        self.waiting.add(namespace)
        if self.is_starting and self.entry.config.merges:
            self.first.add(namespace)
        return request

    def enter(self, namespace: str) -> None:
        if self.is_starting and not self.entered:
            self.began = max(self.began, clock.now() - _FIRST_ENTRY_ALLOWANCE)
        self.entered.add(namespace)
        self.waiting.discard(namespace)
        self.first.discard(namespace)

    def remove(self, namespace: str) -> ScopeRequest | None:
        for each in (self.entered, self.waiting, self.first, self.excess):
            each.discard(namespace)
        return self.requests.pop(namespace, None)
