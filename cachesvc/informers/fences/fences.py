"""One informer's fences of all three kinds."""

import math
from collections.abc import Callable
from functools import partial

from cachesvc.informers.fences.changed_bodies import ChangedBodies
from cachesvc.informers.fences.known_versions import KnownVersions
from cachesvc.informers.fences.unknown_outcomes import Subject, UnknownOutcomes
from cachesvc.store import Change, Objects


class Fences:
    def __init__(self) -> None:
        # Each is called once, at the next fence.
        self.on_raise: dict[Callable[[], None], None] = {}
        note_raised = partial(_call_once, self.on_raise)
        self.known = KnownVersions(note_raised)
        self.unknown = UnknownOutcomes(self.known, note_raised)
        self.bodies = ChangedBodies(note_raised)

    def __len__(self) -> int:
        return len(self.known) + len(self.unknown) + len(self.bodies)

    @property
    def pending(self) -> bool:
        return self.known.highest > self.known.reached or bool(
            self.unknown.by_subject or self.bodies.noticed_at
        )

    @property
    def any_without_version(self) -> bool:
        return bool(self.bodies) or any(self.unknown.standing_at(math.inf))

    def note_change(self, change: Change, deletions_are_real: bool, now: float) -> None:
        """Under a selector, a deletion may be an object that only left it."""
        if change.new:
            self.known.note_stored(change.new.key)
            self.bodies.note_stored(change.new, now)
            if (doubt := self.bodies.doubts.get(change.new.key)) and doubt.absent:
                # Only the apiserver can tell a pruned event from an outdated entry in `managedFields`.
                namespace, _, name = change.new.key.rpartition("/")
                self.unknown.add(Subject(namespace, name), now, since=-math.inf)
        elif change.old:
            self.known.note_removed(change.old.key, change.version)
            self.bodies.doubts.pop(change.old.key, None)
            if deletions_are_real:
                self.unknown.note_deleted(change.old.uid)

    def note_relist(self, objects: Objects, began: float, now: float) -> None:
        self.unknown.resolve(Subject(""), began)
        self.bodies.note_relist(objects, began, now)
        self.sweep()
        # These namespaces' lists were compared with the old store, so they must be made again.
        for namespace in self.known.lists:
            self.unknown.add_for_every_read(Subject(namespace), now)

    def sweep(self) -> None:
        self.known.sweep()
        self.unknown.sweep()
        self.bodies.sweep(self.known.reached)


def _call_once(listeners: dict[Callable[[], None], None]) -> None:
    while listeners:
        listeners.popitem()[0]()
