"""Fences for objects that the apiserver showed with another body than the watch did. A relist ends them.

For a second after a CRD is edited, an open watch still prunes and defaults by the old schema.
"""

from collections.abc import Callable
from typing import NamedTuple

from cachesvc.kube import Selector
from cachesvc.kube.encoding import fingerprint, is_spelt_as
from cachesvc.kube.observations import Present
from cachesvc.kube.pruning import FieldPath, owned_but_absent
from cachesvc.store import Objects, StoredObject

# Well over the second for which an edited CRD's old schema goes on serving open watches.
SCHEMA_OVERLAP = 5.0
# A client may still hold a body this long after a relist has corrected it.
_HELD_BY_CLIENTS = 60.0
_MOST_EXPECTED = 8192
_MOST_CHANGED = 1024
_MOST_HARMLESS = 256
_EVERY_KEY = ""
_NO_BODY = -1  # No fingerprint is negative.


class _Shown(NamedTuple):
    fingerprint: int
    # Another watch may have the old schema too, so that agreeing with it proves nothing.
    by_watch: bool


class Doubt(NamedTuple):
    """A custom object as a recent event showed it, which nothing has confirmed."""

    stored: StoredObject
    until: float
    absent: frozenset[FieldPath] = frozenset()
    differs: bool = False

    @property
    def has_sign(self) -> bool:
        return self.differs or bool(self.absent)


class ChangedBodies:
    def __init__(self, note_raised: Callable[[], None]) -> None:
        self._note_raised = note_raised
        # What clients were shown of the bodies that events have yet to bring, by key and version.
        self._expected: dict[tuple[str, int], _Shown] = {}
        self.noticed_at: dict[str, float] = {}
        self.doubts: dict[str, Doubt] = {}
        # Named in `managedFields`, and absent on the apiserver too.
        self._harmless: frozenset[FieldPath] = frozenset()

    def __len__(self) -> int:
        return len(self.noticed_at)

    def expect(self, present: Present) -> None:
        at, shown = (present.key, present.version), _Shown(present.fingerprint, present.by_watch)
        earlier = self._expected.get(at, shown)
        # No event can agree with two bodies, as of a write's response and of a forwarded watch.
        if earlier.fingerprint != shown.fingerprint:
            self._expected[at] = shown._replace(fingerprint=_NO_BODY)
        elif len(self._expected) < _MOST_EXPECTED:
            self._expected[at] = min(earlier, shown)

    def compare(self, stored: StoredObject, present: Present, now: float) -> None:
        item = stored.body()
        differs = not is_spelt_as(item, present.body) and present.fingerprint != fingerprint(item)
        self._note_comparison(stored, differs, present.by_watch, now)

    def doubt(self, stored: StoredObject, event_body: bytes, now: float) -> None:
        """For each event that stores a whole custom object."""
        absent = owned_but_absent(event_body) - self._harmless
        self.doubts[stored.key] = Doubt(stored, now + SCHEMA_OVERLAP, absent)

    def inherit(self, other: "ChangedBodies") -> None:
        self._note_raised()
        self._expected, self.noticed_at = dict(other._expected), dict(other.noticed_at)
        self.doubts = dict(other.doubts)

    def note_stored(self, stored: StoredObject, now: float) -> None:
        if self._expected and (shown := self._expected.pop((stored.key, stored.version), None)):
            self._note_comparison(
                stored, shown.fingerprint != fingerprint(stored.body()), shown.by_watch, now
            )

    def note_relist(self, objects: Objects, began: float, now: float) -> None:
        self.noticed_at = {key: noticed for key, noticed in self.noticed_at.items() if noticed >= began}
        self._harmless = frozenset()
        self.doubts = {
            key: Doubt(doubt.stored, now + _HELD_BY_CLIENTS, differs=True)
            for key, doubt in self.doubts.items()
            if (listed := objects.get(key))
            and listed.version == doubt.stored.version
            and listed.body() != doubt.stored.body()
        }
        for key in {key for key, _ in self._expected} & objects.keys():
            self.note_stored(objects[key], now)

    def sweep(self, reached: int) -> None:
        if self._expected:
            self._expected = {at: shown for at, shown in self._expected.items() if at[1] > reached}

    def note_watching(self, now: float) -> None:
        """An edit of the CRD would have closed the watch by now."""
        if self.doubts:
            self.doubts = {
                key: each for key, each in self.doubts.items() if each.until > now or self.include(key)
            }

    def include(self, key: str) -> bool:
        return key in self.noticed_at or _EVERY_KEY in self.noticed_at

    def may_match(self, selector: Selector) -> bool:
        return any(key == _EVERY_KEY or selector.may_match_key(key) for key in self.noticed_at)

    def _note_comparison(self, stored: StoredObject, differs: bool, by_watch: bool, now: float) -> None:
        key = stored.key
        if differs:
            self._note_raised()
            self.noticed_at[key] = now
            if len(self.noticed_at) > _MOST_CHANGED:
                self.noticed_at = {_EVERY_KEY: now}
        if (doubt := self.doubts.get(key)) and doubt.stored is stored:
            if differs:
                self.doubts[key] = doubt._replace(differs=True)
            elif not (by_watch or doubt.differs):
                del self.doubts[key]
                kept = self._harmless if len(self._harmless) < _MOST_HARMLESS else frozenset()
                self._harmless = kept | doubt.absent
