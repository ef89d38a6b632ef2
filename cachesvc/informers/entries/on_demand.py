"""Adds entries for the reads that `onDemand` allows, and removes them when they fall idle."""

import asyncio
import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from cachesvc import clock
from cachesvc.config.schema import ResourceConfig
from cachesvc.informers.entries.entry import Entry
from cachesvc.informers.entries.table import Table
from cachesvc.informers.informer import State
from cachesvc.informers.registry.registry import Registry
from cachesvc.informers.registry.requests import Registration, Source
from cachesvc.kube import Form, MalformedError, Read, Scope, Selector, Verb
from cachesvc.kube.resources import Resource, is_dns_label, is_dns_subdomain
from cachesvc.upstream.discovery import check_cacheable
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
    def __init__(self, registry: Registry, table: Table) -> None:
        self._registry = registry
        self._table = table
        # By id: its entries, and when a read last needed each.
        self._needed_at: dict[str, float] = {}
        # These are emptied at each sweep. The last spares discovery a request for each hopeless read.
        self._recent: dict[tuple[Resource, str, Form | None], Read] = {}
        self._used: set[Resource] = set()
        self._declined: set[Scope] = set()
        # Watches for which discovery gave no answer. Unlike other reads, they do not soon come again.
        self._postponed: dict[Scope, Read] = {}
        # When discovery last said that a resource is namespaced.
        self._namespaced_at: dict[Resource, float] = {}

    def note(self, read: Read) -> None:
        """For each read that meets an informer."""
        if self._needed_at:
            self._recent[read.target.resource, read.target.namespace, read.form] = read

    def note_use(self, resource: Resource) -> None:
        """For each read of a merged view, and now and then while it has watchers."""
        if self._needed_at:
            self._used.add(resource)

    def note_namespaced(self, resource: Resource) -> None:
        """An entry from when the resource was cluster-scoped would hold more than `defaults` allow."""
        self._namespaced_at[resource] = clock.now()
        if not self._registry.config.defaults.is_cluster_wide:
            self._declined = {each for each in self._declined if each.resource != resource}
            alike = (each for each in self._entries if each.resource == resource)
            self._table.update(remove=[each for each in alike if each.config.is_cluster_wide])

    def would_merge(self, resource: Resource) -> bool:
        """True if a read of all namespaces would start a merged view, should the resource be namespaced."""
        config = self._registry.config
        return config.defaults.merges and is_allowed(resource, config.on_demand) and _is_valid(resource, "")

    def has_started(self, scope: Scope) -> bool:
        return any(each.source is Source.ON_DEMAND for each in self._table.with_id(scope.id))

    async def start_for(self, read: Read) -> None:
        resource, namespace = read.target.resource, read.target.namespace
        if not (is_allowed(resource, self._registry.config.on_demand) and _is_valid(resource, namespace)):
            return
        need = Scope(resource, Selector(namespace), metadata_only=_needs_only_metadata(read.scope))
        if need in self._declined or not self._may_help(read, need):
            return
        is_namespaced = await self._is_namespaced(read, need)
        # A name without a namespace is a malformed read, not a wish to cache the whole cluster.
        if is_namespaced is None or (is_namespaced and read.target.name and not namespace):
            return
        if entry := self._entry_for(read, need, is_namespaced):
            log.info("a read starts %s on demand", _described(entry))
            self._needed_at[entry.id] = clock.now()
            self._table.update(add=[entry])

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_INTERVAL)
            await clock.run_in_turns(self._sweep(clock.now()))
            reads, self._postponed = self._postponed.values(), {}
            await asyncio.gather(*map(self.start_for, reads))

    @property
    def _entries(self) -> list[Entry]:
        found = (each for entry_id in self._needed_at for each in self._table.with_id(entry_id))
        return [each for each in found if each.source is Source.ON_DEMAND]

    def _may_help(self, read: Read, need: Scope) -> bool:
        """Discovery is not asked if the read would start nothing whatever the answer."""
        known_for = clock.now() - self._namespaced_at.get(need.resource, -math.inf)
        possible = (True,) if need.selector.namespace or known_for < _IDLE_SECONDS else (True, False)
        # Namespaces come and go, so no verdict on their members may be kept.
        if self._registry.config.defaults.has_members or any(
            self._entry_for(read, need, it) for it in possible
        ):
            return True
        self._declined.add(need)
        return False

    async def _is_namespaced(self, read: Read, need: Scope) -> bool | None:
        """None if it cannot be cached, or discovery did not say."""
        try:
            async with asyncio.timeout(DISCOVERY_TIMEOUT):
                info = await self._registry.shared.discovery.describe(need.resource)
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

    def _entry_for(self, read: Read, need: Scope, namespaced: bool) -> Entry | None:
        """None unless `defaults` allow a new one that could answer the read."""
        keys, namespace = (
            {"resource": str(need.resource), "metadataOnly": need.metadata_only},
            read.target.namespace,
        )
        try:
            config = ResourceConfig.model_validate(keys).with_defaults(self._registry.config.defaults)
        except ValueError:  # The path names nothing that could be configured.
            return None
        config = config.for_resource(namespaced)
        if config.has_members:
            entry = Entry(config, need.resource, Source.ON_DEMAND)
            others = (each.scope for each in self._entries if each.config.has_members)
            is_new = not any(each.covers(entry.scope) for each in others)
            return entry if is_new and self._may_hold(entry, namespace) else None
        if config.namespaces and namespace not in config.namespaces:
            return None
        config = config.model_copy(update={"namespaces": [namespace] if namespace else []})
        entry = Entry(config, need.resource, Source.ON_DEMAND)
        if (scope := entry.named.get(namespace)) is None or scope.id in self._registry.registered:
            return None
        answers = read.verb is Verb.GET or scope.selector.covers(read.selector)
        return entry if answers and self._registry.has_room_for([scope]) else None

    def _may_hold(self, entry: Entry, namespace: str) -> bool:
        if not namespace:
            return entry.config.merges
        namespaces = self._table.tenants.namespaces
        is_unknown = entry.selector is not None and not namespaces.are_known
        return is_unknown or namespace in entry.named or namespaces.matches(entry.selector, namespace)

    def _sweep(self, now: float) -> Iterator[None]:
        reads, used = list(self._recent.values()), self._used
        self._recent, self._used, self._declined = {}, set(), set()
        self._needed_at = {each.id: self._needed_at[each.id] for each in self._entries}
        used.update(read.target.resource for read in reads)
        if self._needed_at:
            yield from self._credit_informers([read.scope for read in reads], now)
        for entry in self._entries:
            members = self._members_of(entry)
            if entry.config.has_members and (entry.resource in used or _have_watchers(entry, members)):
                self._needed_at[entry.id] = now
            # Its CRD may come back cluster-scoped.
            healths = (self._table.tenants.health_of(each.scope) for each in members)
            is_gone = any(each.state is State.MISSING and each.lasting_refusal for each in healths)
            is_idle = now - self._needed_at[entry.id] > _IDLE_SECONDS
            if is_gone or is_idle or not is_allowed(entry.resource, self._registry.config.on_demand):
                log.info("%s is no longer in demand", _described(entry))
                self._table.update(remove=[entry])
            yield

    def _members_of(self, entry: Entry) -> list[Registration]:
        members = self._table.tenants.entries.get(entry)
        return [self._registry.registered[it.scope.id] for it in members.requests.values()] if members else []

    def _credit_informers(self, needs: list[Scope], now: float) -> Iterator[None]:
        """Only the narrowest scope that a read or a watcher needs stays, even while a wider one serves."""
        registered = self._registry.registered
        for contents in {
            registered[each].informer.contents for each in self._needed_at if each in registered
        }:
            needs += [each.scope for each in contents.broadcaster.subscriptions] if contents else []
        by_place: dict[tuple[Resource, str], list[Registration]] = defaultdict(list)
        for each in registered.values():
            by_place[each.scope.resource, each.scope.selector.namespace].append(each)
        for need in needs:
            nearby = [*by_place[need.resource, need.selector.namespace], *by_place[need.resource, ""]]
            best = min(
                (each for each in nearby if self._covers(each.scope, need)), key=self._rank, default=None
            )
            if best and best.scope.id in self._needed_at:
                self._needed_at[best.scope.id] = now
            yield

    def _covers(self, scope: Scope, need: Scope) -> bool:
        """A GET names no shard, and keeps alive the informer that it started."""
        selector = scope.selector._replace(shard=None) if scope.id in self._needed_at else scope.selector
        return selector.covers(need.selector) and scope.metadata_only <= _needs_only_metadata(need)

    def _rank(self, registration: Registration) -> tuple[bool, ...]:
        scope, refused = registration.scope, registration.informer.health.refused
        return refused, scope.id in self._needed_at, not scope.selector.namespace, not scope.metadata_only


def _have_watchers(entry: Entry, members: list[Registration]) -> bool:
    """A merged view has a subscription of its own to each."""
    contents = (each.informer.contents for each in members if not each.is_shared)
    return any(each and len(each.broadcaster.subscriptions) > entry.config.merges for each in contents)


def _described(entry: Entry) -> str:
    return (
        f"{entry.scope} in each member namespace" if entry.config.has_members else str(*entry.named.values())
    )


def _needs_only_metadata(need: Scope) -> bool:
    return need.metadata_only and all(term.path.startswith("metadata.") for term in need.selector.fields)


def _is_valid(resource: Resource, namespace: str) -> bool:
    group, version, plural = resource
    return all(map(is_dns_label, (version, plural, namespace or "all"))) and is_dns_subdomain(group or "core")
