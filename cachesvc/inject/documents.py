"""Splits a stream of manifests as kubectl does, and joins it again with only the edited ones rewritten."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import yaml

from cachesvc.config.errors import ConfigError
from cachesvc.inject import syntax
from cachesvc.inject.values import Fields, Scalar, fields_of, is_null

_SEPARATOR = re.compile(r"^(---[ \t]*(?:#[^\n]*)?\r?(?:\n|\Z))", re.MULTILINE)
# Such as Helm's `# Source:`.
_HEADING = re.compile(r"(?:[ \t]*(?:#[^\r\n]*)?\r?\n)*")
_JSON_SPACE = re.compile(r"[ \t\r\n]*")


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
            parts.append(f"---\n{syntax.dump(manifest)}".replace("\n", newline))
        parts.append(document.separator or (f"---{newline}" if document.preceded_by else ""))
        if document.edited:
            heading = _HEADING.match(document.text)
            parts += [heading[0] if heading else "", syntax.dump(document.content).replace("\n", newline)]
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
        content = syntax.parse(body if body.endswith("\n") else f"{body}\n")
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
