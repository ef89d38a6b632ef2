"""Keys whose turn has come, but whose objects cannot be read yet."""

import asyncio
from collections import deque
from collections.abc import Callable

from cachesvc.informers.cache import Feed, FencedRead

# Each wakes at every event, and may ask the apiserver, so there are only a few however many keys are blocked.
_WAITERS_PER_FEED = 16
# Then the next key gets a chance, as what blocks this one may last.
_LONGEST_WAIT = 0.5


class Blocked:
    def __init__(self, tasks: asyncio.TaskGroup, on_readable: Callable[[FencedRead], None]) -> None:
        self._tasks = tasks
        self._on_readable = on_readable
        self._keys: set[str] = set()
        self._lines: dict[Feed, deque[FencedRead]] = {}
        self._waiters: dict[Feed, set[asyncio.Task[None]]] = {}

    def __len__(self) -> int:
        return len(self._keys)

    def add(self, read: FencedRead) -> None:
        self._keys.add(read.key)
        line, waiters = self._lines.setdefault(read.feed, deque()), self._waiters.setdefault(read.feed, set())
        line.append(read)
        if len(waiters) < _WAITERS_PER_FEED:
            waiters.add(self._tasks.create_task(self._wait(line, waiters)))

    def clear(self) -> set[str]:
        """Returns the keys that were blocked."""
        for waiters in self._waiters.values():
            for task in waiters:
                task.cancel()
        keys, self._keys, self._lines, self._waiters = self._keys, set(), {}, {}
        return keys

    async def _wait(self, line: deque[FencedRead], waiters: set[asyncio.Task[None]]) -> None:
        while line:
            read = line.popleft()
            if await read.wait(_LONGEST_WAIT):
                self._keys.remove(read.key)
                self._on_readable(read)
            else:
                line.append(read)
            await asyncio.sleep(0)
        waiters.difference_update([asyncio.current_task()])
