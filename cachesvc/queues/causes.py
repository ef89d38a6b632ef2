"""Why a key was enqueued. What an event changed is worked out only if someone asks, or if it is cheap."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from cachesvc.kube import Resource, managed_fields
from cachesvc.queues.writing.children import DIGEST
from cachesvc.store import StoredObject

MOST_TRIGGERS = 10

_MOST_HELD_BYTES = 1 << 20
# Comparing two objects costs some ten times what their event did. This is about 1% of a core.
_COMPARED_BYTES_PER_SECOND = 100_000
_MOST_SAVED_UP = 5 * _COMPARED_BYTES_PER_SECOND
_LONGEST_TEXT = 200
# It follows from the rest.
_DIGEST_PATH = f"metadata.annotations.{DIGEST}"


class Difference(NamedTuple):
    manager: str  # Empty if nothing tells.
    paths: tuple[str, ...]


class Edit(Struct, gc=False):
    """An object before and after an event, until `Edits` has compared them or let them go."""

    old: StoredObject | None
    new: StoredObject | None
    found: Difference | None = None

    def difference(self) -> Difference | None:
        """None if it is no longer known."""
        if self.new and not self.found:
            self.found = _compare(self.old, self.new)
        return self.found


class Trigger(Struct, frozen=True, gc=False):
    cause: Literal["event", "start", "resync", "requeue", "retry", "request"]
    # The rest is for an event.
    type: Literal["", "ADDED", "MODIFIED", "DELETED"] = ""
    resource: Resource | None = None
    key: str = ""
    edit: Edit | None = None

    def describe(self) -> dict[str, str]:
        """As a claim shows it."""
        if not self.type:
            return {"cause": self.cause}
        namespace, _, name = self.key.rpartition("/")
        where = {"resource": str(self.resource), "namespace": namespace, "name": name}
        return {"cause": self.cause, "type": self.type, **where}


START, RESYNC, REQUEST = Trigger("start"), Trigger("resync"), Trigger("request")
REQUEUE, RETRY = Trigger("requeue"), Trigger("retry")


def merged(newer: tuple[Trigger, ...], older: tuple[Trigger, ...]) -> tuple[Trigger, ...]:
    """Newest first. One that only repeats the last says nothing more."""
    if newer and older and newer[-1] is older[0]:
        older = older[1:]
    return (newer + older)[:MOST_TRIGGERS]


def commonest_cause(triggers: Sequence[Trigger]) -> str:
    """Of the first few, in words."""
    causes: Counter[str] = Counter()
    for trigger in triggers[:MOST_TRIGGERS]:
        subject = f"{trigger.resource} {trigger.key}"
        if difference := trigger.edit and trigger.type == "MODIFIED" and trigger.edit.difference():
            writer = difference.manager or "someone"
            causes.update(f"{writer} keeps changing {path} of {subject}" for path in difference.paths)
        if trigger.type and not (difference and difference.paths):
            causes[f"{subject} keeps being {trigger.type.lower()}"] += 1
        elif not trigger.type:
            causes[f"most of its triggers are of the cause {trigger.cause}"] += 1
    return next((cause for cause, _ in causes.most_common(1)), "its triggers are not known")


class Edits:
    """The objects of the latest events. An older pair is compared as it leaves, while CPU allows."""

    def __init__(self, now: Callable[[], float]) -> None:
        self.bytes = 0
        self._now = now
        self._held: deque[tuple[Edit, int]] = deque()
        self._allowance, self._allowance_at = float(_MOST_SAVED_UP), now()

    def add(self, old: StoredObject | None, new: StoredObject) -> Edit:
        edit, size = Edit(old, new), new.own_size + (old.own_size if old else 0)
        self._held.append((edit, size))
        self.bytes += size
        while self.bytes > _MOST_HELD_BYTES:
            self._compare_if_allowed(self._held[0][0])
            self._drop_oldest()
        return edit

    def give_way(self) -> None:
        half = self.bytes // 2
        while self.bytes > half:
            self._drop_oldest()

    def _compare_if_allowed(self, edit: Edit) -> None:
        now = self._now()
        earned, self._allowance_at = (now - self._allowance_at) * _COMPARED_BYTES_PER_SECOND, now
        self._allowance = min(self._allowance + earned, _MOST_SAVED_UP)
        if self._allowance > 0 and edit.new:
            self._allowance -= 2 * len(edit.new.body())
            edit.difference()

    def _drop_oldest(self) -> None:
        edit, size = self._held.popleft()
        edit.old = edit.new = None
        self.bytes -= size


def _compare(old: StoredObject | None, new: StoredObject) -> Difference:
    try:
        after = managed_fields.decode(new.body())
        changed = managed_fields.changed_fields(managed_fields.decode(old.body()), after) if old else []
        managers = [each.manager for each in changed] if old else managed_fields.managers(after)
    except managed_fields.UNREADABLE:
        return Difference("", ())
    # One event is one write. A path whose owner is not its writer is the exception.
    manager = next((name for name, _ in Counter(filter(None, managers)).most_common(1)), "")
    paths = tuple(each.path[:_LONGEST_TEXT] for each in changed if each.path not in ("", _DIGEST_PATH))
    return Difference(str(manager)[:_LONGEST_TEXT], paths)
