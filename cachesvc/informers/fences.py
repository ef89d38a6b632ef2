"""What clients have been shown that one informer may not have seen yet. No I/O.

A sighting says how a key stood at a version of the cluster. A doubt says that a key, or a whole
namespace, may have changed; only a consistent list begun afterwards turns it into sightings. A
dispute says that the apiserver has shown another body at a version that the store holds.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from cachesvc.kube.encoding import fingerprint
from cachesvc.kube.fields import FieldValue
from cachesvc.kube.objects import key_field
from cachesvc.kube.resources import object_key
from cachesvc.kube.scope import Selector
from cachesvc.store.stored import StoredObject

MAX_SIGHTINGS = 8192
MAX_DOUBTS = 1024
_MAX_CENSUSES = 16
_REMEMBERED_DELETIONS = 1024


class Subject(NamedTuple):
    """One object or, with no name, all in a namespace (in every namespace, if that is empty too)."""

    namespace: str
    name: str = ""

    def touches(self, namespace: str) -> bool:
        return not namespace or self.namespace in ("", namespace)


@dataclass(frozen=True, slots=True)
class Sighting:
    key: str
    version: int
    # None if the object was absent from the informer's scope.
    labels: Mapping[str, str] | None = None
    # Those that are known.
    fields: Mapping[str, FieldValue] = field(default_factory=dict)
    # It holds back the reads that arrive from then on.
    since: float = -math.inf

    def field(self, path: str) -> FieldValue | None:
        return self.fields[path] if path in self.fields else key_field(self.key, path)

    def may_match(self, selector: Selector) -> bool:
        if self.labels is None or not selector.spans(self.key):
            return False
        return all(each.accepts(self.labels.get(each.key)) for each in selector.labels) and all(
            (value := self.field(term.path)) is None or term.accepts(value) for term in selector.fields
        )


class _Doubt(NamedTuple):
    # When the first and the last of the merged doubts that are still unanswered arose.
    since: float
    raised_at: float
    version: int | None
    uid: str


class Hold(NamedTuple):
    """Why a read must wait."""

    doubts: list[Subject]
    # Once the informer is here, the read has all that it was promised, whatever is written meanwhile.
    horizon: int | None


class Reader(NamedTuple):
    """Fences that are raised after a read has arrived do not concern it."""

    arrived: float
    horizon: int | None = None


class Fences:
    def __init__(self) -> None:
        # The informer has every event up to this version, so none of them needs a fence.
        self.reached = 0
        self.highest = 0
        # Holds back every read until the informer reaches it.
        self.blanket = 0
        self._sightings: dict[str, Sighting] = {}
        self._doubts: dict[Subject, _Doubt] = {}
        self._censuses: dict[str, tuple[int, Collection[str]]] = {}
        self._deleted_uids: dict[str, None] = {}
        # Fingerprints of the bodies that events have yet to bring, by key and version.
        self._expected_bodies: dict[tuple[str, int], int] = {}
        # When each arose, by key. The empty key stands for all.
        self.disputes: dict[str, float] = {}

    def __len__(self) -> int:
        return len(self._sightings) + len(self._doubts) + len(self.disputes) + (self.blanket > self.reached)

    @property
    def pending(self) -> bool:
        return self.highest > self.reached or bool(self._doubts) or bool(self.disputes)

    @property
    def in_doubt(self) -> bool:
        return bool(self.disputes) or any(self._is_open(doubt) for doubt in self._doubts.values())

    def doubts_raised_before(self, moment: float) -> list[Subject]:
        return [
            subject
            for subject, each in self._doubts.items()
            if each.raised_at < moment and self._is_open(each)
        ]

    def events_would_settle(self, subjects: Iterable[Subject]) -> bool:
        return all(self._doubts[each].version or self._doubts[each].uid for each in subjects)

    def sight(self, sighting: Sighting) -> None:
        known = self._sightings.get(sighting.key)
        if sighting.version <= max(self.reached, self.blanket):
            return
        if known and known.version > self.reached:
            latest = known if known.version >= sighting.version else sighting
            sighting = replace(latest, since=min(known.since, sighting.since))
        self._sightings[sighting.key] = sighting
        self.highest = max(self.highest, sighting.version)
        if len(self._sightings) > MAX_SIGHTINGS:
            self.sweep()
            if len(self._sightings) > MAX_SIGHTINGS // 2:
                self._collapse()

    def doubt(self, subject: Subject, now: float, version: int | None = None, uid: str = "") -> None:
        doubt = _Doubt(now, now, version, uid)
        if not self._is_open(doubt):
            return
        earlier = self._doubts.get(subject)
        if earlier and self._is_open(earlier):
            both = max(version, earlier.version) if version and earlier.version else None
            doubt = _Doubt(earlier.since, now, both, uid if uid == earlier.uid else "")
        self._doubts[subject] = doubt
        if len(self._doubts) > MAX_DOUBTS:
            self.sweep()
            if len(self._doubts) > MAX_DOUBTS // 2:
                since = min(each.since for each in self._doubts.values())
                self._doubts = {Subject(""): _Doubt(since, now, None, "")}

    def doubt_for_every_read(self, subject: Subject, now: float) -> None:
        """In place of earlier fences, which reads that are already waiting must still pass."""
        self._doubts[subject] = _Doubt(-math.inf, now, None, "")

    def expect_body(self, key: str, version: int, shown: int) -> None:
        if len(self._expected_bodies) < MAX_SIGHTINGS:
            self._expected_bodies[key, version] = shown

    def dispute(self, key: str, now: float) -> None:
        self.disputes[key] = now
        if len(self.disputes) > MAX_DOUBTS:
            self.disputes = {"": now}

    def settle(self, subject: Subject, began: float) -> None:
        """Forgets the doubts that a consistent list of `subject`, begun at `began`, has answered."""
        for each in [subject] if subject.name else list(self._doubts):
            doubt = self._doubts.get(each)
            if doubt and subject.namespace in ("", each.namespace):
                if doubt.raised_at < began:
                    del self._doubts[each]
                else:
                    self._doubts[each] = doubt._replace(since=max(doubt.since, began))

    def take_census(self, namespace: str, version: int, keys: Collection[str], cached: Iterable[str]) -> None:
        """At `version` the namespace held `keys` and no others."""
        if version <= self.reached:
            return
        self.highest = max(self.highest, version)
        self._censuses[namespace] = (version, keys)
        for key in cached:
            if key not in keys:
                self.sight(Sighting(key, version))
        if len(self._censuses) > _MAX_CENSUSES:
            self._collapse()

    def note_stored(self, stored: StoredObject, now: float) -> None:
        key = stored.key
        if self._expected_bodies:
            self._check_body(stored, now)
        # A lagging informer may yet add an object that a census found gone.
        for namespace, (version, keys) in list(self._censuses.items()):
            if key not in keys and Selector(namespace).spans(key):
                self.sight(Sighting(key, version))

    def note_removed(self, key: str, version: int) -> None:
        """Other deletions may share this version, so `reached` cannot end the fence yet."""
        if key in self._sightings and self._sightings[key].version <= version:
            del self._sightings[key]

    def note_deleted(self, uid: str) -> None:
        """For a real deletion, not an object that left a selector."""
        self._deleted_uids[uid] = None
        if len(self._deleted_uids) > _REMEMBERED_DELETIONS:
            self.sweep()
            self._deleted_uids = dict.fromkeys(list(self._deleted_uids)[_REMEMBERED_DELETIONS // 2 :])

    def note_relist(self, objects: Mapping[str, StoredObject], began: float, now: float) -> None:
        self.settle(Subject(""), began)
        self.disputes = {key: arose for key, arose in self.disputes.items() if arose >= began}
        for key in {key for key, _ in self._expected_bodies} & objects.keys():
            self._check_body(objects[key], now)
        self.sweep()
        # These were compared with the old store.
        for namespace in self._censuses:
            self.doubt_for_every_read(Subject(namespace), now)

    def sweep(self) -> None:
        self._sightings = {key: each for key, each in self._sightings.items() if each.version > self.reached}
        self._doubts = {subject: each for subject, each in self._doubts.items() if self._is_open(each)}
        self._censuses = {name: each for name, each in self._censuses.items() if each[0] > self.reached}
        self._expected_bodies = {
            at: each for at, each in self._expected_bodies.items() if at[1] > self.reached
        }

    def expects(self, key: str) -> bool:
        """True if an event is on its way that brings this object."""
        sighting = self._sightings.get(key)
        return sighting is not None and sighting.version > self.reached and sighting.labels is not None

    def hold_get(self, subject: Subject, objects: Mapping[str, StoredObject], reader: Reader) -> Hold | None:
        key = object_key(*subject)
        related = dict.fromkeys([subject, Subject(subject.namespace), Subject("")])
        doubts = [
            each for each in related if each in self._doubts and self._concerns(self._doubts[each], reader)
        ]
        sighting = self._sightings.get(key)
        behind = (
            sighting is not None
            and self._is_ahead(sighting, reader)
            and (sighting.labels is not None or key in objects)
        )
        return self._hold(doubts, behind, key in self.disputes or "" in self.disputes, reader)

    def hold_list(
        self, selector: Selector, objects: Mapping[str, StoredObject], reader: Reader
    ) -> Hold | None:
        doubts = [
            subject
            for subject, doubt in self._doubts.items()
            if self._concerns(doubt, reader)
            and subject.touches(selector.namespace)
            and (not subject.name or key_may_match(object_key(*subject), selector))
        ]
        behind = any(
            sighting.may_match(selector) or (key in objects and selector.matches(objects[key]))
            for key, sighting in self._sightings.items()
            if self._is_ahead(sighting, reader)
        )
        disputed = any(
            not key or (selector.spans(key) and key_may_match(key, selector)) for key in self.disputes
        )
        return self._hold(doubts, behind, disputed, reader)

    def _hold(self, doubts: list[Subject], behind: bool, disputed: bool, reader: Reader) -> Hold | None:
        if doubts or disputed:
            return Hold(doubts, None)
        horizon = reader.horizon or self.highest
        return (
            Hold([], horizon) if (behind or self.blanket > self.reached) and horizon > self.reached else None
        )

    def _is_ahead(self, sighting: Sighting, reader: Reader) -> bool:
        return sighting.version > self.reached and sighting.since <= reader.arrived

    def _concerns(self, doubt: _Doubt, reader: Reader) -> bool:
        return doubt.since <= reader.arrived and self._is_open(doubt)

    def _check_body(self, stored: StoredObject, now: float) -> None:
        shown = self._expected_bodies.pop((stored.key, stored.version), None)
        if shown is not None and shown != fingerprint(stored.body()):
            self.dispute(stored.key, now)

    def _is_open(self, doubt: _Doubt) -> bool:
        passed = doubt.version is not None and doubt.version <= self.reached
        return not passed and not (doubt.uid and doubt.uid in self._deleted_uids)

    def _collapse(self) -> None:
        self.blanket = self.highest
        self._sightings = {}
        self._censuses = {}


def key_may_match(key: str, selector: Selector) -> bool:
    return all(
        (value := key_field(key, term.path)) is None or term.accepts(value) for term in selector.fields
    )
