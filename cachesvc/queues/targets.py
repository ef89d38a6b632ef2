"""The objects of a queue's `for`, and which of them another object concerns. No I/O."""

from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from cachesvc.kube.depth import at_any_depth
from cachesvc.kube.paths import object_key
from cachesvc.store import StoredObject

_KEY_BYTES = 200
_REFERENCE_BYTES = 550


class _Owner(msgspec.Struct, rename="camel"):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None


class _OwnedMetadata(msgspec.Struct, rename="camel"):
    owner_references: list[_Owner] | None = None


class _Owned(msgspec.Struct):
    metadata: _OwnedMetadata


_OWNED = msgspec.json.Decoder(_Owned)


class Targets:
    def __init__(self, reference_paths: Iterable[str]) -> None:
        # The next to be resynced comes first.
        self.keys: OrderedDict[str, None] = OrderedDict()
        self.bytes = 0
        self._namespaces: Counter[str] = Counter()
        # By path: the keys that name an object there, by their own namespace and that name.
        self._referrers: dict[str, dict[str, set[str]]] = {path: {} for path in reference_paths}
        # The same, by key. A deletion's event may show another state than the last that was indexed.
        self._references: dict[str, list[tuple[str, str]]] = {}

    def put(self, stored: StoredObject) -> None:
        key, namespace = stored.key, _namespace_of(stored.key)
        if key not in self.keys:
            self.keys[key] = None
            self._namespaces[namespace] += 1
            self.bytes += _KEY_BYTES + len(key)
        if self._referrers:
            self._drop_references(key)
            self._references[key] = [
                (path, f"{namespace}/{name}") for path in self._referrers for name in _names_at(stored, path)
            ]
            for path, named in self._references[key]:
                self._referrers[path].setdefault(named, set()).add(key)
                self.bytes += _REFERENCE_BYTES + len(named)

    def remove(self, key: str) -> None:
        del self.keys[key]
        self.bytes -= _KEY_BYTES + len(key)
        self._drop_references(key)
        self._namespaces[namespace := _namespace_of(key)] -= 1
        if not self._namespaces[namespace]:
            del self._namespaces[namespace]

    def next_to_resync(self) -> str:
        key = next(iter(self.keys))
        self.keys.move_to_end(key)
        return key

    def controlling(self, child: StoredObject, group: str, kind: str) -> Iterator[str]:
        """By name and not by uid, because a recreated owner must hear that an old child has gone."""
        for owner in _controllers_of(child):
            if (owner.api_version.rpartition("/")[0], owner.kind) == (group, kind):
                # A cluster-scoped object cannot have an owner in a namespace.
                yield from self._named(owner.name, (_namespace_of(child.key), ""))

    def named_by_label(self, other: StoredObject, label: str) -> Iterable[str]:
        name = other.labels.get(label)
        return self._named(name, self._namespaces_for(other)) if name else ()

    def referring_to(self, other: StoredObject, path: str) -> Iterator[str]:
        name = other.key.rpartition("/")[2]
        for namespace in self._namespaces_for(other):
            yield from self._referrers[path].get(f"{namespace}/{name}", ())

    def _named(self, name: str, namespaces: Iterable[str]) -> Iterable[str]:
        keys = (object_key(namespace, name) for namespace in namespaces)
        return () if "/" in name else (key for key in keys if key in self.keys)

    def _namespaces_for(self, other: StoredObject) -> Iterable[str]:
        """They must be the same only if both objects have one."""
        namespace = _namespace_of(other.key)
        return (namespace, "") if namespace else self._namespaces

    def _drop_references(self, key: str) -> None:
        for path, named in self._references.pop(key, ()):
            self.bytes -= _REFERENCE_BYTES + len(named)
            referrers = self._referrers[path]
            referrers[named].remove(key)
            if not referrers[named]:
                del referrers[named]


def is_controlled_by(child: StoredObject, uid: str) -> bool:
    return any(owner.uid == uid for owner in _controllers_of(child))


def _controllers_of(child: StoredObject) -> list[_Owner]:
    try:
        owners = at_any_depth(_OWNED.decode, child.body()).metadata.owner_references or ()
    except ValueError:
        return []
    return [owner for owner in owners if owner.controller]


def _namespace_of(key: str) -> str:
    return key.rpartition("/")[0]


def _names_at(stored: StoredObject, path: str) -> Sequence[str]:
    value = stored.field(path)
    return [name for name in ((value,) if isinstance(value, str) else value) if name]
