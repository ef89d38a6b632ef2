"""One configured queue: its parts put together, and whether it may hand out keys."""

import asyncio
import logging
import math
from enum import StrEnum

from cachesvc import clock
from cachesvc.config.queues import QueueConfig
from cachesvc.informers.cache import Cache
from cachesvc.memory import BUDGET
from cachesvc.queues.causes import Edits, commonest_cause
from cachesvc.queues.claims import Claim, Claims, Journal, Outcome
from cachesvc.queues.deletions import Deletions
from cachesvc.queues.dispatcher import Dispatcher
from cachesvc.queues.elector import Elector
from cachesvc.queues.stats import Durations
from cachesvc.queues.triggers import Triggers
from cachesvc.queues.workqueue import MOST_CLAIMS, WINDOW, WorkQueue
from cachesvc.queues.writing.finisher import Finisher

log = logging.getLogger(__name__)

# Workers count as alive for this long after one last waited, or held a claim.
WORKER_PATIENCE = 15.0
_SWEEP_INTERVAL = 1.0
# An informer that changes hands is unreadable for a moment, which is no reason to give up the Lease.
_UNREADABLE_GRACE = _SWEEP_INTERVAL + 2.0
# A conflict is over in a few retries. A key that fails for longer does not keep its queue from being idle.
_BRIEF_BACKOFF = 1.0


class QueueState(StrEnum):
    # A required source has yet to sync, `for` cannot answer a GET, or it is slow to catch up.
    SYNCING = "syncing"
    STANDBY = "standby"
    ACTIVE = "active"


class Queue:
    def __init__(self, config: QueueConfig, cache: Cache, tasks: asyncio.TaskGroup) -> None:
        self.name = config.name
        self.elector: Elector | None = None
        self.deletions, self.journal, self._edits = Deletions(clock.now), Journal(), Edits(clock.now)
        self.work = WorkQueue(clock.now, config.max_backoff)
        self.work.on_hot, self.work.on_delay = self._report_hot, self._set_alarm
        self.claims = Claims(self.work, clock.now, config.claim_timeout, self._on_release)
        self.triggers = Triggers(config, cache, self.work, self.deletions, self._edits)
        self.dispatcher = Dispatcher(self.work, self.claims, self.triggers, tasks, self.is_active)
        self.finisher = Finisher(
            config.manager, self.claims, self.find_claim, lambda: self.triggers.kind_of_targets()
        )
        self.outcomes, self.waits, self.durations = dict.fromkeys(Outcome, 0), Durations(), Durations()
        self._buffers = (self.deletions, self.journal, self._edits)
        self._cache = cache
        self._tasks = tasks
        self._chores: list[asyncio.Task[None]] = []
        # The spell of leadership to which its keys and claims belong. 0 while it does not lead.
        self._term = 0
        self._is_stopped = False
        self._had_workers_at = self._was_able_at = -math.inf
        self._alarm, self._alarm_at = asyncio.Event(), math.inf

    @property
    def bytes(self) -> int:
        """What it cannot do without. Its buffers count apart, as they can give way."""
        keys = self.triggers.bytes + self.work.bytes + self.dispatcher.bytes + self.deletions.key_bytes
        return keys + self.claims.bytes + self.finisher.events.bytes

    def start(self) -> None:
        if not (self._chores or self._is_stopped):
            BUDGET.add_fixed(self)
            for buffer in self._buffers:
                BUDGET.add_buffer(buffer)
            self._restart_chores()

    def stop(self) -> None:
        self._is_stopped = True
        self.review()
        self.dispatcher.dismiss_workers()
        for task in self._chores:
            task.cancel()
        for holder in (self, *self._buffers):
            BUDGET.remove(holder)

    def can_become(self, config: QueueConfig) -> bool:
        """False if it is for another resource, to which the keys mean nothing."""
        old, new = self.triggers.own_feeds.resource, self._cache.subscribe(config.reconciled).resource
        return old.group_resource == new.group_resource

    def reconfigure(self, config: QueueConfig) -> None:
        """Its keys, claims and waiting workers stay."""
        self.work.max_backoff = config.max_backoff
        self.claims.set_timeout(config.claim_timeout)
        self._alarm.set()
        if config.triggering == self.triggers.config.triggering:
            self.triggers.config = config
            return
        self.dispatcher.clear()
        self.triggers.hand_over()
        self.triggers = Triggers(config, self._cache, self.work, self.deletions, self._edits)
        self.dispatcher.triggers = self.triggers
        if self._chores:
            self._restart_chores()

    # Leading.

    @property
    def wants_lease(self) -> bool:
        """An open claim keeps it even if no other key can go out, or its key would get a second worker."""
        now = clock.now()
        has_workers = bool(self.dispatcher.workers) or now - self._had_workers_at < WORKER_PATIENCE
        is_able = now - self._was_able_at < _UNREADABLE_GRACE or self.triggers.is_able
        return len(self.claims) > 0 or (has_workers and is_able and not self._is_stopped)

    @property
    def has_writes_in_flight(self) -> bool:
        return self.claims.writes_in_flight > 0

    def set_elector(self, elector: Elector | None) -> None:
        self.elector = elector
        self._begin_term(0)
        self.review()

    def review(self) -> None:
        """Follows the Lease, whose deadline may have passed with nothing to say so."""
        term = 0 if self._is_stopped else self.elector.term if self.elector else 1
        if term != self._term:
            self._begin_term(term)
        if term and not self.triggers.is_enabled and self.triggers.has_synced:
            self.triggers.enable()

    def is_active(self) -> bool:
        self.review()
        return self._term != 0 and self.triggers.is_able

    # For workers.

    def try_next(self) -> Claim | None:
        self._had_workers_at = clock.now()
        if self.elector and not self._term:
            self.elector.reconsider()
        return self.dispatcher.try_assign()

    async def next(self, wait: float) -> Claim | None:
        try:
            return None if self._is_stopped else await self.dispatcher.assign(wait)
        finally:
            self._had_workers_at = clock.now()

    def find_claim(self, claim_id: str) -> Claim | None:
        self.review()
        if claim := self.claims.find(claim_id):
            self._had_workers_at = clock.now()
        return claim

    # For the admin API and the metrics.

    @property
    def state(self) -> QueueState:
        state = QueueState.ACTIVE if self.is_active() else QueueState.STANDBY
        return state if self.triggers.is_able and not self.dispatcher.is_long_held_up else QueueState.SYNCING

    @property
    def depth(self) -> int:
        return self.work.waiting + len(self.dispatcher.blocked) + self.work.braked

    @property
    def claimed(self) -> int:
        return len(self.claims)

    @property
    def hot_keys(self) -> int:
        return len(self.work.hot)

    @property
    def leads(self) -> bool:
        return self.elector is None or self.elector.term != 0

    def why_not_idle(self) -> str | None:
        """For tests. It may ask the apiserver about a write, so a later call can differ by itself."""
        if (state := self.state) is not QueueState.ACTIVE:
            return f"it is {state}"
        if self.depth or self.work.taken:
            return f"keys waiting: {self.depth}, claimed: {self.claimed}"
        if self.work.has_backoff_under(_BRIEF_BACKOFF):
            return "a key is about to be retried"
        return None if self.triggers.have_caught_up() else "the events of some writes have yet to arrive"

    def _restart_chores(self) -> None:
        for task in self._chores:
            task.cancel()
        own = (self._keep_time(), self._sweep(), self.dispatcher.sweep())
        self._chores = list(map(self._tasks.create_task, (*self.triggers.chores(self._after_round), *own)))

    def _begin_term(self, term: int) -> None:
        self._term = term
        self.claims.revoke_all()
        self.dispatcher.clear()
        self.work.clear()
        self.triggers.disable()

    def _after_round(self) -> None:
        """After each batch of a source's events, and each change of its informers, so it must be cheap."""
        self.review()
        if self.elector and clock.now() - self._was_able_at >= _UNREADABLE_GRACE and self.triggers.is_able:
            self._was_able_at = clock.now()
            self.elector.reconsider()
        if self._term:
            self.dispatcher.wake()

    def _on_release(self, claim: Claim) -> None:
        assert claim.result
        (outcome, _, error), key = claim.result, claim.key
        self.outcomes[outcome] += 1
        if outcome is not Outcome.UNSENT:
            self.waits.observe(claim.waited)
            self.durations.observe(claim.ends_at - claim.granted_at)
            self.journal.add(claim)
        if outcome in (Outcome.ERROR, Outcome.EXPIRED):
            log.warning("queue %s: attempt %d on %r failed: %r", self.name, claim.attempt, key, error)
        if claim.gone and key not in self.work:
            self.deletions.discard(key)
            self.work.failures.pop(key, None)
        for source in self.triggers.read_sources:
            source.settle(key, outcome in (Outcome.SUCCESS, Outcome.REQUEUE))
            if not self.triggers.knows(key):
                source.forget(key)
        if self.elector and not self.claims:
            self.elector.reconsider()

    def _report_hot(self, key: str) -> None:
        earlier = (trigger for claim in self.journal.of(key) for trigger in claim.triggers)
        cause = commonest_cause((*self.work.taken[key].triggers, *earlier))
        message = "queue %s: %r ran over %d times in %g s, and is slowed to once a second: %r"
        log.warning(message, self.name, key, MOST_CLAIMS, WINDOW, cause)

    async def _sweep(self) -> None:
        counted = 0
        while True:
            self.work.sweep()
            if self.triggers.is_able:
                self._was_able_at = clock.now()
            if (feeds := self.triggers.own_feeds).has_synced and feeds.is_readable:
                self.deletions.note_told(feeds.age)
            await clock.run_in_turns(self.deletions.trim())
            # A burst cannot outrun this: its events grow the histories, which has the budget count us too.
            before, counted = counted, self.bytes + sum(each.bytes for each in self._buffers)
            BUDGET.note_growth(max(0, counted - before))
            await asyncio.sleep(_SWEEP_INTERVAL)

    def _set_alarm(self, at: float) -> None:
        if at < self._alarm_at:
            self._alarm.set()

    async def _keep_time(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            await clock.run_in_turns(iter(lambda: self.claims.expire_one() or self.work.release_due(), False))
            self._alarm.clear()
            self._alarm_at = min(self.claims.next_deadline, self.work.next_due)
            # The loop's timers count in milliseconds, so a shorter one would ring early and spin.
            timer = loop.call_later(max(self._alarm_at - clock.now(), 0.001), self._alarm.set)
            await self._alarm.wait()
            timer.cancel()
