"""Time: the monotonic clock, retry delays, and sharing the event loop."""

import asyncio
import random
import time
from collections.abc import Iterable

now = time.monotonic

# Long work holds the event loop this long at most, so that reads beside it stay quick.
_TURN_SECONDS = 0.002


def timestamp(unix_time: float) -> str:
    """As log lines have it."""
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(unix_time))}.{int(unix_time % 1 * 1000):03d}Z"


class Backoff:
    """Delays that double from `first` to `longest`, jittered so that many sidecars do not retry together."""

    def __init__(self, first: float = 0.8, longest: float = 30.0) -> None:
        self.first = first
        self._longest = longest
        self._base = first

    def reset(self) -> None:
        self._base = self.first

    def next_delay(self) -> float:
        delay = random.uniform(self._base, 2 * self._base)
        self._base = min(2 * self._base, self._longest / 2)
        return delay


class Turn:
    """Lets other work run during a long loop: `if turn.is_over(): await turn.yield_to_loop()`."""

    def __init__(self) -> None:
        self._ends = now() + _TURN_SECONDS

    def is_over(self) -> bool:
        return now() > self._ends

    async def yield_to_loop(self) -> None:
        await asyncio.sleep(0)
        self._ends = now() + _TURN_SECONDS


async def run_in_turns(steps: Iterable[object]) -> None:
    """Exhausts a generator of small steps without holding the event loop."""
    turn = Turn()
    for _ in steps:
        if turn.is_over():
            await turn.yield_to_loop()
