"""One memory budget for the process, shared by all that can grow."""

import ctypes
import heapq
import math
import resource
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

# For what no holder counts: the page or event being parsed, sockets' buffers, and code that loads late.
# The admin API is 10 MiB of that, and may be first asked when the stores are full.
_RESERVE = 28 << 20
# Resident bytes for each byte that is counted, since the allocator cannot return every gap.
_SLACK = 1.1
# Stores must leave buffers this much, or a watcher could lose its place at every event.
_LEAST_FOR_BUFFERS = 4 << 20
# This close to the limit, resident size overrules the count.
_MARGIN = 12 << 20
# This far into the margin, a load is given up too.
_OVERRUN = 7 << 20
# Adding up the holders costs too much to do for each object.
_CHECK_EVERY = 512 << 10

_MALLOC_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None)


class Holder(Protocol):
    """Memory that its owner can do without: a history, snapshots, an unread response, a request's body."""

    @property
    def bytes(self) -> int: ...

    def give_way(self) -> None:
        """Frees at least half of it, so that `bytes` is lower on return. Must not raise or await.

        One that cannot yet is passed over.
        """


class StoreHolder(Holder, Protocol):
    """An informer's objects, which give way only when nothing else is left."""

    @property
    def is_loading(self) -> bool: ...


class Budget:
    def __init__(self, resident: Callable[[], int]) -> None:
        self.limit: int | None = None
        self._resident = resident
        self._base = 0
        self._ceiling = math.inf
        self._stores: set[StoreHolder] = set()
        self._buffers: set[Holder] = set()
        self._unchecked = 0

    def set_limit(self, limit: int | None) -> None:
        """The first call must come while the process holds nothing yet."""
        self.limit, self._base = limit, self._base or self._resident()
        self._ceiling = math.inf if limit is None else limit - _MARGIN
        self.make_room(0)

    def add_store(self, holder: StoreHolder) -> None:
        self._stores.add(holder)

    def add_buffer(self, holder: Holder) -> None:
        self._buffers.add(holder)

    def remove(self, holder: Holder) -> None:
        self._buffers.discard(holder)
        self._stores.discard(holder)

    def note_growth(self, size: int) -> None:
        """For memory that a holder has already taken. Any holder, that one too, may be told to give way."""
        self._unchecked += size
        if self._unchecked > _CHECK_EVERY:
            self.make_room(0)

    def make_room(self, size: int) -> bool:
        """Has buffers larger than `size` give way, the largest first. False if it still does not fit."""
        self._unchecked = 0
        if self.limit is None:
            return True
        room = self._fit_stores(int((self.limit - self._base - _RESERVE) / _SLACK))
        held, headroom = sum(map(_bytes, self._buffers)), self._headroom(size)
        if held + headroom < -_OVERRUN:
            self._give_up_load(at_least=-headroom)
        room = int(min(room, max(held + headroom, _LEAST_FOR_BUFFERS)))
        return size <= room and self._free_buffers(held + size - room, larger_than=size)

    def _headroom(self, wanted: int) -> float:
        """By resident size, which includes whatever the count has missed."""
        if (headroom := self._ceiling - self._resident()) >= wanted:
            return headroom
        trim()
        return self._ceiling - self._resident()

    def _give_up_load(self, at_least: float) -> None:
        largest = max((each for each in self._stores if each.is_loading), key=_bytes, default=None)
        if largest and largest.bytes >= at_least:
            largest.give_way()

    def _free_buffers(self, excess: int, larger_than: int) -> bool:
        queue = [(-each.bytes, id(each), each) for each in self._buffers] if excess > 0 else []
        heapq.heapify(queue)
        while excess > 0 and queue and (before := -queue[0][0]) > larger_than:
            largest = heapq.heappop(queue)[2]
            if largest in self._buffers:
                largest.give_way()
            left = largest.bytes if largest in self._buffers else 0
            excess -= before - left
            if left < before:
                heapq.heappush(queue, (-left, id(largest), largest))
        return excess <= 0

    def _fit_stores(self, room: int) -> int:
        """Returns what they leave. One that is loading gives way before any that already serves."""
        spared = max(0, min(_LEAST_FOR_BUFFERS, room // 2))
        excess = sum(map(_bytes, self._stores)) + spared - room
        while excess > 0 and (holding := [each for each in self._stores if each.bytes]):
            largest = max(holding, key=lambda each: (each.is_loading and each.bytes >= excess, each.bytes))
            excess -= largest.bytes
            largest.give_way()
        return spared + max(0, -excess)


def _bytes(holder: Holder) -> int:
    return holder.bytes


def resident_bytes() -> int:
    try:
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    except OSError:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # On macOS it is in bytes.


def trim() -> None:
    """Returns free pages to the kernel, where the C library can."""
    if _MALLOC_TRIM:
        _MALLOC_TRIM(0)


BUDGET = Budget(resident_bytes)
