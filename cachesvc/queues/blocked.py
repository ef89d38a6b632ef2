"""Keys whose turn has come, but whose objects cannot be read yet."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from cachesvc import clock
from cachesvc.informers.cache import MemberFeed
from cachesvc.queues.reading import ClaimRead

# Each wakes at every event, and may ask the apiserver, so there are only a few however many keys are blocked.
_WAITERS_PER_FEED = 16
# Then the next key gets a chance, as what blocks this one may last.
_LONGEST_WAIT = 0.5
# The keys that have no waiter are looked over at this interval, and for this share of the time at most.
_SWEEP_INTERVAL = 0.05
_SWEEP_SHARE = 0.05


@dataclass
class _Line:
    """One feed's reads that no waiter has at the moment."""

    reads: OrderedDict[ClaimRead, None] = field(default_factory=OrderedDict)
    waiters: set[asyncio.Task[None]] = field(default_factory=set)
    sweeper: asyncio.Task[None] | None = None


class Blocked:
    def __init__(self, tasks: asyncio.TaskGroup, on_readable: Callable[[ClaimRead], None]) -> None:
        self._tasks = tasks
        self._on_readable = on_readable
        self.reads: dict[str, ClaimRead] = {}
        self._lines: dict[MemberFeed, _Line] = {}
        self._has_grown = asyncio.Event()

    def __len__(self) -> int:
        return len(self.reads)

    async def wait_for_any(self) -> None:
        while not self:
            self._has_grown.clear()
            await self._has_grown.wait()

    def add(self, read: ClaimRead) -> None:
        self._has_grown.set()
        self.reads[read.key] = read
        line = self._lines.get(read.feed) or self._lines.setdefault(read.feed, _Line())
        line.reads[read] = None
        if len(line.waiters) < _WAITERS_PER_FEED:
            line.waiters.add(self._tasks.create_task(self._wait(line)))
        elif line.sweeper is None:
            line.sweeper = self._tasks.create_task(self._sweep(line))

    def clear(self) -> set[str]:
        """Returns the keys that were blocked."""
        for line in self._lines.values():
            for task in filter(None, (*line.waiters, line.sweeper)):
                task.cancel()
        keys, self.reads, self._lines = set(self.reads), {}, {}
        return keys

    async def _wait(self, line: _Line) -> None:
        while line.reads:
            read, _ = line.reads.popitem(last=False)
            if await read.wait(_LONGEST_WAIT):
                self._release(read)
            else:
                line.reads[read] = None
            await asyncio.sleep(0)
        line.waiters.difference_update([asyncio.current_task()])

    async def _sweep(self, line: _Line) -> None:
        """A key that needed only an event must not stand behind those that are stuck for long."""
        took = 0.0
        while line.reads:
            await asyncio.sleep(max(_SWEEP_INTERVAL, took / _SWEEP_SHARE))
            began = clock.now()
            await clock.run_in_turns(self._release_readable(line))
            took = clock.now() - began
        line.sweeper = None

    def _release_readable(self, line: _Line) -> Iterator[None]:
        for read in list(line.reads):
            if read in line.reads and read.attempt():
                del line.reads[read]
                self._release(read)
            yield

    def _release(self, read: ClaimRead) -> None:
        del self.reads[read.key]
        self._on_readable(read)
