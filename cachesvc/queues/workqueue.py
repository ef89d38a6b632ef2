"""Which key goes next. No I/O, and the clock is given.

A key is in at most one of four places: waiting in a lane, taken, braked, or delayed until its retry.
"""

import heapq
import math
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from cachesvc.queues.brake import Brake, Hot
from cachesvc.queues.causes import REQUEST, REQUEUE, RETRY, Trigger, merged

FIRST_BACKOFF = 0.005
# After this many changes in a row, one routine key goes, so that a busy cluster cannot starve a resync.
MOST_URGENT_IN_A_ROW = 9
_LAST_DOUBLING = 60
# Every key may be failing, so each keeps only the start of its error. The log has all of it.
_KEPT_OF_ERROR = 512
_ENTRY_BYTES = 200
_TRIGGER_BYTES = 60


class Failure(NamedTuple):
    attempts: int
    error: str
    # Of the object that failed.
    uid: str
    since: float


class Delayed(NamedTuple):
    at: float
    key: str
    since: float
    urgent: bool
    cause: Trigger


@dataclass(slots=True)
class Taken:
    urgent: bool
    waiting_since: float
    # These are set once work has begun.
    started_at: float | None = None
    uid: str = ""
    triggers: tuple[Trigger, ...] = ()
    is_triggered: bool = False
    is_triggered_urgently: bool = False


class WorkQueue:
    """Changes are urgent. The keys of a first load, a resync or a `requeueAfter` are routine."""

    def __init__(self, now: Callable[[], float], max_backoff: float) -> None:
        self.max_backoff = max_backoff
        self.on_hot: Callable[[str, tuple[Trigger, ...]], None] = lambda key, triggers: None
        # Others may read these.
        self.failures: dict[str, Failure] = {}
        self.taken: dict[str, Taken] = {}
        self.retries: dict[str, Delayed] = {}
        # Those that no claim has covered yet, newest first.
        self.triggers: dict[str, tuple[Trigger, ...]] = {}
        self._trigger_count = 0
        self._now = now
        # By urgency: each key, and since when it has waited.
        self._lanes: dict[bool, OrderedDict[str, float]] = {True: OrderedDict(), False: OrderedDict()}
        self._urgent_in_a_row = 0
        # A cancelled retry stays here until it reaches the top, or such ones become the majority.
        self._retry_heap: list[Delayed] = []
        # Triggers for a later time. Unlike retries, nothing cancels them.
        self.scheduled: list[Delayed] = []
        self._brake = Brake()
        # Hot keys that ran a moment ago: whether each is urgent, and when it may go.
        self.braked: dict[str, bool] = {}
        self._brake_heap: list[tuple[float, str]] = []

    def __contains__(self, key: str) -> bool:
        is_aside = key in self.taken or key in self.retries or key in self.braked
        return is_aside or self.waiting_since(key) is not None

    @property
    def waiting(self) -> int:
        return len(self._lanes[True]) + len(self._lanes[False])

    @property
    def hot(self) -> dict[str, Hot]:
        self.sweep()
        return self._brake.hot

    @property
    def next_due(self) -> float | None:
        """No delayed or braked key is due sooner."""
        heaps = (self._retry_heap, self.scheduled, self._brake_heap)
        return min((heap[0][0] for heap in heaps if heap), default=None)

    @property
    def bytes(self) -> int:
        """A delayed key takes about two entries: in a heap and a table, or with a string of its own."""
        delayed = len(self._retry_heap) + len(self.scheduled) + len(self.braked)
        entries = self.waiting + len(self.taken) + 2 * delayed + len(self.failures)
        reasons = _KEPT_OF_ERROR * len(self.failures) + _TRIGGER_BYTES * self._trigger_count
        return _ENTRY_BYTES * entries + reasons + self._brake.bytes

    def waiting_keys(self) -> Iterator[tuple[str, float]]:
        """Each with since when."""
        for lane in self._lanes.values():
            yield from lane.items()

    def waiting_since(self, key: str) -> float | None:
        return self._lanes[True].get(key, self._lanes[False].get(key))

    def add(self, key: str, urgent: bool, trigger: Trigger) -> None:
        self._set_triggers(key, merged((trigger,), self.triggers.get(key, ())))
        if key in self._brake.hot:
            self._brake.note_trigger(key, self._now())
        if taken := self.taken.get(key):
            taken.is_triggered = True
            taken.is_triggered_urgently |= urgent
        else:
            self._line_up(key, urgent)

    def add_after(self, key: str, delay: float) -> None:
        now = self._now()
        heapq.heappush(self.scheduled, Delayed(now + delay, key, now, True, REQUEST))

    def release_due(self) -> bool:
        """Looks at one delayed key. False if none is due."""
        now = self._now()
        if self.scheduled and self.scheduled[0].at <= now:
            due = heapq.heappop(self.scheduled)
            self.add(due.key, due.urgent, due.cause)
        elif self._brake_heap and self._brake_heap[0][0] <= now:
            key = heapq.heappop(self._brake_heap)[1]
            self._lanes[self.braked.pop(key)][key] = now
        elif self._retry_heap and self._retry_heap[0].at <= now:
            due = heapq.heappop(self._retry_heap)
            if self.retries.get(due.key) is due:
                self.add(due.key, due.urgent, due.cause)
        else:
            return False
        return True

    def sweep(self) -> None:
        self._brake.sweep(self._now())

    def take(self) -> str | None:
        """The key stays taken until `put_back`, `succeed` or `fail`."""
        has_urgent, has_routine = bool(self._lanes[True]), bool(self._lanes[False])
        if not (has_urgent or has_routine):
            return None
        urgent = has_urgent and not (has_routine and self._urgent_in_a_row >= MOST_URGENT_IN_A_ROW)
        self._urgent_in_a_row = self._urgent_in_a_row + 1 if urgent and has_routine else 0
        key, since = self._lanes[urgent].popitem(last=False)
        self.taken[key] = Taken(urgent, since)
        return key

    def start(self, key: str, uid: str = "") -> Taken:
        """Work on a taken key begins, and covers every trigger so far."""
        taken, now = self.taken[key], self._now()
        taken.urgent |= taken.is_triggered_urgently
        taken.is_triggered = taken.is_triggered_urgently = False
        taken.started_at, taken.uid, taken.triggers = now, uid, self._pop_triggers(key)
        if key in self.failures and self.failures[key].uid != uid:
            del self.failures[key]
        if self._brake.note_claim(key, now):
            self.on_hot(key, taken.triggers)
        return taken

    def attempt(self, key: str) -> int:
        return self.failures[key].attempts + 1 if key in self.failures else 1

    def put_back(self, key: str) -> None:
        """No work was done, so it keeps its turn and its triggers."""
        taken = self.taken.pop(key)
        self._set_triggers(key, merged(self.triggers.get(key, ()), taken.triggers))
        lane = self._lanes[taken.urgent or taken.is_triggered_urgently]
        lane[key] = taken.waiting_since
        lane.move_to_end(key, last=False)

    def succeed(self, key: str, requeue_after: float | None = None) -> None:
        self.failures.pop(key, None)
        self._finish(key, requeue_after, False, REQUEUE)

    def fail(self, key: str, error: str, requeue_after: float | None = None) -> None:
        """`requeue_after` replaces the backoff. If it is infinite, the key waits for its next trigger."""
        attempts, taken = self.attempt(key), self.taken[key]
        since = self.failures[key].since if key in self.failures else self._now()
        self.failures[key] = Failure(attempts, error[:_KEPT_OF_ERROR], taken.uid, since)
        if requeue_after is None:
            backoff = min(FIRST_BACKOFF * 2 ** min(attempts - 1, _LAST_DOUBLING), self.max_backoff)
            self._finish(key, backoff, taken.urgent, RETRY)
        else:
            self._finish(key, requeue_after if requeue_after < math.inf else None, False, RETRY)

    def clear(self) -> None:
        """Forgets all but the keys that are taken, and the triggers for a later time."""
        self._lanes = {True: OrderedDict(), False: OrderedDict()}
        self.failures, self.retries, self._retry_heap = {}, {}, []
        self.triggers, self._trigger_count, self.braked, self._brake_heap = {}, 0, {}, []

    def _set_triggers(self, key: str, triggers: tuple[Trigger, ...]) -> None:
        self._trigger_count += len(triggers) - len(self.triggers.get(key, ()))
        self.triggers[key] = triggers

    def _pop_triggers(self, key: str) -> tuple[Trigger, ...]:
        self._trigger_count -= len(triggers := self.triggers.pop(key, ()))
        return triggers

    def _line_up(self, key: str, urgent: bool) -> None:
        if key in self._lanes[True]:
            return
        retry, now = self.retries.pop(key, None), self._now()
        urgent = urgent or (retry is not None and retry.urgent)
        if key in self.braked:
            self.braked[key] |= urgent
        elif (hot := self._brake.hot.get(key)) and now < hot.free_at and key not in self._lanes[False]:
            self.braked[key] = urgent
            heapq.heappush(self._brake_heap, (hot.free_at, key))
        elif urgent:
            self._lanes[True][key] = self._lanes[False].pop(key, now)
        else:
            self._lanes[False].setdefault(key, now)

    def _finish(self, key: str, delay: float | None, urgent: bool, cause: Trigger) -> None:
        taken = self.taken.pop(key)
        if taken.is_triggered:
            self._line_up(key, taken.is_triggered_urgently or urgent)
            return
        if taken.started_at is None:
            self._pop_triggers(key)
        if delay is not None:
            now = self._now()
            self.retries[key] = retry = Delayed(now + delay, key, now, urgent, cause)
            heapq.heappush(self._retry_heap, retry)
            if len(self._retry_heap) > 2 * len(self.retries) + 64:
                self._retry_heap = list(self.retries.values())
                heapq.heapify(self._retry_heap)
