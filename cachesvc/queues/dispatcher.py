"""Pairs waiting workers with keys whose objects can be read. Any other key is blocked, and stands aside."""

import asyncio
import logging
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator

from cachesvc import clock
from cachesvc.informers.cache import MemberFeed
from cachesvc.queues.claims import Claim, Claims, Outcome, Result
from cachesvc.queues.reading import ClaimRead
from cachesvc.queues.triggers import Triggers
from cachesvc.queues.workqueue import WorkQueue

log = logging.getLogger(__name__)

# Each wakes at every event, and may ask the apiserver, so there are only a few however many keys are blocked.
_WAITERS_PER_FEED = 16
# Then the next key gets a chance, as what blocks this one may last.
_LONGEST_WAIT = 0.5
# The keys that have no waiter are looked over for one turn in each such interval.
_SWEEP_INTERVAL = 0.05
# Behind a fence on everything, as a new leader has, a few keys wait for it and the rest keep their places.
_ENOUGH_BLOCKED = 16
# Such a fence is looked up in milliseconds, unless the cluster is large or in trouble.
_LONG_HOLD_UP = 5.0
_READ_BYTES = 800

_Worker = asyncio.Future[Claim | None]


class _Line:
    """One feed's blocked reads that no waiter has at the moment, and its waiters."""

    def __init__(self) -> None:
        self.reads: OrderedDict[ClaimRead, None] = OrderedDict()
        self.waiters: set[asyncio.Task[None]] = set()


class Dispatcher:
    def __init__(
        self,
        work: WorkQueue,
        claims: Claims,
        triggers: Triggers,
        tasks: asyncio.TaskGroup,
        is_active: Callable[[], bool],
    ) -> None:
        self.triggers = triggers
        self.workers: OrderedDict[_Worker, None] = OrderedDict()
        self.blocked: dict[str, ClaimRead] = {}
        self.is_long_held_up = self._is_scheduled = False
        self._work = work
        self._claims = claims
        self._tasks = tasks
        self._is_active = is_active
        self._lines: defaultdict[MemberFeed, _Line] = defaultdict(_Line)
        # Their keys are back in the work queue.
        self._unblocked: dict[str, ClaimRead] = {}
        self._has_blocked, self._moved_at = asyncio.Event(), 0.0
        work.on_waiting = self.wake

    @property
    def bytes(self) -> int:
        return _READ_BYTES * (len(self.blocked) + len(self._unblocked))

    def try_assign(self) -> Claim | None:
        """For a worker that has just come, and goes behind any that wait."""
        return None if self.workers or not self._is_active() else self._next(clock.Turn())

    async def assign(self, wait: float) -> Claim | None:
        loop = asyncio.get_running_loop()
        worker: _Worker = loop.create_future()
        self.workers[worker] = None
        self.wake()
        timer = loop.call_later(wait, _dismiss, worker)
        try:
            return await worker
        except asyncio.CancelledError:
            if worker.done() and not worker.cancelled() and (claim := worker.result()):
                self._claims.end(claim, Result(Outcome.UNSENT))
            raise
        finally:
            timer.cancel()
            self.workers.pop(worker, None)

    def wake(self) -> None:
        """Not at once: an informer may be in the middle of a change."""
        if self.workers and not self._is_scheduled and self._has_candidates():
            self._is_scheduled = True
            asyncio.get_running_loop().call_soon(self._serve_workers)

    def dismiss_workers(self) -> None:
        for worker in self.workers:
            _dismiss(worker)

    def clear(self) -> None:
        for line in self._lines.values():
            line.reads.clear()
            for task in line.waiters:
                task.cancel()
        keys, self.blocked, self._unblocked, self._lines = list(self.blocked), {}, {}, defaultdict(_Line)
        for key in keys:
            self._work.put_back(key)

    async def sweep(self) -> None:
        """A key that needed only an event must not stand behind those that are stuck for long."""
        while True:
            self.is_long_held_up = False
            await self._has_blocked.wait()
            self._moved_at = clock.now()
            while self.blocked:
                turn = await self._rest()
                for _ in self._unblock_readable():
                    turn = await self._rest() if turn.is_over() else turn
            self._has_blocked.clear()

    def _serve_workers(self) -> None:
        self._is_scheduled, turn = False, clock.Turn()
        if not self._is_active():
            return
        while (worker := self._first_worker()) and (claim := self._next(turn)):
            worker.set_result(claim)
        self.wake()

    def _first_worker(self) -> _Worker | None:
        while (worker := next(iter(self.workers), None)) and worker.done():
            del self.workers[worker]
        return worker

    def _has_candidates(self) -> bool:
        is_futile = len(self.blocked) >= _ENOUGH_BLOCKED and self.triggers.own_feeds.blocks_every_read
        return self._work.waiting > 0 and not is_futile

    def _next(self, turn: clock.Turn) -> Claim | None:
        while self._has_candidates() and (key := self._work.take()) is not None:
            if read := self._unblocked.pop(key, None):
                read.begin_again()
            if not self.triggers.knows(key):
                self._work.drop(key)  # Its trigger outlived an object whose deletion is finished.
            elif (found := (read := read or self.triggers.read(key)).attempt()) is None:
                self._block(read)
            elif shown := read.contents(found):
                read.feed.fence(key)
                return self._claims.grant(key, read.uid, shown)
            else:
                self._work.drop(key)
            if turn.is_over():
                break
        return None

    def _block(self, read: ClaimRead) -> None:
        self.blocked[read.key], line = read, self._lines[read.feed]
        line.reads[read] = None
        if len(line.waiters) < _WAITERS_PER_FEED:
            line.waiters.add(self._tasks.create_task(self._wait(read.feed, line)))
        self._has_blocked.set()

    def _unblock(self, read: ClaimRead) -> None:
        self._unblocked[read.key] = self.blocked.pop(read.key)
        self._work.put_back(read.key)

    async def _wait(self, feed: MemberFeed, line: _Line) -> None:
        while line.reads:
            read, _ = line.reads.popitem(last=False)
            if await read.wait(_LONGEST_WAIT):
                self._unblock(read)
            else:
                line.reads[read] = None
            await asyncio.sleep(0)
        line.waiters.difference_update([asyncio.current_task()])
        if not line.waiters:
            del self._lines[feed]

    def _unblock_readable(self) -> Iterator[None]:
        for line in list(self._lines.values()):
            for read in list(line.reads):
                if read in line.reads and read.attempt():
                    del line.reads[read]
                    self._unblock(read)
                yield

    async def _rest(self) -> clock.Turn:
        """The blocked keys may be older than a fence on everything, and no other is tried until it ends."""
        await asyncio.sleep(_SWEEP_INTERVAL)
        feeds = self.triggers.own_feeds
        if self.blocked and feeds.blocks_every_read and self.triggers.is_able:
            feeds.look_up_fences()
        else:
            self._moved_at = clock.now()
            self.wake()
        was_long, self.is_long_held_up = self.is_long_held_up, clock.now() - self._moved_at > _LONG_HOLD_UP
        if self.is_long_held_up and not was_long:
            name = self.triggers.config.name
            log.warning("queue %s hands out nothing until a list of %s has finished", name, feeds.resource)
        return clock.Turn()


def _dismiss(worker: _Worker) -> None:
    if not worker.done():
        worker.set_result(None)
