"""Counts the memory that clients make the sidecar hold, and shows it to the budget."""

import math
from collections.abc import Callable

from cachesvc.memory import BUDGET

# The budget's reserve covers this much of each pool, so a few clients are served however full the stores are.
_UNBUDGETED = 2 << 20


class Pool:
    def __init__(self, cap: float = math.inf) -> None:
        self.cap = cap
        self.bytes = 0
        self.holds: set[Hold] = set()

    def make_room(self, size: int) -> bool:
        """True if `size` more would fit. Other holders of the budget may give way for it."""
        total = self.bytes + size
        return total <= self.cap and (total <= _UNBUDGETED or BUDGET.make_room(size))


class Hold:
    """One client's part of a pool. `evict` frees it and returns True, or returns False if it cannot yet."""

    def __init__(self, pool: Pool, evict: Callable[[], bool]) -> None:
        self.bytes = 0
        self._pool = pool
        self._evict = evict

    def resize(self, size: int) -> None:
        """Any holder, this one too, may be evicted before it returns."""
        pool, growth = self._pool, size - self.bytes
        self.bytes = size
        pool.bytes += growth
        if not size:
            pool.holds.discard(self)
            BUDGET.remove(self)
        elif growth > 0:
            pool.holds.add(self)
            if pool.bytes > pool.cap:
                for hold in sorted(pool.holds, key=lambda each: each.bytes, reverse=True):
                    if pool.bytes > pool.cap:
                        hold.give_way()
            if self.bytes and pool.bytes > _UNBUDGETED:
                BUDGET.add_buffer(self)
                BUDGET.note_growth(growth)

    def give_way(self) -> None:
        if self._evict():
            self.resize(0)


# What has been received and not yet acted on: unfinished heads, pipelined requests, and bodies that wait.
BACKLOGS = Pool(cap=64 << 20)
# Bodies that are being read, or whose requests are being answered.
BODIES = Pool(cap=128 << 20)
# Responses that wait for their clients.
RESPONSES = Pool()
