"""Lets refused informers try again one at a time, so that any number of them costs the apiserver little."""

import asyncio
import heapq
import itertools
from collections.abc import Hashable

from cachesvc import clock

# An attempt makes four requests at most, so this keeps them under three a second.
SPACING = 1.5


class RefusedTurns:
    def __init__(self) -> None:
        # Groups take turns, so that a late CRD does not wait behind a thousand forbidden namespaces.
        self._waiting: dict[Hashable, list[tuple[bool, int, asyncio.Future[None]]]] = {}
        self._arrivals = itertools.count()
        self._next_at = 0.0
        self._timer: asyncio.TimerHandle | None = None

    async def wait(self, group: Hashable, is_urgent: bool = False) -> None:
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting.setdefault(group, []), (not is_urgent, next(self._arrivals), turn))
        if self._timer is None:
            self._on_time()
        await turn

    def note_healed(self, group: Hashable) -> None:
        """What cured one has likely cured others, so each that heals lets two more try, its like first."""
        turns = 2
        while turns and self._waiting:
            turns -= self._give_turn(group if group in self._waiting else next(iter(self._waiting)))

    def _on_time(self) -> None:
        self._timer = None
        while self._waiting and clock.now() >= self._next_at:
            if self._give_turn(next(iter(self._waiting))):
                self._next_at = clock.now() + SPACING
        if self._waiting:
            self._timer = asyncio.get_running_loop().call_later(
                self._next_at - clock.now() + 0.001, self._on_time
            )

    def _give_turn(self, group: Hashable) -> bool:
        queue, turn = self._waiting.pop(group, []), None
        while queue and (turn is None or turn.cancelled()):
            turn = heapq.heappop(queue)[-1]
        if queue:
            self._waiting[group] = queue
        if turn is None or turn.cancelled():
            return False
        turn.set_result(None)
        return True
