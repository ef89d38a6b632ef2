"""Streams one watch from the cache: its initial state, then its events and bookmarks."""

import asyncio
from collections.abc import Callable, Iterable, Iterator

from cachesvc import clock
from cachesvc.informers.informer import Informer
from cachesvc.informers.settling import Settler
from cachesvc.informers.subscription import Subscription
from cachesvc.kube.encoding import METADATA_SHAPE, Shape
from cachesvc.kube.negotiation import Form
from cachesvc.kube.request import Read
from cachesvc.server import cache_status
from cachesvc.server.frames import Frames, render
from cachesvc.server.responses import take_snapshot
from cachesvc.server.sinks import Sink
from cachesvc.store.diff import ADDED, Delivery

BOOKMARK_INTERVAL = 60.0
# The last bookmark goes out this long before the deadline, as the apiserver's does.
_LAST_BOOKMARK_LEAD = 2.0
# A watcher that stops reading holds this much, and there may be thousands.
_BATCH_BYTES = 128 << 10
_STEPS_PER_TURN = 500
_LONGEST_PUSH = 100


class CachedWatch:
    def __init__(self, sink: Sink, read: Read, informer: Informer, frames: Frames) -> None:
        self._sink = sink
        self._read = read
        self._informer = informer
        self._frames = frames
        self._stored_shape = informer.intake.shape
        self._shape = self._stored_shape if read.form is Form.FULL else METADATA_SHAPE
        self._timer: asyncio.TimerHandle | None = None
        start = informer.version if read.wants_state else read.query.version or 0
        self._subscription = Subscription(read, start, on_drop=sink.exchange.abort)

    async def run(self, settler: Settler) -> None:
        informer, subscription = self._informer, self._subscription
        # The snapshot and the cursor are taken in one step, so that no event falls between them.
        initial = self._initial_state() if self._read.wants_state else None
        informer.feed.attach(subscription, has_current_state=initial is not None)
        try:
            if subscription.start > informer.version:
                settler.verify_start(subscription)
            headers = cache_status.hit(informer, clock.now())
            await self._sink.start(headers)
            if initial:
                await self._send_initial(*initial)
                del initial  # The watch may last for days, and the snapshot pins every object.
            if self._read.query.bookmarks:
                self._schedule_bookmark()
            await self._follow()
        finally:
            subscription.push = None
            subscription.end()
            if self._timer:
                self._timer.cancel()

    def _initial_state(self) -> tuple[Iterator[Delivery | None], int]:
        snapshot, selector = take_snapshot(self._informer, self._read.selector)
        added = (
            Delivery(ADDED, each, each.version) if selector.matches(each) else None
            for each in snapshot.objects
        )
        return added, snapshot.version

    async def _send_initial(self, added: Iterator[Delivery | None], version: int) -> None:
        query, form = self._read.query, self._read.form
        await self._send(added, lambda delivery, shape: render(delivery, shape, form))
        if query.send_initial_events and query.bookmarks:
            await self._sink.send([self._shape.bookmark(version, ends_initial_events=True)])

    async def _follow(self) -> None:
        subscription = self._subscription
        while True:
            await self._send(subscription.drain(), self._frames.frame)
            if subscription.ended:
                break
            if subscription.bookmark_due and subscription.caught_up and self._read.query.bookmarks:
                subscription.bookmark_due = False
                await self._sink.send([self._shape.bookmark(subscription.version)])
            subscription.push = self._push
            await subscription.wait()
            subscription.push = None
        if subscription.error:
            await self._sink.fail(subscription.error, [])

    def _push(self) -> bool:
        """The short way for a watcher that keeps up: waking its task would cost more than the write."""
        subscription, connection = self._subscription, self._sink.exchange.connection
        run = subscription.unread_run(_LONGEST_PUSH) if connection.is_writable() else None
        chunk = self._frames.chunk(run, subscription.view, self._stored_shape) if run else None
        if chunk is None:
            return False
        subscription.cursor = None
        connection.transport.write(chunk)
        return True

    async def _send(
        self, deliveries: Iterable[Delivery | None], frame: Callable[[Delivery, Shape], bytes]
    ) -> None:
        lines: list[bytes] = []
        size, shape = 0, self._stored_shape
        for steps, delivery in enumerate(deliveries, 1):
            if delivery is not None:
                lines.append(line := frame(delivery, shape))
                size += len(line)
            if size > _BATCH_BYTES or steps % _STEPS_PER_TURN == 0:
                if lines:
                    await self._sink.send(lines)
                lines, size = [], 0
                await asyncio.sleep(0)
        if lines:
            await self._sink.send(lines)

    def _schedule_bookmark(self) -> None:
        delay, is_last = BOOKMARK_INTERVAL, False
        if timeout := self._read.query.timeout_seconds:
            until_last = (
                self._sink.exchange.arrived + timeout - min(_LAST_BOOKMARK_LEAD, timeout / 2) - clock.now()
            )
            delay, is_last = min(delay, until_last), until_last <= delay
        self._timer = asyncio.get_running_loop().call_later(delay, self._on_bookmark_time, is_last)

    def _on_bookmark_time(self, is_last: bool) -> None:
        self._subscription.bookmark_due = True
        self._subscription.wake()
        if not is_last:
            self._schedule_bookmark()
