"""The objects of a queue's `for`, and which of them another object concerns. No I/O."""

from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator, Set

import msgspec

from cachesvc.kube import Selector
from cachesvc.kube.depth import at_any_depth
from cachesvc.kube.paths import object_key
from cachesvc.kube.selector_index import SelectorIndex
from cachesvc.store import StoredObject

_KEY_BYTES, _NAME_BYTES, _SELECTOR_BYTES = 200, 550, 1200

# An object's key, or what a list selected.
Interest = str | Selector


class _Owner(msgspec.Struct, rename="camel", gc=False):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None


class _OwnedMetadata(msgspec.Struct, rename="camel", gc=False):
    owner_references: list[_Owner] | None = None


class _Owned(msgspec.Struct, gc=False):
    metadata: _OwnedMetadata


_OWNED = msgspec.json.Decoder(_Owned)


class Interests:
    """What each key refers to or has read, and the other way round."""

    def __init__(self) -> None:
        self.bytes = 0
        self.by_key: dict[str, set[Interest]] = {}
        self.keys: dict[Interest, set[str]] = {}
        self._selectors = SelectorIndex()

    def of(self, key: str) -> Set[Interest]:
        return self.by_key.get(key, frozenset())

    def concerned_by(self, stored: StoredObject) -> Iterator[str]:
        yield from self.keys.get(stored.key, ())
        for selector in self._selectors.may_match(stored):
            if selector.matches(stored):
                yield from self.keys[selector]

    def add(self, key: str, interest: Interest) -> None:
        if interest not in self.keys and isinstance(interest, Selector):
            self._selectors.add(interest)
        if key not in (keys := self.keys.setdefault(interest, set())):
            keys.add(key)
            self.by_key.setdefault(key, set()).add(interest)
            self.bytes += _size_of(interest)

    def replace(self, key: str, interests: Set[Interest]) -> None:
        for interest in interests - self.of(key):
            self.add(key, interest)
        for interest in self.of(key) - interests:
            self.bytes -= _size_of(interest)
            self.by_key[key].remove(interest)
            self.keys[interest].remove(key)
            if not self.keys[interest]:
                del self.keys[interest]
                if isinstance(interest, Selector):
                    self._selectors.remove(interest)
        if not interests:
            self.by_key.pop(key, None)


class Targets:
    def __init__(self, reference_paths: Iterable[str]) -> None:
        # The next to be resynced comes first.
        self.keys: OrderedDict[str, None] = OrderedDict()
        self._key_bytes = 0
        self._namespaces: Counter[str] = Counter()
        # By path: the names that each object has there, after its own namespace and a slash.
        self._references = {path: Interests() for path in reference_paths}

    @property
    def bytes(self) -> int:
        return self._key_bytes + sum(each.bytes for each in self._references.values())

    def put(self, stored: StoredObject) -> None:
        if (key := stored.key) not in self.keys:
            self.keys[key] = None
            self._namespaces[_namespace_of(key)] += 1
            self._key_bytes += _KEY_BYTES + len(key)
        for path, references in self._references.items():
            names = (value,) if isinstance(value := stored.field(path), str) else value
            references.replace(key, {f"{_namespace_of(key)}/{name}" for name in names if name})

    def remove(self, key: str) -> None:
        del self.keys[key]
        self._key_bytes -= _KEY_BYTES + len(key)
        for references in self._references.values():
            references.replace(key, set())
        self._namespaces[namespace := _namespace_of(key)] -= 1
        if not self._namespaces[namespace]:
            del self._namespaces[namespace]

    def next_to_resync(self) -> str:
        key = next(iter(self.keys))
        self.keys.move_to_end(key)
        return key

    def controlling(self, child: StoredObject, group: str, kind: str) -> Iterator[str]:
        """By name and not by uid, because a recreated owner must hear that an old child has gone."""
        for owner in _owners_of(child):
            if owner.controller and owner.kind == kind and owner.api_version.rpartition("/")[0] == group:
                # A cluster-scoped object cannot have an owner in a namespace.
                yield from self._named(owner.name, (_namespace_of(child.key), ""))

    def named_by(self, label: str, other: StoredObject) -> Iterable[str]:
        name = other.labels.get(label)
        return self._named(name, self._namespaces_for(other)) if name else ()

    def referring_to(self, path: str, other: StoredObject) -> Iterator[str]:
        name = other.key.rpartition("/")[2]
        for namespace in self._namespaces_for(other):
            yield from self._references[path].keys.get(f"{namespace}/{name}", ())

    def _named(self, name: str, namespaces: Iterable[str]) -> Iterable[str]:
        keys = [object_key(namespace, name) for namespace in namespaces]
        return () if "/" in name else filter(self.keys.__contains__, keys)

    def _namespaces_for(self, other: StoredObject) -> Iterable[str]:
        """They must be the same only if both objects have one."""
        namespace = _namespace_of(other.key)
        return (namespace, "") if namespace else self._namespaces


def is_controlled_by(child: StoredObject, uid: str) -> bool:
    return uid in [owner.uid for owner in _owners_of(child) if owner.controller]


def _owners_of(child: StoredObject) -> Iterable[_Owner]:
    try:
        return at_any_depth(_OWNED.decode, child.body()).metadata.owner_references or ()
    except ValueError:
        return ()


def _namespace_of(key: str) -> str:
    return key.rpartition("/")[0]


def _size_of(interest: Interest) -> int:
    if isinstance(interest, str):
        return _NAME_BYTES + len(interest)
    return _SELECTOR_BYTES + 4 * (len(interest.label_text) + len(interest.field_text))
