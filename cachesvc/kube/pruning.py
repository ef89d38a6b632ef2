"""Fields that an old schema has pruned from a custom object's event, and the writes that would erase them."""

from collections.abc import Iterator
from typing import Any

import msgspec

from cachesvc.kube.depth import at_any_depth
from cachesvc.kube.managed_fields import UNREADABLE, FieldSet, decode, field_sets, positions_of_items

# The names from an object's root to a field. Lists' items add none.
FieldPath = tuple[str, ...]
# As in a JSON pointer, where they do.
_Steps = tuple[str, ...]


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


def replaces_items(patch: bytes, body: bytes) -> bool:
    """True if this merge patch, JSON patch or apply replaces objects whole, with any field it never saw."""
    try:
        if not (overwrites := list(_overwrites(patch))):
            return False
        document = decode(body)
        return any(_holds_items(_value_at(document, steps)) for steps, _ in overwrites)
    except UNREADABLE:
        return False


def overwritten(patch: bytes, body: bytes) -> bytes:
    """`body` with the values that `patch` replaces whole. Its other changes are left out."""
    try:
        document = decode(body)
        for steps, value in _overwrites(patch):
            if _value_at(document, steps) is not None:
                parent = _value_at(document, steps[:-1])
                parent[int(steps[-1]) if type(parent) is list else steps[-1]] = value
        return msgspec.json.encode(document)
    except UNREADABLE:
        return body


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


def _overwrites(text: bytes) -> Iterator[tuple[_Steps, Any]]:
    """No schema prunes `metadata`, so that is left out."""
    patch = at_any_depth(msgspec.json.decode, text)
    found = _lists_in(patch, ()) if type(patch) is dict else _replacements(patch)
    return ((steps, value) for steps, value in found if steps and steps[0] != "metadata")


def _lists_in(patch: dict[str, Any], above: _Steps) -> Iterator[tuple[_Steps, Any]]:
    for name, value in patch.items():
        if type(value) is dict:
            yield from _lists_in(value, (*above, name))
        elif type(value) is list and _holds_items(value):
            yield (*above, name), value


def _replacements(operations: list[dict[str, Any]]) -> Iterator[tuple[_Steps, Any]]:
    for each in operations:
        steps = tuple(step.replace("~1", "/").replace("~0", "~") for step in each["path"].split("/")[1:])
        inserts = each["op"] == "add" and each["path"].rpartition("/")[2].isdigit()
        if each["op"] in ("add", "replace") and not inserts and type(each["value"]) in (dict, list):
            yield steps, each["value"]


def _value_at(value: Any, steps: _Steps) -> Any:
    for step in steps:
        if type(value) is list and step.isdigit() and int(step) < len(value):
            value = value[int(step)]
        else:
            value = value.get(step) if type(value) is dict else None
    return value


def _holds_items(value: Any) -> bool:
    return type(value) is dict or (type(value) is list and any(map(_holds_items, value)))
