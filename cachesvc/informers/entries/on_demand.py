"""Starts informers for the reads that `onDemand` allows, and stops them when they fall idle.

Under `defaults` that select or merge namespaces, a read of a namespaced resource starts a whole entry.
"""

import asyncio
import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from cachesvc import clock
from cachesvc.config.schema import ResourceConfig
from cachesvc.informers.entries.entry import Entry, Members
from cachesvc.informers.entries.tenants import Tenants
from cachesvc.informers.informer import State
from cachesvc.informers.registry.registry import Registry
from cachesvc.informers.registry.requests import Registration, ScopeRequest, Source
from cachesvc.kube import Form, MalformedError, Read, Scope, Selector, Verb
from cachesvc.kube.resources import DNS_LABEL, DNS_SUBDOMAIN, Resource
from cachesvc.upstream.discovery import Discovery, check_cacheable
from cachesvc.upstream.errors import UnreachableError, UpstreamError

log = logging.getLogger(__name__)

_IDLE_SECONDS = 600.0
_SWEEP_INTERVAL = 5.0
DISCOVERY_TIMEOUT = 2.0
_MOST_POSTPONED = 128
# Caching all Secrets is a risk, and a cached Lease elects two leaders.
_ONLY_BY_NAME = ("secrets", "leases.coordination.k8s.io")


def is_allowed(resource: Resource, patterns: Iterable[str]) -> bool:
    name = resource.group_resource
    return any(name == each if name in _ONLY_BY_NAME else fnmatchcase(name, each) for each in patterns)


class OnDemand:
    def __init__(self, registry: Registry, discovery: Discovery, tenants: Tenants) -> None:
        self._registry = registry
        self._discovery = discovery
        self._tenants = tenants
        self._needed_at: dict[Scope, float] = {}
        # The whole entries, and when their resources were last read.
        self._selections: list[Entry] = []
        self._read_at: dict[Resource, float] = {}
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
        if self._read_at:
            self.note_use(read.target.resource)

    def note_use(self, resource: Resource) -> None:
        if resource in self._read_at:
            self._read_at[resource] = clock.now()

    def note_namespaced(self, resource: Resource) -> None:
        """An informer from when the resource was cluster-scoped would hold more than `defaults` allow."""
        self._namespaced_at[resource] = clock.now()
        if not self._registry.config.defaults.is_cluster_wide:
            self._declined = {each for each in self._declined if each.resource != resource}
            for scope in [each for each in self._needed_at if each.resource == resource]:
                if not scope.selector.namespace:
                    self.stop(scope)

    def would_merge(self, resource: Resource) -> bool:
        """True if a read of all namespaces would start a merged view, should the resource be namespaced."""
        config = self._registry.config
        return (
            config.defaults.merges
            and is_allowed(resource, config.on_demand)
            and _is_well_formed(Scope(resource))
        )

    def has_started(self, scope: Scope) -> bool:
        return scope in self._needed_at

    async def start_for(self, read: Read) -> None:
        config, resource, namespace = self._registry.config, read.target.resource, read.target.namespace
        if not is_allowed(resource, config.on_demand):
            return
        need = Scope(resource, Selector(namespace), metadata_only=_needs_only_metadata(read.scope))
        if need in self._declined or not (_is_well_formed(need) and self._may_help(read, need)):
            return
        is_namespaced = await self._is_namespaced(read, need)
        # A name without a namespace is a malformed read, not a wish to cache the whole cluster.
        if is_namespaced is None or (is_namespaced and read.target.name and not namespace):
            return
        if is_namespaced and self._registry.config.defaults.has_members:
            self._start_entry(read, need)
        else:
            self._start_scope(read, need, is_namespaced)

    def stop(self, scope: Scope) -> None:
        if self._needed_at.pop(scope, None) is not None:
            self._registry.update(remove=[ScopeRequest(scope, Source.ON_DEMAND)])

    def stop_entry(self, selection_id: str) -> None:
        self._selections = [each for each in self._selections if each.id != selection_id]
        self._read_at = {each.resource: self._read_at[each.resource] for each in self._selections}
        self._tenants.replace(Source.ON_DEMAND, self._selections)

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
        self._sweep_entries(now)
        if not self._needed_at:
            return
        needs, self._recent = [read.scope for read in self._recent.values()], {}
        for contents in {self._registry.registered[scope.id].informer.contents for scope in self._needed_at}:
            needs += [each.scope for each in contents.broadcaster.subscriptions] if contents else []
        by_place: dict[tuple[Resource, str], list[Registration]] = defaultdict(list)
        for each in self._registry.registered.values():
            by_place[each.scope.resource, each.scope.selector.namespace].append(each)
        for need in needs:
            nearby = [*by_place[need.resource, need.selector.namespace], *by_place[need.resource, ""]]
            self._credit(need, nearby, now)
            yield
        for scope in list(self._needed_at):
            allowed = is_allowed(scope.resource, self._registry.config.on_demand)
            if now - self._needed_at.get(scope, now) > _IDLE_SECONDS or not allowed:
                log.info("%s is no longer in demand", scope)
                self.stop(scope)
            yield

    def _may_help(self, read: Read, need: Scope) -> bool:
        """Discovery is not asked if `defaults` rules the read out whatever the answer."""
        if self._registry.config.defaults.has_members:
            return True
        if need.id in self._registry.registered or not self._registry.has_room_for([need]):
            return False
        is_namespaced = need.selector.namespace or self._was_namespaced(need.resource, _IDLE_SECONDS)
        possible = (True,) if is_namespaced else (True, False)
        if not (may_help := any(self._within_defaults(read, need, each) for each in possible)):
            self._declined.add(need)
        return may_help

    def _was_namespaced(self, resource: Resource, within: float) -> bool:
        return clock.now() - self._namespaced_at.get(resource, -math.inf) < within

    async def _is_namespaced(self, read: Read, need: Scope) -> bool | None:
        """None if it cannot be cached, or discovery did not say."""
        if self._was_namespaced(need.resource, _SWEEP_INTERVAL):
            return True
        try:
            async with asyncio.timeout(DISCOVERY_TIMEOUT):
                info = await self._discovery.describe(need.resource)
            check_cacheable(info, need.selector.namespace)
        except (UpstreamError, MalformedError, TimeoutError) as error:
            self._declined.add(need)
            is_unanswered = isinstance(error, UnreachableError | TimeoutError)
            if is_unanswered and read.verb is Verb.WATCH and len(self._postponed) < _MOST_POSTPONED:
                self._postponed[need] = read
            return None
        if info.namespaced:
            self._namespaced_at[need.resource] = clock.now()
        return info.namespaced

    def _entry_for(self, need: Scope) -> ResourceConfig | None:
        keys = {"resource": str(need.resource), "metadataOnly": need.metadata_only}
        try:
            return ResourceConfig.model_validate(keys).with_defaults(self._registry.config.defaults)
        except ValueError:  # The path names nothing that could be configured.
            return None

    def _within_defaults(self, read: Read, need: Scope, namespaced: bool) -> Scope | None:
        """None if no informer that `defaults` allows could answer the read."""
        if (entry := self._entry_for(need)) is None:
            return None
        entry, namespace = entry.for_resource(namespaced), need.selector.namespace
        scope = entry.scope_in(need.resource, namespace)
        if scope is None or (entry.namespaces and namespace not in entry.namespaces):
            return None
        return scope if read.verb is Verb.GET or scope.selector.covers(read.selector) else None

    def _start_scope(self, read: Read, need: Scope, namespaced: bool) -> None:
        scope = self._within_defaults(read, need, namespaced)
        if scope is None or scope.id in self._registry.registered or not self._registry.has_room_for([scope]):
            self._declined.add(need)
        else:
            log.info("a read starts %s on demand", scope)
            self._needed_at[scope] = clock.now()
            self._registry.update(add=[ScopeRequest(scope, Source.ON_DEMAND)])

    def _start_entry(self, read: Read, need: Scope) -> None:
        if (entry := self._entry_for(need)) is None:
            return
        selection, namespaces = Entry(entry, need.resource, Source.ON_DEMAND), self._tenants.namespaces
        helps = entry.merges
        if namespace := read.target.namespace:
            is_unknown = selection.selector is not None and not namespaces.are_known
            helps = (
                is_unknown
                or namespace in selection.named
                or namespaces.matches(selection.selector, namespace)
            )
        if helps and not any(each.scope.covers(selection.scope) for each in self._selections):
            log.info("a read starts %s on demand, in each member namespace", selection.scope)
            self._selections.append(selection)
            self._read_at[need.resource] = clock.now()
            self._tenants.replace(Source.ON_DEMAND, self._selections)

    def _sweep_entries(self, now: float) -> None:
        for selection in self._selections:
            if self._has_watchers(self._tenants.entries[selection]):
                self.note_use(selection.resource)
        for selection in self._selections:
            resource, wants = selection.resource, self._tenants.entries[selection].wants.values()
            # Its CRD may come back cluster-scoped.
            healths = (self._tenants.health_of(want.scope) for want in wants)
            is_gone = any(each.state is State.MISSING and each.lasting_refusal for each in healths)
            is_idle = now - self._read_at.get(resource, now) > _IDLE_SECONDS
            if is_gone or is_idle or not is_allowed(resource, self._registry.config.on_demand):
                log.info("%s is no longer in demand", resource)
                self.stop_entry(selection.id)

    def _has_watchers(self, members: Members) -> bool:
        """Of one member's namespace. A merged view has a subscription of its own to each."""
        own = members.entry.config.merges
        found = (self._registry.registered[want.scope.id] for want in members.wants.values())
        replicas = (each.informer.contents for each in found if not each.is_shared)
        return any(each and len(each.broadcaster.subscriptions) > own for each in replicas)

    def _selector_needed(self, scope: Scope) -> Selector:
        """A GET names no shard, and keeps alive the informer that it started."""
        return scope.selector._replace(shard=None) if scope in self._needed_at else scope.selector

    def _credit(self, need: Scope, registered: list[Registration], now: float) -> None:
        """Only the narrowest scope that a read needs stays, even while a wider one does the serving."""
        covering = [
            each
            for each in registered
            if self._selector_needed(each.scope).covers(need.selector)
            and each.scope.metadata_only <= _needs_only_metadata(need)
        ]

        def preference(each: Registration) -> tuple[bool, ...]:
            scope, refused = each.scope, each.informer.health.refused
            return refused, scope in self._needed_at, not scope.selector.namespace, not scope.metadata_only

        if covering and (needed := min(covering, key=preference).scope) in self._needed_at:
            self._needed_at[needed] = now


def _needs_only_metadata(need: Scope) -> bool:
    return need.metadata_only and all(term.path.startswith("metadata.") for term in need.selector.fields)


def _is_well_formed(scope: Scope) -> bool:
    group, version, plural = scope.resource
    labels = (version, plural, scope.selector.namespace or "all")
    return all(len(each) <= 63 and DNS_LABEL.fullmatch(each) for each in labels) and (
        not group or (len(group) <= 253 and bool(DNS_SUBDOMAIN.fullmatch(group)))
    )
