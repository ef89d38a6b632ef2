"""The lists of objects that a patch replaces whole, together with any field in them that it never saw."""

from collections.abc import Iterator
from typing import Any

import msgspec

from cachesvc.kube.depth import at_any_depth

_Steps = tuple[str, ...]
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


def replaces_items(patch: bytes, body: bytes) -> bool:
    """`patch` is a merge patch, a JSON patch or an apply in JSON."""
    try:
        if not (overwrites := list(_overwrites(_decode(patch)))):
            return False
        document = _decode(body)
        return any(_holds_items(_value_at(document, steps)) for steps, _ in overwrites)
    except _UNREADABLE:
        return False


def overwritten(patch: bytes, body: bytes) -> bytes:
    """`body` with the values that `patch` replaces whole. Its other changes are left out."""
    try:
        document = _decode(body)
        for steps, value in _overwrites(_decode(patch)):
            if _value_at(document, steps) is not None:
                parent = _value_at(document, steps[:-1])
                parent[int(steps[-1]) if type(parent) is list else steps[-1]] = value
        return msgspec.json.encode(document)
    except _UNREADABLE:
        return body


def _decode(body: bytes) -> Any:
    return at_any_depth(msgspec.json.decode, body)


def _overwrites(patch: Any) -> Iterator[tuple[_Steps, Any]]:
    """No schema prunes `metadata`, so that is left out."""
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
