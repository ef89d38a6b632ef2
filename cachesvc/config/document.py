"""Reads YAML as Kubernetes' own tools do and as people save it, and refuses YAML that is built to hurt."""

import json
import re
from contextlib import suppress
from typing import Any

import yaml
from yaml.composer import Composer

from cachesvc.config.errors import ConfigError

MAX_BYTES = 1 << 20
_MAX_DEPTH = 20
_MAX_NODES = 20_000
_TOO_DEEP = f"nests more than {_MAX_DEPTH} levels deep"
_BAD_VALUE = (ValueError, LookupError, AttributeError, OverflowError)


class GoLoader(Composer, yaml.CSafeLoader):
    """Go's parser is a port of libyaml, which unlike PyYAML's own takes a tab wherever it is not indentation.

    Nodes are composed in Python, because deep nesting would overflow the C stack.
    """

    def __init__(self, stream: str | bytes) -> None:
        yaml.CSafeLoader.__init__(self, stream)
        Composer.__init__(self)


def first_document(content: bytes) -> object:
    """As client-go reads a file: whatever follows a `---` is not looked at."""
    return next(yaml.load_all(content, _GoValues), None)


def yaml_to_json(content: bytes) -> bytes | None:
    """As the apiserver reads an apply. None if invalid, large or with an alias, which JSON repeats."""
    with suppress(ConfigError, yaml.YAMLError, TypeError, *_BAD_VALUE):
        if len(content) <= MAX_BYTES:
            _refuse_bombs(content)
            if not any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(content, GoLoader)):
                return json.dumps(first_document(content)).encode()
    return None


class _GoValues(GoLoader):
    """To Go, a date, a lone `=` and a time such as 12:30 are text."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> object:
        kind = node.tag.removeprefix("tag:yaml.org,2002:")
        if kind in ("timestamp", "value") or (kind in ("int", "float") and ":" in node.value):
            return node.value
        return super().construct_object(node, deep)


def parse_document(content: bytes) -> object:
    """None for a file with nothing in it."""
    if len(content) > MAX_BYTES:
        raise ConfigError(f"is larger than {MAX_BYTES >> 20} MiB")
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeError:
        raise ConfigError("is not valid UTF-8; save it as UTF-8") from None
    try:
        _refuse_bombs(text)
        documents = [document for document in yaml.load_all(text, _UniqueKeys) if document is not None]
    except yaml.MarkedYAMLError as error:
        raise ConfigError(_describe(error, text)) from None
    except yaml.YAMLError:
        raise ConfigError("holds control characters; save it as UTF-8 text") from None
    except _BAD_VALUE:
        raise ConfigError(
            "holds a date, number or tagged value that is not valid; put it in quotes"
        ) from None
    if len(documents) > 1:
        raise ConfigError("holds several YAML documents; keep one")
    return documents[0] if documents else None


def _describe(error: yaml.MarkedYAMLError, text: str) -> str:
    if "nesting depth" in (error.problem or ""):
        return _TOO_DEEP
    line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
    return line + problem_of(error, text)


def problem_of(error: yaml.MarkedYAMLError, text: str, first_line: int = 1) -> str:
    """The likely cause. `first_line` is where `text` begins in its file."""
    mark = error.problem_mark
    problem = error.problem or "not valid YAML"
    # libyaml does not say which character it stopped at.
    rows = re.split("\r\n|[\n\r\x85\u2028\u2029]", text)
    found = rows[mark.line][mark.column :] if mark and mark.line < len(rows) else ""
    if found.startswith("\t"):
        return "a tab; indent with spaces"
    if found.startswith("`"):
        return "a backtick; remove the Markdown fence around the YAML"
    if "\xa0" in text:
        number = text.count("\n", 0, text.index("\xa0")) + first_line
        return f"{problem}; line {number} has a no-break space, so type a plain one there"
    if "alias" in f"{error.context} {problem}":
        return f"{problem}; put a value that starts with * in quotes"
    return problem


def _refuse_bombs(text: str | bytes) -> None:
    """Counts nodes as if aliases were expanded, without expanding them."""
    sizes: dict[str | None, int] = {}
    open_nodes: list[tuple[str | None, int]] = []
    count = 0
    for event in yaml.parse(text, GoLoader):
        if isinstance(event, yaml.AliasEvent):
            recursive = any(anchor == event.anchor for anchor, _ in open_nodes)
            count += _MAX_NODES if recursive else sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, count_before = open_nodes.pop()
            sizes[anchor] = count - count_before
        count += 1
        if len(open_nodes) > _MAX_DEPTH:
            raise ConfigError(_TOO_DEEP)
        if count > _MAX_NODES:
            raise ConfigError(f"expands to more than {_MAX_NODES} values; check its anchors and aliases")


class _UniqueKeys(GoLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise ConfigError(f"line {key.start_mark.line + 1}: {key.value}: appears twice; keep one")
                seen.add(key.value)
        return super().construct_mapping(node, deep)
