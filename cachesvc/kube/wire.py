"""Takes apart the apiserver's lists and watch streams, leaving each object as bytes."""

import re
from typing import NamedTuple

import msgspec

from cachesvc.kube.depth import Unmask, at_any_depth
from cachesvc.kube.objects import MalformedError, parse_version
from cachesvc.kube.shards import Shard

INITIAL_EVENTS_END = "k8s.io/initial-events-end"

# Far above any object that etcd takes, even with every byte escaped.
LONGEST_OBJECT = 64 << 20


class Event(NamedTuple):
    type: str
    body: bytes


class Metadata(msgspec.Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    deletion_timestamp: str | None = None
    finalizers: list[str] | None = None
    annotations: dict[str, str] | None = None


class Envelope(msgspec.Struct):
    """What any object says of itself."""

    kind: str = ""
    metadata: Metadata = msgspec.field(default_factory=Metadata)


class _ListMetadata(msgspec.Struct, rename={"version": "resourceVersion", "token": "continue"}):
    version: str = ""
    token: str | None = None


class Page(msgspec.Struct):
    kind: str
    metadata: _ListMetadata
    items: list[msgspec.Raw] | None

    @property
    def version(self) -> int:
        return parse_version(self.metadata.version)

    @classmethod
    def part(cls, items: list[msgspec.Raw]) -> "Page":
        """Items of a page that is still arriving. A custom resource's list tells its version last."""
        return cls("", _ListMetadata(), items)


class ServerVersion(msgspec.Struct, rename="camel"):
    git_version: str = ""
    minor: str = ""

    def is_at_least(self, minor: int) -> bool:
        """Providers add to the number, as in `31+`."""
        digits = re.match(r"[0-9]{1,4}", self.minor)
        return digits is not None and int(digits[0]) >= minor


class _WireEvent(msgspec.Struct):
    type: str
    object: msgspec.Raw


_EVENTS = msgspec.json.Decoder(_WireEvent)
_PAGES = msgspec.json.Decoder(Page)
_ENVELOPES = msgspec.json.Decoder(Envelope)


def parse_event(line: bytes) -> Event:
    try:
        event = at_any_depth(_EVENTS.decode, line, _restore_event)
    except ValueError:
        raise MalformedError("a watch event is not valid JSON") from None
    if event.type not in ("ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR"):
        raise MalformedError("a watch event has an unknown type")
    return Event(event.type, bytes(event.object))


def parse_page(body: bytes) -> Page:
    try:
        return at_any_depth(_PAGES.decode, body, _restore_page)
    except ValueError:
        raise MalformedError("a list is not a valid JSON list") from None


def parse_envelope(body: bytes) -> Envelope:
    try:
        return at_any_depth(_ENVELOPES.decode, body)
    except ValueError:
        raise MalformedError("an object is not valid JSON") from None


def is_in_shard(body: bytes, shard: Shard) -> bool:
    metadata = parse_envelope(body).metadata
    return shard.holds(metadata.namespace, metadata.uid)


def events_in_shard(lines: list[bytes], shard: Shard | None) -> list[bytes]:
    """For a watch of an apiserver that may have ignored `shardSelector`."""

    def belongs(event: Event, shard: Shard) -> bool:
        return event.type in ("BOOKMARK", "ERROR") or is_in_shard(event.body, shard)

    return [line for line in lines if belongs(parse_event(line), shard)] if shard else lines


def parse_server_version(body: bytes) -> ServerVersion:
    """Blank if a proxy hides it."""
    try:
        return msgspec.json.decode(body, type=ServerVersion)
    except (ValueError, RecursionError):
        return ServerVersion()


def _restore_event(event: _WireEvent, unmask: Unmask) -> _WireEvent:
    return _WireEvent(event.type, msgspec.Raw(unmask(bytes(event.object))))


def _restore_page(page: Page, unmask: Unmask) -> Page:
    return Page(page.kind, page.metadata, [msgspec.Raw(unmask(bytes(item))) for item in page.items or ()])


class LineSplitter:
    """Cuts a watch stream into events, wherever its chunks end."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self.pending_bytes = 0

    def feed(self, chunk: bytes) -> list[bytes]:
        """The lines that `chunk` completes, without their newlines or any blank ones."""
        lines = []
        start = 0
        # find() is several times faster than split() on long lines.
        while (end := chunk.find(b"\n", start)) >= 0:
            line = chunk[start:end]
            if self._pieces:
                line = b"".join([*self._pieces, line])
                self._pieces.clear()
                self.pending_bytes = 0
            if line and not line.isspace():
                lines.append(line)
            start = end + 1
        if start < len(chunk):
            self._pieces.append(chunk[start:])
            self.pending_bytes += len(chunk) - start
            if self.pending_bytes > LONGEST_OBJECT:
                raise MalformedError("a watch event never ends")
        return lines
