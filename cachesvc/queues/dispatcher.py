"""Pairs waiting workers with keys whose objects can be read."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from cachesvc import clock
from cachesvc.informers.cache import Found
from cachesvc.queues.blocked import Blocked
from cachesvc.queues.claims import Claim, Claims, Outcome, Result
from cachesvc.queues.reading import ClaimRead
from cachesvc.queues.triggers import Triggers
from cachesvc.queues.workqueue import WorkQueue

# A key that was blocked must also pass the fences that were raised meanwhile. But only this often, or a
# stream of writes to its object would starve it.
_MOST_FRESH_STARTS = 3
# Behind a fence on everything, as a new leader has, a few keys wait for it and the rest keep their places.
_ENOUGH_BLOCKED = 16
_READ_BYTES = 800


class Assignment(NamedTuple):
    claim: Claim
    body: bytes


class Dispatcher:
    def __init__(
        self,
        work: WorkQueue,
        claims: Claims,
        triggers: Triggers,
        tasks: asyncio.TaskGroup,
        is_active: Callable[[], bool],
    ) -> None:
        self.blocked = Blocked(tasks, self._on_readable)
        self._work = work
        self._claims = claims
        self.triggers = triggers
        self._is_active = is_active
        self._workers: OrderedDict[asyncio.Future[Assignment | None], None] = OrderedDict()
        # Reads that were blocked, and how often they have begun again.
        self._earlier: dict[str, tuple[ClaimRead, int]] = {}
        self._is_scheduled = False

    @property
    def waiting_workers(self) -> int:
        return len(self._workers)

    @property
    def is_held_up(self) -> bool:
        """True while keys wait behind a fence on everything."""
        return len(self.blocked) > 0 and self.triggers.own_feeds.blocks_every_read

    @property
    def bytes(self) -> int:
        return _READ_BYTES * (len(self.blocked) + len(self._earlier))

    def try_assign(self) -> Assignment | None:
        """For a worker that has just come, and goes behind any that wait."""
        return None if self._workers or not self._is_active() else self._next(clock.Turn())

    async def assign(self, wait: float) -> Assignment | None:
        loop = asyncio.get_running_loop()
        worker: asyncio.Future[Assignment | None] = loop.create_future()
        self._workers[worker] = None
        self.wake()
        timer = loop.call_later(wait, _dismiss, worker)
        try:
            return await worker
        except asyncio.CancelledError:
            if worker.done() and not worker.cancelled() and (assignment := worker.result()):
                self._claims.end(assignment.claim, Result(Outcome.UNSENT))
            raise
        finally:
            timer.cancel()
            self._workers.pop(worker, None)

    def wake(self) -> None:
        """Not at once: an informer may be in the middle of a change."""
        if self._workers and not self._is_scheduled and self._has_candidates():
            self._is_scheduled = True
            asyncio.get_running_loop().call_soon(self._serve_workers)

    def dismiss_workers(self) -> None:
        for worker in self._workers:
            _dismiss(worker)

    def clear(self) -> None:
        self._earlier = {}
        for key in self.blocked.clear():
            self._work.put_back(key)

    def _serve_workers(self) -> None:
        self._is_scheduled, turn = False, clock.Turn()
        if not self._is_active():
            return
        while (worker := self._first_worker()) and (assignment := self._next(turn)):
            worker.set_result(assignment)
        self.wake()

    def _first_worker(self) -> asyncio.Future[Assignment | None] | None:
        while (worker := next(iter(self._workers), None)) and worker.done():
            del self._workers[worker]
        return worker

    def _has_candidates(self) -> bool:
        is_futile = len(self.blocked) >= _ENOUGH_BLOCKED and self.is_held_up
        return self._work.waiting > 0 and not is_futile

    def _next(self, turn: clock.Turn) -> Assignment | None:
        while self._has_candidates() and (key := self._work.take()) is not None:
            if not self.triggers.knows(key):
                self._drop(key)
            elif found := (read := self._read_of(key)).attempt():
                if assignment := self._grant(read, found):
                    return assignment
            else:
                self.blocked.add(read)
            if turn.is_over():
                break
        return None

    def _read_of(self, key: str) -> ClaimRead:
        if key not in self._earlier:
            return self.triggers.read(key)
        read, fresh_starts = self._earlier[key]
        if fresh_starts < _MOST_FRESH_STARTS:
            read.begin_again()
            self._earlier[key] = (read, fresh_starts + 1)
        return read

    def _on_readable(self, read: ClaimRead) -> None:
        self._earlier.setdefault(read.key, (read, 0))
        self._work.put_back(read.key)
        self.wake()

    def _grant(self, read: ClaimRead, found: Found) -> Assignment | None:
        if (body := found.render() if found.stored else self.triggers.last_state(read.key)) is None:
            self._drop(read.key)
            return None
        self._earlier.pop(read.key, None)
        read.feed.fence(read.key)
        shown = self.triggers.shown(read, found.stored is None, body)
        return Assignment(self._claims.grant(read.key, shown.gone, read.uid, shown), body)

    def _drop(self, key: str) -> None:
        """For a trigger that outlived its object, whose deletion a worker has already finished with."""
        self._earlier.pop(key, None)
        self._work.succeed(key)


def _dismiss(worker: asyncio.Future[Assignment | None]) -> None:
    if not worker.done():
        worker.set_result(None)
