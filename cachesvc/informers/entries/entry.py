"""An entry's set of namespaces, and how each of them stands."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property

from cachesvc import clock
from cachesvc.config.queues import SourceConfig
from cachesvc.config.schema import ResourceConfig
from cachesvc.informers.registry.requests import ScopeRequest, Source
from cachesvc.kube import Resource, Scope, Selector
from cachesvc.kube.labels import parse_labels

# Each costs a watch for each entry, and a look whenever an entry changes.
MOST_MEMBERS = 10_000


@dataclass(frozen=True)
class Entry:
    """One entry, as its holder gave it and as its resource's name resolved."""

    config: ResourceConfig = field(compare=False)
    resource: Resource
    source: Source
    holder: str = ""
    _text: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_text", repr(self.config))

    @cached_property
    def id(self) -> str:
        """Equal for entries that have the same objects, from the same namespaces."""
        entry = self.config
        parts = [
            self.scope.id,
            sorted(self.named),
            entry.namespace_selector,
            entry.shard_selector,
            entry.merges,
        ]
        return f"{self.resource.plural}-{hashlib.sha256(repr(parts).encode()).hexdigest()[:10]}"

    @cached_property
    def scope(self) -> Scope:
        """What it holds of each member. A range of namespaces only chooses the members."""
        scope = self.config.scope_in(self.resource, "")
        assert scope
        by_namespace = scope.selector.shard and scope.selector.shard.by_namespace
        return replace(scope, selector=scope.selector._replace(shard=None)) if by_namespace else scope

    @cached_property
    def named(self) -> dict[str, Scope]:
        """The members that need no label. An entry for the whole cluster has one, with an empty name."""
        return {scope.selector.namespace: scope for scope in self.config.scopes(self.resource)}

    @cached_property
    def selector(self) -> Selector | None:
        """For Namespaces."""
        text = self.config.namespace_selector
        return None if text is None else Selector(labels=parse_labels(text))

    @property
    def is_required(self) -> bool:
        return self.source is Source.FILE and not self.config.optional

    def want_in(self, namespace: str) -> ScopeRequest | None:
        """None if its range of namespaces leaves that one out."""
        scope = self.config.scope_in(self.resource, namespace)
        return replace(self._want, scope=scope) if scope else None

    @cached_property
    def _want(self) -> ScopeRequest:
        entry = self.config
        return ScopeRequest(
            self.scope,
            self.source,
            self.holder,
            frozenset(entry.indexes),
            trusts_absence=entry.not_found == "trust",
            may_be_forwarded=not (isinstance(entry, SourceConfig) or entry.merges),
            selection=self.id,
            is_counted=False,
            plain_reads=entry.plain_reads,
            unchanged_writes=entry.unchanged_writes,
        )


class Members:
    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        # Those that have an informer, or share one.
        self.wants: dict[str, ScopeRequest] = {}
        # Those of them that views and queues show.
        self.entered: set[str] = set()
        # Those of the others that a merged view began with, until a refusal there has proved to last.
        self.first: set[str] = set()
        # Selected, but past the limit. They have no informer.
        self.excess: set[str] = set()
        # Until its first members have entered, or have been waited for long enough.
        self.is_starting = True
        self.began = clock.now()
        # Its entry is gone, and it keeps its members only until their other entries have taken them over.
        self.is_retired = False

    def includes(self, namespace: str) -> bool:
        return namespace in self.wants or namespace in self.excess

    @property
    def waiting(self) -> set[str]:
        return self.wants.keys() - self.entered if len(self.wants) > len(self.entered) else set()

    @property
    def error(self) -> str | None:
        if not self.excess:
            return None
        count = f"{len(self.wants) + len(self.excess):,} namespaces, and the limit is {MOST_MEMBERS:,}"
        return f"the entry selects {count}; narrow namespaceSelector, or divide them by shardSelector"

    def add(self, namespace: str) -> ScopeRequest | None:
        """Returns its new want, if it gets one."""
        if (want := self.entry.want_in(namespace)) is None:
            return None
        if len(self.wants) >= MOST_MEMBERS:
            self.excess.add(namespace)
            return None
        self.excess.discard(namespace)
        self.wants[namespace] = want
        if self.is_starting and self.entry.config.merges:
            self.first.add(namespace)
        return want

    def remove(self, namespace: str) -> ScopeRequest | None:
        for each in (self.entered, self.first, self.excess):
            each.discard(namespace)
        return self.wants.pop(namespace, None)
