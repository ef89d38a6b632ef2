"""Applies the config file again when it changes, and on SIGHUP."""

import asyncio
import contextlib
import logging

from cachesvc import metrics
from cachesvc.config.errors import ConfigError
from cachesvc.config.load import ConfigSource
from cachesvc.informers.registry import Registry
from cachesvc.informers.sources import Sources

log = logging.getLogger(__name__)

# Reading the content, not the file's times, sees a ConfigMap's symlink swap on any file system.
_POLL_INTERVAL = 1.0
# A file that is being written in place must hold still this long.
_SETTLE_TIME = 0.2
_OUTAGE_RETRY = 5.0
_NEEDS_RESTART = {"listen": "listen", "metrics_listen": "metricsListen", "allow_remote": "allowRemote"}


class _TooEarlyError(Exception):
    pass


class Reloader:
    def __init__(self, source: ConfigSource, content: bytes, registry: Registry, sources: Sources) -> None:
        self._source = source
        self._seen: bytes | str = content
        self._registry = registry
        self._sources = sources
        self._asked = asyncio.Event()

    def ask(self) -> None:
        self._asked.set()

    async def run(self) -> None:
        # A pipe, as from a shell's <(...), can be read only once.
        if self._source.path is None or self._source.path.is_fifo():
            return
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._asked.wait(), _POLL_INTERVAL)
            content = self._read()
            if not self._asked.is_set():
                if content == self._seen:
                    continue
                await asyncio.sleep(_SETTLE_TIME)
                if content != self._read():
                    continue
            self._asked.clear()
            self._seen = content
            try:
                await self._apply(content)
            except _TooEarlyError:
                log.warning("the new configuration waits for the apiserver to confirm its resource names")
                await asyncio.sleep(_OUTAGE_RETRY)
                self._asked.set()
            except ConfigError as error:
                metrics.CONFIG_RELOADS.labels("error").inc()
                metrics.CONFIG_VALID.set(0)
                log.error("keeping the last good configuration: %s", str(error).replace("\n", "; "))
            else:
                metrics.CONFIG_RELOADS.labels("ok").inc()
                metrics.CONFIG_VALID.set(1)
                log.info("reloaded %s", self._source.path)

    def _read(self) -> bytes | str:
        """The content, or why there is none."""
        try:
            return self._source.read()
        except ConfigError as error:
            return str(error)

    async def _apply(self, content: bytes | str) -> None:
        if isinstance(content, str):
            raise ConfigError(content)
        config, running = self._source.parse(content), self._registry.config
        if not await self._sources.can_replace_file(config.resources):
            raise _TooEarlyError
        for name, key in _NEEDS_RESTART.items():
            if getattr(config, name) != getattr(running, name):
                log.warning("%s has changed, and takes effect at the next start", key)
        fixed = {name: getattr(running, name) for name in _NEEDS_RESTART}
        self._registry.reconfigure(config.model_copy(update=fixed))
        self._sources.replace_file(config.resources)
