"""What a merged view holds: its objects, their log, its watchers and the lists being paged. No I/O."""

from collections.abc import Collection, Mapping

from cachesvc import clock
from cachesvc.informers.merged.log import MergedLog
from cachesvc.informers.merged.watchers import Watchers
from cachesvc.kube import Scope, Selector, Status
from cachesvc.kube.fields import NAMESPACE, FieldValue
from cachesvc.store import Change, Objects, StoredObject, indexes
from cachesvc.store.indexes import Postings
from cachesvc.store.narrowing import narrow
from cachesvc.store.snapshots import Snapshots

# Clients choose the label keys, so there is a limit. Past it, a list looks at every object.
_MOST_INDEXES = 32
_PRESENT, _ABSENT = "present", "absent"


class _Index:
    """Keys by the value of one label or field. It keeps what it read, as a member may reindex an object."""

    def __init__(self, is_label: bool, name: str) -> None:
        self._is_label = is_label
        self._name = name
        self.postings = indexes.Index[str]()
        self._values: dict[str, FieldValue | None] = {}

    def update(self, key: str, stored: StoredObject | None) -> None:
        if key in self._values:
            if stored and self._values[key] == self._value_of(stored):
                return
            self.postings.remove(key, _entries_of(self._values.pop(key)))
        if stored:
            value = self._values[key] = self._value_of(stored)
            self.postings.add(key, _entries_of(value))

    def _value_of(self, stored: StoredObject) -> FieldValue | None:
        return stored.labels.get(self._name) if self._is_label else stored.field(self._name)


class MergedContents:
    """It counts in the memory budget, but for its objects: those are its members', and count there."""

    def __init__(self, scope: Scope) -> None:
        self.objects: dict[str, StoredObject] = {}
        self.snapshots = Snapshots()
        # None until it opens. Changes before then concern no client.
        self.watchers: Watchers | None = None
        self.dropped_watchers = 0
        self._scope = scope
        self._keys: list[str] = []
        # Each is built when a read first selects by its label or field.
        self._indexes: dict[tuple[bool, str], _Index] = {}
        # Of dropped objects, which the log keeps alive until it begins at this position.
        self._orphaned_bytes = self._orphaned_until = 0

    @property
    def orphaned_bytes(self) -> int:
        return self._orphaned_bytes if self.watchers and self.watchers.log.start < self._orphaned_until else 0

    @property
    def bytes(self) -> int:
        log_bytes = self.watchers.log.bytes_with_marks if self.watchers else 0
        return log_bytes + self.snapshots.bytes + self.orphaned_bytes

    def give_way(self) -> None:
        self.snapshots.give_way()
        if self.watchers:
            self.watchers.evict(clock.now(), most=0 if self.orphaned_bytes else self.watchers.log.bytes // 2)

    def open(self, version: int) -> None:
        self.watchers = Watchers(self._scope, MergedLog(version), self._count_drop)

    def close(self, reason: Status) -> None:
        """Ends every watch and paged list, and forgets each version that it gave out."""
        if self.watchers:
            self.watchers.end_all(reason)
        self.watchers, self.snapshots, self._orphaned_until = None, Snapshots(), 0

    def select(self, selector: Selector) -> tuple[list[StoredObject], Selector]:
        """A snapshot in list order, and what is left to check on each object."""
        keys, remaining = narrow(self, self._keys, selector.within(self._scope.selector))
        return list(map(self.objects.__getitem__, keys)), remaining

    def put(self, new: StoredObject, now: float) -> None:
        old, self.objects[new.key] = self.objects.get(new.key), new
        if old is None:
            indexes.insert_key(self._keys, new.key)
        for index in self._indexes.values():
            index.update(new.key, new)
        self._publish(Change(new.version, old, new), old, now)

    def remove(self, last: StoredObject, version: int, now: float) -> None:
        """`last` is the body for its DELETED event."""
        if old := self._pop(last.key):
            self._publish(Change(version, last, None), old, now)

    def drop(self, objects: Objects) -> None:
        """With no event, since they still exist. No client may go on from here once they are back."""
        self.snapshots.note_change(list(filter(None, map(self._pop, objects))))
        if log := self.watchers and self.watchers.log:
            logged = (each.new for each in log.since(log.start) if isinstance(each, Change) and each.new)
            size = sum(each.size for each in logged if objects.get(each.key) is each)
            if size:
                self._orphaned_bytes, self._orphaned_until = self.orphaned_bytes + size, log.end

    def sweep(self, now: float) -> None:
        self.snapshots.evict(now)
        if self.watchers:
            self.watchers.evict(now)

    def _pop(self, key: str) -> StoredObject | None:
        if old := self.objects.pop(key, None):
            indexes.remove_key(self._keys, key)
            for index in self._indexes.values():
                index.update(key, None)
        return old

    def _publish(self, change: Change, retired: StoredObject | None, now: float) -> None:
        if self.watchers:
            self.snapshots.note_change((retired,) if retired else ())
            self.watchers.publish(change, now)

    def _count_drop(self) -> None:
        self.dropped_watchers += 1

    # For `narrow`.

    def by_field(self, path: str) -> Mapping[str, Postings] | None:
        index = None if path == NAMESPACE else self._index(False, path)
        return index.postings.by_value(_PRESENT) if index else None

    def by_label(self, key: str) -> Mapping[str, Postings] | None:
        index = self._index(True, key)
        return index.postings.by_value(_PRESENT) if index else None

    def without_label(self, key: str, most_visits: int) -> Collection[Postings] | None:
        index = self._index(True, key)
        return index.postings.by_value(_ABSENT).values() if index else None

    def _index(self, is_label: bool, name: str) -> _Index | None:
        if (is_label, name) not in self._indexes and len(self._indexes) < _MOST_INDEXES:
            index = self._indexes[is_label, name] = _Index(is_label, name)
            for key in self._keys:
                index.update(key, self.objects[key])
        return self._indexes.get((is_label, name))


def _entries_of(value: FieldValue | None) -> list[tuple[str, str]]:
    if value is None:
        return [(_ABSENT, "")]
    return [(_PRESENT, each) for each in ((value,) if isinstance(value, str) else value)]
