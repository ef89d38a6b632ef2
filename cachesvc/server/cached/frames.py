"""Renders events, once for all the watchers that get the same one."""

from typing import NamedTuple

from cachesvc.informers.watch.subscription import Batch
from cachesvc.kube import Form
from cachesvc.kube.encoding import WireFormat, event_line, metadata_of, with_version
from cachesvc.kube.predicates import Predicate
from cachesvc.store import WatchEvent

# Watchers that keep up read an event within milliseconds of each other, so a little is enough.
_GENERATION_BYTES = 1 << 20
_FRAME_OVERHEAD = 1000
_LARGEST_BATCH = 256 << 10


class Style(NamedTuple):
    """How one watcher wants its events."""

    wire_format: WireFormat
    form: Form | None
    predicate: Predicate | None

    def passes(self, event: WatchEvent) -> bool:
        return self.predicate is None or self.predicate.passes(event.old, event.new)

    def render(self, event: WatchEvent) -> bytes:
        item = event.object.body()
        body = self.wire_format.to_object(item) if self.form is Form.FULL else metadata_of(item)
        is_restamped = event.version != event.object.version
        return event_line(event.type, with_version(body, event.version) if is_restamped else body)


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
