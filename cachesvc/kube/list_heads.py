"""Finds a list's resourceVersion at its beginning, in whichever encoding the client asked for."""

import re
import zlib

from cachesvc.kube.objects import MalformedError, parse_version
from cachesvc.kube.wire import parse_envelope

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


def version_of_list(beginning: bytes, is_whole: bool) -> int | None:
    """None if it does not say. A custom resource's list tells its version last."""
    try:
        if beginning.startswith(_GZIP):
            beginning, is_whole = zlib.decompressobj(wbits=31).decompress(beginning, _HEAD_BYTES), False
        for head in _HEADS:
            if found := head.match(beginning):
                return int(found[1])
        return parse_version(parse_envelope(beginning).metadata.resource_version) if is_whole else None
    except (MalformedError, zlib.error):
        return None
