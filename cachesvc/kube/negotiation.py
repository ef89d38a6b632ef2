"""The Accept header: which form of an object the client takes."""

import re
from enum import Enum
from typing import NamedTuple

from cachesvc.kube.memo import memoize_short

JSON = "application/json"
METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"

_JSON_TYPES = (JSON, "application/*", "*/*", "*")
_YAML = "application/yaml"
_QUALITY = re.compile(r"[0-9]*\.?[0-9]+")
# Clients that prefer these and also take JSON decode by the response's Content-Type.
_PROTOBUF = "application/vnd.kubernetes.protobuf"
_BINARY_TYPES = (_PROTOBUF, "application/cbor", "application/cbor-seq")
# The apiserver ignores this by default, and client-go then drops them itself. It is not passed on either,
# since an object without them would look like a changed body at the same version.
_DROP_MANAGED_FIELDS = re.compile(r"; *drop=metadata\.managedFields(?= *(?:[;,]|$))")


class Form(Enum):
    FULL = "full"
    METADATA = "metadata"


# For the hit path, as with `GET`.
FULL = Form.FULL


class Accept(NamedTuple):
    """A form is None where the cache cannot serve what the client would get from the apiserver."""

    # The header without its binary choices and `drop`, or None if it allows no JSON.
    readable: bytes | None
    for_get: Form | None = None
    for_list: Form | None = None
    for_watch: Form | None = None
    # A list's items have no kind or apiVersion in protobuf, and the client must decode the same from JSON.
    prefers_protobuf: bool = False


class _Choice(NamedTuple):
    media_type: str
    params: dict[str, str]
    quality: float
    text: str


@memoize_short
def parse_accept(header: bytes) -> Accept:
    if not header:
        return Accept(header, Form.FULL, Form.FULL, Form.FULL)
    choices = [_choice(text) for text in _DROP_MANAGED_FIELDS.sub("", header.decode("latin-1")).split(",")]
    favourite = max(choices, key=lambda choice: choice.quality)
    choices = [choice for choice in choices if choice.media_type not in _BINARY_TYPES]
    if not any(choice.media_type in _JSON_TYPES and choice.quality > 0 for choice in choices):
        return Accept(None)
    readable = ",".join(choice.text for choice in choices).encode("latin-1")
    params = _winning_params(choices) if b"\t" not in header else None
    if params == {}:
        return Accept(readable, Form.FULL, Form.FULL, Form.FULL)
    if params == {"stream": "watch"}:
        return Accept(readable, for_watch=Form.FULL)
    if params == {"as": "PartialObjectMetadata", "g": "meta.k8s.io", "v": "v1"}:
        return Accept(readable, for_get=Form.METADATA, for_watch=Form.METADATA)
    if params == {"as": "PartialObjectMetadataList", "g": "meta.k8s.io", "v": "v1"}:
        return Accept(readable, for_list=Form.METADATA, prefers_protobuf=favourite.media_type == _PROTOBUF)
    return Accept(readable)


def _winning_params(choices: list[_Choice]) -> dict[str, str] | None:
    """Those of the choice that the apiserver would take, if that is certain and is JSON."""
    # Its router knows no other wildcard.
    if not any(choice.media_type in (JSON, "*/*") for choice in choices):
        return None
    servable = [choice for choice in choices if choice.media_type in (*_JSON_TYPES, _YAML)]
    first = min(servable, key=lambda choice: (-choice.quality, "*" in choice.media_type))
    # Its sort is no true order where wildcards and qualities disagree, so then all must mean the same.
    wildcards = any("*" in choice.media_type for choice in choices)
    disputed = wildcards and (len({choice.quality for choice in choices}) > 1 or "*" in first.media_type)
    rivals = servable if disputed else [first]
    if any(choice.media_type == _YAML or choice.params != first.params for choice in rivals):
        return None
    return first.params


def _choice(text: str) -> _Choice:
    media_type, *pairs = text.strip(" ").split(";")
    params = {name.strip(" "): value for name, _, value in (pair.partition("=") for pair in pairs)}
    quality = params.pop("q", "1")
    params = {name: value.strip(" ") for name, value in params.items() if name != "charset"}
    return _Choice(
        media_type.strip(" "), params, float(quality) if _QUALITY.fullmatch(quality) else 0, text.strip()
    )
