"""The current objects of one informer."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

from cachesvc.kube import Selector
from cachesvc.kube.fields import NAME
from cachesvc.kube.objects import FieldExtractor
from cachesvc.kube.paths import object_key
from cachesvc.store import indexes, sizes
from cachesvc.store.indexes import Index, Postings, field_entries, label_key_entries
from cachesvc.store.intake import INTERNER
from cachesvc.store.narrowing import narrow
from cachesvc.store.packing import Codec, Packer
from cachesvc.store.stored import StoredObject

_Shared = TypeVar("_Shared")


class Store:
    def __init__(self, extractor: FieldExtractor) -> None:
        self.objects: dict[str, StoredObject] = {}
        self._object_bytes = 0
        # How many objects use each table of labels, by its id, and each dictionary.
        self._label_users: dict[int, int] = {}
        self._codec_users: dict[Codec, int] = {}
        self._keys: list[str] = []
        self._by_label = Index[str]()
        self._by_field = Index[str]()
        # Objects have few different sets of label keys, so these quickly tell which lack a label.
        self._by_label_keys = Index[tuple[str, ...]]()
        self._extractor = extractor
        # The paths that every object is indexed by.
        self._indexed = frozenset(extractor.places)

    @property
    def bytes(self) -> int:
        """Objects, labels, fields, indexes and dictionaries. What objects share counts once."""
        return self._object_bytes + self._by_label.bytes + self._by_label_keys.bytes + self._by_field.bytes

    def put(self, new: StoredObject) -> StoredObject | None:
        """Returns the object that it replaces."""
        if new.extractor is not self._extractor:
            self._indexed = self._indexed.intersection(new.extractor.places)
        old = self.objects.get(new.key)
        if old is None:
            indexes.insert_key(self._keys, new.key)
        else:
            new.key = old.key  # One string serves every index.
            if old.labels == new.labels:
                new.labels = old.labels
            if old.values == new.values:
                new.values = old.values
            self._count(old, -1)
        self.objects[new.key] = new
        self._count(new, 1)
        if old is None or old.labels is not new.labels:
            if old:
                self._unindex_labels(old)
            self._by_label.add(new.key, new.labels.items())
            self._by_label_keys.add(new.key, label_key_entries(new))
        if old is None or old.extractor is not new.extractor or old.values is not new.values:
            if old:
                self._by_field.remove(new.key, field_entries(old))
            self._by_field.add(new.key, field_entries(new))
        return old

    def remove(self, key: str) -> StoredObject | None:
        old = self.objects.pop(key, None)
        if old is not None:
            self._count(old, -1)
            indexes.remove_key(self._keys, key)
            self._unindex_labels(old)
            self._by_field.remove(key, field_entries(old))
        return old

    def candidates(self, selector: Selector) -> list[StoredObject]:
        return self.select(selector)[0]

    def select(self, selector: Selector) -> tuple[list[StoredObject], Selector]:
        """A snapshot in list order, and what is left to check on each object."""
        for term in selector.fields:
            if term.path == NAME and not term.negated:
                return self._named(selector.namespace, term.value), selector
        keys, remaining = narrow(self, self._keys, selector)
        return list(map(self.objects.__getitem__, keys)), remaining

    def by_field(self, path: str) -> Mapping[str, Postings] | None:
        return self._by_field.by_value(path) if path in self._indexed else None

    def by_label(self, key: str) -> Mapping[str, Postings]:
        return self._by_label.by_value(key)

    def without_label(self, key: str, most_visits: int) -> list[Postings] | None:
        if len(groups := self._by_label_keys.by_value("")) > most_visits:
            return None
        return [keys for label_keys, keys in groups.items() if key not in label_keys]

    def reindex(self, extractor: FieldExtractor, packer: Packer) -> Iterator[None]:
        """Brings each object to this extractor and packing, in steps between which the store may change."""
        self._extractor = extractor
        self._indexed = self._indexed.intersection(extractor.places)
        for key in self._keys.copy():
            if stored := self.objects.get(key):
                if stored.extractor is not extractor:
                    self._reindex(stored, extractor)
                if not stored.is_well_packed(packer):
                    self._count(stored, -1)
                    stored.repack(packer)
                    self._count(stored, 1)
            yield
        self._indexed = frozenset(extractor.places)

    def _unindex_labels(self, old: StoredObject) -> None:
        self._by_label.remove(old.key, old.labels.items())
        self._by_label_keys.remove(old.key, label_key_entries(old))

    def _reindex(self, stored: StoredObject, extractor: FieldExtractor) -> None:
        values = INTERNER.values(extractor.read(stored.body()).values)
        self._count(stored, -1)
        self._by_field.remove(stored.key, field_entries(stored))
        stored.extractor, stored.values = extractor, values
        self._by_field.add(stored.key, field_entries(stored))
        self._count(stored, 1)

    def _count(self, stored: StoredObject, step: int) -> None:
        """`step` is 1 for an object that comes, and -1 for one that goes."""
        size = stored.own_size + sizes.ENTRY + sizes.POINTER
        if _is_first_or_last(self._label_users, id(stored.labels), step):
            size += sizes.of_table(stored.labels) + 2 * sizes.ENTRY
        if (codec := stored.codec) and _is_first_or_last(self._codec_users, codec, step):
            size += codec.bytes
        self._object_bytes += step * size

    def _named(self, namespace: str, name: str) -> list[StoredObject]:
        if "/" in name:
            return []
        namespaces = [namespace] if namespace else ["", *indexes.namespaces_in(self._keys)]
        found = (self.objects.get(object_key(each, name)) for each in namespaces)
        return [stored for stored in found if stored]


def _is_first_or_last(users: dict[_Shared, int], shared: _Shared, step: int) -> bool:
    before = users.get(shared, 0)
    if before + step:
        users[shared] = before + step
        return before == 0
    del users[shared]
    return True
