"""A PUT or PATCH of an object or its status, and whether it can change anything."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from cachesvc.kube import managed_fields
from cachesvc.kube.managed_fields import Document
from cachesvc.kube.memo import memoize_short
from cachesvc.kube.paths import Target
from cachesvc.kube.query import parse_query, without_params

_APPLY = b"application/apply-patch+yaml"
_MERGE_PATCH = b"application/merge-patch+json"
_APPLY_OPTIONS = ("fieldManager", "force", "fieldValidation")
# The apiserver reads an apply as YAML, which refuses these characters or takes them for line breaks.
NOT_PLAIN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
# It refuses the escape of a surrogate too.
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")


@dataclass
class Update:
    method: str
    target: Target
    raw_query: bytes
    content_type: bytes
    body: bytes

    @property
    def is_plain(self) -> bool:
        """False for any other write, and for a dry run, which is sent to see what admission says."""
        target = self.target
        return (
            self.method in ("PUT", "PATCH")
            and bool(target.name)
            and target.subresource in ("", "status")
            and not (target.odd or target.legacy_watch or "dryRun" in parse_query(self.raw_query).params)
        )

    @cached_property
    def digest(self) -> bytes:
        head = repr((self.method, self.target, self.raw_query, self.content_type)).encode()
        return hashlib.sha256(head + self.body).digest()[:16]

    @property
    def manager(self) -> str:
        """Empty unless it is a server-side apply with valid options."""
        return _manager_in(self.raw_query) if self._is_patch(_APPLY) else ""

    def is_applied_in(self, live: bytes) -> bool:
        """True for an apply that `managedFields` alone shows to change nothing."""
        if not self.manager or (body := self._document) is None or not self._is_same_as_yaml():
            return False
        current = managed_fields.decode(live)
        return managed_fields.apply_changes_nothing(current, body, self.manager, self.target.subresource)

    def is_idempotent(self, before: bytes, after: bytes) -> bool:
        """It was accepted, and gave the object a new version. True if repeating it can do nothing more."""
        if not (self.manager or self._is_patch(_MERGE_PATCH)) or (body := self._document) is None:
            return False
        metadata = body.get("metadata", {})
        if type(metadata) is not dict or metadata.get("resourceVersion") or "managedFields" in metadata:
            return False
        leaves = [value for _, value in _leaves_of(body)]
        # A custom object stores 1.0 as 1, so it looks new each time, and raises the generation.
        if any(type(each) is float and each.is_integer() for each in leaves):
            return False
        new = managed_fields.decode(after)
        # A Service that changes its type drops the old type's fields, and from then on refuses them.
        stored = new | {"metadata": new["metadata"] | {"managedFields": None}}
        is_kept = _fields_in(body) <= _fields_in(stored)
        if not self.manager:
            return is_kept
        # If the apiserver stored another value than was sent, the next apply takes it from its other owners.
        # And one that empties a map or list removes it, so that only the next one stores it as empty.
        is_shared = managed_fields.shares_fields(new, self.manager, self.target.subresource)
        if is_shared or not is_kept or {} in leaves or [] in leaves:
            return not managed_fields.changed_fields(managed_fields.decode(before), new, most=1)
        return True

    def _is_same_as_yaml(self) -> bool:
        """For a body that is valid JSON."""
        body = self.body
        if (not body.isascii() or b"\x7f" in body) and NOT_PLAIN_YAML.search(body.decode()):
            return False
        is_strict = parse_query(self.raw_query).params.get("fieldValidation") == "Strict"
        return not (_SURROGATE.search(body) or (is_strict and _repeats_a_key(body)))

    def _is_patch(self, content_type: bytes) -> bool:
        return self.method == "PATCH" and self.content_type == content_type

    @cached_property
    def _document(self) -> Document | None:
        """None for YAML too, which Python reads by other rules than Kubernetes."""
        try:
            return msgspec.json.decode(self.body, type=Document)
        except (ValueError, RecursionError):
            return None


def _repeats_a_key(body: bytes) -> bool:
    repeats: list[bool] = []
    try:
        json.loads(body, object_pairs_hook=lambda pairs: repeats.append(len(dict(pairs)) < len(pairs)))
    except (ValueError, RecursionError):
        return True
    return any(repeats)


def _fields_in(document: Document) -> set[int]:
    """Whatever their values, and in whichever of a list's items."""
    return {path for path, value in _leaves_of(document) if value not in (None, "", {}, [])}


def _leaves_of(document: Document) -> Iterator[tuple[int, Any]]:
    """Each with its path's hash, since the paths of a deep body would be far larger than it."""
    pending: list[tuple[int, Any]] = [(0, document)]
    while pending:
        path, value = pending.pop()
        if value and type(value) is dict:
            pending += ((hash((path, name)), each) for name, each in value.items())
        elif value and type(value) is list:
            pending += ((path, each) for each in value)
        else:
            yield path, value


@memoize_short
def _manager_in(raw_query: bytes) -> str:
    params, others = parse_query(raw_query).params, parse_query(without_params(raw_query, _APPLY_OPTIONS))
    is_valid = others.understood and params.get("fieldValidation", "") in ("", "Ignore", "Warn", "Strict")
    return params.get("fieldManager", "") if is_valid else ""
