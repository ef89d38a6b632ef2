"""Puts the registry, the table of entries and on-demand starting together, and says when they are ready."""

import asyncio
import logging
import random
from collections.abc import Coroutine

from cachesvc import clock
from cachesvc.config.schema import Config
from cachesvc.informers.entries.on_demand import DISCOVERY_TIMEOUT, OnDemand
from cachesvc.informers.entries.table import Table
from cachesvc.informers.informer import Informer, State
from cachesvc.informers.reflector.shared import VERIFIED_AT_ONCE
from cachesvc.informers.reflector.verify import Verification
from cachesvc.informers.registry.registry import Registry
from cachesvc.informers.registry.requests import Registration
from cachesvc.kube import MalformedError, Read, Resource
from cachesvc.upstream.client import Upstream
from cachesvc.upstream.discovery import NotServedError, check_cacheable, may_be_custom
from cachesvc.upstream.errors import UpstreamError

log = logging.getLogger(__name__)


class Manager:
    def __init__(self, upstream: Upstream, config: Config) -> None:
        self.registry = Registry(upstream, config)
        self.discovery = self.registry.shared.discovery
        self.table = Table(self.registry)
        self.tenants = self.table.tenants
        self.on_demand = OnDemand(self.registry, self.table)
        self._was_ready = False
        self.registry.shared.on_discovery = self._note_discovery

    def background_tasks(self) -> list[Coroutine[None, None, None]]:
        parts = (self.table, self.registry, self.tenants, self.on_demand)
        return [*(each.run() for each in parts), self._log_readiness(), self._verify_now_and_then()]

    def is_ready(self) -> bool:
        """It stays true in an outage: an unready pod would stop receiving webhook calls."""
        synced = map(_is_ready, self.registry.registered.values())
        self._was_ready = self._was_ready or (
            self.table.file_is_published and self.tenants.is_ready() and all(synced)
        )
        return self._was_ready and not self._lacks_memory()

    def troubles(self) -> list[str]:
        lines = [] if self.table.file_is_published else ["resources: waiting for the apiserver's discovery"]
        for each in self.registry.registered.values():
            state, error, _ = each.informer.health
            if state is not State.SYNCED:
                optional = "" if each.is_required else " (not required)"
                lines.append(f"{each.scope}{optional} is {state}{f': {error}' if error else ''}")
        errors = (f"{it.entry.scope}: {it.error}" for it in self.tenants.entries.values() if it.error)
        return [*lines, *errors]

    def may_come_to_merge(self, read: Read) -> bool:
        """For a read that no view takes. True if discovery must say first whether it may be forwarded."""
        target = read.target
        if target.namespace or target.name:
            return False
        informers = self.registry.routes.find(target.resource, "").informers
        if any(each.health.state is State.SYNCED for each in informers):
            return False
        is_unclaimed = all(self.on_demand.has_started(each.scope) for each in informers)
        return self.table.would_merge(target.resource) or (
            is_unclaimed and self.on_demand.would_merge(target.resource)
        )

    async def merge_if_namespaced(self, read: Read) -> bool:
        """False if discovery gave no answer."""
        resource = read.target.resource
        since = clock.now() if may_be_custom(resource) else None
        try:
            async with asyncio.timeout(DISCOVERY_TIMEOUT):
                check_cacheable(info := await self.discovery.describe(resource, since), "")
        except NotServedError:
            return True
        except (UpstreamError, MalformedError, TimeoutError):
            return False
        if info.namespaced:
            self._note_namespaced(info.resource)
            await self.on_demand.start_for(read)
        return True

    async def verify(self, with_bodies: bool) -> list[Verification]:
        """With a few tasks: one for each of thousands of informers would hold the event loop."""
        reflectors = list(map(self.registry.reflector_of, self.registry.running))
        left, found = iter(reflectors), {}

        async def work() -> None:
            for each in left:
                found[each] = await each.verify(with_bodies)
                await asyncio.sleep(0)

        await asyncio.gather(*(work() for _ in range(VERIFIED_AT_ONCE)))
        return [found[each] for each in reflectors]

    def _note_discovery(self, informer: Informer) -> None:
        if informer.schema and informer.schema.namespaced and not informer.scope.selector.namespace:
            self._note_namespaced(informer.scope.resource)

    def _note_namespaced(self, resource: Resource) -> None:
        """If it was cluster-scoped before, the defaults about namespaces have passed it by."""
        self.table.note_namespaced(resource)
        self.on_demand.note_namespaced(resource)

    def _lacks_memory(self) -> bool:
        """For a queue's source or a merged view. Unlike an outage, that needs someone to act."""
        if not any(each.health.state is State.OVERSIZED for each in self.registry.refused):
            return False
        return self.tenants.has_oversized_member() or any(
            request.required and not request.may_be_forwarded
            for each in self.registry.registered.values()
            if self.tenants.health_of(each.scope).state is State.OVERSIZED
            for request in each.requests
        )

    async def _log_readiness(self) -> None:
        """Also notices it when no probe asks."""
        await self.registry.changes.until(self.is_ready)
        log.info("ready")

    async def _verify_now_and_then(self) -> None:
        while True:
            # The jitter keeps replicas that started together apart. The interval may change at a reload.
            began, jitter = clock.now(), random.uniform(0.9, 1.1)
            await asyncio.sleep(0)
            while (left := began + jitter * self.registry.config.verify_interval - clock.now()) > 0:
                await self.registry.changes.wait(left)
            for each in await self.verify(with_bodies=False):
                if each.error:
                    log.info("%s could not be verified: %s", each.scope, each.error)


def _is_ready(registration: Registration) -> bool:
    """The reads of an informer that does not fit are forwarded, which is enough for most."""
    informer = registration.informer
    is_oversized = informer.health.state is State.OVERSIZED
    return all(
        not request.required or (request.may_be_forwarded if is_oversized else informer.counts.loads)
        for request in registration.requests
    )
