"""Reads an object's identity and indexed fields out of its JSON, skipping the rest."""

import functools
from typing import Any, NamedTuple, TypedDict, TypeVar

import msgspec

from cachesvc.kube.depth import at_any_depth
from cachesvc.kube.fields import NAME, NAMESPACE, Field, FieldValue
from cachesvc.kube.paths import object_key

_HEAD = ("name", "namespace", "uid", "resourceVersion", "generation", "labels")
# Keys of these maps hold dots of their own.
_MAPS = ("metadata.labels.", "metadata.annotations.")

_Unset = TypeVar("_Unset", str, None)
_Tree = dict[str, "_Tree | None"]


class MalformedError(ValueError):
    """JSON from the apiserver is not what the API promises. The message never quotes it."""


class UnorderedVersionError(MalformedError):
    """A resourceVersion is not an integer, so it cannot be compared."""


class Head(NamedTuple):
    key: str
    uid: str
    version: int
    generation: int
    labels: dict[str, str]
    values: tuple[FieldValue, ...]


class FieldExtractor:
    """The fields that are read out of each object, and their places in `Head.values`."""

    def __init__(self, fields: tuple[Field, ...]) -> None:
        self.places = {field.path: place for place, field in enumerate(fields)}
        self._routes = [(steps_of(field.source or field.path), field.unset) for field in fields]
        tree: _Tree = {}
        for steps in [*(("metadata", name) for name in _HEAD), *(steps for steps, _ in self._routes)]:
            _graft(tree, steps)
        self._decoder: msgspec.json.Decoder[Any] = msgspec.json.Decoder(_wire_type(tree))

    def read(self, body: bytes) -> Head:
        try:
            return at_any_depth(self._read, body)
        except MalformedError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError):
            raise MalformedError("an object has no readable metadata") from None

    def _read(self, body: bytes) -> Head:
        try:
            document = self._decoder.decode(body)
        except msgspec.ValidationError:
            document = msgspec.json.decode(body)  # Scalars, or lists within lists, on an index's path.
        metadata = document["metadata"]
        return Head(
            object_key(metadata.get("namespace"), metadata["name"]),
            metadata.get("uid", ""),
            parse_version(metadata.get("resourceVersion")),
            metadata.get("generation", 0),
            metadata.get("labels") or {},
            tuple([_value_at(document, steps, unset) for steps, unset in self._routes]),
        )


@functools.lru_cache(maxsize=256)
def extractor_of(fields: tuple[Field, ...]) -> FieldExtractor:
    return FieldExtractor(fields)


def parse_version(text: object) -> int:
    if not (isinstance(text, str) and text.isascii() and text.isdigit() and len(text) <= 20):
        raise UnorderedVersionError("its resourceVersions are not integers")
    return int(text)


def key_field(key: str, path: str) -> str | None:
    """The value of a field that the key itself tells."""
    if path == NAME:
        return key.rpartition("/")[2]
    return key.rpartition("/")[0] if path == NAMESPACE else None


def steps_of(path: str) -> tuple[str, ...]:
    return tuple(path.split(".", 2 if path.startswith(_MAPS) else -1))


def _graft(tree: _Tree, steps: tuple[str, ...]) -> None:
    """None marks a branch that is decoded whole."""
    if len(steps) == 1:
        tree[steps[0]] = None
    elif (branch := tree.setdefault(steps[0], {})) is not None:
        _graft(branch, steps[1:])


def _wire_type(tree: _Tree | None) -> Any:
    if tree is None:
        return Any
    members = {name: _wire_type(branch) for name, branch in tree.items()}
    node: Any = TypedDict("node", members, total=False)  # type: ignore[misc]
    return node | list[node] | None


def _value_at(node: Any, steps: tuple[str, ...], unset: _Unset) -> FieldValue | _Unset:
    for depth, step in enumerate(steps):
        if type(node) is not dict:
            return _flattened(node, steps[depth:], unset) if type(node) is list else unset
        node = node.get(step)
    if type(node) is str:
        return node
    if type(node) is list:
        return _flattened(node, (), unset)
    return unset if node is None or type(node) is dict else msgspec.json.encode(node).decode()


def _flattened(nodes: list[Any], steps: tuple[str, ...], unset: _Unset) -> FieldValue | _Unset:
    values: dict[str, None] = {}
    for node in nodes:
        if (found := _value_at(node, steps, None)) is not None:
            values.update(dict.fromkeys((found,) if isinstance(found, str) else found))
    return tuple(values) if len(values) > 1 else next(iter(values), unset)
