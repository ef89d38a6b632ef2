"""The registry, the sources that want scopes of it, and whether the required ones have synced."""

import asyncio
import logging
from collections.abc import Coroutine

from cachesvc.config.schema import Config
from cachesvc.informers.entries.on_demand import DISCOVERY_TIMEOUT, OnDemand
from cachesvc.informers.entries.status import SelectorStatus
from cachesvc.informers.entries.table import Declared
from cachesvc.informers.entries.verifying import verify_now_and_then
from cachesvc.informers.informer import Informer, State
from cachesvc.informers.registry.registry import Registry
from cachesvc.informers.registry.requests import Registration, Source
from cachesvc.kube import MalformedError, Read, Resource
from cachesvc.upstream.client import Upstream
from cachesvc.upstream.discovery import Discovery, NotServedError, check_cacheable
from cachesvc.upstream.errors import UpstreamError

log = logging.getLogger(__name__)


class OwnedByFileError(Exception):
    pass


class Manager:
    def __init__(self, upstream: Upstream, config: Config) -> None:
        self.registry = Registry(upstream, config)
        self.discovery = Discovery(upstream)
        self.declared = Declared(self.registry, self.discovery)
        self.tenants = self.declared.tenants
        self.on_demand = OnDemand(self.registry, self.discovery, self.tenants)
        self._was_ready = False
        self.registry.shared.survey_listeners.append(self._note_survey)

    def chores(self) -> list[Coroutine[None, None, None]]:
        declared = self.declared.run(self.registry.config.entries)
        own = (self._announce_readiness(), verify_now_and_then(self.registry))
        return [declared, self.registry.run(), self.tenants.run(), self.on_demand.run(), *own]

    def is_ready(self) -> bool:
        """It stays true in an outage: an unready pod would stop receiving webhook calls."""
        synced = map(_is_ready, self.registry.registered.values())
        self._was_ready = self._was_ready or (
            self.declared.file_is_published and all(synced) and self.tenants.is_ready()
        )
        return self._was_ready and not self._lacks_memory()

    def troubles(self) -> list[str]:
        waiting = not self.declared.file_is_published
        lines = ["resources: waiting for the apiserver's discovery"] if waiting else []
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
        return self.declared.would_merge(target.resource) or (
            is_unclaimed and self.on_demand.would_merge(target.resource)
        )

    async def merge_if_namespaced(self, read: Read) -> bool:
        """False if discovery gave no answer."""
        try:
            async with asyncio.timeout(DISCOVERY_TIMEOUT):
                check_cacheable(info := await self.discovery.describe(read.target.resource), "")
        except NotServedError:
            return True
        except (UpstreamError, MalformedError, TimeoutError):
            return False
        if info.namespaced:
            self._note_namespaced(info.resource)
            await self.on_demand.start_for(read)
        return True

    def find(self, informer_id: str) -> Registration | None:
        return self.registry.registered.get(self.declared.current_id(informer_id))

    def remove(self, informer_id: str, holder: str | None) -> None:
        """Releases one holder's hold or, with None, stops the informer whoever holds it."""
        if (found := self.find(informer_id)) is None:
            return
        holds = any(want.source is Source.API and want.holder == holder for want in found.wants)
        if found.wants[0].source is Source.FILE and not holds:
            raise OwnedByFileError(f"the configuration owns {found.scope}; remove it there")
        if not holds and (selection := next((want.selection for want in found.wants if want.selection), "")):
            raise OwnedByFileError(f"the entry {selection} needs {found.scope}; remove that under /selectors")
        self.declared.release(found.scope.id, holder)
        if holder is None:
            self.on_demand.stop(found.scope)

    def remove_selector(self, status: SelectorStatus, holder: str | None) -> None:
        if status.source is Source.FILE and holder not in status.holders:
            raise OwnedByFileError(f"the configuration owns {status.id}; remove it there")
        self.declared.release_selection(status.id, holder)
        if holder is None:
            self.on_demand.stop_entry(status.id)

    def _note_survey(self, informer: Informer) -> None:
        if informer.schema and informer.schema.namespaced and not informer.scope.selector.namespace:
            self._note_namespaced(informer.scope.resource)

    def _note_namespaced(self, resource: Resource) -> None:
        """If it was cluster-scoped before, the defaults about namespaces have passed it by."""
        self.declared.note_namespaced(resource)
        self.on_demand.note_namespaced(resource)

    def _lacks_memory(self) -> bool:
        """For a queue's source or a merged view. Unlike an outage, that needs someone to act."""
        if not any(each.health.state is State.OVERSIZED for each in self.registry.running):
            return False
        return self.tenants.has_oversized_member() or any(
            want.required and not want.may_be_forwarded
            for each in self.registry.registered.values()
            if self.tenants.health_of(each.scope).state is State.OVERSIZED
            for want in each.wants
        )

    async def _announce_readiness(self) -> None:
        """Also notices it when no probe asks."""
        while not self.is_ready():
            await asyncio.sleep(0.1)
        log.info("ready")


def _is_ready(registration: Registration) -> bool:
    """The reads of an informer that does not fit are forwarded, which is enough for most."""
    informer = registration.informer
    is_oversized = informer.health.state is State.OVERSIZED
    return all(
        not want.required or (want.may_be_forwarded if is_oversized else informer.counts.loads)
        for want in registration.wants
    )
