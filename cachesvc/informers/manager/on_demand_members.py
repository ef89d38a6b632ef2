"""On-demand informers under `defaults` that select or merge namespaces. A read then starts a whole entry."""

import asyncio
import logging
from collections.abc import Iterator

from cachesvc import clock
from cachesvc.config.schema import ResourceConfig
from cachesvc.informers.manager.namespaces import NAMESPACES
from cachesvc.informers.manager.on_demand import (
    DISCOVERY_TIMEOUT,
    IDLE_SECONDS,
    OnDemand,
    is_allowed,
    is_well_formed,
    needs_only_metadata,
)
from cachesvc.informers.manager.registry import Registry
from cachesvc.informers.manager.selections import Members, Selection
from cachesvc.informers.manager.tenants import Tenants
from cachesvc.informers.manager.wants import Source
from cachesvc.kube import MalformedError, Read, Resource, Scope
from cachesvc.upstream.discovery import Discovery, check_cacheable
from cachesvc.upstream.errors import UpstreamError

log = logging.getLogger(__name__)


class OnDemandMembers(OnDemand):
    def __init__(self, registry: Registry, discovery: Discovery, tenants: Tenants) -> None:
        super().__init__(registry, discovery)
        self._tenants = tenants
        self._selections: list[Selection] = []
        self._read_at: dict[Resource, float] = {}
        # Emptied at each sweep. None for a resource that cannot be cached.
        self._is_namespaced: dict[Resource, bool | None] = {}

    def note(self, read: Read) -> None:
        super().note(read)
        if self._read_at:
            self.note_use(read.target.resource)

    def note_use(self, resource: Resource) -> None:
        if resource in self._read_at:
            self._read_at[resource] = clock.now()

    async def start_for(self, read: Read) -> None:
        config, resource = self._registry.config, read.target.resource
        if (
            not (config.defaults.has_members and is_allowed(resource, config.on_demand))
            or (is_namespaced := await self._describe(resource)) is False
        ):
            await super().start_for(read)
        elif is_namespaced:
            self._start_entry(read)

    def stop_entry(self, selection_id: str) -> None:
        self._selections = [each for each in self._selections if each.id != selection_id]
        self._tenants.replace(Source.ON_DEMAND, self._selections)

    def sweep(self, now: float) -> Iterator[None]:
        yield from super().sweep(now)
        self._is_namespaced.clear()
        for selection in self._selections:
            if self._has_watchers(self._tenants.entries[selection]):
                self.note_use(selection.resource)
        for resource, read_at in list(self._read_at.items()):
            if now - read_at > IDLE_SECONDS or not is_allowed(resource, self._registry.config.on_demand):
                log.info("%s is no longer in demand", resource)
                del self._read_at[resource]
                self._selections = [each for each in self._selections if each.resource != resource]
                self._tenants.replace(Source.ON_DEMAND, self._selections)

    async def _describe(self, resource: Resource) -> bool | None:
        if resource not in self._is_namespaced and is_well_formed(Scope(resource)):
            try:
                async with asyncio.timeout(DISCOVERY_TIMEOUT):
                    check_cacheable(info := await self._discovery.describe(resource), "")
                self._is_namespaced[resource] = info.namespaced
            except (UpstreamError, MalformedError, TimeoutError):
                self._is_namespaced[resource] = None
        return self._is_namespaced.get(resource)

    def _start_entry(self, read: Read) -> None:
        resource, namespace = read.target.resource, read.target.namespace
        keys = {"resource": str(resource), "metadataOnly": needs_only_metadata(read.scope)}
        entry = ResourceConfig.model_validate(keys).with_defaults(self._registry.config.defaults)
        selection, namespaces = Selection(entry, resource, Source.ON_DEMAND), self._tenants.namespaces
        if namespace:
            is_unknown = selection.selector is not None and not namespaces.are_known
            helps = (
                is_unknown
                or namespace in selection.named
                or namespaces.matches(selection.selector, namespace)
            )
        else:
            helps = entry.merges and not read.target.name
        is_covered = any(each.scope.covers(selection.scope) for each in self._selections)
        # A view starts even with no room for its members, or the read would get the whole cluster.
        has_room = not namespace or self._registry.has_room_for([NAMESPACES, *selection.named.values()])
        if helps and has_room and not is_covered:
            log.info("a read starts %s on demand, in each member namespace", selection.scope)
            self._selections.append(selection)
            self._read_at[resource] = clock.now()
            self._tenants.replace(Source.ON_DEMAND, self._selections)

    def _has_watchers(self, members: Members) -> bool:
        """Of one member's namespace. A merged view has a subscription of its own to each."""
        own = members.selection.entry.merges
        found = (self._registry.registered[want.scope.id] for want in members.wants.values())
        replicas = (each.informer.replica for each in found if not each.is_shared)
        return any(each and len(each.broadcaster.subscriptions) > own for each in replicas)
