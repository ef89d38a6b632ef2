"""The current objects of a merged view: references to its members' own, in list order. No I/O."""

from collections.abc import Collection, Mapping

from cachesvc.kube import Selector
from cachesvc.kube.fields import NAMESPACE, FieldValue
from cachesvc.store import StoredObject, indexes
from cachesvc.store.indexes import Postings
from cachesvc.store.narrowing import narrow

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


class MergedObjects:
    """An index is built when a read first selects by its label or field."""

    def __init__(self) -> None:
        self.by_key: dict[str, StoredObject] = {}
        self._keys: list[str] = []
        self._indexes: dict[tuple[bool, str], _Index] = {}

    def put(self, new: StoredObject) -> StoredObject | None:
        """Returns the object that it replaces."""
        old, self.by_key[new.key] = self.by_key.get(new.key), new
        if old is None:
            indexes.insert_key(self._keys, new.key)
        for index in self._indexes.values():
            index.update(new.key, new)
        return old

    def remove(self, key: str) -> StoredObject | None:
        if old := self.by_key.pop(key, None):
            indexes.remove_key(self._keys, key)
            for index in self._indexes.values():
                index.update(key, None)
        return old

    def select(self, selector: Selector) -> tuple[list[StoredObject], Selector]:
        """A snapshot in list order, and what is left to check on each object."""
        keys, remaining = narrow(self, self._keys, selector)
        return list(map(self.by_key.__getitem__, keys)), remaining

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
                index.update(key, self.by_key[key])
        return self._indexes.get((is_label, name))


def _entries_of(value: FieldValue | None) -> list[tuple[str, str]]:
    if value is None:
        return [(_ABSENT, "")]
    return [(_PRESENT, each) for each in ((value,) if isinstance(value, str) else value)]
