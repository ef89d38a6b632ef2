"""What changed between two states, and what a change means to one watcher."""

from collections.abc import Iterator
from typing import NamedTuple

from cachesvc.kube import Selector
from cachesvc.store.history import Change, RelistDiff
from cachesvc.store.stored import Objects, StoredObject

ADDED, MODIFIED, DELETED = b"ADDED", b"MODIFIED", b"DELETED"


class WatchEvent(NamedTuple):
    """A change as seen through a selector: `old` and `new` are None where the object did not match."""

    type: bytes
    old: StoredObject | None
    new: StoredObject | None
    # For DELETED it may differ from the object's own.
    version: int

    @property
    def object(self) -> StoredObject:
        stored = self.new or self.old
        assert stored
        return stored

    @property
    def is_refresh(self) -> bool:
        return self.old is not None and self.new is not None and self.old.version == self.new.version


def event_of(change: Change, selector: Selector) -> WatchEvent | None:
    old = change.old if change.old is not None and selector.matches(change.old) else None
    if change.new is None or not selector.matches(change.new):
        return None if old is None else WatchEvent(DELETED, old, None, change.version)
    return WatchEvent(ADDED if old is None else MODIFIED, old, change.new, change.version)


def events_of(diff: RelistDiff, selector: Selector) -> Iterator[WatchEvent | None]:
    """Yields None for what it skips, so that the caller can take turns.

    Deletions come first and carry the version from before the relist diff: a client that is cut off
    anywhere then resumes from a version that leaves nothing out.
    """
    for change in diff.changes:
        event = event_of(change, selector)
        yield event._replace(version=diff.before) if event and event.type == DELETED else None
    for change in diff.changes:
        event = event_of(change, selector)
        yield event if event and event.type != DELETED else None


def difference(old: Objects, new: Objects, same_form: bool = True) -> list[Change]:
    """In version order. An object with a new uid is a deletion and an addition.

    Bodies are compared too, unless the two sides keep different parts of them.
    """
    changes = [Change(0, old[key], None) for key in sorted(old.keys() - new.keys())]
    for key, after in new.items():
        before = old.get(key)
        if before is after:
            continue
        if before is not None and before.uid != after.uid:
            changes.append(Change(0, before, None))
            before = None
        if before is None or before.version != after.version or (same_form and before.body() != after.body()):
            changes.append(Change(after.version, before, after))
    changes.sort(key=lambda change: change.version)
    return changes
