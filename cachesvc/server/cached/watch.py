"""Streams one watch from the cache: its initial state, then its events and bookmarks."""

import asyncio
import functools
import logging
from collections.abc import Callable

from cachesvc import clock
from cachesvc.informers.answers import Events, WatchHit
from cachesvc.kube import Form, Read
from cachesvc.kube.encoding import METADATA_FORMAT
from cachesvc.server import cache_status
from cachesvc.server.cached.fanout import Fanout, Frames, Style
from cachesvc.server.http.sinks import Sink
from cachesvc.store import WatchEvent

log = logging.getLogger(__name__)

BOOKMARK_INTERVAL = 60.0
# The last bookmark goes out this long before the deadline, as the apiserver's does.
_LAST_BOOKMARK_LEAD = 2.0
# A watcher that stops reading holds this much, and there may be thousands.
_BATCH_BYTES = 128 << 10
_STEPS_PER_TURN = 500
_LONGEST_BATCH = 100


class CachedWatch:
    def __init__(self, sink: Sink, read: Read, hit: WatchHit, frames: Frames, fanout: Fanout) -> None:
        self._sink = sink
        self._connection = sink.request.connection
        self._query = read.query
        self._hit = hit
        self._subscription = hit.subscription
        self._frames = frames
        self._style = Style(hit.wire_format, read.form, read.query.predicate)
        self._bookmark = (hit.wire_format if read.form is Form.FULL else METADATA_FORMAT).bookmark
        self._is_idle = False
        self._sent_up_to = 0 if hit.initial else self._subscription.start
        self._wakeup = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._subscription.listen(functools.partial(fanout.schedule, self._flush))

    def position(self) -> int:
        """The version up to which it has been sent its events; 0 during the initial ones."""
        is_current = self._is_idle and self._subscription.caught_up
        return self._subscription.version if is_current else self._sent_up_to

    async def run(self) -> None:
        try:
            self._sink.start(cache_status.hit(self._hit.origin))
            if self._hit.initial:
                await self._send(self._hit.initial, self._style.render)
                self._connection.pins = None
                self._sent_up_to = self._subscription.start
                if self._query.send_initial_events and self._query.bookmarks:
                    end = self._bookmark(self._hit.origin.version, ends_initial_events=True)
                    await self._sink.send([end])
            if self._query.bookmarks:
                self._schedule_bookmark()
            await self._follow()
        finally:
            self._is_idle = False
            self._subscription.end()
            if self._timer:
                self._timer.cancel()

    async def _follow(self) -> None:
        subscription = self._subscription
        while True:
            await self._send(subscription.drain(), self._render_change)
            if subscription.ended:
                break
            if subscription.owes_bookmark and subscription.caught_up:
                subscription.owes_bookmark = False
                if self._query.bookmarks:
                    await self._sink.send([self._bookmark(subscription.give_version())])
            self._is_idle = True
            await self._wakeup.wait()
            self._wakeup.clear()
            self._is_idle = False
        if subscription.error:
            await self._sink.fail(subscription.error)

    def _flush(self) -> None:
        """A watcher that keeps up is written to here: waking its task would cost more than the write."""
        subscription = self._subscription
        try:
            batch = subscription.peek(_LONGEST_BATCH) if self._is_idle else None
            lines = self._frames.of_batch(batch, self._style) if batch else None
            if batch and lines is not None and self._sink.request.try_write(lines):
                self._sent_up_to = batch.changes[-1].version
                subscription.skip()
                return
        except Exception:
            log.exception("dropped a watcher of %s that failed unexpectedly", subscription.scope)
            subscription.drop()
        if subscription.dropped:
            self._connection.transport.abort()
        self._wakeup.set()

    def _render_change(self, event: WatchEvent) -> bytes:
        self._sent_up_to = max(self._sent_up_to, event.version)
        return self._frames.of_event(event, self._style)

    async def _send(self, events: Events, render: Callable[[WatchEvent], bytes]) -> None:
        lines: list[bytes] = []
        size = 0
        # It waits before it renders, since no budget counts lines that are not yet written.
        await self._connection.drain()
        for steps, event in enumerate(events, 1):
            if event is not None and self._style.passes(event):
                lines.append(render(event))
                size += len(lines[-1])
                # A refreshed body has an old version, from which the client must not resume.
                self._subscription.owes_bookmark |= event.is_refresh
            if size > _BATCH_BYTES or steps % _STEPS_PER_TURN == 0:
                if lines:
                    await self._sink.send(lines)
                lines, size = [], 0
                await asyncio.sleep(0)
                await self._connection.drain()
        if lines:
            await self._sink.send(lines)

    def _schedule_bookmark(self) -> None:
        delay, is_last = BOOKMARK_INTERVAL, False
        if timeout := self._query.timeout_seconds:
            until_last = (
                self._sink.request.arrived + timeout - min(_LAST_BOOKMARK_LEAD, timeout / 2) - clock.now()
            )
            delay, is_last = min(delay, until_last), until_last <= delay
        self._timer = asyncio.get_running_loop().call_later(delay, self._on_bookmark_time, is_last)

    def _on_bookmark_time(self, is_last: bool) -> None:
        self._subscription.owes_bookmark = True
        self._wakeup.set()
        if not is_last:
            self._schedule_bookmark()
