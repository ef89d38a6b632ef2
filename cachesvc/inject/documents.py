"""Splits a stream of manifests as kubectl does, and joins it again with only the edited ones rewritten."""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import yaml

from cachesvc.config.document import GoLoader
from cachesvc.config.errors import ConfigError
from cachesvc.inject.values import Fields, Scalar, Value, fields_of, is_null, value_of

_SEPARATOR = re.compile(r"^(---[ \t]*(?:#[^\n]*)?\r?(?:\n|\Z))", re.MULTILINE)
# Such as Helm's `# Source:`.
_HEADING = re.compile(r"(?:[ \t]*(?:#[^\r\n]*)?\r?\n)*")
_JSON_SPACE = re.compile(r"[ \t\r\n]*")

# A few lines of aliases can stand for billions of values.
_MOST_ALIASED = 200_000


@dataclass
class Document:
    separator: str
    text: str
    # Empty if the document holds nothing but comments.
    content: Fields
    edited: bool = False
    # New manifests that go before this one.
    preceded_by: list[Fields] = field(default_factory=list)


def decode(content: bytes) -> str:
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeError:
        raise ConfigError("is not valid UTF-8") from None


def split(text: str) -> list[Document]:
    return _json_documents(text) or list(_yaml_documents(text))


def join(documents: Iterable[Document]) -> str:
    parts: list[str] = []
    for document in documents:
        newline = "\r\n" if "\r\n" in document.text else "\n"
        for manifest in document.preceded_by:
            parts.append(f"---\n{dump(manifest)}".replace("\n", newline))
        parts.append(document.separator or (f"---{newline}" if document.preceded_by else ""))
        if document.edited:
            heading = _HEADING.match(document.text)
            parts += [heading[0] if heading else "", dump(document.content).replace("\n", newline)]
        else:
            parts.append(document.text)
    return "".join(parts)


def _yaml_documents(text: str) -> Iterator[Document]:
    pieces = ["", *_SEPARATOR.split(text)]
    line = 1
    for separator, body in zip(pieces[::2], pieces[1::2], strict=True):
        line += separator.count("\n")
        yield Document(separator, body, _content(body, line))
        line += body.count("\n")


def _content(body: str, first_line: int) -> Fields:
    try:
        # kubectl ends the last line too, which shows in a block scalar.
        content = parse(body if body.endswith("\n") else f"{body}\n")
    except yaml.MarkedYAMLError as error:
        line = first_line + (error.problem_mark.line if error.problem_mark else 0)
        raise ConfigError(f"line {line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise ConfigError(f"the document at line {first_line} holds control characters") from None
    if isinstance(content, dict):
        return content
    if not is_null(content):
        raise ConfigError(f"the document at line {first_line} is not a manifest, with apiVersion and kind")
    return {}


def _json_documents(text: str) -> list[Document]:
    """Empty unless all of it is JSON objects. YAML takes neither a series of them nor all their escapes."""
    decoder = json.JSONDecoder(parse_int=Scalar, parse_float=Scalar)
    documents = []
    position = 0
    while (space := _JSON_SPACE.match(text, position)) and space.end() < len(text):
        try:
            content, position = decoder.raw_decode(text, space.end())
        except ValueError:
            return []
        if not isinstance(content, dict):
            return []
        documents.append(Document("---\n", "", fields_of(content), edited=True))
    return documents


def parse(text: str) -> "Value | None":
    """None if there are only comments. Aliases and `<<` are expanded, so an edit shows in one place alone."""
    events = yaml.parse(text, GoLoader)
    document = None
    for event in events:
        if isinstance(event, yaml.DocumentStartEvent):
            if document is not None:
                raise _mistake(event, "put `---` on a line of its own")
            document = _Composer(events).value(next(events))
    return document


def dump(value: Value) -> str:
    start = (yaml.StreamStartEvent(), yaml.DocumentStartEvent())
    end = (yaml.DocumentEndEvent(), yaml.StreamEndEvent())
    text: str = yaml.emit([*start, *_events(value), *end], allow_unicode=True, width=sys.maxsize)
    return text


class _Composer:
    def __init__(self, events: Iterator[yaml.Event]) -> None:
        self._events = events
        self._anchors: dict[str | None, tuple[Value, int]] = {}
        self._count = 0
        self._aliased = 0

    def value(self, event: yaml.Event) -> Value:
        if isinstance(event, yaml.AliasEvent):
            return self._copy(event)
        assert isinstance(event, yaml.NodeEvent)
        before = self._count
        self._count += 1
        value: Value
        if isinstance(event, yaml.ScalarEvent):
            value = Scalar(event.value, event.style or "", event.tag)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.value(each) for each in self._members()]
        else:
            value = self._mapping()
        if event.anchor:
            self._anchors[event.anchor] = value, self._count - before
        return value

    def _members(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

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
        styles: dict[str, str] = {}
        for event in self._members():
            key, value = self.value(event), self.value(next(self._events))
            if not isinstance(key, Scalar):
                raise _mistake(event, "a key must be one value; is this a template that was not rendered?")
            if key == "<<" and key.may_be("merge"):
                for merged in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(merged, dict):
                        raise _mistake(event, "`<<` takes keys and values")
                    fields |= merged
            elif bool(styles.setdefault(key, key.style)) != bool(key.style):
                # They may be two keys, as `on` and `"on"` are.
                raise _mistake(event, f"{key} appears both with and without quotes; keep one")
            else:
                fields[key] = value
        return fields


def _events(value: Value) -> Iterator[yaml.Event]:
    if isinstance(value, Scalar):
        untagged = value.tag is None
        yield yaml.ScalarEvent(None, value.tag, (untagged, untagged), str(value), style=value.style)
    elif isinstance(value, list):
        yield yaml.SequenceStartEvent(None, None, True)
        for each in value:
            yield from _events(each)
        yield yaml.SequenceEndEvent()
    else:
        yield yaml.MappingStartEvent(None, None, True)
        for key, each in value.items():
            yield from _events(value_of(key))
            yield from _events(each)
        yield yaml.MappingEndEvent()


def _mistake(event: yaml.Event, problem: str) -> yaml.MarkedYAMLError:
    line = event.start_mark.line if event.start_mark else 0
    return yaml.MarkedYAMLError(problem=problem, problem_mark=yaml.Mark("", 0, line, 0, None, 0))
