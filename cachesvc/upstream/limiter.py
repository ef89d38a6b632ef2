"""Bounds how many requests of one kind are under way. Thousands at once would all time out."""

import asyncio
import heapq
import itertools
from collections import Counter, deque
from collections.abc import Callable, Hashable
from functools import partial
from typing import Generic, Self, TypeVar

_Group = TypeVar("_Group", bound=Hashable)


class FairQueue(Generic[_Group]):
    """Groups are served in rotation, so that one resource's or program's crowd holds up no other."""

    def __init__(self) -> None:
        self.waiting: dict[_Group, list[tuple[float, int, asyncio.Future[None]]]] = {}
        self._arrivals = itertools.count()

    def join(self, group: _Group, rank: float = 0) -> asyncio.Future[None]:
        """In each group, the lowest rank goes first, and then the earliest. To leave, cancel it."""
        waiter = asyncio.get_running_loop().create_future()
        heapq.heappush(self.waiting.setdefault(group, []), (rank, next(self._arrivals), waiter))
        return waiter

    def admit(self, take_room: Callable[[_Group], bool]) -> None:
        groups = deque(self.waiting)
        while groups:
            waiters = self.waiting[group := groups.popleft()]
            while waiters and waiters[0][-1].cancelled():
                heapq.heappop(waiters)
            if not waiters:
                del self.waiting[group]
            elif take_room(group):
                heapq.heappop(waiters)[-1].set_result(None)
                self.waiting[group] = self.waiting.pop(group)
                groups.append(group)


class Permit:
    """A place in a limiter's queue, and then among its holders. It is small, as it lasts with a watch."""

    __slots__ = ("_give_back", "granted")

    def __init__(self, granted: asyncio.Future[None], give_back: Callable[[], None]) -> None:
        self.granted = granted
        self._give_back: Callable[[], None] | None = give_back

    def release(self) -> None:
        """Also leaves the queue. Releasing twice is harmless."""
        give_back, self._give_back = self._give_back, None
        self.granted.cancel()
        if give_back and not self.granted.cancelled():
            give_back()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


class Limiter(FairQueue[Hashable]):
    def __init__(
        self, width: int, longest: float = 0, width_of: Callable[[Hashable], int] | None = None
    ) -> None:
        """With `longest`, a permit ends by itself after that time, so that those who hang keep nobody out."""
        super().__init__()
        self._width = width
        self._longest = longest
        self._width_of = width_of or (lambda _: width)
        self._held: Counter[Hashable] = Counter()

    def request(self, group: Hashable = None, rank: float = 0) -> Permit:
        permit = Permit(granted := self.join(group, rank), partial(self._give_back, group))
        if self._longest:
            granted.add_done_callback(lambda done: done.get_loop().call_later(self._longest, permit.release))
        self.admit(self._take)
        return permit

    async def acquire(self, group: Hashable = None, rank: float = 0) -> Permit:
        permit = self.request(group, rank)
        try:
            await permit.granted
        except asyncio.CancelledError:
            permit.release()
            raise
        return permit

    def let_pass(self, count: int, group: Hashable) -> None:
        """Grants some beyond the width, to this group first."""
        width = self._held.total() + count
        self.admit(lambda each: each == group and self._take(each, width))
        self.admit(lambda each: self._take(each, width))

    def _take(self, group: Hashable, width: int = 0) -> bool:
        has_room = self._held.total() < (width or self._width)
        if fits := has_room and self._held[group] < (width or self._width_of(group)):
            self._held[group] += 1
        return fits

    def _give_back(self, group: Hashable) -> None:
        self._held -= Counter([group])
        self.admit(self._take)
