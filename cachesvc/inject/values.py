"""A manifest as dicts, lists and scalars that are never interpreted.

Kubernetes reads `0755`, `on` and `1e3` by go-yaml's rules, which are not PyYAML's. A scalar that is written
back with the same text, style and tag means the same under any rules.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Self, TypeAlias

from cachesvc.config.errors import ConfigError

_TAG_PREFIX = "tag:yaml.org,2002:"
_NULL = ("", "~", "null", "Null", "NULL")
_TRUE = ("y", "yes", "on", "true")
_FALSE = ("n", "no", "off", "false")
_WORD = re.compile(r"(--)?[A-Za-z/][-A-Za-z0-9_./:=@]*")


class Scalar(str):
    # As PyYAML has it: empty for plain, else one of ' " | >
    style: str
    tag: str | None

    def __new__(cls, text: str, style: str = "", tag: str | None = None) -> Self:
        scalar = super().__new__(cls, text)
        scalar.style, scalar.tag = style, tag
        return scalar

    def may_be(self, kind: str) -> bool:
        """Quotes make a string, unless a tag says otherwise."""
        return self.tag == _TAG_PREFIX + kind if self.tag else not self.style


Value: TypeAlias = "Scalar | list[Value] | Fields"
Fields: TypeAlias = dict[str, Value]


def value_of(data: object) -> Value:
    """A deep copy in which Python's own values have become scalars."""
    match data:
        case Scalar():
            return data
        case str() if "\n" in data:
            return Scalar(data, "|")
        case str():
            is_safe = _WORD.fullmatch(data) and data.lower() not in (*_NULL, *_TRUE, *_FALSE)
            return Scalar(data, "" if is_safe else '"')
        case None:
            return Scalar("null")
        case Mapping():
            return fields_of(data)
        case Sequence():
            return [value_of(each) for each in data]
    return Scalar(str(data).lower())


def fields_of(data: Mapping[str, object]) -> Fields:
    return {key: value_of(each) for key, each in data.items()}


def is_null(value: "Value | None") -> bool:
    return value is None or (isinstance(value, Scalar) and value.may_be("null") and value in _NULL)


def text_at(parent: Fields, key: str) -> str:
    """Empty if it is absent or null, as in Go."""
    value = parent.get(key)
    if isinstance(value, list | dict):
        raise ConfigError(f"{key} must be one value")
    return "" if value is None or is_null(value) else value


def switch_at(parent: Fields, key: str) -> bool | None:
    value = parent.get(key)
    if is_null(value):
        return None
    if not (isinstance(value, Scalar) and value.may_be("bool") and value.lower() in (*_TRUE, *_FALSE)):
        raise ConfigError(f"{key} must be true or false, without quotes")
    return value.lower() in _TRUE


def fields_at(parent: Fields, *path: str) -> Fields:
    """If it is absent or null, an empty mapping that is no part of `parent`."""
    for key in path:
        value = parent.get(key)
        if not isinstance(value, dict) and not is_null(value):
            raise ConfigError(f"{key} must be keys and values")
        parent = value if isinstance(value, dict) else {}
    return parent


def items_at(parent: Fields, key: str) -> list[Fields]:
    """A new list of the mappings in `parent`."""
    value = parent.get(key)
    if is_null(value):
        return []
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise ConfigError(f"{key} must be a list, each item of it keys and values")
    return [each for each in value if isinstance(each, dict)]


def named(items: Sequence[Fields], *names: str) -> list[Fields]:
    return [each for each in items if text_at(each, "name") in names]


def not_named(items: Sequence[Fields], *names: str) -> list[Fields]:
    return [each for each in items if text_at(each, "name") not in names]
