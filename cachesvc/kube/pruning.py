"""Signs that a custom object was decoded by an older schema than the one that it was written under."""

from collections.abc import Iterator
from typing import Any

import msgspec

from cachesvc.kube.depth import at_any_depth

# The names from an object's root to a field. Lists' items add none.
FieldPath = tuple[str, ...]


def owned_but_absent(body: bytes) -> frozenset[FieldPath]:
    """The fields that its `managedFields` name and that it lacks. An entry may also just be out of date."""
    try:
        return at_any_depth(_owned_but_absent, body)
    except (ValueError, KeyError, TypeError, AttributeError):  # Clients can write `managedFields` too.
        return frozenset()


def would_erase(update: bytes, shown: bytes, stored: bytes) -> bool:
    """True if `update` lacks a field that is stored, and that its writer was not shown."""
    try:
        documents = [
            at_any_depth(msgspec.json.decode, each) | {"metadata": {}} for each in (update, shown, stored)
        ]
        return _would_erase(*documents)
    except (ValueError, TypeError, RecursionError):
        return False


def _owned_but_absent(body: bytes) -> frozenset[FieldPath]:
    document = msgspec.json.decode(body)
    entries = [entry.get("fieldsV1") or {} for entry in document["metadata"].get("managedFields") or ()]
    for owned in entries:
        owned.pop("f:metadata", None)  # No schema prunes it.
    return frozenset(path for owned in entries for path in _absent(owned, document, ()))


def _absent(owned: dict[str, Any], value: Any, path: FieldPath) -> Iterator[FieldPath]:
    by_key: dict[bytes, Any] = {}
    for step, below in owned.items():
        kind, name = step[:2], step[2:]
        if kind == "f:" and not (type(value) is dict and name in value):
            yield (*path, name)
        elif kind == "f:" and below:
            yield from _absent(below, value[name], (*path, name))
        elif kind == "k:" and type(value) is list:
            key = msgspec.json.decode(name)
            by_key = by_key or {msgspec.json.encode(list(map(item.get, key))): item for item in value}
            yield from _absent(below, by_key.get(msgspec.json.encode(list(key.values()))), path)


def _would_erase(update: Any, shown: Any, stored: Any) -> bool:
    if type(update) is type(shown) is type(stored) is list:
        return any(map(_would_erase, update, shown, stored))
    return type(update) is type(shown) is type(stored) is dict and any(
        _would_erase(update.get(name), shown[name], value) if name in shown else name not in update
        for name, value in stored.items()
    )
