"""What clients have been shown that one informer may not have seen yet. No I/O.

A sighting says how a key stood at a version of the cluster. A doubt says that a key, or a whole
namespace, may have changed; only a consistent list begun afterwards turns it into sightings.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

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

    def field(self, path: str) -> FieldValue | None:
        return self.fields[path] if path in self.fields else key_field(self.key, path)

    def may_match(self, selector: Selector) -> bool:
        if self.labels is None or not selector.spans(self.key):
            return False
        return all(each.accepts(self.labels.get(each.key)) for each in selector.labels) and all(
            (value := self.field(term.path)) is None or term.accepts(value) for term in selector.fields
        )


class _Doubt(NamedTuple):
    raised_at: float
    version: int | None
    uid: str


class Hold(NamedTuple):
    """Why a read must wait."""

    doubts: list[Subject]
    # Once the informer is here, the read has all that it was promised, whatever is written meanwhile.
    horizon: int | None


class Fences:
    def __init__(self) -> None:
        # The informer's version: all up to it needs no fence.
        self.reached = 0
        self.highest = 0
        # Holds back every read until the informer reaches it.
        self.blanket = 0
        self._sightings: dict[str, Sighting] = {}
        self._doubts: dict[Subject, _Doubt] = {}
        self._censuses: dict[str, tuple[int, Collection[str]]] = {}
        self._deleted_uids: dict[str, None] = {}

    def __len__(self) -> int:
        return len(self._sightings) + len(self._doubts) + (self.blanket > self.reached)

    @property
    def pending(self) -> bool:
        return self.highest > self.reached or bool(self._doubts)

    @property
    def in_doubt(self) -> bool:
        return any(self._is_open(doubt) for doubt in self._doubts.values())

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
        if sighting.version <= max(self.reached, self.blanket, known.version if known else 0):
            return
        self._sightings[sighting.key] = sighting
        self.highest = max(self.highest, sighting.version)
        if len(self._sightings) > MAX_SIGHTINGS:
            self.sweep()
            if len(self._sightings) > MAX_SIGHTINGS // 2:
                self._collapse()

    def doubt(self, subject: Subject, now: float, version: int | None = None, uid: str = "") -> None:
        doubt = _Doubt(now, version, uid)
        if not self._is_open(doubt):
            return
        earlier = self._doubts.get(subject)
        if earlier and self._is_open(earlier):
            both = max(version, earlier.version) if version and earlier.version else None
            doubt = _Doubt(now, both, uid if uid == earlier.uid else "")
        self._doubts[subject] = doubt
        if len(self._doubts) > MAX_DOUBTS:
            self.sweep()
            if len(self._doubts) > MAX_DOUBTS // 2:
                self._doubts = {Subject(""): _Doubt(now, None, "")}

    def settle(self, subject: Subject, began: float) -> None:
        """Forgets the doubts that a consistent list of `subject`, begun at `began`, has answered."""
        for each in [subject] if subject.name else list(self._doubts):
            doubt = self._doubts.get(each)
            if doubt and doubt.raised_at < began and subject.namespace in ("", each.namespace):
                del self._doubts[each]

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

    def note_stored(self, key: str) -> None:
        """A lagging informer may yet add an object that a census found gone."""
        for namespace, (version, keys) in list(self._censuses.items()):
            if key not in keys and Selector(namespace).spans(key):
                self.sight(Sighting(key, version))

    def note_deleted(self, uid: str) -> None:
        """For a real deletion, not an object that left a selector."""
        self._deleted_uids[uid] = None
        if len(self._deleted_uids) > _REMEMBERED_DELETIONS:
            self.sweep()
            self._deleted_uids = dict.fromkeys(list(self._deleted_uids)[_REMEMBERED_DELETIONS // 2 :])

    def note_relist(self, began: float, now: float) -> None:
        self.settle(Subject(""), began)
        self.sweep()
        # These were compared with the old store.
        for namespace in self._censuses:
            self.doubt(Subject(namespace), now)

    def sweep(self) -> None:
        self._sightings = {key: each for key, each in self._sightings.items() if each.version > self.reached}
        self._doubts = {subject: each for subject, each in self._doubts.items() if self._is_open(each)}
        self._censuses = {name: each for name, each in self._censuses.items() if each[0] > self.reached}

    def expects(self, key: str) -> bool:
        """True if an event is on its way that brings this object."""
        sighting = self._sightings.get(key)
        return sighting is not None and sighting.version > self.reached and sighting.labels is not None

    def hold_get(self, subject: Subject, objects: Mapping[str, StoredObject]) -> Hold | None:
        key = object_key(*subject)
        related = dict.fromkeys([subject, Subject(subject.namespace), Subject("")])
        doubts = [each for each in related if each in self._doubts and self._is_open(self._doubts[each])]
        sighting = self._sightings.get(key)
        behind = sighting is not None and sighting.version > self.reached
        return self._hold(doubts, self.expects(key) or (behind and key in objects))

    def hold_list(self, selector: Selector, objects: Mapping[str, StoredObject]) -> Hold | None:
        doubts = [
            subject
            for subject, doubt in self._doubts.items()
            if self._is_open(doubt)
            and subject.touches(selector.namespace)
            and (not subject.name or key_may_match(object_key(*subject), selector))
        ]
        behind = any(
            sighting.may_match(selector) or (key in objects and selector.matches(objects[key]))
            for key, sighting in self._sightings.items()
            if sighting.version > self.reached
        )
        return self._hold(doubts, behind)

    def _hold(self, doubts: list[Subject], behind: bool) -> Hold | None:
        if doubts or behind or self.blanket > self.reached:
            return Hold(doubts, None if doubts else self.highest)
        return None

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
