"""Fences that say only that something may have changed. A consistent read, sent later, resolves each."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from cachesvc.informers.fences.known_versions import KnownVersions
from cachesvc.kube import Selector
from cachesvc.kube.paths import object_key

MAX_UNKNOWN_OUTCOMES = 8192
_REMEMBERED_DELETIONS = 1024


class Subject(NamedTuple):
    """One object or, with no name, all in a namespace (in every namespace, if that is empty too)."""

    namespace: str
    name: str = ""

    def may_match(self, selector: Selector) -> bool:
        in_namespace = not selector.namespace or self.namespace in ("", selector.namespace)
        return in_namespace and (not self.name or selector.may_match_key(object_key(*self)))


class _Unknown(NamedTuple):
    # When the first and the last of the merged fences that are still unresolved were raised.
    first: float
    last: float
    # An event resolves it too: that of this version, or the deletion of this uid.
    version: int | None = None
    uid: str = ""
    # Only forwarded lists raised it, so most likely nothing has changed.
    listed: bool = False


class UnknownOutcomes:
    def __init__(self, versions: KnownVersions, note_raised: Callable[[], None]) -> None:
        self._note_raised = note_raised
        self._versions = versions
        self.by_subject: dict[Subject, _Unknown] = {}
        self._deleted_uids: dict[str, None] = {}
        # A version of the cluster that has every outcome from before this time.
        self._horizon: tuple[int, float] | None = None
        # The informer's version at the last sweep. None if more may have ended since, at that version.
        self._swept_at: int | None = None

    def __len__(self) -> int:
        return len(self.by_subject)

    def add(
        self,
        subject: Subject,
        now: float,
        version: int | None = None,
        uid: str = "",
        since: float = math.inf,
        listed: bool = False,
    ) -> None:
        """With `since`, it also holds back the reads that have arrived since then."""
        unknown = _Unknown(min(now, since), now, version, uid, listed)
        if not self._is_open(unknown):
            return
        earlier = self.by_subject.get(subject)
        if earlier and self._is_open(earlier):
            both = max(version, earlier.version) if version and earlier.version else None
            uid = uid if uid == earlier.uid else ""
            unknown = _Unknown(min(earlier.first, since), now, both, uid, listed and earlier.listed)
        self._note_raised()
        self.by_subject[subject] = unknown
        if len(self.by_subject) > MAX_UNKNOWN_OUTCOMES:
            self.sweep()
            if len(self.by_subject) > MAX_UNKNOWN_OUTCOMES // 2:
                first = min(each.first for each in self.by_subject.values())
                self.by_subject = {Subject(""): _Unknown(first, now)}

    def add_for_every_read(self, subject: Subject, now: float) -> None:
        """In place of earlier fences, which reads that are already waiting must still pass."""
        self._note_raised()
        self.by_subject[subject] = _Unknown(-math.inf, now)

    def resolve(self, subject: Subject, began: float) -> None:
        """Forgets those that a consistent read of `subject`, sent at `began`, has answered."""
        for each in [subject] if subject.name else list(self.by_subject):
            unknown = self.by_subject.get(each)
            if unknown and subject.namespace in ("", each.namespace):
                if unknown.last < began:
                    del self.by_subject[each]
                else:
                    self.by_subject[each] = unknown._replace(first=max(unknown.first, began))

    def note_deleted(self, uid: str) -> None:
        """For a real deletion, not an object that left a selector."""
        self._deleted_uids[uid], self._swept_at = None, None
        if len(self._deleted_uids) > _REMEMBERED_DELETIONS:
            self.sweep()
            self._deleted_uids = dict.fromkeys(list(self._deleted_uids)[_REMEMBERED_DELETIONS // 2 :])

    def note_cluster_version(self, version: int, began: float) -> None:
        """From any consistent read, sent at `began`. An informer that gets there has all from before."""
        # A lagging watch might never reach the latest, so the first stays.
        if self.by_subject and self._horizon is None:
            self._horizon, self._swept_at = (version, began), None

    def sweep(self) -> None:
        reached, known_before = self._versions.reached, -math.inf
        if self._horizon and self._horizon[0] <= reached:
            known_before, self._horizon = self._horizon[1], None
        # Thousands may stand for hours, if no read meets them.
        if self.by_subject and reached != self._swept_at:
            items = self.by_subject.items()
            self.by_subject = {key: it for key, it in items if it.last >= known_before and self._is_open(it)}
        self._swept_at = reached

    def in_namespace(self, namespace: str) -> Iterator[Subject]:
        return (each for each in self.by_subject if not namespace or each.namespace in ("", namespace))

    def standing_at(self, moment: float, among: Iterable[Subject] | None = None) -> Iterator[Subject]:
        for subject in self.by_subject if among is None else among:
            unknown = self.by_subject.get(subject)
            if unknown and unknown.first <= moment and self._is_open(unknown):
                yield subject

    def is_from_lists(self, subject: Subject) -> bool:
        return self.by_subject[subject].listed

    def is_certain(self, subject: Subject) -> bool:
        """True if something has surely changed, and it is only unknown when."""
        return self.events_would_resolve([subject]) and not self.is_from_lists(subject)

    def events_would_resolve(self, subjects: Iterable[Subject]) -> bool:
        return all(self.by_subject[each].version or self.by_subject[each].uid for each in subjects)

    def _is_open(self, unknown: _Unknown) -> bool:
        passed = unknown.version is not None and unknown.version <= self._versions.reached
        return not passed and not (unknown.uid and unknown.uid in self._deleted_uids)
