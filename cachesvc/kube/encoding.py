"""Builds the apiserver's JSON around stored bytes."""

import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import msgspec

from cachesvc.kube.depth import Unmask, at_any_depth, is_shallow, mask_deep_values
from cachesvc.kube.objects import MalformedError
from cachesvc.kube.resources import Resource
from cachesvc.kube.wire import INITIAL_EVENTS_END, Page, parse_envelope

_FEW_BRACKETS = 500
_ANY_OPENING = re.compile(rb'\{("kind":"\w+","apiVersion":"[-\w./]+",)?')

_Members = dict[str, msgspec.Raw]
_MEMBERS = msgspec.json.Decoder(_Members)


class _MetadataOnly(msgspec.Struct):
    metadata: msgspec.Raw


_METADATA = msgspec.json.Decoder(_MetadataOnly)


@dataclass(frozen=True)
class WireFormat:
    """How a resource looks on the wire. Objects are stored as list items, which are read most."""

    api_version: str
    kind: str
    list_kind: str
    # Built-in list items leave out kind and apiVersion.
    typed_items: bool = False
    # Lists of custom resources say `"continue": ""` on their last page.
    always_continue: bool = False
    empty_items: bytes = b"[]"

    @classmethod
    def of(cls, api_version: str, kind: str, sample: Page) -> "WireFormat":
        if sample.items:
            typed = bool(parse_envelope(bytes(sample.items[0])).kind)
        else:
            typed = sample.metadata.token == ""
        return cls(api_version, kind, sample.kind, typed, always_continue=typed)

    @classmethod
    def guess(cls, resource: Resource, kind: str) -> "WireFormat":
        """Before any list has been seen."""
        is_custom = "." in resource.group and not resource.group.endswith(".k8s.io")
        return cls(resource.api_version, kind, f"{kind}List", is_custom, is_custom)

    @property
    def is_custom(self) -> bool:
        """Whole custom objects, whose bodies follow their CRD."""
        return self.always_continue

    @cached_property
    def opening(self) -> bytes:
        """What an object has in place of the brace that begins an untyped item."""
        return _opening(self.kind, self.api_version)

    @cached_property
    def _list_opening(self) -> bytes:
        return _opening(self.list_kind, self.api_version)

    def to_object(self, item: bytes) -> bytes:
        return item if self.typed_items else self.opening + memoryview(item)[1:]

    def to_item(self, body: bytes) -> bytes:
        """Takes an object or a list item."""
        if self.typed_items or body.startswith(b'{"metadata":'):
            return body
        if body.startswith(self.opening):
            return b"{" + body[len(self.opening) :]
        members = _members(body)
        return msgspec.json.encode({k: v for k, v in members.items() if k not in ("kind", "apiVersion")})

    def list_head(
        self, version: int, token: str = "", remaining: int | None = None, shard: str = ""
    ) -> bytes:
        """All before the items' array."""
        metadata = b'"resourceVersion":"%d"' % version
        if token or self.always_continue:
            metadata += b',"continue":"%s"' % token.encode()
        if remaining is not None:
            metadata += b',"remainingItemCount":%d' % remaining
        if shard:
            metadata += b',"shardInfo":{"selector":"%s"}' % shard.encode()
        return b'%s"metadata":{%s},"items":' % (self._list_opening, metadata)

    def bookmark(self, version: int, ends_initial_events: bool = False) -> bytes:
        metadata: dict[str, object] = {"resourceVersion": str(version)}
        if ends_initial_events:
            metadata["annotations"] = {INITIAL_EVENTS_END: "true"}
        return event_line(b"BOOKMARK", b'%s"metadata":%s}' % (self.opening, msgspec.json.encode(metadata)))


def _opening(kind: str, api_version: str) -> bytes:
    return msgspec.json.encode({"kind": kind, "apiVersion": api_version})[:-1] + b","


METADATA_FORMAT = WireFormat(
    "meta.k8s.io/v1",
    "PartialObjectMetadata",
    "PartialObjectMetadataList",
    typed_items=True,
    empty_items=b"null",
)
_METADATA_OPENING = _opening(METADATA_FORMAT.kind, METADATA_FORMAT.api_version)


def metadata_of(body: bytes) -> bytes:
    return partial_object(raw_metadata(body), typed=True)


def raw_metadata(body: bytes) -> bytes:
    try:
        return at_any_depth(lambda text: bytes(_METADATA.decode(text).metadata), body, _restore_text)
    except ValueError:
        raise MalformedError("an object has no metadata") from None


def partial_object(metadata: bytes, typed: bool) -> bytes:
    """A PartialObjectMetadata, which says so only if `typed`."""
    return b"".join((_METADATA_OPENING if typed else b"{", b'"metadata":', metadata, b"}"))


def event_line(event_type: bytes, body: bytes) -> bytes:
    return b"".join((b'{"type":"', event_type, b'","object":', body, b"}\n"))


def indented(body: bytes) -> bytes:
    # This finds them with memchr, which `count` does not.
    brackets = len(body) - len(body.replace(b"{", b"").replace(b"[", b""))
    if brackets < _FEW_BRACKETS or is_shallow(body):
        return at_any_depth(_indent, body, _restore_text)
    # Indentation grows with the square of depth, so the deepest values stay compact.
    masked, unmask = mask_deep_values(body)
    return unmask(at_any_depth(_indent, masked, _restore_text))


def _indent(body: bytes) -> bytes:
    return msgspec.json.format(body, indent=2)


def with_version(body: bytes, version: int) -> bytes:
    return _edit_metadata(
        body, lambda metadata: metadata.update(resourceVersion=msgspec.Raw(b'"%d"' % version))
    )


def without_managed_fields(body: bytes) -> bytes:
    return _edit_metadata(body, _drop_managed_fields)


def is_spelt_as(item: bytes, body: bytes) -> bool:
    """True if `body` is that list item to the byte, but for its type. Their fingerprints are then equal."""
    body = body.removesuffix(b"\n")
    return body.endswith(item[1:]) and bool(_ANY_OPENING.fullmatch(body, 0, len(body) - len(item) + 1))


def fingerprint(body: bytes) -> int:
    """Equal for one state of an object, whether it came as a response, a list item or an event."""
    members = _edited_members(body, _drop_managed_fields)
    content = {name: members[name] for name in sorted(members.keys() - {"kind", "apiVersion"})}
    return zlib.crc32(msgspec.json.encode(content).translate(None, b" \n"))


def _drop_managed_fields(metadata: _Members) -> None:
    metadata.pop("managedFields", None)


def _edit_metadata(body: bytes, edit: Callable[[_Members], object]) -> bytes:
    return msgspec.json.encode(_edited_members(body, edit))


def _edited_members(body: bytes, edit: Callable[[_Members], object]) -> dict[str, object]:
    """Every other member keeps its bytes, so numbers and escapes stay as the apiserver wrote them."""
    members = _members(body)
    metadata = _members(bytes(members.get("metadata", b"{}")))
    edit(metadata)
    return {**members, "metadata": metadata}


def _members(body: bytes) -> _Members:
    try:
        return at_any_depth(_MEMBERS.decode, body, _restore_members)
    except ValueError:
        raise MalformedError("an object is not a JSON object") from None


def _restore_text(text: bytes, unmask: Unmask) -> bytes:
    return unmask(text)


def _restore_members(members: _Members, unmask: Unmask) -> _Members:
    return {name: msgspec.Raw(unmask(bytes(value))) for name, value in members.items()}
