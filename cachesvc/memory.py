"""One memory budget for the process, shared by all that can grow."""

import ctypes
import heapq
import math
import resource
import time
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
# What can wait, or will last, leaves this much headroom for ordinary requests to be taken in.
LEFT_FOR_HEADS = 8 << 20
_ALLOWANCE_STEP = 256 << 10
# Freeing memory for an allowance is too slow to try for each request.
_RELIEF_SECONDS = 0.05

_MALLOC_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None)


class Sized(Protocol):
    @property
    def bytes(self) -> int: ...


class Holder(Sized, Protocol):
    """Memory that its owner can do without: a history, snapshots, an unread response, a request's body."""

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
        self._fixed: set[Sized] = set()
        self._unchecked = 0
        self._next_relief = dict.fromkeys((False, True), -math.inf)

    def set_limit(self, limit: int | None) -> None:
        """The first call must come while the process holds nothing yet."""
        self.limit, self._base = limit, self._base or self._resident()
        self._ceiling = math.inf if limit is None else limit - _MARGIN
        self.make_room(0)

    def add_store(self, holder: StoreHolder) -> None:
        self._stores.add(holder)

    def add_buffer(self, holder: Holder) -> None:
        self._buffers.add(holder)

    def add_fixed(self, holder: Sized) -> None:
        """For memory that counts but can never give way, such as a queue's keys."""
        self._fixed.add(holder)

    def remove(self, holder: Sized) -> None:
        self._fixed.discard(holder)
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
        room = self._fit_stores(
            int((self.limit - self._base - _RESERVE) / _SLACK) - sum(map(_bytes, self._fixed))
        )
        held, headroom = sum(map(_bytes, self._buffers)), self._headroom(size)
        if held + headroom < -_OVERRUN:
            self._give_up_load(at_least=-headroom)
        room = int(min(room, max(held + headroom, _LEAST_FOR_BUFFERS)))
        return size <= room and self._free_buffers(held + size - room, larger_than=size)

    def has_headroom(self, wanted: int, displace: bool) -> bool:
        """By resident size alone. With `displace`, large buffers give way for it."""
        if self.limit is None or self._ceiling - self._resident() >= wanted:
            return True
        if time.monotonic() < self._next_relief[displace]:
            return False
        if displace and (lack := wanted - self._headroom(wanted)) > 0:
            self._free_buffers(int(lack), larger_than=_LEAST_FOR_BUFFERS // 2)
        if not (fits := self._headroom(wanted) >= wanted):
            self._next_relief[displace] = time.monotonic() + _RELIEF_SECONDS
        return fits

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


class Allowance:
    """Memory that cannot give way once it is taken, so it is asked for first.

    Beyond what is assured, resident size decides. An estimate would refuse clients for whom there is room.
    """

    def __init__(self, assured: int, displaces: bool = True) -> None:
        self.bytes = 0
        self._assured = self._granted = assured
        self._displaces = displaces

    def take(self, size: int, leaving: int = 0) -> bool:
        if self.bytes + size > self._granted:
            if not BUDGET.has_headroom(size + _ALLOWANCE_STEP + leaving, self._displaces):
                return False
            self._granted = self.bytes + size + _ALLOWANCE_STEP
        self.bytes += size
        return True

    def give_back(self, size: int) -> None:
        self.bytes -= size
        self._granted = max(self._assured, min(self._granted, self.bytes + _ALLOWANCE_STEP))


def _bytes(holder: Sized) -> int:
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
