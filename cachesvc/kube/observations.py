"""What a forwarded response or event reveals about the cluster."""

import re
import zlib
from dataclasses import dataclass
from functools import cached_property

import msgspec

from cachesvc.kube import encoding
from cachesvc.kube.objects import MalformedError, parse_version
from cachesvc.kube.paths import Target, object_key
from cachesvc.kube.query import Query
from cachesvc.kube.resources import Resource
from cachesvc.kube.scope import Selector
from cachesvc.kube.wire import Envelope, parse_envelope, parse_event

_HEAD_BYTES = 1024
_GZIP = b"\x1f\x8b"
_HEADS = (
    re.compile(
        rb'\{\s*"kind":\s*"\w+",\s*"apiVersion":\s*"[^"]+",\s*"metadata":\s*\{\s*"resourceVersion":\s*"(\d{1,20})"'
    ),
    # Protobuf: the magic, the type, and then a ListMeta that begins with an empty selfLink.
    re.compile(
        rb"k8s\0\n.\n.[-\w./]+\x12.\w+\x12[\x80-\xff]*+.\n[\x80-\xff]*+.\n\0\x12.(\d{1,20})\x1a", re.DOTALL
    ),
)


@dataclass(frozen=True)
class Present:
    key: str
    version: int
    body: bytes
    metadata_only: bool = False
    kind: str = ""  # Empty for an item of a list.
    written: bool = False
    by_watch: bool = False

    @cached_property
    def fingerprint(self) -> int:
        return encoding.fingerprint(self.body)


@dataclass(frozen=True, slots=True)
class Absent:
    """The object did not exist at this version of the cluster."""

    key: str
    version: int


@dataclass(frozen=True, slots=True)
class Unknown:
    """An object may have changed; or, with no name, any object in the namespace (in all, if empty)."""

    namespace: str
    name: str = ""
    # An informer that has reached this version, or has seen this uid deleted, has seen the change.
    version: int | None = None
    uid: str = ""
    written: bool = False
    # A forwarded list showed them. Most likely the informer has all of it already.
    listed: bool = False


Observation = Present | Absent | Unknown

# These say that the client's view of the object may be out of date.
_STALE_VIEW = (404, 409, 422)
# Their responses are objects of another kind that tell nothing of the parent.
_SILENT_SUBRESOURCES = ("binding", "eviction", "token")


class _DeleteOptions(msgspec.Struct, rename="camel"):
    dry_run: list[str] | None = None


class _Details(msgspec.Struct):
    name: str = ""
    uid: str = ""


class _StatusDetails(msgspec.Struct):
    details: _Details = msgspec.field(default_factory=_Details)


def subjects_of(resource: Resource) -> tuple[str, ...]:
    """The groups and resources whose objects a request to `resource` shows or changes."""
    name = resource.group_resource
    if name in ("events", "events.events.k8s.io"):
        return ("events", "events.events.k8s.io")
    return ("pods",) if name == "bindings" else (name,)


def namespace_of(observation: Observation) -> str:
    return observation.namespace if isinstance(observation, Unknown) else observation.key.rpartition("/")[0]


def is_dry_run(method: str, query: Query, body: bytes) -> bool | None:
    """None if the options are in a body that is not JSON."""
    if method != "DELETE" or not body:
        return bool(query.params.get("dryRun"))
    # With a body, DELETE ignores the query's options.
    try:
        return bool(msgspec.json.decode(body, type=_DeleteOptions).dry_run)
    except (ValueError, RecursionError):
        return None


def of_write(
    method: str, target: Target, dry_run: bool | None, code: int | None, body: bytes
) -> Observation | None:
    """`code` is None if the response was lost."""
    unknown = Unknown(target.namespace, target.name)
    if code is None or code >= 500:
        return None if dry_run else unknown
    if code >= 300:
        if code == 409 and not target.name:
            return Unknown(target.namespace, _details(body).name if method == "POST" else "")
        return unknown if target.name and code in _STALE_VIEW else None
    if dry_run:
        return None
    silent = target.subresource in _SILENT_SUBRESOURCES or target.resource.group_resource == "bindings"
    if silent or (method == "DELETE" and not target.name) or (envelope := _envelope(body)) is None:
        return unknown
    if envelope.kind == "Status":
        return Unknown(target.namespace, target.name, uid=_details(body).uid if method == "DELETE" else "")
    if envelope.kind == "Table":
        return unknown
    # The response to a delete, or to removing the last finalizer, shows an object that may be gone.
    metadata = envelope.metadata
    if (not metadata.finalizers) if metadata.deletion_timestamp else method == "DELETE":
        return Unknown(target.namespace, target.name or metadata.name, uid=metadata.uid)
    shown = _shown(target, envelope, body, written=True)
    # A dry run shows a change at the version from before it.
    return Unknown(target.namespace, target.name, shown.version) if dry_run is None else shown


def of_get(target: Target, code: int, body: bytes) -> Observation | None:
    if code == 200 and (envelope := _envelope(body)):
        return _shown(target, envelope, body)
    return Unknown(target.namespace, target.name) if code in (200, 404) else None


def of_list(selector: Selector, code: int, beginning: bytes, is_whole: bool) -> Observation | None:
    """A list shows absences too, so its version says all that its items could."""
    if code != 200:
        return None
    return Unknown(selector.namespace, selector.only_name, version_of_list(beginning, is_whole), listed=True)


def of_event(target: Target, filtered: bool, line: bytes) -> Observation | None:
    try:
        event = parse_event(line)
        envelope = parse_envelope(event.body)
    except MalformedError:
        return Unknown(target.namespace)
    if event.type in ("BOOKMARK", "ERROR"):
        return None
    shown = _shown(target, envelope, event.body, by_watch=True)
    if event.type != "DELETED" or not isinstance(shown, Present):
        return shown
    if filtered:  # It may only have left the selector.
        return Unknown(envelope.metadata.namespace, envelope.metadata.name, shown.version)
    return Absent(shown.key, shown.version)


def of_item(item: bytes, metadata_only: bool) -> Present:
    """For an item of a consistent list. Raises MalformedError."""
    metadata = parse_envelope(item).metadata
    key = object_key(metadata.namespace, metadata.name)
    return Present(key, parse_version(metadata.resource_version), item, metadata_only)


def _shown(
    target: Target, envelope: Envelope, body: bytes, written: bool = False, by_watch: bool = False
) -> Observation:
    metadata = envelope.metadata
    try:
        version = parse_version(metadata.resource_version)
    except MalformedError:
        return Unknown(target.namespace, target.name)
    if target.subresource == "scale" or not metadata.name:  # A Table has no name.
        return Unknown(target.namespace, target.name, version, written=written)
    key = object_key(metadata.namespace, metadata.name)
    return Present(
        key, version, body, envelope.kind == "PartialObjectMetadata", envelope.kind, written, by_watch
    )


def _envelope(body: bytes) -> Envelope | None:
    try:
        return parse_envelope(body)
    except MalformedError:
        return None


def _details(body: bytes) -> _Details:
    try:
        return msgspec.json.decode(body, type=_StatusDetails).details
    except (ValueError, RecursionError):
        return _Details()


def version_of_list(beginning: bytes, is_whole: bool) -> int | None:
    """In any encoding. None if it does not say: a custom resource's list tells its version last."""
    try:
        if beginning.startswith(_GZIP):
            beginning, is_whole = zlib.decompressobj(wbits=31).decompress(beginning, _HEAD_BYTES), False
        for head in _HEADS:
            if found := head.match(beginning):
                return int(found[1])
        return parse_version(parse_envelope(beginning).metadata.resource_version) if is_whole else None
    except (MalformedError, zlib.error):
        return None
