"""The sidecar's own writes. Each that changes an object names the version that it was decided on."""

from functools import lru_cache
from typing import NamedTuple, Protocol
from urllib.parse import quote

import msgspec

from cachesvc.kube import Status
from cachesvc.kube.managed_fields import Document
from cachesvc.kube.paths import Target
from cachesvc.kube.updates import NOT_PLAIN_YAML
from cachesvc.upstream.client import REQUEST_TIMEOUT

# No object has this version, and an apply that finds no object ignores it. So it can only create.
_CREATE_ONLY = {"resourceVersion": "1"}


class OwnWrite(NamedTuple):
    method: str
    target: Target
    content_type: str
    body: bytes
    query: str = ""
    timeout: float = REQUEST_TIMEOUT

    @property
    def url(self) -> str:
        return f"{path_of(self.target)}?{self.query}" if self.query else path_of(self.target)


class Withheld(Status):
    """Why the sidecar itself did not send a write."""


class Apiserver(Protocol):
    """As one claim reaches it. Each gives the answer's body, or why there is none."""

    async def write(self, write: OwnWrite) -> bytes | Status: ...

    async def read(self, target: Target) -> bytes | Status: ...


@lru_cache(maxsize=16)  # A write is counted by its path, and then sent to it.
def path_of(target: Target) -> str:
    steps = (target.resource.path(target.namespace), quote(target.name, safe=""), target.subresource)
    return "/".join(filter(None, steps))


def apply(target: Target, body: Document, live: Document | None, manager: str) -> OwnWrite:
    metadata = body["metadata"] | (_preconditions(live) if live else _CREATE_ONLY)
    text = msgspec.json.encode(body | {"metadata": metadata})
    if not text.isascii() or b"\x7f" in text:
        text = NOT_PLAIN_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", text.decode()).encode()
    # The apiserver would parse it twice, only to warn of repeated keys. An unknown field fails regardless.
    query = f"fieldManager={manager}&force=true&fieldValidation=Ignore"
    return OwnWrite("PATCH", target, "application/apply-patch+yaml", text, query)


def delete(target: Target, live: Document) -> OwnWrite:
    options = {"preconditions": _preconditions(live), "propagationPolicy": "Background"}
    return OwnWrite("DELETE", target, "application/json", msgspec.json.encode(options))


def set_finalizers(target: Target, live: Document, finalizers: list[str], manager: str) -> OwnWrite:
    """An apply could not remove one that an update has added. Unlike a test, a version fails with 409."""
    patch = [
        {"op": "replace", "path": "/metadata/resourceVersion", "value": live["metadata"]["resourceVersion"]},
        {"op": "add", "path": "/metadata/finalizers", "value": finalizers},
    ]
    query = f"fieldManager={manager}"
    return OwnWrite("PATCH", target, "application/json-patch+json", msgspec.json.encode(patch), query)


def _preconditions(live: Document) -> dict[str, str]:
    return {name: live["metadata"][name] for name in ("uid", "resourceVersion")}
