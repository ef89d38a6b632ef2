"""Has forwarded requests wait while the memory budget has no room for another connection to the apiserver."""

import asyncio
import re
from enum import StrEnum

from cachesvc.memory import LEFT_FOR_HEADS, Allowance
from cachesvc.upstream.errors import UnreachableError
from cachesvc.upstream.limiter import FairQueue

WAIT_SECONDS = 30.0
# A write must not go out long after its claim or Lease was checked. Connecting may take as long.
_WRITE_WAIT_SECONDS = 5.0
# TLS, and the part of a response that is read ahead.
COST = 128 << 10
# Memory may be freed with no request ending.
_RETRY_SECONDS = 0.1
_STREAM = re.compile(r"[?&](watch|follow)=|/watch/|/(exec|attach|portforward)\b")
_URGENT = re.compile(r"/leases\b|^/(livez|healthz|readyz|metrics|cachesvc/v1/claims/)")


class Priority(StrEnum):
    """Each is assured of some memory, so that no crowd of one priority holds up another."""

    URGENT = "a Lease, a claim or a probe"
    STREAM = "a watch, a followed log or a tunnel"
    ORDINARY = "any other request"

    @staticmethod
    def of(target: str) -> "Priority":
        if _STREAM.search(target):
            return Priority.STREAM
        return Priority.URGENT if _URGENT.search(target) else Priority.ORDINARY


class FlowControl:
    def __init__(self) -> None:
        self._allowances = {
            Priority.URGENT: Allowance(4 * COST),
            # Waiting does not help one of these, since those before it may never end.
            Priority.STREAM: Allowance(16 * COST),
            Priority.ORDINARY: Allowance(32 * COST, displaces=False),
        }
        # Their responses have yet to take their memory.
        self._unanswered = 0
        # Each program's reads and its writes alternate, so that no burst delays another's request.
        self._queue = FairQueue[tuple[Priority, str, bool]]()
        self._timer: asyncio.TimerHandle | None = None

    def try_enter(self, priority: Priority) -> bool:
        return not self._queue.waiting and self._take(priority)

    async def enter(self, priority: Priority, program: str, is_write: bool) -> None:
        """Raises UnreachableError. Otherwise `note_answer` must follow, and then `leave`."""
        waiter = self._queue.join((priority, program, is_write))
        self._admit()
        try:
            async with asyncio.timeout(_WRITE_WAIT_SECONDS if is_write else WAIT_SECONDS):
                await waiter
        except BaseException as error:
            if not waiter.cancelled():
                self.note_answer()
                self.leave(priority)
            if isinstance(error, TimeoutError):
                problem = "cachesvc has no memory for another request to the apiserver; raise maxMemory"
                raise UnreachableError(problem, maybe_sent=False) from None
            raise

    def note_answer(self) -> None:
        self._unanswered -= 1

    def leave(self, priority: Priority) -> None:
        self._allowances[priority].give_back(COST)
        if self._queue.waiting:
            self._admit()

    def _take(self, priority: Priority) -> bool:
        fits = self._allowances[priority].take(COST, leaving=LEFT_FOR_HEADS + self._unanswered * COST)
        self._unanswered += fits
        return fits

    def _admit(self) -> None:
        full = set[Priority]()

        def take_room(group: tuple[Priority, str, bool]) -> bool:
            if group[0] not in full and not self._take(group[0]):
                full.add(group[0])
            return group[0] not in full

        self._queue.admit(take_room)
        if self._queue.waiting and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._retry)

    def _retry(self) -> None:
        self._timer = None
        self._admit()
