"""Fences that say how an object stood at a version of the cluster. Each ends when the informer gets there."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from cachesvc.kube import Selector
from cachesvc.kube.fields import FieldValue
from cachesvc.kube.objects import key_field
from cachesvc.store import Objects

MAX_KNOWN_VERSIONS = 8192


@dataclass(frozen=True, slots=True)
class KnownVersion:
    key: str
    version: int
    # None if the object was absent from the informer's scope.
    labels: Mapping[str, str] | None = None
    # Those that are known.
    fields: Mapping[str, FieldValue] = field(default_factory=dict)
    # It holds back the reads that arrive from then on.
    since: float = -math.inf
    uid: str = ""

    def field(self, path: str) -> FieldValue | None:
        return self.fields[path] if path in self.fields else key_field(self.key, path)

    def may_match(self, selector: Selector) -> bool:
        if self.labels is None or not selector.spans(self.key):
            return False
        if selector.shard and not selector.shard.may_hold(self.key, self.uid):
            return False
        return all(each.accepts(self.labels.get(each.key)) for each in selector.labels) and all(
            (value := self.field(term.path)) is None or term.accepts(value) for term in selector.fields
        )


class KnownVersions:
    def __init__(self, note_raised: Callable[[], None]) -> None:
        self._note_raised = note_raised
        # The informer has every event up to this version, so none of them needs a fence.
        self.reached = 0
        self.highest = 0
        # Stands in for fences that grew too many, and holds back every read.
        self._global = 0
        self._by_key: dict[str, KnownVersion] = {}
        # By namespace: the version of a consistent list, and all the keys that it had.
        self.lists: dict[str, tuple[int, Collection[str]]] = {}

    def __len__(self) -> int:
        return len(self._by_key) + self.holds_every_read

    @property
    def holds_every_read(self) -> bool:
        return self._global > self.reached

    def advance(self, reached: int) -> None:
        if reached < self.reached:  # Fences that had ended may stand again.
            self._note_raised()
        self.reached = reached

    def add(self, known: KnownVersion) -> None:
        if known.version <= max(self.reached, self._global):
            return
        earlier = self._by_key.get(known.key)
        if earlier and earlier.version > self.reached:
            latest = earlier if earlier.version >= known.version else known
            known = replace(latest, since=min(earlier.since, known.since))
        self._by_key[known.key] = known
        self._note_raised()
        self.highest = max(self.highest, known.version)
        if len(self._by_key) > MAX_KNOWN_VERSIONS:
            self.sweep()
            if len(self._by_key) > MAX_KNOWN_VERSIONS // 2:
                self._collapse()

    def add_list(self, namespace: str, version: int, keys: Collection[str], cached: Iterable[str]) -> None:
        """At `version` the namespace held `keys` and no others."""
        if version <= self.reached:
            return
        self._note_raised()
        self.highest = max(self.highest, version)
        self.lists[namespace] = (version, keys)
        for key in cached:
            if key not in keys:
                self.add(KnownVersion(key, version))
        if len(self.lists) > MAX_KNOWN_VERSIONS:
            self._collapse()

    def note_stored(self, key: str) -> None:
        """A lagging informer may yet add an object that a list found gone."""
        for namespace in (key.rpartition("/")[0], "") if self.lists else ():
            if (listed := self.lists.get(namespace)) and key not in listed[1]:
                self.add(KnownVersion(key, listed[0]))

    def note_removed(self, key: str, version: int) -> None:
        """Other deletions may share this version, so `reached` cannot end the fence yet."""
        if key in self._by_key and self._by_key[key].version <= version:
            del self._by_key[key]

    def sweep(self) -> None:
        if self._by_key or self.lists:
            self._by_key = {key: each for key, each in self._by_key.items() if each.version > self.reached}
            self.lists = {name: each for name, each in self.lists.items() if each[0] > self.reached}

    def expects(self, key: str) -> bool:
        """True if an event is on its way that brings this object."""
        known = self._by_key.get(key)
        return known is not None and known.version > self.reached and known.labels is not None

    def block_get(self, key: str, objects: Objects, arrived: float) -> bool:
        known = self._by_key.get(key)
        stands = known is not None and known.version > self.reached and known.since <= arrived
        return self.holds_every_read or (stands and (key in objects or self.expects(key)))

    def block_list(self, selector: Selector, objects: Objects, arrived: float) -> bool:
        return self.holds_every_read or any(
            known.may_match(selector) or (key in objects and selector.matches(objects[key]))
            for key, known in self._by_key.items()
            if known.version > self.reached and known.since <= arrived
        )

    def _collapse(self) -> None:
        self._global, self._by_key, self.lists = self.highest, {}, {}
