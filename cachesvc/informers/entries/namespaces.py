"""The cluster's Namespaces and their labels, from one metadata informer that all selectors share."""

from collections.abc import Callable, Iterable, Iterator

from cachesvc.informers.entries.entry import Entry
from cachesvc.informers.feed import FeedEvent, MemberFeed, serving_informer
from cachesvc.informers.informer import Informer
from cachesvc.informers.registry.registry import Registry
from cachesvc.informers.registry.requests import ScopeRequest
from cachesvc.kube import Resource, Scope, Selector
from cachesvc.kube.wire import parse_envelope

NAMESPACES = Scope(Resource("", "v1", "namespaces"), metadata_only=True)


class Namespaces:
    def __init__(self, registry: Registry, on_news: Callable[[], None]) -> None:
        self._registry = registry
        self._on_news = on_news
        self._requests: set[ScopeRequest] = set()
        self.feed = MemberFeed(registry, NAMESPACES, lambda _: on_news())
        # The highest version that it has seen, which is the cluster's at some time since the start.
        self.version = 0
        self.terminating: set[str] = set()
        # Those of them in which the sidecar has lost its rights, and so will hear of nothing more.
        self.abandoned: set[str] = set()

    @property
    def are_known(self) -> bool:
        """Once true, it stays so in an outage: an error never takes a member away."""
        return self.feed.has_synced

    @property
    def informer(self) -> Informer | None:
        found = self._registry.registered.get(NAMESPACES.id) if self._requests else None
        return found.informer if found else None

    @property
    def has_news(self) -> bool:
        """Its informer has more than `catch_up` has told."""
        if (subscription := self.feed.subscription) and not subscription.ended:
            return not subscription.caught_up
        return bool(self._requests and serving_informer(self._registry, NAMESPACES))

    @property
    def names(self) -> Iterable[str]:
        return self.feed.last_seen

    def matches(self, selector: Selector | None, name: str) -> bool:
        stored = None if name in self.abandoned else self.feed.last_seen.get(name)
        return selector is not None and stored is not None and selector.matches(stored)

    def serve(self, entries: Iterable[Entry]) -> None:
        """Its informer runs for as long as one of them has a selector."""
        requests = {
            ScopeRequest(
                NAMESPACES,
                each.source,
                each.holder,
                required=each.is_required,
                may_be_forwarded=False,
                member_of=each.id,
            )
            for each in entries
            if each.selector is not None
        }
        if requests != self._requests:
            if not requests:
                self.feed.detach()
                self.terminating, self.abandoned = set(), set()
                self.feed = MemberFeed(self._registry, NAMESPACES, lambda _: self._on_news())
            before, self._requests = self._requests, requests
            self._registry.update(requests - before, before - requests)

    def catch_up(self, on_change: Callable[[str], None]) -> Iterator[None]:
        def handle(update: FeedEvent) -> Iterable[None]:
            name, old, new = update[:3]
            is_same = old and new and old.uid == new.uid
            if not is_same:
                self.terminating.discard(name)
                self.abandoned.discard(name)
            if new and parse_envelope(new.body()).metadata.deletion_timestamp:
                self.terminating.add(name)
            if name in self.terminating or not (old and new and is_same and old.labels == new.labels):
                on_change(name)
            return ()

        if self._requests:
            yield from self.feed.catch_up(handle)
            if self.feed.subscription:
                self.version = self.feed.subscription.version
