"""Which key goes next. No I/O, and the clock is given.

A key is in at most one of three places: waiting in a lane, taken, or delayed until its retry.
"""

import heapq
import math
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

FIRST_BACKOFF = 0.005
# After this many changes in a row, one routine key goes, so that a busy cluster cannot starve a resync.
MOST_URGENT_IN_A_ROW = 9
_LAST_DOUBLING = 60
# Every key may be failing, so each keeps only the start of its error. The log has all of it.
_KEPT_OF_ERROR = 512
_ENTRY_BYTES = 200


class Failure(NamedTuple):
    attempts: int
    error: str
    # Of the object that failed.
    uid: str = ""


class _Delayed(NamedTuple):
    at: float
    key: str
    urgent: bool


@dataclass(slots=True)
class _Taken:
    urgent: bool
    waiting_since: float
    uid: str = ""
    is_triggered: bool = False
    is_triggered_urgently: bool = False


class WorkQueue:
    """Changes are urgent. The keys of a first load, a resync or a `requeueAfter` are routine."""

    def __init__(self, now: Callable[[], float], max_backoff: float) -> None:
        self.failures: dict[str, Failure] = {}
        self._now = now
        self.max_backoff = max_backoff
        # By urgency: each key, and since when it has waited.
        self._lanes: dict[bool, OrderedDict[str, float]] = {True: OrderedDict(), False: OrderedDict()}
        self._urgent_in_a_row = 0
        self._taken: dict[str, _Taken] = {}
        self._retries: dict[str, _Delayed] = {}
        # A cancelled retry stays here until it reaches the top, or such ones become the majority.
        self._retry_heap: list[_Delayed] = []
        # Triggers for a later time. Unlike retries, nothing cancels them.
        self._scheduled: list[tuple[float, str]] = []

    def __contains__(self, key: str) -> bool:
        return key in self._taken or key in self._retries or any(key in lane for lane in self._lanes.values())

    @property
    def waiting(self) -> int:
        return len(self._lanes[True]) + len(self._lanes[False])

    @property
    def retrying(self) -> int:
        return len(self._retries)

    @property
    def scheduled(self) -> int:
        return len(self._scheduled)

    @property
    def next_due(self) -> float | None:
        """No delayed key is due sooner."""
        return min((heap[0][0] for heap in (self._retry_heap, self._scheduled) if heap), default=None)

    @property
    def bytes(self) -> int:
        """A delayed key takes about two entries: in a heap and a table, or with a string of its own."""
        delayed = len(self._retry_heap) + len(self._scheduled)
        entries = self.waiting + len(self._taken) + 2 * delayed + len(self.failures)
        return _ENTRY_BYTES * entries + _KEPT_OF_ERROR * len(self.failures)

    def add(self, key: str, urgent: bool) -> None:
        if taken := self._taken.get(key):
            taken.is_triggered = True
            taken.is_triggered_urgently |= urgent
        elif key not in self._lanes[True]:
            retry = self._retries.pop(key, None)
            since = self._now()
            if urgent or (retry and retry.urgent):
                self._lanes[True][key] = self._lanes[False].pop(key, since)
            else:
                self._lanes[False].setdefault(key, since)

    def add_after(self, key: str, delay: float) -> None:
        heapq.heappush(self._scheduled, (self._now() + delay, key))

    def release_due(self) -> bool:
        """Looks at one delayed key. False if none is due."""
        now = self._now()
        if self._scheduled and self._scheduled[0][0] <= now:
            self.add(heapq.heappop(self._scheduled)[1], urgent=True)
        elif self._retry_heap and self._retry_heap[0].at <= now:
            retry = heapq.heappop(self._retry_heap)
            if self._retries.get(retry.key) is retry:
                self.add(retry.key, retry.urgent)
        else:
            return False
        return True

    def take(self) -> str | None:
        """The key stays taken until `put_back`, `succeed` or `fail`."""
        has_urgent, has_routine = bool(self._lanes[True]), bool(self._lanes[False])
        if not (has_urgent or has_routine):
            return None
        urgent = has_urgent and not (has_routine and self._urgent_in_a_row >= MOST_URGENT_IN_A_ROW)
        self._urgent_in_a_row = self._urgent_in_a_row + 1 if urgent and has_routine else 0
        key, since = self._lanes[urgent].popitem(last=False)
        self._taken[key] = _Taken(urgent, since)
        return key

    def start(self, key: str, uid: str = "") -> float:
        """Work on a taken key begins, and covers every trigger so far. Returns how long it has waited."""
        taken = self._taken[key]
        self._taken[key] = _Taken(taken.urgent or taken.is_triggered_urgently, taken.waiting_since, uid)
        if key in self.failures and self.failures[key].uid != uid:
            del self.failures[key]
        return self._now() - taken.waiting_since

    def attempt(self, key: str) -> int:
        return self.failures[key].attempts + 1 if key in self.failures else 1

    def put_back(self, key: str) -> None:
        """No work was done, so it keeps its turn."""
        taken = self._taken.pop(key)
        lane = self._lanes[taken.urgent or taken.is_triggered_urgently]
        lane[key] = taken.waiting_since
        lane.move_to_end(key, last=False)

    def succeed(self, key: str, requeue_after: float | None = None) -> None:
        self.failures.pop(key, None)
        self._finish(key, requeue_after, urgent=False)

    def fail(self, key: str, error: str, requeue_after: float | None = None) -> None:
        """`requeue_after` replaces the backoff. If it is infinite, the key waits for its next trigger."""
        attempts, taken = self.attempt(key), self._taken[key]
        self.failures[key] = Failure(attempts, error[:_KEPT_OF_ERROR], taken.uid)
        if requeue_after is None:
            backoff = min(FIRST_BACKOFF * 2 ** min(attempts - 1, _LAST_DOUBLING), self.max_backoff)
            self._finish(key, backoff, taken.urgent)
        else:
            self._finish(key, requeue_after if requeue_after < math.inf else None, urgent=False)

    def clear(self) -> None:
        """Forgets all but the keys that are taken, and the triggers for a later time."""
        self._lanes = {True: OrderedDict(), False: OrderedDict()}
        self.failures, self._retries, self._retry_heap = {}, {}, []

    def _finish(self, key: str, delay: float | None, urgent: bool) -> None:
        taken = self._taken.pop(key)
        if taken.is_triggered:
            self.add(key, taken.is_triggered_urgently or urgent)
        elif delay is not None:
            self._retries[key] = retry = _Delayed(self._now() + delay, key, urgent)
            heapq.heappush(self._retry_heap, retry)
            if len(self._retry_heap) > 2 * len(self._retries) + 64:
                self._retry_heap = list(self._retries.values())
                heapq.heapify(self._retry_heap)
