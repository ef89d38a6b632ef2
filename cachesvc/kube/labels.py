"""Label selectors, with the apiserver's grammar and meaning."""

import re
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from cachesvc.kube.resources import is_dns_subdomain

_TOKEN = re.compile(r"==|!=|[=!<>(),]|[^ \t\r\n=!<>(),]+")
_END = ""
_WORD = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")


class Operator(StrEnum):
    IN = "in"
    NOT_IN = "notin"
    EXISTS = "exists"
    ABSENT = "absent"
    GREATER = ">"
    LESS = "<"


# Looking up an enum's member costs more than all the rest of `accepts`.
_IN, _NOT_IN, _EXISTS, _ABSENT = Operator.IN, Operator.NOT_IN, Operator.EXISTS, Operator.ABSENT


class Requirement(NamedTuple):
    key: str
    operator: Operator
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """`value` is None for an object without the label."""
        operator = self.operator
        if operator is _IN:
            return value in self.values
        if operator is _NOT_IN:
            return value not in self.values
        if operator is _EXISTS or operator is _ABSENT:
            return (value is None) == (operator is _ABSENT)
        if value is None or not _is_int64(value):
            return False
        bound = int(self.values[0])
        return int(value) > bound if self.operator is Operator.GREATER else int(value) < bound

    def __str__(self) -> str:
        match self.operator, self.values:
            case Operator.EXISTS, _:
                return self.key
            case Operator.ABSENT, _:
                return f"!{self.key}"
            case Operator.IN, (value,):
                return f"{self.key}={value}"
            case Operator.NOT_IN, (value,):
                return f"{self.key}!={value}"
            case Operator.GREATER | Operator.LESS, (value,):
                return f"{self.key}{self.operator}{value}"
        return f"{self.key} {self.operator} ({','.join(self.values)})"


def parse_labels(text: str) -> tuple[Requirement, ...]:
    """The requirements, sorted and without repeats. Raises ValueError."""
    # A stack, so that the next token is the last.
    tokens = [_END, *reversed(_TOKEN.findall(text))]
    requirements = set()
    while tokens[-1] != _END:
        requirements.add(_requirement(tokens))
        if tokens[-1] != _END and (tokens.pop() != "," or tokens[-1] == _END):
            raise ValueError("expected a comma and another requirement, as in app=web,tier in (a,b)")
    return tuple(sorted(requirements))


def implies(given: Iterable[Requirement], wanted: Requirement) -> bool:
    """True only if all labels that meet `given` meet `wanted`. It may miss an exotic implication."""
    same_key = [each for each in given if each.key == wanted.key]
    for each in same_key:
        if each.operator is Operator.ABSENT:
            return wanted.accepts(None)
        if each.operator is Operator.IN:
            possible = (value for value in each.values if all(other.accepts(value) for other in same_key))
            return all(wanted.accepts(value) for value in possible)
    bounds = (int(each.values[0]) for each in same_key if each.operator is wanted.operator)
    match wanted.operator:
        case Operator.EXISTS:
            return any(not each.accepts(None) for each in same_key)
        case Operator.NOT_IN:
            return all(any(not each.accepts(value) for each in same_key) for value in wanted.values)
        case Operator.GREATER:
            return any(bound >= int(wanted.values[0]) for bound in bounds)
        case Operator.LESS:
            return any(bound <= int(wanted.values[0]) for bound in bounds)
    return False


def _requirement(tokens: list[str]) -> Requirement:
    if tokens[-1] == "!":
        tokens.pop()
        return Requirement(_key(tokens), Operator.ABSENT)
    key = _key(tokens)
    if tokens[-1] in (_END, ","):
        return Requirement(key, Operator.EXISTS)
    symbol = tokens.pop()
    if symbol in ("in", "notin"):
        return Requirement(key, Operator(symbol), _value_set(tokens))
    if symbol not in ("=", "==", "!=", ">", "<"):
        raise ValueError(f"expected =, !=, in, notin, > or < after {key!r}, not {symbol!r}")
    value = "" if tokens[-1] in (_END, ",") else _value(tokens)
    if symbol in (">", "<"):
        if not _is_int64(value):
            raise ValueError(f"{symbol} needs an integer, not {value!r}")
        return Requirement(key, Operator(symbol), (value,))
    return Requirement(key, Operator.NOT_IN if symbol == "!=" else Operator.IN, (value,))


def _value_set(tokens: list[str]) -> tuple[str, ...]:
    if tokens[-1] != "(":
        raise ValueError("in and notin need values in parentheses, as in tier in (a,b)")
    values = set()
    while tokens[-1] != ")":
        tokens.pop()
        values.add("" if tokens[-1] in (",", ")") else _value(tokens))
        if tokens[-1] not in (",", ")"):
            raise ValueError("expected a comma or ) after a value")
    tokens.pop()
    return tuple(sorted(values))


def _key(tokens: list[str]) -> str:
    key = tokens[-1]
    prefix, slash, name = key.rpartition("/")
    if not _WORD.fullmatch(name) or (slash and not is_dns_subdomain(prefix)):
        raise ValueError(f"{key!r} is not a valid label key")
    return tokens.pop()


def _value(tokens: list[str]) -> str:
    if not _WORD.fullmatch(tokens[-1]):
        raise ValueError(f"{tokens[-1]!r} is not a valid label value")
    return tokens.pop()


def _is_int64(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= 63 and int(text) < 2**63
