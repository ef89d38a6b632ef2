"""Starts informers for the reads that `onDemand` allows, and stops them when they fall idle."""

import asyncio
import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from cachesvc import clock
from cachesvc.config.schema import ResourceConfig
from cachesvc.informers.manager.registry import Registry
from cachesvc.informers.manager.wants import Registration, Source, Want
from cachesvc.kube import Form, MalformedError, Read, Scope, Selector, Verb
from cachesvc.kube.resources import DNS_LABEL, DNS_SUBDOMAIN, Resource
from cachesvc.upstream.discovery import Discovery, check_cacheable
from cachesvc.upstream.errors import UnreachableError, UpstreamError

log = logging.getLogger(__name__)

IDLE_SECONDS = 600.0
_SWEEP_INTERVAL = 5.0
DISCOVERY_TIMEOUT = 2.0
_MOST_POSTPONED = 128
# Caching all Secrets is a risk, and a cached Lease elects two leaders.
_ONLY_BY_NAME = ("secrets", "leases.coordination.k8s.io")


def is_allowed(resource: Resource, patterns: Iterable[str]) -> bool:
    name = resource.group_resource
    return any(name == each if name in _ONLY_BY_NAME else fnmatchcase(name, each) for each in patterns)


class OnDemand:
    def __init__(self, registry: Registry, discovery: Discovery) -> None:
        self._registry = registry
        self._discovery = discovery
        self._needed_at: dict[Scope, float] = {}
        # Both are emptied at each sweep. The second spares discovery a request for each hopeless read.
        self._recent: dict[tuple[Resource, str, Form | None], Read] = {}
        self._declined: set[Scope] = set()
        # Watches for which discovery gave no answer. Unlike other reads, they do not soon come again.
        self._postponed: dict[Scope, Read] = {}
        # When discovery last said that a resource is namespaced.
        self._namespaced_at: dict[Resource, float] = {}

    def note(self, read: Read) -> None:
        """For each read that meets an informer."""
        if self._needed_at:
            self._recent[read.target.resource, read.target.namespace, read.form] = read

    def has_started(self, scope: Scope) -> bool:
        return scope in self._needed_at

    async def start_for(self, read: Read) -> None:
        registry, resource, namespace = self._registry, read.target.resource, read.target.namespace
        if not is_allowed(resource, registry.config.on_demand):
            return
        need = Scope(resource, Selector(namespace), metadata_only=needs_only_metadata(read.scope))
        if need.id in registry.registered or need in self._declined:
            return
        if not is_well_formed(need) or not registry.has_room_for([need]):
            return
        # Discovery is not asked if `defaults` rules the read out whatever the answer.
        is_namespaced = namespace or clock.now() - self._namespaced_at.get(resource, -math.inf) < IDLE_SECONDS
        possible = (True,) if is_namespaced else (True, False)
        if not any(self._within_defaults(read, each, need.metadata_only) for each in possible):
            self._declined.add(need)
            return
        try:
            async with asyncio.timeout(DISCOVERY_TIMEOUT):
                info = await self._discovery.describe(resource)
            check_cacheable(info, namespace)
        except (UpstreamError, MalformedError, TimeoutError) as error:
            self._declined.add(need)
            is_unanswered = isinstance(error, UnreachableError | TimeoutError)
            if is_unanswered and read.verb is Verb.WATCH and len(self._postponed) < _MOST_POSTPONED:
                self._postponed[need] = read
            return
        if info.namespaced:
            self._namespaced_at[resource] = clock.now()
        # A name without a namespace is a malformed read, not a wish to cache the whole cluster.
        if info.namespaced and read.target.name and not namespace:
            return
        scope = self._within_defaults(read, info.namespaced, need.metadata_only)
        if scope is None or scope.id in registry.registered:
            self._declined.add(need)
        elif registry.has_room_for([scope]):
            log.info("a read starts %s on demand", scope)
            self._needed_at[scope] = clock.now()
            registry.update(add=[Want(scope, Source.ON_DEMAND)])

    def _within_defaults(self, read: Read, namespaced: bool, metadata_only: bool) -> Scope | None:
        """None if no informer that `defaults` allows could answer the read."""
        keys = {"resource": str(read.target.resource), "metadataOnly": metadata_only}
        try:
            entry = ResourceConfig.model_validate(keys).with_defaults(self._registry.config.defaults)
        except ValueError:  # The path names nothing that could be configured.
            return None
        entry, namespace = entry.for_resource(namespaced), read.target.namespace
        scope = entry.scope_in(read.target.resource, namespace)
        if scope is None or (entry.namespaces and namespace not in entry.namespaces):
            return None
        return scope if read.verb is Verb.GET or scope.selector.covers(read.selector) else None

    def stop(self, scope: Scope) -> None:
        if self._needed_at.pop(scope, None) is not None:
            self._registry.update(remove=[Want(scope, Source.ON_DEMAND)])

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_INTERVAL)
            await clock.run_in_turns(self.sweep(clock.now()))
            await self.start_postponed()

    async def start_postponed(self) -> None:
        reads, self._postponed = self._postponed.values(), {}
        await asyncio.gather(*map(self.start_for, reads))

    def sweep(self, now: float) -> Iterator[None]:
        self._declined.clear()
        if not self._needed_at:
            return
        needs, self._recent = [read.scope for read in self._recent.values()], {}
        for replica in {self._registry.registered[scope.id].informer.replica for scope in self._needed_at}:
            needs += [each.scope for each in replica.broadcaster.subscriptions] if replica else []
        by_place: dict[tuple[Resource, str], list[Registration]] = defaultdict(list)
        for each in self._registry.registered.values():
            by_place[each.scope.resource, each.scope.selector.namespace].append(each)
        for need in needs:
            nearby = [*by_place[need.resource, need.selector.namespace], *by_place[need.resource, ""]]
            self._credit(need, nearby, now)
            yield
        for scope in list(self._needed_at):
            allowed = is_allowed(scope.resource, self._registry.config.on_demand)
            if now - self._needed_at.get(scope, now) > IDLE_SECONDS or not allowed:
                log.info("%s is no longer in demand", scope)
                self.stop(scope)
            yield

    def _selector_needed(self, scope: Scope) -> Selector:
        """A GET names no shard, and keeps alive the informer that it started."""
        return scope.selector._replace(shard=None) if scope in self._needed_at else scope.selector

    def _credit(self, need: Scope, registered: list[Registration], now: float) -> None:
        """Only the narrowest scope that a read needs stays, even while a wider one does the serving."""
        covering = [
            each
            for each in registered
            if self._selector_needed(each.scope).covers(need.selector)
            and each.scope.metadata_only <= needs_only_metadata(need)
        ]

        def preference(each: Registration) -> tuple[bool, ...]:
            scope, refused = each.scope, each.informer.health.refused
            return refused, scope in self._needed_at, not scope.selector.namespace, not scope.metadata_only

        if covering and (needed := min(covering, key=preference).scope) in self._needed_at:
            self._needed_at[needed] = now


def needs_only_metadata(need: Scope) -> bool:
    return need.metadata_only and all(term.path.startswith("metadata.") for term in need.selector.fields)


def is_well_formed(scope: Scope) -> bool:
    group, version, plural = scope.resource
    labels = (version, plural, scope.selector.namespace or "all")
    return all(len(each) <= 63 and DNS_LABEL.fullmatch(each) for each in labels) and (
        not group or (len(group) <= 253 and bool(DNS_SUBDOMAIN.fullmatch(group)))
    )
