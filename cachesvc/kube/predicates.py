"""Which updates of an object matter to a watcher or a queue, as controller-runtime's predicates decide."""

from collections.abc import Mapping
from enum import Flag, auto
from typing import Protocol

from cachesvc.kube.objects import MalformedError
from cachesvc.kube.wire import parse_envelope


class Versioned(Protocol):
    version: int
    generation: int
    labels: Mapping[str, str]

    def body(self) -> bytes: ...


class Predicate(Flag):
    """What must have changed. Of several, one is enough."""

    GENERATION = auto()
    LABELS = auto()
    ANNOTATIONS = auto()

    def passes(self, old: Versioned | None, new: Versioned | None) -> bool:
        """Additions and deletions always pass, and so does a body that changed under one version."""
        if old is None or new is None or old.version == new.version:
            return True
        if self.passes_every_change_to(new):
            return True
        if Predicate.GENERATION in self and new.generation != old.generation:
            return True
        if Predicate.LABELS in self and old.labels != new.labels:
            return True
        return Predicate.ANNOTATIONS in self and _annotations(old) != _annotations(new)

    def passes_every_change_to(self, stored: Versioned) -> bool:
        """A kind that has no generation, such as ConfigMap, would otherwise never be heard of again."""
        return Predicate.GENERATION in self and not stored.generation


_BY_NAME = {name.lower(): member for name, member in Predicate.__members__.items()}
CHOICES = "generation, labels or annotations, or several with commas"


def parse_predicate(text: str) -> Predicate:
    predicate = Predicate(0)
    for name in map(str.strip, text.split(",")):
        if name not in _BY_NAME:
            raise ValueError(f"{name[:100]!r} is not a predicate; write {CHOICES}")
        predicate |= _BY_NAME[name]
    return predicate


def _annotations(stored: Versioned) -> object:
    try:
        return parse_envelope(stored.body()).metadata.annotations or {}
    except MalformedError:
        return object()  # Equal to nothing, so the update passes.
