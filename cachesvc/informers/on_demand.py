"""Starts informers for the reads that `onDemand` allows, and stops them when they fall idle."""

import asyncio
import logging
from collections.abc import Iterable
from fnmatch import fnmatchcase

from cachesvc import clock
from cachesvc.informers.registry import Registry, Source, Want
from cachesvc.kube.negotiation import Form
from cachesvc.kube.objects import MalformedError
from cachesvc.kube.request import Read
from cachesvc.kube.resources import DNS_LABEL, DNS_SUBDOMAIN, Resource
from cachesvc.kube.scope import Scope, Selector
from cachesvc.upstream.discovery import Discovery, check_cacheable
from cachesvc.upstream.errors import UpstreamError

log = logging.getLogger(__name__)

IDLE_SECONDS = 600.0
_SWEEP_INTERVAL = 5.0
_DISCOVERY_PATIENCE = 2.0
# Caching all Secrets is a risk, and a cached Lease elects two leaders.
_ONLY_BY_NAME = ("secrets", "leases.coordination.k8s.io")


def is_allowed(resource: Resource, patterns: Iterable[str]) -> bool:
    name = resource.group_resource
    return any(name == each if name in _ONLY_BY_NAME else fnmatchcase(name, each) for each in patterns)


class OnDemand:
    def __init__(self, registry: Registry, discovery: Discovery) -> None:
        self._registry = registry
        self._discovery = discovery
        self._started_at: dict[Scope, float] = {}
        # Spares discovery a request for each read of what cannot be cached. Emptied at each sweep.
        self._declined: set[Scope] = set()

    async def start_for(self, read: Read) -> bool:
        """True if an informer now covers what it did not before."""
        resource, namespace = read.target.resource, read.target.namespace
        if not is_allowed(resource, self._registry.config.on_demand):
            return False
        scope = Scope(resource, Selector(namespace), metadata_only=read.form is Form.METADATA)
        if scope in self._declined or not _is_well_formed(scope) or not self._registry.has_room_for([scope]):
            return False
        try:
            async with asyncio.timeout(_DISCOVERY_PATIENCE):
                info = await self._discovery.describe(resource)
            check_cacheable(info, namespace)
        except (UpstreamError, MalformedError, TimeoutError):
            self._declined.add(scope)
            return False
        # A name without a namespace is a malformed read, not a wish to cache the whole cluster.
        if (info.namespaced and read.target.name and not namespace) or not self._registry.has_room_for(
            [scope]
        ):
            return False
        if scope not in self._started_at:
            log.info("a read starts %s on demand", scope)
            self._started_at[scope] = clock.now()
            self._publish()
        return True

    def stop(self, scope: Scope) -> None:
        if self._started_at.pop(scope, None) is not None:
            self._publish()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_INTERVAL)
            self.sweep(clock.now())

    def sweep(self, now: float) -> None:
        self._declined.clear()
        for scope, started_at in list(self._started_at.items()):
            informer = self._registry.entries[scope.id].informer
            if informer.watchers:
                informer.read_at = now
            idle = now - max(started_at, informer.read_at) > IDLE_SECONDS
            if idle or not is_allowed(scope.resource, self._registry.config.on_demand):
                log.info("%s is no longer in demand", scope)
                self.stop(scope)

    def _publish(self) -> None:
        self._registry.want(Source.ON_DEMAND, [Want(scope, Source.ON_DEMAND) for scope in self._started_at])


def _is_well_formed(scope: Scope) -> bool:
    group, version, plural = scope.resource
    labels = (version, plural, scope.selector.namespace or "all")
    return all(len(each) <= 63 and DNS_LABEL.fullmatch(each) for each in labels) and (
        not group or (len(group) <= 253 and bool(DNS_SUBDOMAIN.fullmatch(group)))
    )
