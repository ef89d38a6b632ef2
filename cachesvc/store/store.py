"""The current objects of one informer."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import TypeVar

from cachesvc.kube import Selector
from cachesvc.kube.fields import NAME, NAMESPACE, Term
from cachesvc.kube.labels import Operator, Requirement
from cachesvc.kube.objects import FieldExtractor
from cachesvc.kube.resources import object_key
from cachesvc.store import indexes, sizes
from cachesvc.store.indexes import Index, field_entries, label_entries
from cachesvc.store.intake import INTERNER
from cachesvc.store.packing import Codec, Packer
from cachesvc.store.stored import StoredObject

_Shared = TypeVar("_Shared")
_EVERYTHING = Selector()


class Store:
    def __init__(self, extractor: FieldExtractor) -> None:
        self.objects: dict[str, StoredObject] = {}
        self._object_bytes = 0
        # How many objects use each table of labels, by its id, and each dictionary.
        self._label_users: dict[int, int] = {}
        self._codec_users: dict[Codec, int] = {}
        self._keys: list[str] = []
        self._by_label = Index()
        self._by_field = Index()
        self._extractor = extractor
        # The paths that every object is indexed by.
        self._indexed = frozenset(extractor.places)

    @property
    def bytes(self) -> int:
        """Objects, labels, fields, indexes and dictionaries. What objects share counts once."""
        return self._object_bytes + self._by_label.bytes + self._by_field.bytes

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
                self._by_label.remove(new.key, label_entries(old))
            self._by_label.add(new.key, label_entries(new))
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
            self._by_label.remove(key, label_entries(old))
            self._by_field.remove(key, field_entries(old))
        return old

    def candidates(self, selector: Selector) -> list[StoredObject]:
        return self.select(selector)[0]

    def select(self, selector: Selector) -> tuple[list[StoredObject], Selector]:
        """A snapshot in list order from the narrowest index, and what is left to check on each object."""
        namespace = selector.namespace
        lookups: list[tuple[Term | Requirement, list[Sequence[str]]]] = []
        for term in selector.fields:
            if term.negated:
                continue
            if term.path == NAME:
                return self._named(namespace, term.value), selector
            if term.path == NAMESPACE:
                namespace = namespace or term.value
            elif term.path in self._indexed:
                lookups.append((term, [self._by_field.keys_with(term.path, term.value)]))
        for each in selector.labels:
            if each.operator is Operator.IN:
                lookups.append((each, [self._by_label.keys_with(each.key, value) for value in each.values]))
        if len(lookups) > 1:
            lookups.sort(key=lambda lookup: sum(indexes.count_in(keys, namespace) for keys in lookup[1]))
        used, postings = lookups[0] if lookups else (None, [self._keys])
        if len(postings) == 1:
            keys = indexes.within(postings[0], namespace)
        else:
            keys = sorted(chain.from_iterable(indexes.within(each, namespace) for each in postings))
        objects = list(map(self.objects.__getitem__, keys))
        if used and len(selector.labels) + len(selector.fields) == 1 and not selector.shard:
            return objects, _EVERYTHING
        labels = tuple([each for each in selector.labels if each is not used])
        terms = tuple([term for term in selector.fields if term is not used])
        return objects, Selector("", labels, terms, selector.shard)

    def upkeep(self, extractor: FieldExtractor, packer: Packer) -> Iterator[None]:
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
