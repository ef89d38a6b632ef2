"""Counts the memory that clients make the sidecar hold, and shows it to the budget."""

import asyncio
import math
from collections.abc import Callable
from functools import partial

from cachesvc.kube.status import Status, try_again
from cachesvc.memory import BUDGET, LEFT_FOR_HEADS, Allowance
from cachesvc.server.http.messages import RefusedError
from cachesvc.upstream.flow_control import Priority

MAX_BACKLOG = 8 << 20
BACKLOG_SECONDS = 120.0
# Less than a connection costs anyway.
NEGLIGIBLE = 4 << 10
# A body up to this size has arrived before anyone could ask it to wait.
SMALL_BODY = 64 << 10
LARGE_BODIES = 16 << 20
WAIT_SECONDS = 30.0
# A write also holds its body encrypted, and then the response, which is the same object.
_BODY_COPIES = 3
_TASK_BYTES = 6 << 10
# With a client's usual head, and a long token.
_USUAL_REQUEST = 40 << 10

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

_NO_ROOM_FOR_BODY = try_again(429, "cachesvc has no memory for this request's body now")
_NO_ROOM_FOR_TASK = try_again(
    429, "cachesvc has no memory for another request now; raise maxMemory if this lasts"
)
_TASKS = {
    Priority.URGENT: Allowance(512 << 10),
    Priority.STREAM: Allowance(1 << 20),
    Priority.ORDINARY: Allowance(1 << 20),
}
_LARGE_TASKS = Allowance(1 << 20)


def count_task(target: str, head_bytes: int) -> Callable[[], None]:
    """For a request that is not answered at once. Returns what ends the count, or raises RefusedError."""
    # Its head is kept a second time, as it goes upstream.
    size, priority = _TASK_BYTES + 2 * head_bytes, Priority.of(target)
    allowance = _LARGE_TASKS if size > _USUAL_REQUEST else _TASKS[priority]
    # What is large or lasting must not take the room of what is neither.
    if not allowance.take(
        size, LEFT_FOR_HEADS if size > _USUAL_REQUEST or priority is Priority.STREAM else 0
    ):
        raise RefusedError(_NO_ROOM_FOR_TASK)
    return partial(allowance.give_back, size)


class BodySemaphore:
    """Bounds the bytes of bodies, so that a burst of large writes waits in its senders' sockets."""

    def __init__(self) -> None:
        self._waiting: list[asyncio.Future[None]] = []

    async def acquire(self, size: int) -> Hold:
        """Raises RefusedError."""
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                while not self._fits(size):
                    if not BODIES.bytes:
                        raise RefusedError(_NO_ROOM_FOR_BODY)
                    self._waiting.append(released := asyncio.get_running_loop().create_future())
                    await released
        except TimeoutError:
            raise RefusedError(_NO_ROOM_FOR_BODY) from None
        hold = Hold(BODIES, evict=lambda: False)
        hold.resize(size * _BODY_COPIES)
        return hold

    def release(self, hold: Hold, keeping: int = 0) -> None:
        hold.resize(keeping * _BODY_COPIES)
        waiting, self._waiting = self._waiting, []
        for released in waiting:
            if not released.done():
                released.set_result(None)

    def _fits(self, size: int) -> bool:
        most = min(LARGE_BODIES, BUDGET.limit // 32) if BUDGET.limit else LARGE_BODIES
        # An ordinary write does not wait behind stalled uploads, and one upload may always go alone.
        may_go = size <= SMALL_BODY or not BODIES.bytes or BODIES.bytes // _BODY_COPIES + size <= most
        return may_go and BODIES.make_room(size * _BODY_COPIES)


BODY_SEMAPHORE = BodySemaphore()


class Backlog:
    """Bounds what one connection has sent and the sidecar has not yet acted on."""

    def __init__(self, refuse: Callable[[Status], None]) -> None:
        self._refuse = refuse
        self._hold = Hold(BACKLOGS, self._evict)
        self._stall: asyncio.TimerHandle | None = None

    def resize(self, size: int) -> None:
        if size > MAX_BACKLOG:
            self._refuse(try_again(429, f"at most {MAX_BACKLOG >> 20} MiB of requests may be pipelined"))
        elif size > NEGLIGIBLE:
            self._stall = self._stall or asyncio.get_running_loop().call_later(
                BACKLOG_SECONDS, self._on_stall
            )
            self._hold.resize(size)
        else:
            self.note_progress()
            self._hold.resize(0)

    def note_progress(self) -> None:
        if self._stall:
            self._stall.cancel()
            self._stall = None

    def _on_stall(self) -> None:
        self._refuse(Status(408, f"a request was unfinished, or behind another, for {BACKLOG_SECONDS:g} s"))

    def _evict(self) -> bool:
        self._refuse(try_again(429, "cachesvc has no memory for the requests waiting on this connection"))
        return True
