"""Bounds how many requests of one kind are under way. Thousands at once would all time out."""

import asyncio
import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Self


class Permit:
    """A place in a limiter's queue, and then among its holders. It is small, as it lasts with a watch."""

    __slots__ = ("_limiter", "_timer", "granted", "group")

    def __init__(self, limiter: "Limiter", group: Hashable) -> None:
        self.group = group
        self.granted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._limiter: Limiter | None = limiter
        self._timer: asyncio.TimerHandle | None = None

    def grant(self, longest: float | None) -> None:
        self.granted.set_result(None)
        if longest is not None:
            self._timer = asyncio.get_running_loop().call_later(longest, self.release)

    def release(self) -> None:
        """Also leaves the queue. Releasing twice is harmless."""
        limiter, self._limiter = self._limiter, None
        self.granted.cancel()
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if limiter and not self.granted.cancelled():
            limiter.note_release(self.group)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


class Limiter:
    """Groups are served in rotation, so that one resource's thousand informers do not hold up another's."""

    def __init__(
        self, width: int, longest: float | None = None, width_of: Callable[[Hashable], int] | None = None
    ) -> None:
        """A permit ends by itself after `longest` seconds, so that those who hang keep nobody out."""
        self._width = width
        self._longest = longest
        self._width_of = width_of or (lambda _: width)
        self._held: Counter[Hashable] = Counter()
        self._waiting: dict[Hashable, list[tuple[float, int, Permit]]] = {}
        self._arrivals = itertools.count()

    def request(self, group: Hashable = None, rank: float = 0) -> Permit:
        """In each group, the lowest rank goes first, and then the earliest."""
        permit = Permit(self, group)
        heapq.heappush(self._waiting.setdefault(group, []), (rank, next(self._arrivals), permit))
        self._fill()
        return permit

    async def acquire(self, group: Hashable = None, rank: float = 0) -> Permit:
        permit = self.request(group, rank)
        try:
            await permit.granted
        except asyncio.CancelledError:
            permit.release()
            raise
        return permit

    def waiting_in(self, group: Hashable) -> int:
        return len(self._waiting.get(group, ()))

    def let_pass(self, count: int, group: Hashable) -> None:
        """Grants some beyond the width, to this group first."""
        while count and self._waiting:
            count -= self._grant_next(group if group in self._waiting else next(iter(self._waiting)))

    def note_release(self, group: Hashable) -> None:
        self._held -= Counter([group])
        self._fill()

    def _fill(self) -> None:
        while self._held.total() < self._width:
            if not (ready := [each for each in self._waiting if self._held[each] < self._width_of(each)]):
                return
            self._grant_next(ready[0])

    def _grant_next(self, group: Hashable) -> bool:
        """False if that one had left."""
        permit = heapq.heappop(self._waiting[group])[-1]
        if not self._waiting[group]:
            del self._waiting[group]
        if permit.granted.cancelled():
            return False
        if group in self._waiting:
            self._waiting[group] = self._waiting.pop(group)
        self._held[group] += 1
        permit.grant(self._longest)
        return True
