"""Adds entries for the reads that `onDemand` allows, and removes them when they fall idle.

A read may also show that a cluster-scoped CRD has come back namespaced, and so is now to be merged.
"""

import asyncio
import logging
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase

from cachesvc import clock
from cachesvc.config.schema import ResourceConfig
from cachesvc.informers.entries.entry import Entry
from cachesvc.informers.entries.table import Table
from cachesvc.informers.informer import Informer, State
from cachesvc.informers.registry.requests import Registration, Source
from cachesvc.informers.watch.subscription import Subscription
from cachesvc.kube import Form, MalformedError, Read, Scope, Selector, Verb
from cachesvc.kube.resources import Resource, ResourceInfo, is_dns_label, is_dns_subdomain
from cachesvc.upstream.discovery import NotServedError, check_cacheable, may_be_custom
from cachesvc.upstream.errors import UnreachableError, UpstreamError

log = logging.getLogger(__name__)

_IDLE_SECONDS = 600.0
_SWEEP_INTERVAL = 5.0
_DISCOVERY_TIMEOUT = 2.0
_MOST_POSTPONED = 128
# Caching all Secrets is a risk, and a cached Lease elects two leaders.
_ONLY_BY_NAME = ("secrets", "leases.coordination.k8s.io")


def is_allowed(resource: Resource, patterns: Iterable[str]) -> bool:
    name = resource.group_resource
    return any(name == each if name in _ONLY_BY_NAME else fnmatchcase(name, each) for each in patterns)


class OnDemand:
    def __init__(self, table: Table) -> None:
        self._table, self._registry = table, table.registry
        self._registry.shared.on_discovery = self._note_discovery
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

    def may_come_to_merge(self, read: Read) -> bool:
        """For a read that no view takes. True if discovery must say first whether it may be forwarded."""
        if read.target.namespace or read.target.name:
            return False
        resource = read.target.resource
        informers = self._registry.routes.find(resource, "").informers
        if any(each.health.state is State.SYNCED for each in informers):
            return False
        if self._table.would_merge(resource):
            return True
        would_start_view = self._registry.config.defaults.merges and self._allows(resource, "")
        return would_start_view and {it.scope.id for it in informers} <= {it.id for it in self._entries}

    async def merge_if_namespaced(self, read: Read) -> bool:
        """False if discovery gave no answer."""
        resource = read.target.resource
        try:
            info = await self._describe(resource, "", since=clock.now() if may_be_custom(resource) else None)
        except (UpstreamError, MalformedError, TimeoutError) as error:
            return isinstance(error, NotServedError)
        if info.namespaced:
            self._note_namespaced(info.resource)
            await self.start_for(read)
        return True

    async def start_for(self, read: Read) -> None:
        resource, namespace = read.target.resource, read.target.namespace
        if not self._allows(resource, namespace):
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
        """The admin API may have removed some."""
        found = (each for entry_id in self._needed_at for each in self._table.with_id(entry_id))
        return [each for each in found if each.source is Source.ON_DEMAND]

    def _allows(self, resource: Resource, namespace: str) -> bool:
        group, version, plural = resource
        return (
            is_allowed(resource, self._registry.config.on_demand)
            and all(map(is_dns_label, (version, plural, namespace or "all")))
            and is_dns_subdomain(group or "core")
        )

    def _note_discovery(self, informer: Informer) -> None:
        if informer.schema and informer.schema.namespaced and not informer.scope.selector.namespace:
            self._note_namespaced(informer.scope.resource)

    def _note_namespaced(self, resource: Resource) -> None:
        """An entry from when the resource was cluster-scoped would hold more than `defaults` allow."""
        self._table.note_namespaced(resource)
        self._namespaced_at[resource] = clock.now()
        if not self._registry.config.defaults.is_cluster_wide:
            self._declined = {each for each in self._declined if each.resource != resource}
            alike = (each for each in self._entries if each.resource == resource)
            self._table.update(remove=[each for each in alike if each.config.is_cluster_wide])

    async def _describe(self, resource: Resource, namespace: str, since: float | None = None) -> ResourceInfo:
        async with asyncio.timeout(_DISCOVERY_TIMEOUT):
            info = await self._registry.shared.discovery.describe(resource, since)
        check_cacheable(info, namespace)
        return info

    def _may_help(self, read: Read, need: Scope) -> bool:
        """Discovery is not asked if the read would start nothing whatever the answer."""
        known_for = clock.now() - self._namespaced_at.get(need.resource, -math.inf)
        possible = (True,) if need.selector.namespace or known_for < _IDLE_SECONDS else (True, False)
        # Namespaces come and go, so no verdict on their members may be kept.
        has_members = self._registry.config.defaults.has_members
        if not (may_help := has_members or any(self._entry_for(read, need, each) for each in possible)):
            self._declined.add(need)
        return may_help

    async def _is_namespaced(self, read: Read, need: Scope) -> bool | None:
        """None if it cannot be cached, or discovery did not say."""
        try:
            info = await self._describe(need.resource, need.selector.namespace)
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
        keys = {"resource": str(need.resource), "metadataOnly": need.metadata_only}
        namespace = read.target.namespace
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
            found = self._table.tenants.entries.get(entry)
            members = [each.scope for each in found.requests.values()] if found else []
            if entry.config.has_members and (entry.resource in used or self._is_watched(entry, members)):
                self._needed_at[entry.id] = now
            # Its CRD may come back cluster-scoped.
            healths = map(self._registry.health_of, members)
            is_gone = any(each.state is State.MISSING and each.lasting_refusal for each in healths)
            is_idle = now - self._needed_at[entry.id] > _IDLE_SECONDS
            if is_gone or is_idle or not is_allowed(entry.resource, self._registry.config.on_demand):
                log.info("%s is no longer in demand", _described(entry))
                self._table.update(remove=[entry])
            yield

    def _is_watched(self, entry: Entry, members: list[Scope]) -> bool:
        """A merged view has a subscription of its own to each."""
        own = (it.informer for each in members if not (it := self._registry.registered[each.id]).is_shared)
        return any(len(_subscriptions_of(each)) > entry.config.merges for each in own)

    def _credit_informers(self, needs: list[Scope], now: float) -> Iterator[None]:
        """Only the narrowest scope that a read or a watcher needs stays, even while a wider one serves."""
        registered = self._registry.registered
        informers = {registered[each].informer for each in self._needed_at if each in registered}
        needs += (it.scope for each in informers for it in _subscriptions_of(each))
        by_place: dict[tuple[Resource, str], list[Registration]] = defaultdict(list)
        for each in registered.values():
            by_place[each.scope.resource, each.scope.selector.namespace].append(each)
        for need in needs:
            nearby = [*by_place[need.resource, need.selector.namespace], *by_place[need.resource, ""]]
            covering = (each for each in nearby if self._covers(each.scope, need))
            best = min(covering, key=self._rank, default=None)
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


def _subscriptions_of(informer: Informer) -> Collection[Subscription]:
    return informer.contents.broadcaster.subscriptions if informer.contents else ()


def _described(entry: Entry) -> str:
    has_members = entry.config.has_members
    return f"{entry.scope} in each member namespace" if has_members else str(*entry.named.values())


def _needs_only_metadata(need: Scope) -> bool:
    return need.metadata_only and all(term.path.startswith("metadata.") for term in need.selector.fields)
