"""Renders events, once for all the watchers that get the same one."""

from cachesvc.kube.encoding import Shape, event_line, metadata_of, with_version
from cachesvc.kube.negotiation import Form
from cachesvc.store.diff import Delivery, View
from cachesvc.store.history import Change, Gap

# Watchers that keep up read an event within milliseconds of each other, so a little is enough.
_GENERATION_BYTES = 1 << 20
_ENTRY_OVERHEAD = 1000
_LARGEST_CHUNK = 256 << 10


def render(delivery: Delivery, shape: Shape, form: Form | None) -> bytes:
    event_type, stored, version = delivery
    body = shape.to_object(stored.body()) if form is Form.FULL else metadata_of(stored.body())
    return event_line(event_type, body if version == stored.version else with_version(body, version))


class Frames:
    """The recent frames of one form, in two generations of which the older is dropped whole."""

    def __init__(self, form: Form) -> None:
        self._form = form
        self._young: dict[Delivery, bytes] = {}
        self._old: dict[Delivery, bytes] = {}
        self._young_bytes = 0
        self._last_chunk: tuple[object, bytes] = (None, b"")

    def chunk(self, run: list[Change | Gap], view: View, shape: Shape) -> bytes | None:
        """A run of changes as one HTTP chunk, which like watchers share. None if it is too much for one."""
        key = (run[0], run[-1], view)
        if key != self._last_chunk[0]:
            frames, size = [], 0
            for entry in run:
                if isinstance(entry, Gap) or size > _LARGEST_CHUNK:
                    return None
                if delivery := view.of_change(entry):
                    frames.append(self.frame(delivery, shape))
                    size += len(frames[-1])
            self._last_chunk = (key, b"".join([b"%x\r\n" % size, *frames, b"\r\n"]) if size else b"")
        return self._last_chunk[1]

    def frame(self, delivery: Delivery, shape: Shape) -> bytes:
        frame = self._young.get(delivery) or self._old.get(delivery)
        if frame is None:
            if self._young_bytes > _GENERATION_BYTES:
                self._old, self._young, self._young_bytes = self._young, {}, 0
            frame = self._young[delivery] = render(delivery, shape, self._form)
            self._young_bytes += len(frame) + _ENTRY_OVERHEAD
        return frame
