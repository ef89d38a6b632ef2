"""Whether the entries are ready, and what is wrong with them."""

import logging

from cachesvc.informers.entries.members import Members
from cachesvc.informers.entries.table import Table
from cachesvc.informers.informer import State
from cachesvc.informers.registry.requests import Registration

log = logging.getLogger(__name__)


class Readiness:
    def __init__(self, table: Table) -> None:
        self._table, self._registry, self._members = table, table.registry, table.tenants.entries
        self._was_ready = False

    def is_ready(self) -> bool:
        """It stays true in an outage: an unready pod would stop receiving webhook calls."""
        if self._lacks_memory():
            return False
        self._was_ready = self._was_ready or (
            self._table.file_is_published
            and all(_has_members(each) for entry, each in self._members.items() if entry.is_required)
            and all(map(_has_loaded, self._registry.registered.values()))
        )
        return self._was_ready

    def troubles(self) -> list[str]:
        lines = [] if self._table.file_is_published else ["resources: waiting for the apiserver's discovery"]
        for each in self._registry.registered.values():
            state, error, _ = each.informer.health
            if state is not State.SYNCED:
                optional = "" if each.is_required else " (not required)"
                lines.append(f"{each.scope}{optional} is {state}{f': {error}' if error else ''}")
        return lines + [f"{entry.scope}: {each.error}" for entry, each in self._members.items() if each.error]

    async def run(self) -> None:
        """Also notices it when no probe asks."""
        await self._registry.changes.until(self.is_ready)
        log.info("ready")

    def _lacks_memory(self) -> bool:
        """For a queue's source or a merged view. Unlike an outage, that needs someone to act."""
        if not any(each.health.state is State.OVERSIZED for each in self._registry.refused):
            return False
        required = [it for each in self._registry.registered.values() for it in each.requests if it.required]
        required += (
            it for key, each in self._members.items() if key.is_required for it in each.requests.values()
        )
        healths = (self._registry.health_of(each.scope) for each in required if not each.may_be_forwarded)
        return any(each.state is State.OVERSIZED for each in healths)


def _has_members(members: Members) -> bool:
    """A refused member holds nothing back, unless it is all that a view has."""
    is_all_refused = members.entry.config.merges and members.waiting and not members.entered
    return not (members.is_starting or members.excess or is_all_refused)


def _has_loaded(registration: Registration) -> bool:
    """The reads of an informer that does not fit are forwarded, which is enough for most."""
    informer = registration.informer
    is_oversized = informer.health.state is State.OVERSIZED
    return all(
        not request.required or (request.may_be_forwarded if is_oversized else informer.counts.loads)
        for request in registration.requests
    )
