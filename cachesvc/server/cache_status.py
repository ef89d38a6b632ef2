"""The response headers that say where an answer came from (RFC 9211)."""

import functools

from cachesvc.informers.answers import Origin
from cachesvc.kube import Reason
from cachesvc.server.http.messages import JSON_HEADERS, Header, fields_of

_NAME = b"cache-status"
_HIT = (_NAME, b"cachesvc; hit")
_WARNING = (b"warning", b'299 - "cachesvc is disconnected from the apiserver, so this may be stale"')

FORWARDED_WRITE = (_NAME, b"cachesvc; fwd=method")


def forwarded(reason: Reason) -> Header:
    return _NAME, f"cachesvc; fwd={reason.result}; detail={reason}".encode()


def rejected(reason: Reason) -> Header:
    return _NAME, f"cachesvc; detail={reason}".encode()


@functools.lru_cache(maxsize=64)
def json_hit_fields(origin: Origin) -> bytes:
    """They stay the same until the informer's next event, or for a second."""
    return fields_of([*JSON_HEADERS, *hit(origin)])


def json_unchanged_fields(origin: Origin) -> bytes:
    """For a write that was skipped."""
    return json_hit_fields(origin).replace(_HIT[1], b"cachesvc; hit; detail=unchanged", 1)


def hit(origin: Origin) -> list[Header]:
    headers = [_HIT, (b"cachesvc-informer-version", b"%d" % origin.version), (b"age", b"%d" % origin.age)]
    if origin.warnings:
        headers += [(b"warning", f'299 - "{text}"'.encode()) for text in origin.warnings]
    return [*headers, _WARNING] if origin.disconnected else headers
