"""Makes what is to be applied of the children that a worker wants, and judges those that exist. No I/O."""

import base64
import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from cachesvc.kube import Resource, managed_fields
from cachesvc.kube.fields import Field, FieldValue, selectable_fields
from cachesvc.kube.managed_fields import Document
from cachesvc.kube.objects import extractor_of
from cachesvc.kube.paths import Target, object_key
from cachesvc.kube.resources import is_dns_label
from cachesvc.queues.reading import ChildSource

DIGEST = "cachesvc/applied"

_SECRETS = Resource("", "v1", "secrets")
# A worker may return a child as its claim showed it.
_SET_BY_APISERVER = frozenset(
    {
        *("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"),
        *("deletionTimestamp", "deletionGracePeriodSeconds"),
    }
)
_canonical = msgspec.json.Encoder(order="sorted").encode


class Child(NamedTuple):
    target: Target
    key: str
    body: Document
    source: ChildSource

    def is_unchanged(self, live: Document, manager: str) -> bool:
        # A digest would let whoever may read only metadata guess at the values.
        if self.target.resource == _SECRETS:
            return managed_fields.apply_changes_nothing(live, self.body, manager)
        digest = (live["metadata"].get("annotations") or {}).get(DIGEST)
        is_same_body = digest == self.body["metadata"]["annotations"][DIGEST]
        return is_same_body and managed_fields.owns_every_field(live, self.body, manager)


class _ChildMetadata(msgspec.Struct, rename="camel"):
    name: str
    namespace: str | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    owner_references: list[dict[str, Any]] | None = None
    managed_fields: list[dict[str, Any]] | None = None


class _ChildHead(msgspec.Struct, rename="camel"):
    api_version: str
    kind: str
    metadata: _ChildMetadata


class _SecretValues(msgspec.Struct, rename="camel"):
    data: dict[str, str] | None = None
    string_data: dict[str, str] | None = None


def prepare(wanted: Document, owner: Document, sources: Sequence[ChildSource]) -> Child:
    """Raises ValueError, with a message for the worker's author. It quotes no value but names."""
    head = msgspec.convert(wanted, _ChildHead)
    name = head.metadata.name
    if name in ("", ".", "..") or "/" in name or "%" in name or len(name) > 400:
        raise ValueError(f"{name[:100]!r} is not an object's name")
    sources = _of_kind(head, sources)
    resource = sources[0].resource
    namespace = _namespace_for(head, sources[0].is_namespaced, owner["metadata"].get("namespace", ""))
    key = object_key(namespace, name)
    body = wanted | {"metadata": _metadata_for(wanted["metadata"], head.metadata, namespace, owner)}
    if any(each.get("subresource") == "status" for each in head.metadata.managed_fields or ()):
        # It is returned as shown. In the digest, a status that follows each apply would cause the next.
        body.pop("status", None)
    if resource == _SECRETS:
        _fold_string_data(body)
        # It is compared by value, and the apiserver fills in or drops what is blank.
        body = {name: value for name, value in body.items() if value not in (None, "")}
    else:
        digest = hashlib.blake2b(_canonical(body), digest_size=16).hexdigest()
        body["metadata"].setdefault("annotations", {})[DIGEST] = digest
    for source in sources:
        selector = source.selector_in(namespace)
        if selector and (not selector.filtered or selector.matches(_Unwritten(resource, key, body))):
            return Child(Target(resource, namespace, name), key, body, source)
    raise ValueError(
        f"the {head.kind} {key} is outside the namespaces or selectors that"
        f" {resource} has under the queue's `children`, so the queue would never see it"
    )


def _of_kind(head: _ChildHead, sources: Sequence[ChildSource]) -> list[ChildSource]:
    wanted = (head.api_version, head.kind)
    if found := [it for it in sources if it.kind and (it.resource.api_version, it.kind) == wanted]:
        return found
    known = dict.fromkeys(
        f"{it.resource.api_version} {it.kind}" if it.kind else f"{it.resource} (not loaded)" for it in sources
    )
    raise ValueError(
        f"{head.api_version[:100]} {head.kind[:100]} is not under the queue's `children`,"
        f" which has {', '.join(known) or 'nothing'}"
    )


def _namespace_for(head: _ChildHead, is_namespaced: bool, of_owner: str) -> str:
    stated = head.metadata.namespace or ""
    if not is_namespaced:
        if of_owner:
            raise ValueError(f"a {head.kind} is cluster-scoped, so an object in a namespace cannot own one")
        return ""
    if of_owner and stated not in ("", of_owner):
        raise ValueError(f"its namespace is {stated[:100]!r}, and a child must be in its owner's, {of_owner}")
    if not (of_owner or is_dns_label(stated)):
        raise ValueError("it needs the name of a namespace in metadata.namespace, as its owner has none")
    return of_owner or stated


def _metadata_for(given: Document, stated: _ChildMetadata, namespace: str, owner: Document) -> Document:
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner["metadata"]["name"]}
    reference |= {"uid": owner["metadata"]["uid"], "controller": True, "blockOwnerDeletion": True}
    others = [each for each in stated.owner_references or () if each.get("uid") != reference["uid"]]
    if any(each.get("controller") for each in others):
        raise ValueError("it names another controller in ownerReferences; the sidecar adds the right one")
    metadata = {name: value for name, value in given.items() if name not in _SET_BY_APISERVER} | {
        "namespace": namespace,
        "annotations": {name: text for name, text in (stated.annotations or {}).items() if name != DIGEST},
        "ownerReferences": [*others, reference],
    }
    return {name: value for name, value in metadata.items() if value}


def _fold_string_data(secret: Document) -> None:
    """`managedFields` would record `stringData`, so a key that is dropped later would stay in `data`."""
    # Checked here, as the apiserver's complaint would quote the value.
    values = msgspec.convert(secret, _SecretValues)
    data = {name: _from_base64(name, text) for name, text in (values.data or {}).items()}
    data |= {name: text.encode() for name, text in (values.string_data or {}).items()}
    secret.pop("stringData", None)
    secret.pop("data", None)
    if data:
        secret["data"] = {name: base64.b64encode(value).decode() for name, value in data.items()}


def _from_base64(name: str, text: str) -> bytes:
    try:
        return base64.b64decode(text.replace("\n", "").replace("\r", ""), validate=True)
    except ValueError:
        raise ValueError(f"data.{name[:100]} is not base64; put plain text under stringData") from None


class _Unwritten:
    """A body, as a selector sees it."""

    uid = ""

    def __init__(self, resource: Resource, key: str, body: Document) -> None:
        metadata = body["metadata"]
        self.key = key
        self.labels: dict[str, str] = metadata.get("labels", {})
        self._fields = {each.path: each for each in selectable_fields(resource)}
        self._body = body | {"metadata": metadata | {"resourceVersion": "0"}}

    def field(self, path: str) -> FieldValue:
        extractor = extractor_of((self._fields.get(path) or Field(path),))
        return extractor.read(msgspec.json.encode(self._body)).values[0]
