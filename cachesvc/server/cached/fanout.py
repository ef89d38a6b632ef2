"""Chooses when the watchers of one informer write, so that a busy one's events share a system call."""

import asyncio
from collections.abc import Callable

from cachesvc import clock
from cachesvc.server.http.outbox import Outbox

# A write to a socket costs far more than an event, so after waking many watchers the next events
# wait to share one. A lone watcher, or a lone event, is never held.
_HOLD_PER_WATCHER = 0.0005
_LONGEST_HOLD = 0.05
_TIMER_RESOLUTION = 0.001


class Fanout:
    def __init__(self) -> None:
        self._due: list[Callable[[Outbox], None]] = []
        self._quiet_until = 0.0

    def schedule(self, flush: Callable[[Outbox], None]) -> None:
        """`flush` must not raise."""
        if not self._due:
            loop, hold = asyncio.get_running_loop(), self._quiet_until - clock.now()
            if hold > _TIMER_RESOLUTION:
                loop.call_later(hold, self._flush_all)
            else:
                loop.call_soon(self._flush_all)
        self._due.append(flush)

    def _flush_all(self) -> None:
        due, self._due = self._due, []
        self._quiet_until = clock.now() + min(_LONGEST_HOLD, _HOLD_PER_WATCHER * len(due))
        outbox = Outbox()
        for flush in due:
            flush(outbox)
        outbox.send()
