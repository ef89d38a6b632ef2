"""The Accept header: which form of an object the client takes."""

from enum import Enum
from typing import NamedTuple

from cachesvc.kube.memo import memoize_short

JSON = "application/json"
METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"

_JSON_TYPES = (JSON, "application/*", "*/*")
# Clients that prefer these and also take JSON decode by the response's Content-Type.
_BINARY_TYPES = ("application/vnd.kubernetes.protobuf", "application/cbor", "application/cbor-seq")


class Form(Enum):
    FULL = "full"
    METADATA = "metadata"


class Accept(NamedTuple):
    """A form is None where the cache cannot serve what the client would get from the apiserver."""

    # The header without its binary choices, or None if it allows no JSON.
    readable: bytes | None
    for_get: Form | None = None
    for_list: Form | None = None
    for_watch: Form | None = None


class _Choice(NamedTuple):
    media_type: str
    params: dict[str, str]
    quality: float
    text: str


@memoize_short
def parse_accept(header: bytes) -> Accept:
    if not header:
        return Accept(header, Form.FULL, Form.FULL, Form.FULL)
    choices = [_choice(text) for text in header.decode("latin-1").split(",")]
    choices = [choice for choice in choices if choice.media_type not in _BINARY_TYPES]
    if not any(choice.media_type in _JSON_TYPES and choice.quality > 0 for choice in choices):
        return Accept(None)
    readable = ",".join(choice.text for choice in choices).encode("latin-1")
    choices.sort(key=lambda choice: (-choice.quality, choice.media_type.count("*")))
    first = next(choice for choice in choices if choice.media_type in (*_JSON_TYPES, "application/yaml"))
    if first.media_type in _JSON_TYPES:
        params = {name: value for name, value in first.params.items() if name != "charset"}
        if not params:
            return Accept(readable, Form.FULL, Form.FULL, Form.FULL)
        if params == {"stream": "watch"}:
            return Accept(readable, for_watch=Form.FULL)
        if params == {"as": "PartialObjectMetadata", "g": "meta.k8s.io", "v": "v1"}:
            return Accept(readable, for_get=Form.METADATA, for_watch=Form.METADATA)
        if params == {"as": "PartialObjectMetadataList", "g": "meta.k8s.io", "v": "v1"}:
            return Accept(readable, for_list=Form.METADATA)
    return Accept(readable)


def _choice(text: str) -> _Choice:
    media_type, *pairs = (part.strip(" ") for part in text.split(";"))
    params = {name.strip(): value.strip() for name, _, value in (pair.partition("=") for pair in pairs)}
    try:
        quality = float(params.pop("q", "1"))
    except ValueError:
        quality = 0
    return _Choice(
        "*/*" if media_type == "*" else media_type, params, quality if quality > 0 else 0, text.strip()
    )
