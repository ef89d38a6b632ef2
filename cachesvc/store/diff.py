"""What changed between two states, and what a change means to one watcher."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from cachesvc.kube.scope import Selector
from cachesvc.store.history import Change, Gap
from cachesvc.store.stored import StoredObject

ADDED, MODIFIED, DELETED = b"ADDED", b"MODIFIED", b"DELETED"


class Delivery(NamedTuple):
    """One event for a watcher. `version` differs from the object's own only when it is DELETED."""

    type: bytes
    stored: StoredObject
    version: int


class View(NamedTuple):
    """The part of an informer's changes that one watcher sees."""

    selector: Selector
    only_new_generations: bool = False

    def of_change(self, change: Change) -> Delivery | None:
        old, new = change.old, change.new
        matches = self.selector.matches
        if old is not None and not matches(old):
            old = None
        if new is None or not matches(new):
            return None if old is None else Delivery(DELETED, old, change.version)
        if old is None:
            return Delivery(ADDED, new, change.version)
        if self.only_new_generations and new.generation and new.generation == old.generation:
            return Delivery(MODIFIED, new, change.version) if change.is_refresh else None
        return Delivery(MODIFIED, new, change.version)

    def of_gap(self, gap: Gap) -> Iterator[Delivery | None]:
        """Yields None for what it skips, so that the caller can take turns.

        Deletions come first and carry the version from before the gap: a client that is cut off
        anywhere then resumes from a version that leaves nothing out.
        """
        for change in gap.changes:
            delivery = self.of_change(change)
            yield delivery._replace(version=gap.before) if delivery and delivery.type == DELETED else None
        for change in gap.changes:
            delivery = self.of_change(change)
            yield delivery if delivery and delivery.type != DELETED else None


def difference(
    old: Mapping[str, StoredObject], new: Mapping[str, StoredObject], same_form: bool = True
) -> list[Change]:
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
