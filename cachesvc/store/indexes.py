"""Finds the keys that have a label or field value. Every list of keys is sorted, as lists are."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Generic, TypeVar

from cachesvc.store import sizes
from cachesvc.store.stored import StoredObject

_Value = TypeVar("_Value", str, tuple[str, ...])
Entries = Iterable[tuple[str, _Value]]
# Most values belong to one object, whose key needs no list.
Postings = str | list[str]

_NAME_BYTES = 192
_LIST_BYTES = 96


class Index(Generic[_Value]):
    """Keys by name and value, where a name is a label's key or a field's path."""

    def __init__(self) -> None:
        # Each name and value counts once here, for all the objects that share it.
        self.bytes = 0
        self._postings: dict[str, dict[_Value, Postings]] = {}

    def by_value(self, name: str) -> Mapping[_Value, Postings]:
        return self._postings.get(name) or {}

    def add(self, key: str, entries: Entries[_Value]) -> None:
        postings, grown = self._postings, 0
        for name, value in entries:
            by_value = postings.get(name)
            if by_value is None:
                by_value = postings[name] = {}
                grown += _NAME_BYTES + sizes.of_text(name)
            keys = by_value.get(value)
            if type(keys) is list:
                grown += sizes.POINTER
                # This is insert_key, without a call for each entry of a load.
                if key > keys[-1]:
                    keys.append(key)
                else:
                    insort(keys, key)
            elif isinstance(keys, str):
                by_value[value] = sorted((keys, key))
                grown += _LIST_BYTES
            else:
                by_value[value] = key
                grown += _value_bytes(value)
        self.bytes += grown

    def remove(self, key: str, entries: Entries[_Value]) -> None:
        for name, value in entries:
            by_value = self._postings[name]
            keys = by_value[value]
            if isinstance(keys, str):
                del by_value[value]
                self.bytes -= _value_bytes(value)
                if not by_value:
                    del self._postings[name]
                    self.bytes -= _NAME_BYTES + sizes.of_text(name)
            elif len(keys) == 2:
                by_value[value] = keys[keys[0] == key]
                self.bytes -= _LIST_BYTES
            else:
                remove_key(keys, key)
                self.bytes -= sizes.POINTER


def _value_bytes(value: str | tuple[str, ...]) -> int:
    return sizes.ENTRY + (sizes.of_text(value) if isinstance(value, str) else sizes.of_table(value))


def label_key_entries(stored: StoredObject) -> Entries[tuple[str, ...]]:
    return [("", tuple(sorted(stored.labels)))]


def field_entries(stored: StoredObject) -> Entries[str]:
    entries = zip(stored.extractor.places, stored.values, strict=True)
    if tuple not in map(type, stored.values):
        return entries  # type: ignore[return-value]
    return [(path, each) for path, it in entries for each in ((it,) if isinstance(it, str) else it)]


def insert_key(keys: list[str], key: str) -> None:
    # Lists arrive in order, so most keys go last.
    if keys and key < keys[-1]:
        insort(keys, key)
    else:
        keys.append(key)


def remove_key(keys: list[str], key: str) -> None:
    del keys[bisect_left(keys, key)]


def within(postings: Sequence[str], namespace: str) -> Sequence[str]:
    """Their keys in this namespace, or in all. They are copied only if some are left out."""
    keys = (postings,) if type(postings) is str else postings
    start, end = _namespace_range(keys, namespace) if namespace else (0, len(keys))
    return keys if end - start == len(keys) else keys[start:end]


def count_in(keys: Sequence[str], namespace: str) -> int:
    return len(range(*_namespace_range(keys, namespace))) if namespace else len(keys)


def _namespace_range(keys: Sequence[str], namespace: str) -> tuple[int, int]:
    # "0" is the character after "/".
    return bisect_left(keys, f"{namespace}/"), bisect_left(keys, f"{namespace}0")


def namespaces_in(keys: Sequence[str]) -> Iterator[str]:
    place = 0
    while place < len(keys) and "/" in keys[place]:
        namespace = keys[place].partition("/")[0]
        yield namespace
        place = _namespace_range(keys, namespace)[1]
