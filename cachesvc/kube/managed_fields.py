"""Reads `managedFields`: what a server-side apply would do, and who changed what.

All of it works on whole decoded objects, without their schema. Where only the schema could tell whether an
apply changes something, the answer is that it may.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from cachesvc.kube.depth import at_any_depth

Document = dict[str, Any]
# A tree of steps: `f:NAME` for a field, `k:JSON` for a list's item by its key, `v:JSON` for a set's value.
FieldSet = dict[str, Any]

# Clients can write `managedFields` too, and a body can be anything.
UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)

# No manager owns these. In a body they name the object, or are preconditions.
_IDENTITY = ("name", "namespace", "uid", "resourceVersion", "creationTimestamp", "generation")
_BOOKKEEPING = ("resourceVersion", "generation", "managedFields")
# Kubernetes' atomic maps are its selectors and references.
_ATOMIC_MAPS = ("selector", "Selector", "Ref", "requiredDuringSchedulingIgnoredDuringExecution", "port")
# Go's types send these as `{}`, and the apiserver fills them in. They are atomic in no built-in kind.
_FILLED_STRUCTS = ("strategy", "updateStrategy", "resources", "metadata")
_DROPPED_IF_EMPTY = (("f:metadata", "f:labels"), ("f:metadata", "f:annotations"))
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"

_canonical = msgspec.json.Encoder(order="sorted").encode
_ABSENT = object()
_Steps = tuple[str, ...]


class ChangedField(NamedTuple):
    path: str  # Like `spec.containers[0].image`. It holds no value.
    manager: str  # Empty if nothing tells: removing a field leaves no trace.


def decode(body: bytes) -> Document:
    """Raises ValueError. Values too deep to decode become text that equals nothing else."""
    document: Document = at_any_depth(msgspec.json.decode, body)
    if type(document) is not dict:
        raise ValueError("not a JSON object")
    return document


def field_sets(document: Document) -> list[FieldSet]:
    return [entry.get("fieldsV1") or {} for entry in _entries(document)]


def are_same(one: Any, other: Any) -> bool:
    """To Python, true equals 1."""
    return _canonical(one) == _canonical(other)


def applied_fields(document: Document, manager: str, subresource: str = "") -> FieldSet | None:
    """What the manager's applies own. None if that is nothing."""
    wanted = (manager, "Apply", subresource)
    return next((each.get("fieldsV1") for each in _entries(document) if _identity(each)[:3] == wanted), None)


def applied_part(document: Document, manager: str, subresource: str = "") -> Document:
    """The object with only those fields, as client-go's Extract functions give it."""
    try:
        owned = applied_fields(document, manager, subresource)
        part: Document = _part(document, owned) if owned else {}
    except UNREADABLE:
        return {}
    return part


def managers(document: Document) -> list[str]:
    return [entry["manager"] for entry in _entries(document)]


def positions_of_items(owned: FieldSet, items: list[Any]) -> dict[str, int]:
    """Where in a list each item is that `owned` names. One that is absent, or there twice, has no place."""
    return _positions(*_keys_of(owned), items)


def apply_changes_nothing(live: Document, body: Document, manager: str, subresource: str = "") -> bool:
    """True if the manager owns exactly the body's fields, with its values, and its preconditions hold."""
    try:
        metadata = live["metadata"]
        # The apiserver rewrites that annotation for kubectl, and any write may complete a deletion.
        if "deletionTimestamp" in metadata or (
            manager == "kubectl" and _LAST_APPLIED in metadata.get("annotations", ())
        ):
            return False
        stated = body["metadata"]
        return (
            (body["kind"], stated["name"]) == (live["kind"], metadata["name"])
            and all(
                stated.get(name) is None or are_same(stated[name], metadata.get(name)) for name in _IDENTITY
            )
            and _Exactly(live).holds(body, manager, subresource)
        )
    except UNREADABLE:
        return False


def owns_every_field(live: Document, body: Document, manager: str, subresource: str = "") -> bool:
    """For the body that the manager applied last: true if nobody has changed or removed any of it since.

    It compares no values, so it holds for those that the apiserver respells or fills in. It is blind to a
    Secret's `stringData`, whose owner does not own the `data` that it became.
    """
    try:
        return _Ownership(live).holds(body, manager, subresource)
    except UNREADABLE:
        return False


def shares_fields(document: Document, manager: str, subresource: str = "") -> bool:
    """True if anyone else owns a field that the manager's applies do."""
    try:
        own = applied_fields(document, manager, subresource)
        return any(_overlap(own or {}, other) for other in field_sets(document) if other is not own)
    except UNREADABLE:
        return True


def changed_fields(old: Document, new: Document, most: int = 10) -> list[ChangedField]:
    """What differs, but for the version, generation and `managedFields`, which follow from the rest."""
    try:
        # An entry's time moves when its manager changes a value, and not when it loses a field.
        before = {_stamp(entry) for entry in _entries(old)}
        writers = [entry["manager"] for entry in _entries(new) if _stamp(entry) not in before]
        entries = sorted(_entries(new), key=lambda entry: _stamp(entry) in before)
        owners = [(entry["manager"], entry.get("fieldsV1") or {}) for entry in entries]
        found = list(islice(_differences(_content(old), _content(new), owners, ""), most))
    except UNREADABLE:
        return [ChangedField("", "")]
    sole_writer = writers[0] if len(writers) == 1 else ""
    return [ChangedField(path.removeprefix("."), owner or sole_writer) for path, owner in found]


class _Ownership:
    """Walks a body beside its manager's field set and the live object."""

    def __init__(self, live: Document) -> None:
        self._live = live
        group = live["apiVersion"].rpartition("/")[0]
        # A CRD's group must have a dot.
        self._is_built_in = "." not in group or group == "networking.k8s.io"

    def holds(self, body: Document, manager: str, subresource: str) -> bool:
        wanted = (manager, "Apply", subresource, body["apiVersion"])
        entry = next((each for each in _entries(self._live) if _identity(each) == wanted), None)
        owned = entry["fieldsV1"] if entry else {}
        fields = {name: value for name, value in body.items() if name not in ("apiVersion", "kind")}
        metadata = fields.pop("metadata", {})
        if metadata := {name: value for name, value in metadata.items() if name not in _IDENTITY}:
            fields["metadata"] = metadata
        ignored = "spec" if subresource else "status"
        is_ignored = f"f:{ignored}" not in owned and (
            subresource or self._ignores_status(fields.get("status"))
        )
        if is_ignored and not self._accepts_ignored(fields.pop(ignored, None), self._live.get(ignored)):
            return False
        return self._accepts_entry(entry, body) and self._map(fields, self._live, owned, ())

    def _accepts_entry(self, entry: Document | None, body: Document) -> bool:
        return True  # A body with no fields leaves no entry.

    def _accepts_ignored(self, value: Any, live: Any) -> bool:
        return True

    def _ignores_status(self, status: Any) -> bool:
        return self._has_written_status() or self._is_built_in or _is_blank(status)

    def _has_written_status(self) -> bool:
        """Then it has that subresource."""
        return any(each.get("subresource") == "status" for each in _entries(self._live))

    def _map(self, body: Document, live: Any, owned: FieldSet, steps: _Steps) -> bool:
        live = {} if live is None else live
        for name, value in body.items():
            step = f"f:{name}"
            if not self._value(value, live.get(name), owned.get(step), (*steps, step)):
                return False
        return True

    def _value(self, value: Any, live: Any, owned: FieldSet | None, steps: _Steps) -> bool:
        if owned is None:
            return self._needs_no_owner(value, live, steps)
        if not owned:
            return self._leaf(value, live, steps)
        if type(value) is list:
            return self._list(value, live, owned, steps)
        return self._map(value, live, owned, steps)

    def _list(self, items: list[Any], live: list[Any], owned: FieldSet, steps: _Steps) -> bool:
        keys, names = _keys_of(owned)
        by_stated_key = {_stated_key(key, owned[step]): step for step, key in keys.items()}
        places, last = _positions(keys, names, live), -1
        for item in items:
            step = by_stated_key.get(_key_of(item, names), "")
            # An apply puts its items in its own order.
            if (place := places.get(step, -1)) <= last:
                return False
            if not self._value(item, live[last := place], owned[step], (*steps, step)):
                return False
        return True

    def _needs_no_owner(self, value: Any, live: Any, steps: _Steps) -> bool:
        """An empty list is a field only if it is atomic."""
        if type(value) is dict and value:
            return self._map(value, live, {}, steps)
        return value == [] and (not live or self._is_granular(steps))

    def _leaf(self, value: Any, live: Any, steps: _Steps) -> bool:
        """A map looks like a leaf too, once its manager has lost all that was in it."""
        if type(value) not in (dict, list) or not value:
            return True
        return not self._is_granular(steps) and _has_shape_of(value, live)

    def _is_granular(self, steps: _Steps) -> bool:
        """True if some manager owns a part of this value."""
        return any(self._owners_of(steps))

    def _owners_of(self, steps: _Steps) -> list[FieldSet]:
        nodes = field_sets(self._live)
        for step in steps:
            nodes = [node[step] for node in nodes if step in node]
        return nodes


class _Exactly(_Ownership):
    """For any body. What the manager applied before is not known, so each doubt counts against it."""

    def _accepts_entry(self, entry: Document | None, body: Document) -> bool:
        return entry is not None and body["apiVersion"] == self._live["apiVersion"]

    def _accepts_ignored(self, value: Any, live: Any) -> bool:
        """The apiserver checks it against the schema first, which only the live object's fields show."""
        if type(value) is type(live) is dict:
            return all(self._accepts_ignored(each, live.get(name)) for name, each in value.items())
        return value is None or (type(value) is type(live) and (type(value) is not list or value == live))

    def _ignores_status(self, status: Any) -> bool:
        return self._has_written_status() or (self._is_built_in and _is_blank(status))

    def _map(self, body: Document, live: Any, owned: FieldSet, steps: _Steps) -> bool:
        return len(body) == len(owned) - ("." in owned) and super()._map(body, live, owned, steps)

    def _list(self, items: list[Any], live: list[Any], owned: FieldSet, steps: _Steps) -> bool:
        return len(items) == len(owned) - ("." in owned) and super()._list(items, live, owned, steps)

    def _needs_no_owner(self, value: Any, live: Any, steps: _Steps) -> bool:
        return False

    def _leaf(self, value: Any, live: Any, steps: _Steps) -> bool:
        # A value that is never stored looks new each time, so the apply takes it from its other owners.
        if live is None and len(self._owners_of(steps)) > 1:
            return False
        if type(value) not in (dict, list):
            return type(value) is type(live) and value == live
        step = steps[-1]
        if value == {} and live != {}:
            if live is None:
                return steps[-2:] in _DROPPED_IF_EMPTY and (self._is_built_in or len(steps) == 2)
            is_filled_struct = self._is_built_in and step[2:] in _FILLED_STRUCTS
            return type(live) is dict and (is_filled_struct or self._is_granular(steps))
        if not are_same(value, live) or self._is_granular(steps):
            return False
        # Any other map may have been applied as `{}` and filled in, and then this apply takes its fields.
        return not value or type(value) is list or step[0] != "f" or step.endswith(_ATOMIC_MAPS)


def _entries(document: Document) -> list[Document]:
    return document["metadata"].get("managedFields") or []


def _identity(entry: Document) -> tuple[str, ...]:
    return tuple(entry.get(name, "") for name in ("manager", "operation", "subresource", "apiVersion"))


def _stamp(entry: Document) -> tuple[str, ...]:
    return *_identity(entry), entry.get("time", "")


def _part(value: Any, owned: FieldSet) -> Any:
    if not owned:
        return value
    if type(value) is list:
        places = positions_of_items(owned, value)
        return [_part(value[places[step]], owned[step]) for step in sorted(places, key=places.__getitem__)]
    return {name: _part(each, owned[f"f:{name}"]) for name, each in value.items() if f"f:{name}" in owned}


def _overlap(one: FieldSet, other: FieldSet) -> bool:
    common = one.keys() & other.keys()
    return any(not (one[step] and other[step]) or _overlap(one[step], other[step]) for step in common)


def _is_blank(value: Any) -> bool:
    return all(map(_is_blank, value.values())) if type(value) is dict else not value


def _has_shape_of(value: Any, live: Any) -> bool:
    if type(value) is dict:
        return all(_is_blank(each) or name in (live or ()) for name, each in value.items())
    return bool(live)


def _keys_of(owned: FieldSet) -> tuple[dict[str, Any], set[str]]:
    """Each item's key, by its step, and the names of the fields in them. A set of values has no names."""
    keys = {step: msgspec.json.decode(step[2:]) for step in owned if step != "."}
    return keys, {name for step, key in keys.items() if step[0] == "k" for name in key}


def _positions(keys: dict[str, Any], names: set[str], items: list[Any]) -> dict[str, int]:
    places: dict[bytes, int | None] = {}
    for place, item in enumerate(items):
        key = _key_of(item, names)
        places[key] = None if key in places else place
    return {step: at for step, key in keys.items() if (at := places.get(_canonical(key))) is not None}


def _key_of(item: Any, names: set[str]) -> bytes:
    return _canonical({name: item[name] for name in names if name in item} if names else item)


def _stated_key(key: Any, owned: FieldSet) -> bytes:
    """A key includes defaults that the body left out, and those have no owner."""
    return _canonical({name: value for name, value in key.items() if f"f:{name}" in owned} if owned else key)


def _content(document: Document) -> Document:
    metadata = {name: value for name, value in document["metadata"].items() if name not in _BOOKKEEPING}
    return document | {"metadata": metadata}


def _differences(
    old: Any, new: Any, owners: list[tuple[str, FieldSet]], path: str
) -> Iterator[tuple[str, str]]:
    """Each path, with the first of its owners."""
    if old == new and are_same(old, new):
        return
    # Whoever owns an atomic value has changed all that differs in it.
    whole = [] if not path or any(owned for _, owned in owners) else owners
    if type(old) is type(new) is dict:
        for name in {**new, **old}:
            below = whole or [(who, owned[f"f:{name}"]) for who, owned in owners if f"f:{name}" in owned]
            yield from _differences(old.get(name, _ABSENT), new.get(name, _ABSENT), below, f"{path}.{name}")
    elif type(old) is type(new) is list and len(old) == len(new):
        by_place: dict[int, list[tuple[str, FieldSet]]] = {}
        for who, owned in owners:
            for step, place in positions_of_items(owned, new).items():
                by_place.setdefault(place, []).append((who, owned[step]))
        for place, (was, now) in enumerate(zip(old, new, strict=True)):
            yield from _differences(was, now, whole or by_place.get(place, []), f"{path}[{place}]")
    else:
        yield path, owners[0][0] if owners else ""
