"""One informer's fences of all three kinds, and whether a read must wait for any."""

import math
from typing import NamedTuple

from cachesvc.informers.fences.changed_bodies import ChangedBodies
from cachesvc.informers.fences.known_versions import KnownVersions
from cachesvc.informers.fences.unknown_outcomes import Subject, UnknownOutcomes
from cachesvc.kube import Selector
from cachesvc.kube.resources import object_key
from cachesvc.store import Change, Objects


class Barrier(NamedTuple):
    """What one read waits for. Fences that are raised after it has arrived do not concern it."""

    arrived: float
    unknown: tuple[Subject, ...] = ()
    # Once nothing is unknown: the version at which the informer has all that the read was promised.
    version: int | None = None


class Fences:
    def __init__(self) -> None:
        self.known = KnownVersions()
        self.unknown = UnknownOutcomes(self.known)
        self.bodies = ChangedBodies()

    def __len__(self) -> int:
        return len(self.known) + len(self.unknown) + len(self.bodies)

    @property
    def pending(self) -> bool:
        return self.known.highest > self.known.reached or bool(self.unknown) or bool(self.bodies)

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

    def barrier_for_get(self, subject: Subject, objects: Objects, so_far: Barrier) -> Barrier | None:
        key, related = object_key(*subject), dict.fromkeys([subject, Subject(subject.namespace), Subject("")])
        if (unknown := tuple(self.unknown.standing_at(so_far.arrived, related))) or self.bodies.include(key):
            return Barrier(so_far.arrived, unknown)
        return self._at_version(so_far) if self.known.block_get(key, objects, so_far.arrived) else None

    def barrier_for_list(self, selector: Selector, objects: Objects, so_far: Barrier) -> Barrier | None:
        unknown = tuple(each for each in self.unknown.standing_at(so_far.arrived) if each.may_match(selector))
        if unknown or self.bodies.may_match(selector):
            return Barrier(so_far.arrived, unknown)
        return self._at_version(so_far) if self.known.block_list(selector, objects, so_far.arrived) else None

    def _at_version(self, so_far: Barrier) -> Barrier | None:
        """The version is fixed once, so that a stream of writes to one object cannot starve the read."""
        version = so_far.version or self.known.highest
        return Barrier(so_far.arrived, version=version) if version > self.known.reached else None
