"""How far a forwarded watch has come, as its events tell."""

from typing import NamedTuple

import msgspec

from cachesvc.informers.watch.subscription import EVERY_KEY
from cachesvc.kube.depth import at_any_depth
from cachesvc.kube.objects import MalformedError, parse_version
from cachesvc.kube.paths import object_key
from cachesvc.kube.wire import INITIAL_EVENTS_END, Envelope


class Step(NamedTuple):
    """What one event says of its place. One that cannot be read counts as an ERROR."""

    type: str
    key: str = ""
    version: int = 0
    ends_initial_events: bool = False


class Progress:
    def __init__(self, start: int | None, awaits_end_bookmark: bool = False) -> None:
        """With no `start`, the watch begins with an ADDED for each object, in no order of versions."""
        # 0 until it is known.
        self.version = start or 0
        # The objects whose events at `version` have been sent.
        self.sent = {EVERY_KEY} if start else set()
        # Only the apiserver can carry on from here.
        self.is_held = self._awaits_end_bookmark = awaits_end_bookmark
        self._ended_on_deletion = False

    @property
    def complete(self) -> int:
        """Every event up to here has been sent. After a deletion at 105 it is 104: more may share 105."""
        return self.version - self._ended_on_deletion

    def can_resume_in(self, floor: int) -> bool:
        """True if a history that begins after `floor` has all that is still to be sent."""
        return not self.is_held and self.version > 0 and floor <= self.complete

    def note(self, step: Step) -> None:
        if step.type == "ERROR":
            self.is_held, self._awaits_end_bookmark = True, False
        elif step.type == "BOOKMARK":
            if step.ends_initial_events and self._awaits_end_bookmark:
                self.is_held = self._awaits_end_bookmark = False
            # One at the version of a deletion may have come before others that share it.
            if step.version > self.version:
                self.version, self.sent, self._ended_on_deletion = step.version, set(), False
        elif self.version or step.type != "ADDED":  # Otherwise it may be one of the initial events.
            if step.version != self.version:
                self.version, self.sent = step.version, set()
            self.sent.add(step.key)
            self._ended_on_deletion = step.type == "DELETED"


class _Event(msgspec.Struct):
    type: str
    object: Envelope


_EVENTS = msgspec.json.Decoder(_Event)


def step_of(line: bytes) -> Step:
    try:
        event = at_any_depth(_EVENTS.decode, line)
        metadata = event.object.metadata
        version = parse_version(metadata.resource_version)
    except (ValueError, MalformedError):
        return Step("BOOKMARK" if line.startswith(b'{"type":"BOOKMARK"') else "ERROR")
    key = object_key(metadata.namespace, metadata.name)
    return Step(event.type, key, version, INITIAL_EVENTS_END in (metadata.annotations or ()))
