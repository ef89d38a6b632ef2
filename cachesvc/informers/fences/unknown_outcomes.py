"""Fences that say only that something may have changed. A consistent list, begun later, resolves each."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from cachesvc.informers.fences.known_versions import KnownVersions
from cachesvc.kube import Selector
from cachesvc.kube.resources import object_key

MAX_UNKNOWN_OUTCOMES = 1024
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
    # Only forwarded lists raised it, so it is worth no request until a read meets it.
    listed: bool = False


class UnknownOutcomes:
    def __init__(self, versions: KnownVersions, note_raised: Callable[[], None]) -> None:
        self._note_raised = note_raised
        self._versions = versions
        self.by_subject: dict[Subject, _Unknown] = {}
        self._deleted_uids: dict[str, None] = {}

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
        """Forgets those that a consistent list of `subject`, begun at `began`, has answered."""
        for each in [subject] if subject.name else list(self.by_subject):
            unknown = self.by_subject.get(each)
            if unknown and subject.namespace in ("", each.namespace):
                if unknown.last < began:
                    del self.by_subject[each]
                else:
                    self.by_subject[each] = unknown._replace(first=max(unknown.first, began))

    def note_deleted(self, uid: str) -> None:
        """For a real deletion, not an object that left a selector."""
        self._deleted_uids[uid] = None
        if len(self._deleted_uids) > _REMEMBERED_DELETIONS:
            self.sweep()
            self._deleted_uids = dict.fromkeys(list(self._deleted_uids)[_REMEMBERED_DELETIONS // 2 :])

    def sweep(self) -> None:
        if self.by_subject:
            self.by_subject = {subject: self.by_subject[subject] for subject in self.standing_at(math.inf)}

    def standing_at(self, moment: float, among: Iterable[Subject] | None = None) -> Iterator[Subject]:
        for subject in self.by_subject if among is None else among:
            unknown = self.by_subject.get(subject)
            if unknown and unknown.first <= moment and self._is_open(unknown):
                yield subject

    def raised_before(self, moment: float) -> Iterator[Subject]:
        """But for those of forwarded lists."""
        standing = (subject for subject in self.standing_at(moment) if not self.is_from_lists(subject))
        return (subject for subject in standing if self.by_subject[subject].last < moment)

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
