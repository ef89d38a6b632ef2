"""A manifest as dicts, lists and scalars that are never interpreted.

Kubernetes reads `0755`, `on` and `1e3` by go-yaml's rules, which are not PyYAML's. A scalar that is written
back with the same text, style and tag means the same under any rules. What we add is plain Python.
"""

import functools
import re
from collections.abc import Iterable
from typing import Any, TypeAlias

from cachesvc.config.errors import ConfigError

Fields: TypeAlias = dict[str, Any]

_NULL = frozenset(("", "~", "null", "Null", "NULL"))
_SWITCHES = dict.fromkeys(("y", "yes", "on", "true"), True) | dict.fromkeys(
    ("n", "no", "off", "false"), False
)
_WORD = re.compile(r"(--)?[A-Za-z/][-A-Za-z0-9_./:=@]*")
_NUMBER_START = re.compile(r"[-+]?[.0-9]")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Scalar(str):
    """Plain, unless it is of a subclass. A large stream has millions, so they hold nothing but their text."""

    __slots__ = ()
    # As PyYAML has it: empty for plain, else one of ' " | >
    style = ""
    tag: str | None = None

    def may_be(self, kind: str) -> bool:
        """Quotes make a string, unless a tag says otherwise."""
        return self.tag == f"tag:yaml.org,2002:{kind}" if self.tag else not self.style


@functools.lru_cache(maxsize=64)
def scalar_class(style: str, tag: str | None = None) -> type[Scalar]:
    return type("Scalar", (Scalar,), {"__slots__": (), "style": style, "tag": tag})


def as_read(value: object) -> Any:
    """A deep copy in which Python's own values have become scalars."""
    if isinstance(value, Scalar):
        return value
    if isinstance(value, dict):
        return {key: as_read(each) for key, each in value.items()}
    if isinstance(value, list):
        return [as_read(each) for each in value]
    return (
        _string(value) if isinstance(value, str) else Scalar("null" if value is None else str(value).lower())
    )


@functools.lru_cache(maxsize=1024)
def _string(text: str) -> Scalar:
    # JSON may escape half of a surrogate pair, which Go reads as U+FFFD.
    text = _SURROGATE.sub("\ufffd", text)
    is_word = _WORD.fullmatch(text) and not may_be_typed(text)
    return scalar_class("" if is_word else "|" if "\n" in text else '"')(text)


def may_be_typed(text: str) -> bool:
    """Whether Kubernetes may read it as something other than a string, if it has no quotes."""
    return text.lower() in _NULL or text.lower() in _SWITCHES or bool(_NUMBER_START.match(text))


def is_null(value: object) -> bool:
    return value is None or (isinstance(value, Scalar) and value in _NULL and value.may_be("null"))


def text_at(parent: Fields, key: str) -> str:
    """Empty if it is absent or null, as in Go."""
    value = parent.get(key, "")
    if not isinstance(value, str):
        raise ConfigError(f"{key} must be one value")
    return "" if value and value in _NULL and is_null(value) else value


def switch_at(parent: Fields, key: str) -> bool | None:
    if is_null(value := parent.get(key)):
        return None
    if not (isinstance(value, Scalar) and value.may_be("bool") and value.lower() in _SWITCHES):
        raise ConfigError(f"{key} must be true or false, without quotes")
    return _SWITCHES[value.lower()]


def integer_at(parent: Fields, key: str) -> int | None:
    if not (text := text_at(parent, key).replace("_", "")):
        return None
    try:
        # A leading zero means octal, as in a file's mode.
        return int(text, 8 if text.startswith("0") and text.isdecimal() else 0)
    except ValueError:
        # Helm writes a large number from its values as 1.00068e+09.
        if re.fullmatch(r"[0-9]{1,19}(\.[0-9]*)?([eE]\+?[0-9]{1,2})?", text):
            return int(float(text))
        raise ConfigError(f"{key} must be a whole number") from None


def fields_at(parent: Fields, *path: str) -> Fields:
    """If it is absent or null, an empty mapping that is no part of `parent`."""
    for key in path:
        if not isinstance(value := parent.get(key), dict):
            if value is None or is_null(value):
                return {}
            raise ConfigError(f"{key} must be keys and values")
        parent = value
    return parent


def made_at(parent: Fields, *path: str) -> Fields:
    """As `fields_at`, but always a part of `parent`."""
    for key in path:
        child = parent[key] = fields_at(parent, key)
        parent = child
    return parent


def items_at(parent: Fields, key: str) -> list[Fields]:
    """A new list of the mappings in `parent`, without the nulls that a template may leave."""
    if isinstance(value := parent.get(key), list):
        items = [each for each in value if isinstance(each, dict)]
        if len(items) == len(value) or len(items) + sum(map(is_null, value)) == len(value):
            return items
    elif is_null(value):
        return []
    raise ConfigError(f"{key} must be a list, each item of it keys and values")


def named(items: Iterable[Fields], *names: str) -> list[Fields]:
    return [each for each in items if text_at(each, "name") in names]


def not_named(items: Iterable[Fields], *names: str) -> list[Fields]:
    return [each for each in items if text_at(each, "name") not in names]
