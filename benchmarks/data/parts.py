"""Pieces that every generated object needs."""

import random
import time
import uuid

# The lists that server-side apply merges, and the fields that identify their items.
_MERGE_KEYS = {
    "conditions": ("type",),
    "containers": ("name",),
    "env": ("name",),
    "hostIPs": ("ip",),
    "ownerReferences": ("uid",),
    "podIPs": ("ip",),
    "ports": ("containerPort", "protocol"),
    "volumeMounts": ("mountPath",),
    "volumes": ("name",),
}
_EPOCH = 1_735_689_600
WORDS = (
    *("auth", "billing", "cart", "catalog", "checkout", "email", "feed", "gateway", "inventory", "ledger"),
    *("media", "orders", "payments", "pricing", "profile", "ranking", "reports", "search", "session", "tax"),
)


def uid(rng: random.Random) -> str:
    return str(uuid.UUID(int=rng.getrandbits(128), version=4))


def digest(rng: random.Random) -> str:
    return rng.randbytes(32).hex()


def suffix(rng: random.Random, length: int) -> str:
    return "".join(rng.choices("bcdfghjklmnpqrstvwxz2456789", k=length))


def timestamp(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(_EPOCH + seconds))


def key_of(item: dict) -> str:
    metadata = item["metadata"]
    return f"{metadata.get('namespace', '')}/{metadata['name']}".lstrip("/")


def managed(manager: str, api_version: str, seconds: int, owned: dict) -> dict:
    """The managedFields entry of a manager that wrote `owned`."""
    entry = {"manager": manager, "operation": "Update", "apiVersion": api_version, "time": timestamp(seconds)}
    fields = {f"f:{name}": _field_set(value) for name, value in owned.items()}
    subresource = {"subresource": "status"} if "status" in owned else {}
    return entry | {"fieldsType": "FieldsV1", "fieldsV1": fields} | subresource


def _field_set(mapping: dict) -> dict:
    return {f"f:{name}": _members(name, mapping[name]) for name in sorted(mapping)}


def _members(name: str, value: object) -> dict:
    if isinstance(value, dict) and value:
        return {".": {}} | _field_set(value)
    if name not in _MERGE_KEYS:
        return {}
    members = {".": {}}
    for item in value:
        key = ",".join(f'"{field}":{item[field]!r}' for field in _MERGE_KEYS[name]).replace("'", '"')
        members[f"k:{{{key}}}"] = {} if name == "ownerReferences" else {".": {}} | _field_set(item)
    return members
