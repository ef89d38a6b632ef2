"""Fences for objects that the apiserver showed with another body than the watch did. A relist ends them.

For a second after a CRD is edited, an open watch still prunes and defaults by the old schema.
"""

from cachesvc.informers.consistency.raised import RAISED
from cachesvc.kube import Selector
from cachesvc.kube.encoding import fingerprint
from cachesvc.store import Objects, StoredObject

_MOST_EXPECTED = 8192
_MOST_CHANGED = 1024
_EVERY_KEY = ""
_NO_BODY = -1  # No fingerprint is negative.


class ChangedBodies:
    def __init__(self) -> None:
        # Fingerprints of the bodies that events have yet to bring, by key and version.
        self._expected: dict[tuple[str, int], int] = {}
        self._noticed_at: dict[str, float] = {}

    def __len__(self) -> int:
        return len(self._noticed_at)

    def expect(self, key: str, version: int, shown: int) -> None:
        # No event can agree with two bodies, as of a write's response and of a forwarded watch.
        if self._expected.get((key, version), shown) != shown:
            self._expected[key, version] = _NO_BODY
        elif len(self._expected) < _MOST_EXPECTED:
            self._expected[key, version] = shown

    def compare(self, stored: StoredObject, shown: int, now: float) -> None:
        if shown != fingerprint(stored.body()):
            RAISED.note()
            self._noticed_at[stored.key] = now
            if len(self._noticed_at) > _MOST_CHANGED:
                self._noticed_at = {_EVERY_KEY: now}

    def inherit(self, other: "ChangedBodies") -> None:
        RAISED.note()
        self._expected, self._noticed_at = dict(other._expected), dict(other._noticed_at)

    def note_stored(self, stored: StoredObject, now: float) -> None:
        if self._expected and (shown := self._expected.pop((stored.key, stored.version), None)) is not None:
            self.compare(stored, shown, now)

    def note_relist(self, objects: Objects, began: float, now: float) -> None:
        self._noticed_at = {key: noticed for key, noticed in self._noticed_at.items() if noticed >= began}
        for key in {key for key, _ in self._expected} & objects.keys():
            self.note_stored(objects[key], now)

    def sweep(self, reached: int) -> None:
        if self._expected:
            self._expected = {at: shown for at, shown in self._expected.items() if at[1] > reached}

    def include(self, key: str) -> bool:
        return key in self._noticed_at or _EVERY_KEY in self._noticed_at

    def may_match(self, selector: Selector) -> bool:
        return any(key == _EVERY_KEY or selector.may_match_key(key) for key in self._noticed_at)
