"""Signs that a custom object was decoded by an older schema than the one that it was written under."""

from collections.abc import Iterator
from typing import Any

from cachesvc.kube.managed_fields import UNREADABLE, FieldSet, decode, field_sets, positions_of_items

# The names from an object's root to a field. Lists' items add none.
FieldPath = tuple[str, ...]


def owned_but_absent(body: bytes) -> frozenset[FieldPath]:
    """The fields that its `managedFields` name and that it lacks. An entry may also just be out of date."""
    try:
        document = decode(body)
        entries = field_sets(document)
        for owned in entries:
            owned.pop("f:metadata", None)  # No schema prunes it.
        return frozenset(path for owned in entries for path in _absent(owned, document, ()))
    except UNREADABLE:
        return frozenset()


def would_erase(update: bytes, shown: bytes, stored: bytes) -> bool:
    """True if `update` lacks a field that is stored, and that its writer was not shown."""
    try:
        return _would_erase(*(decode(each) | {"metadata": {}} for each in (update, shown, stored)))
    except UNREADABLE:
        return False


def _absent(owned: FieldSet, value: Any, path: FieldPath) -> Iterator[FieldPath]:
    places = None
    for step, below in owned.items():
        kind, name = step[:2], step[2:]
        if kind == "f:" and not (type(value) is dict and name in value):
            yield (*path, name)
        elif kind == "f:" and below:
            yield from _absent(below, value[name], (*path, name))
        elif kind == "k:" and below and type(value) is list:
            places = positions_of_items(owned, value) if places is None else places
            yield from _absent(below, value[places[step]] if step in places else None, path)


def _would_erase(update: Any, shown: Any, stored: Any) -> bool:
    if type(update) is type(shown) is type(stored) is list:
        return len(shown) == len(stored) and shown != stored and _would_erase_in_list(update, shown, stored)
    return type(update) is type(shown) is type(stored) is dict and any(
        _would_erase(update.get(name), shown[name], value) if name in shown else name not in update
        for name, value in stored.items()
    )


def _would_erase_in_list(update: list[Any], shown: list[Any], stored: list[Any]) -> bool:
    """The writer may have moved a pruned item, so if it was edited too, any new item may be that one."""
    new = [each for each in update if each not in shown and each not in stored]
    return any(
        (successors := [item] if item in update else new)
        and all(_would_erase(each, item, whole) for each in successors)
        for item, whole in zip(shown, stored, strict=True)
        if item != whole and whole not in update
    )
