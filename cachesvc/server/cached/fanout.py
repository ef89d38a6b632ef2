"""What the watchers of one informer share: each event's rendering, and the moment of their writes."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from cachesvc import clock
from cachesvc.informers.answers import Batch
from cachesvc.kube import Form
from cachesvc.kube.encoding import WireFormat, event_line, with_version
from cachesvc.kube.negotiation import FULL
from cachesvc.kube.predicates import Predicate
from cachesvc.server.http.backpressure import WRITES
from cachesvc.store import WatchEvent

# Watchers that keep up read an event within milliseconds of each other, so a little is enough.
_GENERATION_BYTES = 1 << 20
_FRAME_OVERHEAD = 1000
_LARGEST_BATCH = 256 << 10

# A write to a socket costs far more than an event, so after waking many watchers the next events
# wait to share one. A lone watcher, or a lone event, is never held.
_HOLD_PER_WATCHER = 0.0005
_LONGEST_HOLD = 0.05
_TIMER_RESOLUTION = 0.001


class Style(NamedTuple):
    """How one watcher wants its events."""

    wire_format: WireFormat
    form: Form | None
    predicate: Predicate | None

    def passes(self, event: WatchEvent) -> bool:
        return self.predicate is None or self.predicate.passes(event.old, event.new)

    def render(self, event: WatchEvent) -> bytes:
        stored, version = event.object, event.version
        body = self.wire_format.to_object(stored.body()) if self.form is FULL else stored.metadata()
        return event_line(event.type, body if version == stored.version else with_version(body, version))


class Frames:
    """The recent frames of one form, in two generations of which the older is dropped whole."""

    def __init__(self) -> None:
        self._young: dict[WatchEvent, bytes] = {}
        self._old: dict[WatchEvent, bytes] = {}
        self._young_bytes = 0
        self._last_batch: tuple[object, bytes] = (None, b"")

    def of_batch(self, batch: Batch, style: Style) -> bytes | None:
        """None if it is too much for one write."""
        if (key := (batch, style.predicate)) != self._last_batch[0]:
            frames, size = [], 0
            for event in batch.events():
                if size > _LARGEST_BATCH:
                    return None
                if event and style.passes(event):
                    frames.append(self.of_event(event, style))
                    size += len(frames[-1])
            self._last_batch = (key, b"".join(frames))
        return self._last_batch[1]

    def of_event(self, event: WatchEvent, style: Style) -> bytes:
        frame = self._young.get(event) or self._old.get(event)
        if frame is None:
            if self._young_bytes > _GENERATION_BYTES:
                self._old, self._young, self._young_bytes = self._young, {}, 0
            frame = self._young[event] = style.render(event)
            self._young_bytes += len(frame) + _FRAME_OVERHEAD
        return frame


class Fanout:
    """Chooses when they write, so that a busy informer's events share a system call."""

    def __init__(self) -> None:
        self._due: list[Callable[[], None]] = []
        self._quiet_until = 0.0

    def schedule(self, flush: Callable[[], None]) -> None:
        """`flush` adds to the write batch, and must not raise."""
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
        for flush in due:
            flush()
        WRITES.send()
