"""A feed's place in the memory budget, once its informer has dropped the objects that it has told."""

from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import Self

import msgspec

from cachesvc.kube.encoding import metadata_of, without_managed_fields
from cachesvc.kube.objects import Head
from cachesvc.memory import BUDGET
from cachesvc.store import StoredObject


class Stub(StoredObject):
    """Enough of an object to tell later that it has changed or gone. Its body is PartialObjectMetadata."""

    __slots__ = ()

    @classmethod
    def of(cls, stored: StoredObject) -> Self:
        partial = msgspec.json.decode(without_managed_fields(metadata_of(stored.body())))
        partial["metadata"].pop("annotations", None)  # One of them may hold the whole object.
        head = Head(
            stored.key, stored.uid, stored.version, stored.generation, dict(stored.labels), stored.values
        )
        return cls(head, stored.extractor, (msgspec.json.encode(partial), None))


class _Stage(Enum):
    UNCOUNTED = auto()
    WHOLE = auto()
    TOO_LARGE = auto()
    SHRUNK = auto()


class LastState:
    """It counts as a store, which gives way by shrinking to stubs. Those count too, and stay."""

    __slots__ = ("_on_shortage", "_stage", "bytes")
    is_loading = False

    def __init__(self, on_shortage: Callable[[], None]) -> None:
        self.bytes = 0
        self._stage = _Stage.UNCOUNTED
        self._on_shortage = on_shortage

    @property
    def must_shrink(self) -> bool:
        return self._stage is _Stage.TOO_LARGE

    def count(self, told: dict[str, StoredObject]) -> None:
        if self._stage is _Stage.UNCOUNTED:
            self._stage, self.bytes = _Stage.WHOLE, sum(each.size for each in told.values())
            BUDGET.add_store(self)

    def give_way(self) -> None:
        if self._stage is _Stage.WHOLE and self.bytes:
            self._stage, self.bytes = _Stage.TOO_LARGE, 0
            self._on_shortage()

    def shrink(self, told: dict[str, StoredObject]) -> Iterator[None]:
        self._stage = _Stage.SHRUNK
        BUDGET.remove(self)
        BUDGET.add_fixed(self)
        for key in list(told):
            told[key] = stub = Stub.of(told[key])
            self.bytes += stub.size
            yield

    def close(self) -> None:
        self._stage, self.bytes = _Stage.UNCOUNTED, 0
        BUDGET.remove(self)
