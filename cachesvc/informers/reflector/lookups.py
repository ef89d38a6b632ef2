"""Runs an informer's small requests: each once at a time, and none for a while after a failure."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable

from cachesvc import clock
from cachesvc.kube import MalformedError
from cachesvc.upstream.errors import UpstreamError, retry_after

log = logging.getLogger(__name__)

# Each is shared by all who wait for it, so one that hangs must not hang for long.
TIMEOUT = 15.0


class Lookups:
    def __init__(self) -> None:
        self._running: dict[Hashable, asyncio.Task[None]] = {}
        self._backoff = clock.Backoff(first=0.25, longest=5.0)
        self._not_before = 0.0

    @property
    def may_ask(self) -> bool:
        return clock.now() >= self._not_before

    def start(self, name: Hashable, request: Callable[[], Awaitable[None]]) -> None:
        """Returns at once. Whoever still needs the answer after a failure asks again."""
        if name not in self._running and self.may_ask:
            self._running[name] = asyncio.create_task(self._run(name, request))

    def note_failure(self, error: Exception) -> None:
        delay = max(self._backoff.next_delay() if self.may_ask else 0, retry_after(error))
        self._not_before = max(self._not_before, clock.now() + delay)

    def cancel(self, name: Hashable) -> None:
        if task := self._running.pop(name, None):
            task.cancel()

    def stop(self) -> None:
        for task in self._running.values():
            task.cancel()

    async def _run(self, name: Hashable, request: Callable[[], Awaitable[None]]) -> None:
        try:
            async with asyncio.timeout(TIMEOUT):
                await request()
        except (UpstreamError, MalformedError, TimeoutError) as error:
            log.debug("the lookup %s failed: %s", name, error)
            self.note_failure(error)
        else:
            self._backoff.reset()
        finally:
            if self._running.get(name) is asyncio.current_task():
                del self._running[name]
