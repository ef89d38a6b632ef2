"""A queue's claims, open and past, with their deadlines and writes. No I/O, and the clock is given."""

import itertools
import secrets
from collections import OrderedDict
from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from cachesvc.kube.paths import Target
from cachesvc.queues.causes import Trigger
from cachesvc.queues.reading import ClaimContents
from cachesvc.queues.workqueue import KEPT_OF_ERROR, WorkQueue


class Outcome(StrEnum):
    SUCCESS = "success"
    REQUEUE = "requeue"
    ERROR = "error"
    EXPIRED = "expired"
    # The worker had gone before the claim could be sent.
    UNSENT = "unsent"
    # The Lease was lost, or the queue has stopped.
    REVOKED = "revoked"


# Of an error's text, which is logged at each attempt.
LONGEST_ERROR = 4096


class Result(NamedTuple):
    outcome: Outcome
    # With an error it replaces the backoff, and infinity waits for the next trigger.
    requeue_after: float | None = None
    error: str = ""


class ClaimedWrite(NamedTuple):
    """One that was sent under a claim, by its worker or by the sidecar."""

    method: str
    # None if its path names no resource.
    target: Target | None
    # None if no answer came.
    code: int | None


class Claim(Struct, eq=False, gc=False):
    id: str
    key: str
    attempt: int
    granted_at: float
    # Its deadline or, once it is released, when that was.
    ends_at: float
    waited: float
    gone: bool
    triggers: tuple[Trigger, ...]
    # None once it has ended.
    shown: ClaimContents | None
    # What it takes while it is open, and later in the journal.
    size: int = 0
    # The name that its worker gave, if any.
    worker: str = ""
    writes_in_flight: int = 0
    # The first few that are over, and the number of all.
    writes: tuple[ClaimedWrite, ...] = ()
    write_count: int = 0
    result: Result | None = None  # None while it is open.


_CLAIM_BYTES = 450
# A reference to the store's own object.
_CHILD_BYTES = 130
_MOST_RECORDED_WRITES, _MOST_RECORDED_CLAIMS = 20, 10
_MOST_JOURNAL_BYTES = 4 << 20
# An event comes with the paths that it may come to hold.
_KEY_BYTES, _RECORD_BYTES, _EVENT_BYTES, _WRITE_BYTES = 170, 330, 400, 350
_EXPIRY = Result(Outcome.EXPIRED, error="the claim expired before its worker was done; see claimTimeout")
_ABANDONED = "its worker asked for another key without being done with this one"


class Claims:
    def __init__(
        self, work: WorkQueue, now: Callable[[], float], timeout: float, on_release: Callable[[Claim], None]
    ) -> None:
        """`on_release` is told of each claim that has ended, once its key is back with `work`."""
        # Every id starts with it. It is random, so that no restart or reload can repeat an id.
        self.prefix = secrets.token_hex(8)
        self.writes_in_flight = self.bytes = 0
        # Told when the last write in flight is over.
        self.on_writes_over: Callable[[], None] = lambda: None
        self._work = work
        self._now = now
        self._timeout = timeout
        self._on_release = on_release
        self._numbers = itertools.count(1)
        # By id, the nearest deadline first.
        self._open: OrderedDict[str, Claim] = OrderedDict()
        self.by_worker: dict[str, Claim] = {}

    def __iter__(self) -> Iterator[Claim]:
        return iter(self._open.values())

    def __len__(self) -> int:
        return len(self._open)

    @property
    def oldest_age(self) -> float:
        now = self._now()
        return now - min((claim.granted_at for claim in self._open.values()), default=now)

    @property
    def next_deadline(self) -> float:
        """No claim expires sooner, not even one that is yet to be granted."""
        return next(iter(self._open.values())).ends_at if self._open else self._now() + self._timeout

    def set_timeout(self, timeout: float) -> None:
        """A new one renews the open claims, which keeps their deadlines in order."""
        if timeout != self._timeout:
            self._timeout = timeout
            for claim in list(self._open.values()):
                self.renew(claim)

    def grant(self, key: str, uid: str = "", shown: ClaimContents | None = None) -> Claim:
        """For a key that has been taken from the work queue."""
        now, claim_id = self._now(), f"{self.prefix}-{next(self._numbers)}"
        taken, attempt = self._work.start(key, uid), self._work.attempt(key)
        waited, gone = now - taken.waiting_since, shown is not None and shown.gone
        claim = Claim(claim_id, key, attempt, now, now + self._timeout, waited, gone, taken.triggers, shown)
        claim.size = _CLAIM_BYTES + (
            len(shown.body) + _CHILD_BYTES * len(shown.children or ()) if shown else 0
        )
        self.bytes += claim.size
        self._open[claim_id] = claim
        return claim

    def give_to(self, claim: Claim, worker: str) -> None:
        """A `next` from before the worker's restart may have got a key meanwhile."""
        if earlier := self.by_worker.get(worker):
            self.abandon(earlier)
        claim.worker, self.by_worker[worker] = worker, claim

    def abandon(self, claim: Claim, error: str = "") -> None:
        self.end(claim, Result(Outcome.ERROR, error=error or _ABANDONED))

    def find(self, claim_id: str) -> Claim | None:
        """None unless it is open."""
        claim = self._open.get(claim_id)
        if claim and claim.ends_at <= self._now():
            self.end(claim, _EXPIRY)
            return None
        return claim

    def renew(self, claim: Claim) -> None:
        claim.ends_at = self._now() + self._timeout
        self._open.move_to_end(claim.id)

    def end(self, claim: Claim, result: Result) -> None:
        if claim.result is None:
            claim.result, claim.shown = result, None
            self.bytes -= claim.size
            del self._open[claim.id]
            self.by_worker.pop(claim.worker, None)
            self._release_if_idle(claim)

    def expire_one(self) -> bool:
        """False if none is overdue."""
        return bool(self._open) and self.find(next(iter(self._open))) is None

    def revoke_all(self) -> None:
        for claim in list(self._open.values()):
            self.end(claim, Result(Outcome.REVOKED))

    def begin_write(self, claim: Claim) -> None:
        """Its key stays taken until the write is over, even if the claim ends first."""
        claim.writes_in_flight += 1
        self.writes_in_flight += 1

    def end_write(self, claim: Claim, write: ClaimedWrite | None = None) -> None:
        """`write` is None if it was not sent after all."""
        if write:
            claim.write_count += 1
            claim.writes = (*claim.writes, write)[:_MOST_RECORDED_WRITES]
        claim.writes_in_flight -= 1
        self.writes_in_flight -= 1
        self._release_if_idle(claim)
        if not self.writes_in_flight:
            self.on_writes_over()

    def _release_if_idle(self, claim: Claim) -> None:
        if claim.result is None or claim.writes_in_flight:
            return
        match claim.result.outcome:
            case Outcome.SUCCESS | Outcome.REQUEUE:
                self._work.succeed(claim.key, claim.result.requeue_after)
            case Outcome.ERROR | Outcome.EXPIRED:
                self._work.fail(claim.key, claim.result.error, claim.result.requeue_after)
            case Outcome.UNSENT | Outcome.REVOKED:
                self._work.put_back(claim.key)
        claim.ends_at = self._now()
        self._on_release(claim)


class Journal:
    """The last claims of each key, for as many keys as fit."""

    def __init__(self) -> None:
        self.bytes = 0
        # The key that ran longest ago comes first, and of its claims the newest.
        self._claims: OrderedDict[str, tuple[Claim, ...]] = OrderedDict()

    def of(self, key: str) -> tuple[Claim, ...]:
        return self._claims.get(key, ())

    def add(self, claim: Claim) -> None:
        assert claim.result
        if error := claim.result.error[:KEPT_OF_ERROR]:
            claim.result = claim.result._replace(error=error)
        claim.size = _RECORD_BYTES + len(error) + len(claim.worker) + _WRITE_BYTES * len(claim.writes)
        for trigger in claim.triggers:
            claim.size += _EVENT_BYTES if trigger.type else 0
        if not (earlier := self._claims.pop(claim.key, ())):
            self.bytes += _KEY_BYTES
        elif len(earlier) == _MOST_RECORDED_CLAIMS:
            self.bytes, earlier = self.bytes - earlier[-1].size, earlier[:-1]
        self._claims[claim.key] = (claim, *earlier)
        self.bytes += claim.size
        self._shrink_to(_MOST_JOURNAL_BYTES)

    def give_way(self) -> None:
        self._shrink_to(self.bytes // 2)

    def _shrink_to(self, size: int) -> None:
        while self.bytes > size:
            self.bytes -= _KEY_BYTES + sum(each.size for each in self._claims.popitem(last=False)[1])
