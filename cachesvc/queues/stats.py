"""How a queue stands, as values for the admin API and the metrics."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum

from cachesvc.queues.claims import Outcome

BUCKETS = (0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1.0, 5.0, 10.0, 30.0, 60.0, 300.0, 1800.0)


class QueueState(StrEnum):
    # A required source has yet to sync, `for` cannot answer a GET, or it is slow to catch up.
    SYNCING = "syncing"
    STANDBY = "standby"
    ACTIVE = "active"


@dataclass
class DurationCounts:
    # For each of `BUCKETS`, and then for all that are longer.
    counts: list[int] = field(default_factory=lambda: [0] * (len(BUCKETS) + 1))
    total: float = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(BUCKETS, seconds)] += 1
        self.total += seconds


@dataclass
class QueueCounts:
    adds: int = 0
    outcomes: Counter[Outcome] = field(default_factory=Counter)
    waits: DurationCounts = field(default_factory=DurationCounts)
    work: DurationCounts = field(default_factory=DurationCounts)


@dataclass(frozen=True)
class QueueStatus:
    name: str
    state: QueueState
    depth: int
    claimed: int
    delayed: int
    hot_keys: int
    # The identity of its Lease's holder, if it has a Lease and that has one.
    leader: str | None
    # True without a Lease too.
    leads: bool
    oldest_claim_age: float
    counts: QueueCounts
