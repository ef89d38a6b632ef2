"""An entry: a resource that someone wants cached, and the namespaces that are its members."""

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
# At most this much of the wait for first members passes before one has entered, or an outage would use it up.
_FIRST_ENTRY_ALLOWANCE = 5.0


@dataclass(frozen=True)
class Entry:
    """As its holder gave it, and as its resource's name has resolved."""

    given: ResourceConfig = field(compare=False)
    resource: Resource
    source: Source
    holder: str = ""
    namespaced: bool = field(default=True, compare=False)
    # The id that its holder was told, if it has got another because its name resolved only later.
    first_id: str = field(default="", compare=False)
    _text: tuple[str, str] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_text", (repr(self.given), repr(self.config)))

    @cached_property
    def config(self) -> ResourceConfig:
        """Without the defaults that pass its resource by."""
        return self.given.for_resource(self.namespaced)

    @cached_property
    def id(self) -> str:
        """Equal for entries with the same objects and members. With one fixed member, its informer's."""
        config = self.config
        if not config.has_members and len(self.named) == 1:
            return next(iter(self.named.values())).id
        members = [sorted(self.named), config.namespace_selector, config.shard_selector, config.merges]
        digest = hashlib.sha256(repr([self.scope.id, *members]).encode())
        return f"{self.resource.plural}-{digest.hexdigest()[:10]}"

    @cached_property
    def scope(self) -> Scope:
        """What it holds of each member. A range of namespaces only chooses the members."""
        scope = self.config.scope_in(self.resource, "")
        assert scope
        by_namespace = scope.selector.shard and scope.selector.shard.by_namespace
        return replace(scope, selector=scope.selector._replace(shard=None)) if by_namespace else scope

    @cached_property
    def named(self) -> dict[str, Scope]:
        """Its fixed members. An entry for the whole cluster has one, with an empty name."""
        return {scope.selector.namespace: scope for scope in self.config.scopes(self.resource)}

    @cached_property
    def selector(self) -> Selector | None:
        """For Namespaces."""
        text = self.config.namespace_selector
        return None if text is None else Selector(labels=parse_labels(text))

    @property
    def is_required(self) -> bool:
        return self.source is Source.FILE and not self.config.optional

    @cached_property
    def fixed_requests(self) -> list[ScopeRequest]:
        """Those that stand whatever the Namespaces do. Readiness waits for a file's."""
        stands_alone = self.source is Source.FILE or not self.config.has_members
        request = replace(self._request, required=self.is_required, member_of="")
        return [replace(request, scope=scope) for scope in self.named.values() if stands_alone]

    def request_in(self, namespace: str) -> ScopeRequest | None:
        """None if its range of namespaces leaves that one out."""
        scope = self.config.scope_in(self.resource, namespace)
        return replace(self._request, scope=scope) if scope else None

    @cached_property
    def _request(self) -> ScopeRequest:
        config, follows_defaults = self.config, self.source is Source.ON_DEMAND
        return ScopeRequest(
            self.scope,
            self.source,
            self.holder,
            frozenset(config.indexes),
            trusts_absence=config.not_found == "trust",
            may_be_forwarded=not (isinstance(config, SourceConfig) or config.merges),
            member_of=self.id,
            is_counted=not config.has_members,
            plain_reads=None if follows_defaults else config.plain_reads,
            unchanged_writes=None if follows_defaults else config.unchanged_writes,
        )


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
