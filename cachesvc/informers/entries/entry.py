"""An entry: a resource that someone wants cached, and the scopes that it requests."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property

from cachesvc.config.queues import SourceConfig
from cachesvc.config.schema import ResourceConfig
from cachesvc.informers.registry.requests import ScopeRequest, Source
from cachesvc.kube import Resource, Scope, Selector
from cachesvc.kube.labels import parse_labels

NAMESPACES = Scope(Resource("", "v1", "namespaces"), metadata_only=True)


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
        request, requests = replace(self._request, required=self.is_required, member_of=""), []
        if self.source is Source.FILE or not self.config.has_members:
            requests += [replace(request, scope=scope) for scope in self.named.values()]
        if self.selector is not None:
            request = ScopeRequest(NAMESPACES, self.source, self.holder, required=self.is_required)
            requests.append(replace(request, may_be_forwarded=False, member_of=self.id))
        return requests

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
