"""One YAML document to values and back, by libyaml, of which go-yaml is a port."""

import functools
import io
from collections.abc import Callable
from typing import Any

import yaml
from yaml.cyaml import CEmitter, CParser  # type: ignore[attr-defined]

from cachesvc.inject.values import Fields, Scalar, Value, may_be_typed, scalar_class, value_of

# A few lines of aliases can stand for billions of values.
_MOST_ALIASED = 200_000
# go-yaml has the escape \' and libyaml does not. So the backslash is made to escape a noncharacter.
_MARK, _MARK_ESCAPE = "\U0010ffff", "\\U0010FFFF"

_SEQUENCE = yaml.SequenceStartEvent(None, None, True), yaml.SequenceEndEvent()
_MAPPING = yaml.MappingStartEvent(None, None, True), yaml.MappingEndEvent()


def check(text: str) -> None:
    """Raises YAMLError for bad syntax. It makes no Python objects, and so is far quicker than `parse`."""
    _parser(text).raw_parse()


def parse(text: str) -> "Value | None":
    """None if there are only comments. Aliases and `<<` are expanded, so an edit shows in one place alone."""
    next_event = _parser(text).get_event
    if "\\'" in text:
        next_event = functools.partial(_unmarked, next_event)
    document = None
    while event := next_event():
        if isinstance(event, yaml.DocumentStartEvent):
            if document is not None:
                raise _mistake(event, "put `---` on a line of its own")
            document = _Composer(next_event).value(next_event())
    return document


def dump(value: Value) -> str:
    output = io.StringIO()
    emit = CEmitter(output, allow_unicode=True, width=-1).emit
    emit(yaml.StreamStartEvent())
    emit(yaml.DocumentStartEvent())
    _emit(value, emit)
    emit(yaml.DocumentEndEvent())
    return output.getvalue()


def _parser(text: str) -> Any:
    return CParser(text.replace("\\'", f"{_MARK_ESCAPE}'"))


def _unmarked(next_event: Callable[[], Any]) -> Any:
    if isinstance(event := next_event(), yaml.ScalarEvent):
        event.value = event.value.replace(_MARK, "").replace(_MARK_ESCAPE, "\\")
    return event


class _TypedKey(Scalar):
    """`on` and `"on"` are two keys, where `mode` and `"mode"` are one."""

    __slots__ = ()

    def __hash__(self) -> int:
        return ~str.__hash__(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _TypedKey) and str.__eq__(self, other)


@functools.lru_cache(maxsize=4096)
def _plain_key(text: str) -> Scalar:
    return _TypedKey(text) if may_be_typed(text) else Scalar(text)


class _Composer:
    def __init__(self, next_event: Callable[[], Any]) -> None:
        self._next_event = next_event
        self._anchors: dict[str, tuple[Value, int]] = {}
        self._count = 0
        self._aliased = 0

    def value(self, event: Any, plain: Callable[[str], Scalar] = Scalar) -> Value:
        kind, before = type(event), self._count
        self._count += 1
        value: Value
        if kind is yaml.ScalarEvent:
            value = (scalar_class(event.style, event.tag) if event.style or event.tag else plain)(event.value)
        elif kind is yaml.MappingStartEvent:
            value = self._mapping()
        elif kind is yaml.SequenceStartEvent:
            value = []
            while type(item := self._next_event()) is not yaml.SequenceEndEvent:
                value.append(self.value(item))
        else:
            return self._copy(event)
        if event.anchor:
            self._anchors[event.anchor] = value, self._count - before
        return value

    def _copy(self, alias: yaml.AliasEvent) -> Value:
        if alias.anchor not in self._anchors:
            raise _mistake(alias, f"*{alias.anchor} has no whole anchor before it in its document")
        value, size = self._anchors[alias.anchor]
        self._count += size
        self._aliased += size
        if self._aliased > _MOST_ALIASED:
            raise _mistake(alias, f"aliases expand to more than {_MOST_ALIASED} values")
        return value_of(value)

    def _mapping(self) -> Fields:
        """As for kubectl, the later of two keys wins, even one that `<<` brings."""
        fields: Fields = {}
        next_event, compose = self._next_event, self.value
        while type(event := next_event()) is not yaml.MappingEndEvent:
            key, value = compose(event, _plain_key), compose(next_event())
            if not isinstance(key, Scalar):
                raise _mistake(event, "a key must be one value; is this a template that was not rendered?")
            if key == "<<" and key.may_be("merge"):
                for merged in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(merged, dict):
                        raise _mistake(event, "`<<` takes keys and values")
                    fields |= merged
            else:
                fields[key] = value
        return fields


def _emit(value: Value, emit: Callable[[yaml.Event], None]) -> None:
    if isinstance(value, Scalar):
        emit(_event_of(value))
    elif isinstance(value, list):
        emit(_SEQUENCE[0])
        for each in value:
            _emit(each, emit)
        emit(_SEQUENCE[1])
    else:
        emit(_MAPPING[0])
        for key, each in value.items():
            emit(_event_of(key))
            _emit(each, emit)
        emit(_MAPPING[1])


@functools.lru_cache(maxsize=4096, typed=True)
def _event_of(text: str) -> yaml.ScalarEvent:
    scalar = value_of(text)
    assert isinstance(scalar, Scalar)
    untagged = scalar.tag is None
    return yaml.ScalarEvent(None, scalar.tag, (untagged, untagged), str(scalar), style=scalar.style)


def _mistake(event: yaml.Event, problem: str) -> yaml.MarkedYAMLError:
    line, column = (mark.line, mark.column) if (mark := event.start_mark) else (0, 0)
    return yaml.MarkedYAMLError(problem=problem, problem_mark=yaml.Mark("", 0, line, column, None, 0))
