"""Where each key of a queue stands, and what it waits for. It changes nothing."""

import heapq
from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import NamedTuple

from cachesvc.queues.blocked import Blocked
from cachesvc.queues.causes import Trigger
from cachesvc.queues.claims import Claim, Claims
from cachesvc.queues.workqueue import Delayed, Failure, WorkQueue

_DELAYS = {"retry": "its retry", "requeue": "its requeueAfter", "request": "a trigger with `after`"}


class KeyState(StrEnum):
    """A key may be in several. Unless one was asked for, the first here is shown."""

    HOT = "hot"
    CLAIMED = "claimed"
    BLOCKED = "blocked"
    WAITING = "waiting"
    FAILING = "failing"
    DELAYED = "delayed"
    IDLE = "idle"


class Standing(NamedTuple):
    key: str
    state: KeyState
    # How long it has been so. None for an idle key.
    seconds: float | None
    waiting_for: str
    failure: Failure | None
    claim: Claim | None
    # Those that no claim has covered yet.
    triggers: tuple[Trigger, ...]


class Keys:
    def __init__(self, work: WorkQueue, claims: Claims, blocked: Blocked, now: Callable[[], float]) -> None:
        self._work = work
        self._claims = claims
        self._blocked = blocked
        self._now = now

    def oldest(
        self, most: int, state: KeyState | None = None, selects: Callable[[str], bool] = lambda _: True
    ) -> tuple[list[Standing], int]:
        """The keys that are not idle, the longest in its state first, and how many there are in all."""
        found: dict[str, tuple[float, str, KeyState]] = {}
        for each in [state] if state else reversed(KeyState):
            found |= {key: (since, key, each) for key, since in self._in_state(each) if selects(key)}
        oldest = heapq.nsmallest(most, found.values())
        return self._standings({key: (since, each) for since, key, each in oldest}), len(found)

    def idle(self, key: str) -> Standing:
        return self._standings({key: (None, KeyState.IDLE)})[0]

    def _in_state(self, state: KeyState) -> Iterable[tuple[str, float]]:
        work = self._work
        match state:
            case KeyState.HOT:
                return ((key, hot.since) for key, hot in work.hot.items())
            case KeyState.CLAIMED:
                return ((key, it.started_at) for key, it in work.taken.items() if it.started_at is not None)
            case KeyState.BLOCKED:
                return ((key, work.taken[key].waiting_since) for key in self._blocked.reads)
            case KeyState.WAITING:
                return work.waiting_keys()
            case KeyState.FAILING:
                return ((key, failure.since) for key, failure in work.failures.items())
            case KeyState.DELAYED:
                return ((each.key, each.since) for each in (*work.scheduled, *work.retries.values()))
        return ()

    def _standings(self, states: dict[str, tuple[float | None, KeyState]]) -> list[Standing]:
        work, now, claims = self._work, self._now(), {claim.key: claim for claim in self._claims}
        delays = (each for each in (*work.scheduled, *work.retries.values()) if each.key in states)
        soonest = {each.key: each for each in sorted(delays, reverse=True)}
        return [
            Standing(
                key,
                state,
                None if since is None else now - since,
                self._waiting_for(key, claims.get(key), soonest.get(key)),
                work.failures.get(key),
                claims.get(key),
                work.triggers.get(key, ()),
            )
            for key, (since, state) in states.items()
        ]

    def _waiting_for(self, key: str, claim: Claim | None, delay: Delayed | None) -> str:
        if claim:
            worker = f"the worker {claim.worker}" if claim.worker else "its worker"
            return f"{worker}, whose claim expires in {claim.deadline - self._now():.0f}s"
        if read := self._blocked.reads.get(key):
            return read.waits_for
        if key in self._work.taken:
            return "the writes of its last claim to be answered"
        if key in self._work.braked:
            return "the brake, which lets it run once a second"
        if self._work.waiting_since(key) is not None:
            return "a worker"
        if delay:
            return f"{_DELAYS[delay.cause.cause]}, in {max(0, delay.at - self._now()):.1f}s"
        return "its next trigger"
