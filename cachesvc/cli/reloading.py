"""Applies the config file again when it changes, and on SIGHUP."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import NamedTuple

from cachesvc import metrics
from cachesvc.config.errors import ConfigError
from cachesvc.config.load import ConfigSource
from cachesvc.config.schema import Config
from cachesvc.informers.cache import Cache, Validation

log = logging.getLogger(__name__)

# Reading the content, not the file's times, sees a ConfigMap's symlink swap on any file system.
_POLL_INTERVAL = 1.0
# A file that is being written in place must hold still this long.
_SETTLE_TIME = 0.2
_NEEDS_RESTART = (
    "listen",
    "metrics_listen",
    "tls_listen",
    "client_dir",
    "tls_dir",
    "allow_remote",
    "allow_users",
)


class _ConfigFile(NamedTuple):
    config: Config
    validation: Validation


class Reloader:
    def __init__(
        self,
        source: ConfigSource,
        content: bytes,
        cache: Cache,
        on_switch: Callable[[Config], None] = lambda _: None,
    ) -> None:
        """`on_switch` is told of each config whose informers have been started."""
        self._on_switch = on_switch
        self._source = source
        self._seen: bytes | str = content
        self._cache = cache
        self._asked = asyncio.Event()
        self._last_good = cache.config
        # It runs, though the apiserver was down and has yet to confirm it.
        self._unconfirmed: _ConfigFile | None = None
        # Not applied until the apiserver confirms it.
        self._waiting: _ConfigFile | None = None

    def ask(self) -> None:
        self._asked.set()

    async def run(self) -> None:
        # A pipe, as from a shell's <(...), can be read only once.
        if self._source.path is None or self._source.path.is_fifo():
            return
        while True:
            content = await self._poll()
            with _reporting_failure():
                if content is not None:
                    await self._reload(content)
                elif self._waiting:
                    await self._apply_if_confirmed(self._waiting)
            with _reporting_failure():
                if self._unconfirmed:
                    await self._confirm_or_undo(self._unconfirmed)

    async def _poll(self) -> bytes | str | None:
        """None if there is nothing to reload."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_POLL_INTERVAL):
                await self._asked.wait()
        content = self._read()
        if not self._asked.is_set():
            if content == self._seen:
                return None
            await asyncio.sleep(_SETTLE_TIME)
            if content != self._read():
                return None
        self._asked.clear()
        self._seen = content
        return content

    def _read(self) -> bytes | str:
        """The content, or why there is none."""
        try:
            return self._source.read()
        except ConfigError as error:
            return str(error)

    async def _reload(self, content: bytes | str) -> None:
        self._waiting = None
        if isinstance(content, str):
            raise ConfigError(content)
        config = self._source.parse(content)
        file = _ConfigFile(config, self._cache.validation_of(config))
        if await self._apply_if_confirmed(file):
            return
        if self._cache.swaps_names(config):
            log.warning("the new configuration waits for the apiserver to confirm its resource names")
            return
        self._waiting = None
        self._apply(config)
        self._unconfirmed = file

    async def _apply_if_confirmed(self, file: _ConfigFile) -> bool:
        self._waiting = None
        if confirmed := await file.validation.confirm():
            self._apply(file.config)
            self._last_good, self._unconfirmed = file.config, None
        else:
            self._waiting = file
        return confirmed

    async def _confirm_or_undo(self, file: _ConfigFile) -> None:
        self._unconfirmed = None
        try:
            if await file.validation.confirm():
                self._last_good = file.config
            else:
                self._unconfirmed = file
        except ConfigError as mistake:
            try:
                self._switch_to(self._last_good)
            except ConfigError as no_room:
                raise ConfigError(f"{mistake}\nthe reload cannot be undone\n{no_room}") from None
            raise

    def _apply(self, config: Config) -> None:
        self._switch_to(config)
        for name in _NEEDS_RESTART:
            if getattr(config, name) != getattr(self._cache.config, name):
                log.warning(
                    "%s has changed, and takes effect at the next start", Config.model_fields[name].alias
                )
        metrics.CONFIG_RELOADS.labels("ok").inc()
        metrics.CONFIG_VALID.set(1)
        log.info("reloaded %s", self._source.path)

    def _switch_to(self, config: Config) -> None:
        fixed = {name: getattr(self._cache.config, name) for name in _NEEDS_RESTART}
        self._cache.reconfigure(config.model_copy(update=fixed))
        self._on_switch(config)


@contextlib.contextmanager
def _reporting_failure() -> Iterator[None]:
    """Nothing that a reload meets may end the process, not even a bug."""
    try:
        yield
    except Exception as error:
        is_mistake = isinstance(error, ConfigError)
        cause = str(error).replace("\n", "; ") if is_mistake else f"internal error ({type(error).__name__})"
        log.error("keeping the last good configuration: %s", cause, exc_info=not is_mistake)
        metrics.CONFIG_RELOADS.labels("error").inc()
        metrics.CONFIG_VALID.set(0)
