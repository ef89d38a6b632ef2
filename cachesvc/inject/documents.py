"""Reads a stream of manifests as kubectl does, and writes it again with only the edited ones changed.

Both are done by libyaml, of which go-yaml is a port.
"""

import functools
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml
from yaml.cyaml import CEmitter, CParser  # type: ignore[attr-defined]
from yaml.reader import ReaderError

from cachesvc.config.document import problem_of
from cachesvc.config.errors import ConfigError
from cachesvc.inject.values import Fields, Scalar, as_read, is_null, may_be_typed, scalar_class

# These two begin with the line break, since a search for plain text is many times as fast as one for `^`.
_SEPARATOR = re.compile(r"\n(---[^\S\n]*(?:#[^\n]*)?)(?=\n|\Z)")
_KIND_LINE = re.compile(r"""\n["']?kind["']?[ \t]*:(?:[ \t]+(\w+)[ \t]*\r?\n)?""")
# Such as Helm's `# Source:`.
_HEADING = re.compile(r"(?:[ \t]*(?:#[^\r\n]*)?\r?\n)*")
_JSON_SPACE = re.compile(r"[ \t\r\n]*")
# A few lines of aliases can stand for billions of values.
_MOST_ALIASED = 200_000
# go-yaml has the escape \' and libyaml does not. So the backslash is made to escape a noncharacter.
_MARK, _MARK_ESCAPE = "\U0010ffff", "\\U0010FFFF"
_SEQUENCE_START, _SEQUENCE_END = yaml.SequenceStartEvent(None, None, True), yaml.SequenceEndEvent()
_MAPPING_START, _MAPPING_END = yaml.MappingStartEvent(None, None, True), yaml.MappingEndEvent()


@dataclass
class Document:
    separator: str
    text: str
    # Empty if the document holds nothing but comments, or was not wanted.
    content: Fields
    edited: bool = False
    # New manifests that go before this one.
    preceded_by: list[Fields] = field(default_factory=list)


def decode(content: bytes) -> str:
    """As kubectl, which reads a stray byte as U+FFFD."""
    return content.decode(json.detect_encoding(content), "replace")


def split(text: str, is_wanted: Callable[[str, str], bool]) -> list[Document]:
    """`is_wanted` gets a document's kind, if plain to see, and its text. The rest are only checked."""
    return _json_documents(text) or list(_yaml_documents(text, is_wanted))


def _json_documents(text: str) -> list[Document]:
    """Empty unless all of it is JSON objects. YAML takes neither a series of them nor all their escapes."""
    decoder = json.JSONDecoder(parse_int=Scalar, parse_float=Scalar)
    documents, position = [], 0
    while (space := _JSON_SPACE.match(text, position)) and space.end() < len(text):
        try:
            content, position = decoder.raw_decode(text, space.end())
        except ValueError:
            return []
        if not isinstance(content, dict):
            return []
        documents.append(Document("---\n", "", as_read(content), edited=True))
    return documents


def _yaml_documents(text: str, is_wanted: Callable[[str, str], bool]) -> Iterator[Document]:
    separator, start, line = "", 0, 1
    for found in (*_SEPARATOR.finditer(f"\n{text}"), None):
        end = found.start() if found else len(text)
        body = text[start:end]
        yield Document(separator, body, _content(body, line, is_wanted))
        if found:
            separator, start = text[end : found.end()], found.end()
            line += body.count("\n") + 1


def _content(body: str, first_line: int, is_wanted: Callable[[str, str], bool]) -> Fields:
    # kubectl ends the last line too, which shows in a block scalar.
    text = body if body.endswith("\n") else f"{body}\n"
    kinds = _KIND_LINE.findall(f"\n{text}")
    try:
        if len(kinds) == 1 and kinds[0] and not is_wanted(kinds[0], text):
            Reader(text).check()
            return {}
        content = Reader(text).read()
    except yaml.MarkedYAMLError as error:
        line = first_line + (error.problem_mark.line if error.problem_mark else 0)
        raise ConfigError(f"line {line}: not valid YAML: {problem_of(error, text, first_line)}") from None
    except ReaderError as error:
        line = first_line + text.encode().count(b"\n", 0, error.position)
        raise ConfigError(f"line {line}: not valid YAML: {error.reason} (U+{error.character:04X})") from None
    except RecursionError:
        raise ConfigError(f"the document at line {first_line} nests too deeply") from None
    if not (isinstance(content, dict) or is_null(content)):
        raise ConfigError(f"the document at line {first_line} is not a manifest, with apiVersion and kind")
    return content if isinstance(content, dict) else {}


class Reader:
    """Of one document. Aliases and `<<` are expanded, so an edit shows in one place alone."""

    def __init__(self, text: str) -> None:
        self._parser = CParser(text.replace("\\'", f"{_MARK_ESCAPE}'"))
        self._next_event = (
            functools.partial(_unmarked, self._parser) if "\\'" in text else self._parser.get_event
        )
        self._anchors: dict[str, object] = {}
        self._aliased = 0

    def check(self) -> None:
        """Raises YAMLError for bad syntax. It makes no Python objects, and so is far quicker than `read`."""
        self._parser.raw_parse()

    def read(self) -> object:
        """None if there are only comments."""
        document = None
        while event := self._next_event():
            if isinstance(event, yaml.DocumentStartEvent):
                if document is not None:
                    raise _mistake(event, "put `---` on a line of its own")
                document = self._value(self._next_event())
        return document

    def _value(self, event: Any, plain: Callable[[str], Scalar] = Scalar) -> Any:
        value: Any
        if (kind := type(event)) is yaml.ScalarEvent:
            value = (scalar_class(event.style, event.tag) if event.style or event.tag else plain)(event.value)
        elif kind is yaml.MappingStartEvent:
            value = self._mapping()
        elif kind is yaml.SequenceStartEvent:
            value = []
            while type(item := self._next_event()) is not yaml.SequenceEndEvent:
                value.append(self._value(item))
        else:
            return self._copy(event)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _mapping(self) -> Fields:
        """As for kubectl, the later of two keys wins, even one that `<<` brings."""
        fields: Fields = {}
        next_event, compose = self._next_event, self._value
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

    def _copy(self, alias: yaml.AliasEvent) -> object:
        if alias.anchor not in self._anchors:
            raise _mistake(alias, f"*{alias.anchor} has no whole anchor before it in its document")
        self._aliased += _size(self._anchors[alias.anchor])
        if self._aliased > _MOST_ALIASED:
            raise _mistake(alias, f"aliases expand to more than {_MOST_ALIASED} values")
        return as_read(self._anchors[alias.anchor])


def _unmarked(parser: Any) -> Any:
    if isinstance(event := parser.get_event(), yaml.ScalarEvent):
        event.value = event.value.replace(_MARK, "").replace(_MARK_ESCAPE, "\\")
    return event


def _size(value: object) -> int:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(_size, parts))


def _mistake(event: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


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


def join(documents: Iterable[Document]) -> str:
    parts: list[str] = []
    for document in documents:
        newline = "\r\n" if "\r\n" in document.text else "\n"
        parts += (f"---\n{dump(manifest)}".replace("\n", newline) for manifest in document.preceded_by)
        parts.append(document.separator or (f"---{newline}" if document.preceded_by else ""))
        if document.edited:
            heading = _HEADING.match(document.text)
            parts += [heading[0] if heading else "", dump(document.content).replace("\n", newline)]
        else:
            parts.append(document.text)
    return "".join(parts)


def dump(manifest: Fields) -> str:
    output = io.StringIO()
    emit = CEmitter(output, allow_unicode=True, width=-1).emit
    emit(yaml.StreamStartEvent())
    emit(yaml.DocumentStartEvent())
    _emit(manifest, emit)
    emit(yaml.DocumentEndEvent())
    return output.getvalue()


def _emit(value: Any, emit: Callable[[yaml.Event], None]) -> None:
    if (kind := type(value)) is dict:
        emit(_MAPPING_START)
        for key, each in value.items():
            emit(_event_of(key))
            _emit(each, emit)
        emit(_MAPPING_END)
    elif kind is list:
        emit(_SEQUENCE_START)
        for each in value:
            _emit(each, emit)
        emit(_SEQUENCE_END)
    else:
        emit(_event_of(value))


@functools.lru_cache(maxsize=4096, typed=True)
def _event_of(value: str | int) -> yaml.ScalarEvent:
    scalar = as_read(value)
    untagged = scalar.tag is None
    return yaml.ScalarEvent(None, scalar.tag, (untagged, untagged), str(scalar), style=scalar.style)
