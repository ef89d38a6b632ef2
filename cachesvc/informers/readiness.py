"""Whether every informer that the configuration requires has synced."""

import asyncio
import logging

from cachesvc.informers.informer import State
from cachesvc.informers.registry import Registry
from cachesvc.informers.sources import Sources

log = logging.getLogger(__name__)


class Readiness:
    def __init__(self, registry: Registry, sources: Sources) -> None:
        self._registry = registry
        self._sources = sources
        self._was_ready = False

    def is_ready(self) -> bool:
        """Once true it stays true: an unready pod would lose its webhooks, and cure no outage."""
        self._was_ready = self._was_ready or (
            self._sources.file_is_published
            and all(
                entry.informer.has_synced for entry in self._registry.entries.values() if entry.is_required
            )
        )
        return self._was_ready

    async def announce(self) -> None:
        """Also notices readiness when no probe asks."""
        while not self.is_ready():
            await asyncio.sleep(0.1)
        log.info("ready")

    def troubles(self) -> list[str]:
        """A line for each informer that is not synced, required or not."""
        lines = (
            [] if self._sources.file_is_published else ["resources: waiting for the apiserver's discovery"]
        )
        for entry in self._registry.entries.values():
            informer = entry.informer
            if informer.state is not State.SYNCED:
                optional = "" if entry.is_required else " (not required)"
                cause = f": {informer.error}" if informer.error else ""
                lines.append(f"{entry.scope}{optional} is {informer.state}{cause}")
        return lines
