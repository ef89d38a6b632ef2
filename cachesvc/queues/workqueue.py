"""Which key goes next. No I/O, and the clock is given.

A key is in at most one of three places: waiting in a lane, taken, or delayed.
"""

import heapq
import math
from collections import OrderedDict
from collections.abc import Callable
from typing import Literal, NamedTuple

from msgspec import Struct

from cachesvc.queues.causes import REQUEST, REQUEUE, RETRY, Trigger, merged

FIRST_BACKOFF = 0.005
# After this many changes in a row, one routine key goes, so that a busy cluster cannot starve a resync.
MOST_URGENT_IN_A_ROW = 9
# A key with more claims than this in a window is hot, until it has had no trigger for a window.
MOST_CLAIMS, WINDOW, HOT_INTERVAL = 50, 10.0, 1.0
# Every key may be failing, so each keeps only the start of its error. The log has all of it.
KEPT_OF_ERROR = 512

_LAST_DOUBLING = 60
_ENTRY_BYTES, _TRIGGER_BYTES, _TIME_BYTES = 200, 60, 32

_Reason = Literal["retry", "requeue", "request", "brake"]


class Failure(NamedTuple):
    attempts: int
    error: str
    # Of the object that failed.
    uid: str
    since: float


class Delay(NamedTuple):
    until: float
    key: str
    since: float
    urgent: bool
    reason: _Reason


class Taken(Struct, gc=False):
    urgent: bool
    waiting_since: float
    # These are set once work has begun.
    started_at: float | None = None
    uid: str = ""
    triggers: tuple[Trigger, ...] = ()
    is_triggered: bool = False
    is_triggered_urgently: bool = False


class Hot(Struct, gc=False):
    since: float
    triggered_at: float
    free_at: float


class Brake:
    """Finds the keys that run in a loop, and says when each may run again."""

    def __init__(self) -> None:
        # The longest without a trigger comes first.
        self.hot: OrderedDict[str, Hot] = OrderedDict()
        # The times of the other keys' last claims. The longest without one comes first.
        self._times: OrderedDict[str, list[float]] = OrderedDict()
        self._time_count = 0

    @property
    def bytes(self) -> int:
        return _ENTRY_BYTES * (len(self._times) + len(self.hot)) + _TIME_BYTES * self._time_count

    def note_claim(self, key: str, now: float) -> bool:
        """True if this claim makes the key hot."""
        if hot := self.hot.get(key):
            hot.free_at = now + HOT_INTERVAL
            return False
        earlier = self._times.pop(key, [])
        self._times[key] = [*earlier[1 - MOST_CLAIMS :], now]
        if len(earlier) < MOST_CLAIMS:
            self._time_count += 1
        elif now - earlier[0] <= WINDOW:
            self.hot[key] = Hot(now, now, now + HOT_INTERVAL)
        return key in self.hot

    def note_trigger(self, key: str, now: float) -> None:
        self.sweep(now)
        if hot := self.hot.get(key):
            hot.triggered_at = now
            self.hot.move_to_end(key)

    def sweep(self, now: float) -> None:
        while self.hot and now - next(iter(self.hot.values())).triggered_at >= WINDOW:
            self.hot.popitem(last=False)
        while self._times and now - next(iter(self._times.values()))[-1] > WINDOW:
            self._time_count -= len(self._times.popitem(last=False)[1])


class WorkQueue:
    """Changes are urgent. The keys of a first load, a resync or a `requeueAfter` are routine."""

    def __init__(self, now: Callable[[], float], max_backoff: float) -> None:
        self.max_backoff = max_backoff
        # Told when a key begins to wait, until when one is delayed, and when one becomes hot.
        self.on_waiting: Callable[[], None] = lambda: None
        self.on_delay: Callable[[float], None] = lambda until: None
        self.on_hot: Callable[[str], None] = lambda key: None
        # Others may read these.
        self.adds = 0
        # Each key, and since when it has waited.
        self.urgent: OrderedDict[str, float] = OrderedDict()
        self.routine: OrderedDict[str, float] = OrderedDict()
        self.taken: dict[str, Taken] = {}
        self.delayed: dict[str, Delay] = {}
        # A heap of the triggers for a later time. Unlike other delays, nothing cancels them.
        self.scheduled: list[Delay] = []
        self.failures: dict[str, Failure] = {}
        # Those that no claim has covered yet, newest first.
        self.triggers: dict[str, tuple[Trigger, ...]] = {}
        self._trigger_count = self._urgent_in_a_row = 0
        self._now = now
        # A cancelled delay stays in this heap until it reaches the top, or such ones become the majority.
        self._delays: list[Delay] = []
        self._brake = Brake()

    def __contains__(self, key: str) -> bool:
        return key in self.urgent or key in self.routine or key in self.taken or key in self.delayed

    @property
    def waiting(self) -> int:
        return len(self.urgent) + len(self.routine)

    @property
    def hot(self) -> dict[str, Hot]:
        self.sweep()
        return self._brake.hot

    @property
    def braked(self) -> int:
        """How many of the delayed keys are only kept from running twice in a second."""
        return sum(self.delayed[key].reason == "brake" for key in self._brake.hot if key in self.delayed)

    @property
    def next_due(self) -> float:
        """No delay ends sooner."""
        return min((heap[0].until for heap in (self._delays, self.scheduled) if heap), default=math.inf)

    @property
    def bytes(self) -> int:
        """A delayed key takes about two entries: in a heap and a table, or with a string of its own."""
        delays = len(self._delays) + len(self.scheduled)
        entries = self.waiting + len(self.taken) + 2 * delays + len(self.failures)
        reasons = KEPT_OF_ERROR * len(self.failures) + _TRIGGER_BYTES * self._trigger_count
        return _ENTRY_BYTES * entries + reasons + self._brake.bytes

    def has_backoff_under(self, backoff: float) -> bool:
        """It adds, as `_finish` did, so that both round alike."""
        return any(it.reason == "retry" and it.until < it.since + backoff for it in self.delayed.values())

    def add(self, key: str, urgent: bool, trigger: Trigger) -> None:
        self.adds += 1
        self._add(key, urgent, trigger)

    def add_after(self, key: str, delay: float) -> None:
        self.adds += 1
        now = self._now()
        heapq.heappush(self.scheduled, Delay(now + delay, key, now, True, "request"))
        self.on_delay(now + delay)

    def release_due(self) -> bool:
        """Looks at one delay. False if none is over."""
        now = self._now()
        if self.scheduled and self.scheduled[0].until <= now:
            self._add(heapq.heappop(self.scheduled).key, True, REQUEST)
        elif self._delays and self._delays[0].until <= now:
            due = heapq.heappop(self._delays)
            if self.delayed.get(due.key) is due and due.reason == "brake":
                self._line_up(due.key, due.urgent)
            elif self.delayed.get(due.key) is due:
                self._add(due.key, due.urgent, RETRY if due.reason == "retry" else REQUEUE)
        else:
            return False
        return True

    def sweep(self) -> None:
        self._brake.sweep(self._now())

    def take(self) -> str | None:
        """The key stays taken until `put_back`, `drop`, `succeed` or `fail`."""
        if not (self.urgent or self.routine):
            return None
        urgent = bool(self.urgent) and not (self.routine and self._urgent_in_a_row >= MOST_URGENT_IN_A_ROW)
        self._urgent_in_a_row = self._urgent_in_a_row + 1 if urgent and self.routine else 0
        key, since = (self.urgent if urgent else self.routine).popitem(last=False)
        self.taken[key] = Taken(urgent, since)
        return key

    def start(self, key: str, uid: str) -> Taken:
        """Work on a taken key begins, and covers every trigger so far."""
        taken, now = self.taken[key], self._now()
        taken.urgent |= taken.is_triggered_urgently
        taken.is_triggered = taken.is_triggered_urgently = False
        taken.started_at, taken.uid, taken.triggers = now, uid, self._pop_triggers(key)
        if key in self.failures and self.failures[key].uid != uid:
            del self.failures[key]
        if self._brake.note_claim(key, now):
            self.on_hot(key)
        return taken

    def attempt(self, key: str) -> int:
        return self.failures[key].attempts + 1 if key in self.failures else 1

    def put_back(self, key: str) -> None:
        """No work was done, so it keeps its turn and its triggers."""
        taken = self.taken.pop(key)
        self.triggers[key] = triggers = merged(self._pop_triggers(key), taken.triggers)
        self._trigger_count += len(triggers)
        lane = self.urgent if taken.urgent or taken.is_triggered_urgently else self.routine
        lane[key] = taken.waiting_since
        lane.move_to_end(key, last=False)
        self.on_waiting()

    def drop(self, key: str) -> None:
        """For one that has just been taken, and has nothing left to work on."""
        self._pop_triggers(key)
        self.succeed(key)

    def succeed(self, key: str, requeue_after: float | None = None) -> None:
        self.failures.pop(key, None)
        self._finish(key, requeue_after, False, "requeue")

    def fail(self, key: str, error: str, requeue_after: float | None = None) -> None:
        """`requeue_after` replaces the backoff. If it is infinite, the key waits for its next trigger."""
        attempts, taken = self.attempt(key), self.taken[key]
        since = self.failures[key].since if key in self.failures else self._now()
        self.failures[key] = Failure(attempts, error[:KEPT_OF_ERROR], taken.uid, since)
        if requeue_after is None:
            backoff = min(FIRST_BACKOFF * 2 ** min(attempts - 1, _LAST_DOUBLING), self.max_backoff)
            self._finish(key, backoff, taken.urgent, "retry")
        else:
            self._finish(key, requeue_after if requeue_after < math.inf else None, False, "retry")

    def clear(self) -> None:
        """Forgets all but the keys that are taken, and the triggers for a later time."""
        for each in (self.urgent, self.routine, self.delayed, self._delays, self.failures, self.triggers):
            each.clear()
        self._trigger_count = 0

    def _add(self, key: str, urgent: bool, trigger: Trigger) -> None:
        earlier = self.triggers.get(key, ())
        self.triggers[key] = triggers = merged((trigger,), earlier)
        self._trigger_count += len(triggers) - len(earlier)
        if key in self._brake.hot:
            self._brake.note_trigger(key, self._now())
        if taken := self.taken.get(key):
            taken.is_triggered = True
            taken.is_triggered_urgently |= urgent
        elif key not in self.urgent:
            self._line_up(key, urgent)

    def _pop_triggers(self, key: str) -> tuple[Trigger, ...]:
        self._trigger_count -= len(triggers := self.triggers.pop(key, ()))
        return triggers

    def _line_up(self, key: str, urgent: bool) -> None:
        cancelled, now = self.delayed.pop(key, None), self._now()
        urgent = urgent or (cancelled is not None and cancelled.urgent)
        if (hot := self._brake.hot.get(key)) and now < hot.free_at and key not in self.routine:
            self._delay(Delay(hot.free_at, key, now, urgent, "brake"))
            return
        if urgent:
            self.urgent[key] = self.routine.pop(key, now)
        else:
            self.routine.setdefault(key, now)
        self.on_waiting()

    def _finish(self, key: str, delay: float | None, urgent: bool, reason: _Reason) -> None:
        taken = self.taken.pop(key)
        if taken.is_triggered:
            self._line_up(key, taken.is_triggered_urgently or urgent)
        elif delay is not None:
            now = self._now()
            self._delay(Delay(now + delay, key, now, urgent, reason))

    def _delay(self, delay: Delay) -> None:
        self.delayed[delay.key] = delay
        heapq.heappush(self._delays, delay)
        if len(self._delays) > 2 * len(self.delayed) + 64:
            self._delays = list(self.delayed.values())
            heapq.heapify(self._delays)
        self.on_delay(delay.until)
