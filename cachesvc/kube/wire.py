"""Takes apart the apiserver's lists and watch streams, leaving each object as bytes."""

import re
from typing import NamedTuple

import msgspec

from cachesvc.kube.depth import Unmask, at_any_depth, end_of_value
from cachesvc.kube.objects import MalformedError, parse_version
from cachesvc.kube.shards import Shard

INITIAL_EVENTS_END = "k8s.io/initial-events-end"

# Far above any object that etcd takes, even with every byte escaped.
LONGEST_OBJECT = 64 << 20

_ITEMS = re.compile(rb'"items"\s*:\s*\[')
# Before the items come only the list's kind and metadata.
_LONGEST_HEAD = 64 << 10
_FIRST_ITEM = re.compile(rb"\s*(?=[{\]])")
_NEXT_ITEM = re.compile(rb"\s*(?:,\s*(?=\{)|(?=\]))")
_TRAILING = re.compile(r"trailing characters \(byte ([0-9]+)\)")
_VALUES = msgspec.json.Decoder(msgspec.Raw)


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


class PageSplitter:
    """Cuts a list into its items as it arrives, so that no page need be in memory whole."""

    def __init__(self) -> None:
        self._pending = bytearray()
        # All up to the first item.
        self._head = b""
        self._separator = _FIRST_ITEM
        # An unfinished item is read again only once it has doubled, which keeps the work linear.
        self._worth_trying = 0

    def feed(self, chunk: bytes) -> list[msgspec.Raw]:
        """Some of the items that are complete. `finish` gives the others."""
        self._pending += chunk
        if len(self._pending) > LONGEST_OBJECT:
            raise MalformedError("an item of a list never ends")
        return self._split() if len(self._pending) >= self._worth_trying else []

    def finish(self) -> Page:
        items = self._split()
        if self._head and not self._pending.lstrip().startswith(b"]"):
            raise MalformedError("a list is not a valid JSON list")
        page = parse_page(self._head + self._pending)
        if self._head:
            page.items = items
        return page

    def _split(self) -> list[msgspec.Raw]:
        items, pending, done = [], self._pending, 0
        if self._head or self._take_head():
            with memoryview(pending) as view:
                while (gap := self._separator.match(pending, done)) and (end := _item_end(view, gap.end())):
                    items.append(msgspec.Raw(bytes(view[gap.end() : end]).rstrip()))
                    self._separator, done = _NEXT_ITEM, end
            del pending[:done]
        self._worth_trying = 2 * len(pending)
        return items

    def _take_head(self) -> bool:
        for found in _ITEMS.finditer(self._pending, 0, _LONGEST_HEAD):
            head = bytes(self._pending[: found.end()])
            if _is_json(head + b"]}"):  # So these are the list's own items, and not some member's.
                self._head = head
                break
        del self._pending[: len(self._head)]
        return bool(self._head)


def _item_end(view: memoryview, start: int) -> int | None:
    """None until something follows a whole object."""
    if view[start] != ord("{"):
        return None
    try:
        _VALUES.decode(view[start:])
    except (ValueError, RecursionError) as error:
        # msgspec tells where a value ends only in this complaint, but twenty times sooner than a scan.
        if found := _TRAILING.search(str(error)):
            return start + int(found[1]) - 1
        # Half a surrogate pair near the end passes for a cut, too.
        is_cut = "truncated" in str(error) and b"\\u" not in bytes(view[-12:])
        if not is_cut and (end := end_of_value(view, start)):
            return end if _is_json(bytes(view[start:end])) else None
    return None


def _is_json(text: bytes) -> bool:
    try:
        at_any_depth(_VALUES.decode, text)
    except ValueError:
        return False
    return True
