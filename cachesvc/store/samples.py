"""The objects that a packer may learn its next dictionary from."""

import itertools
import random
import weakref
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

_Codec = TypeVar("_Codec")

_COUNT = 80
LONGEST_SAMPLE = 19 << 10
# Samples outlive their objects, so those of all packers together are bounded.
MAX_BYTES = 3 << 20


class Samples(Generic[_Codec]):
    """A fair choice among the objects offered, each as a blob and what unpacks it."""

    _all: ClassVar[weakref.WeakSet["Samples[Any]"]] = weakref.WeakSet()
    _ticks = itertools.count()
    _unchecked_bytes = 0

    def __init__(self) -> None:
        self.bytes = 0
        self._kept: list[tuple[bytes, _Codec | None]] = []
        self._grew_at = 0

    @cached_property
    def _random(self) -> random.Random:
        """It takes 2.5 KiB, and most of a thousand tenants never have enough objects to need it."""
        return random.Random(0)

    def __len__(self) -> int:
        return len(self._kept)

    def offer(self, body: bytes, packed: tuple[bytes, _Codec | None], seen: int) -> None:
        """`seen` counts the offers, with this one."""
        place = len(self._kept) if len(self._kept) < _COUNT else int(self._random.random() * seen)
        if place >= _COUNT:
            return
        sample = packed if len(packed[0]) <= LONGEST_SAMPLE else (body[:LONGEST_SAMPLE], None)
        self.bytes += len(sample[0]) - sum(len(blob) for blob, _ in self._kept[place : place + 1])
        self._kept[place : place + 1] = [sample]
        self._grew_at = next(self._ticks)
        self._all.add(self)
        Samples._unchecked_bytes += len(sample[0])
        if Samples._unchecked_bytes > MAX_BYTES // 8:
            self._clear_stalest()

    def shuffled(self) -> list[tuple[bytes, _Codec | None]]:
        return self._random.sample(self._kept, len(self._kept))

    def clear(self) -> None:
        self._kept, self.bytes = [], 0
        self._all.discard(self)

    @classmethod
    def _clear_stalest(cls) -> None:
        cls._unchecked_bytes = total = 0
        for samples in sorted(cls._all, key=lambda each: -each._grew_at):
            total += samples.bytes
            if total > MAX_BYTES * 7 // 8:
                samples.clear()
