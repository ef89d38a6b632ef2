"""Splits a stream of manifests as kubectl does, and joins it again with only the edited ones rewritten."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import yaml
from yaml.reader import ReaderError

from cachesvc.config.document import problem_of
from cachesvc.config.errors import ConfigError
from cachesvc.inject import syntax
from cachesvc.inject.values import Fields, Scalar, fields_of, is_null

# These two begin with the line break, since a search for plain text is many times as fast as one for `^`.
_SEPARATOR = re.compile(r"\n(---[^\S\n]*(?:#[^\n]*)?)(?=\n|\Z)")
_KIND_LINE = re.compile(r"""\n["']?kind["']?[ \t]*:(?:[ \t]+(\w+)[ \t]*\r?\n)?""")
# Such as Helm's `# Source:`.
_HEADING = re.compile(r"(?:[ \t]*(?:#[^\r\n]*)?\r?\n)*")
_JSON_SPACE = re.compile(r"[ \t\r\n]*")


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
            syntax.check(text)
            return {}
        content = syntax.parse(text)
    except yaml.MarkedYAMLError as error:
        line = first_line + (error.problem_mark.line if error.problem_mark else 0)
        raise ConfigError(f"line {line}: not valid YAML: {problem_of(error, text, first_line)}") from None
    except ReaderError as error:
        line = first_line + text.encode().count(b"\n", 0, error.position)
        raise ConfigError(f"line {line}: not valid YAML: {error.reason} (U+{error.character:04X})") from None
    except RecursionError:
        raise ConfigError(f"the document at line {first_line} nests too deeply") from None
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
