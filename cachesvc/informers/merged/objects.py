"""The current objects of a merged view: references to its members' own, in list order. No I/O."""

from collections.abc import Sequence
from itertools import chain

from cachesvc.kube import Selector
from cachesvc.kube.fields import NAMESPACE, Term
from cachesvc.kube.labels import Operator, Requirement
from cachesvc.store import StoredObject, indexes

# Clients choose the label keys, so there is a limit. Past it, a list looks at every object.
_MOST_INDEXES = 32


class _Index:
    """Keys by the value of one label or field. It keeps what it read, as a member may reindex an object."""

    def __init__(self, is_label: bool, name: str) -> None:
        self._is_label = is_label
        self._name = name
        self._postings = indexes.Index()
        self._values: dict[str, str | Sequence[str]] = {}

    def keys_with(self, value: str) -> Sequence[str]:
        return self._postings.keys_with("", value)

    def update(self, key: str, stored: StoredObject | None) -> None:
        new: str | Sequence[str] | None = None
        if stored:
            new = stored.labels.get(self._name) if self._is_label else stored.field(self._name)
        if new == self._values.get(key):
            return
        self._postings.remove(key, (("", each) for each in _each_of(self._values.pop(key, ()))))
        if new is not None:
            self._values[key] = new
            self._postings.add(key, (("", each) for each in _each_of(new)))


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
        """A snapshot in list order from the narrowest index, and what is left to check on each object."""
        lookups: list[tuple[Term | Requirement | None, list[Sequence[str]]]] = []
        for term in selector.fields:
            if term.path == NAMESPACE and term.value and not term.negated:
                lookups.append((None, [indexes.within(self._keys, term.value)]))
            elif not term.negated and (index := self._index(False, term.path)):
                lookups.append((term, [index.keys_with(term.value)]))
        for each in selector.labels:
            if each.operator is Operator.IN and (index := self._index(True, each.key)):
                lookups.append((each, list(map(index.keys_with, each.values))))
        used, runs = min(lookups, key=lambda it: sum(map(len, it[1]))) if lookups else (None, [self._keys])
        objects = list(map(self.by_key.__getitem__, runs[0] if len(runs) == 1 else sorted(chain(*runs))))
        labels = tuple(each for each in selector.labels if each is not used)
        fields = tuple(term for term in selector.fields if term is not used)
        return objects, selector._replace(labels=labels, fields=fields)

    def _index(self, is_label: bool, name: str) -> _Index | None:
        if (is_label, name) not in self._indexes and len(self._indexes) < _MOST_INDEXES:
            index = self._indexes[is_label, name] = _Index(is_label, name)
            for key in self._keys:
                index.update(key, self.by_key[key])
        return self._indexes.get((is_label, name))


def _each_of(value: str | Sequence[str]) -> Sequence[str]:
    return (value,) if isinstance(value, str) else value
