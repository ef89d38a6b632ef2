"""One configured queue: its parts put together, and whether it may hand out keys."""

import asyncio
import heapq
import logging
import math

from cachesvc import clock
from cachesvc.config.queues import QueueConfig
from cachesvc.informers.cache import Cache
from cachesvc.kube import Resource
from cachesvc.kube.request import Read
from cachesvc.memory import BUDGET, Sized
from cachesvc.queues.brake import MOST_CLAIMS, WINDOW
from cachesvc.queues.causes import REQUEST, RESYNC, RETRY, Edits, Trigger
from cachesvc.queues.claims import Claim, Claims, Outcome
from cachesvc.queues.deletions import Deletions
from cachesvc.queues.dispatcher import Assignment, Dispatcher
from cachesvc.queues.elector import Elector
from cachesvc.queues.journal import Journal, commonest_cause
from cachesvc.queues.keys import Keys
from cachesvc.queues.stats import QueueCounts, QueueState, QueueStatus
from cachesvc.queues.triggers import Triggers
from cachesvc.queues.when_read import FollowedRead, reads_of
from cachesvc.queues.workqueue import Failure, WorkQueue
from cachesvc.queues.writing.finisher import Finisher
from cachesvc.store import StoredObject

log = logging.getLogger(__name__)

# Workers count as alive for this long after one last waited, or held a claim.
WORKER_PATIENCE = 15.0
# An informer that changes hands is unreadable for a moment, which is no reason to give up the Lease.
_UNREADABLE_GRACE = 2.0
_SWEEP_INTERVAL = 1.0
_HOLD_UP_INTERVAL = 0.1
_MOST_FAILING_SHOWN = 10
# A conflict is over in a few retries. A key that fails for longer does not keep its queue from being idle.
_BRIEF_BACKOFF = 1.0
# A fence on everything is looked up in milliseconds, unless the cluster is large or in trouble.
_LONG_HOLD_UP = 5.0


class Queue:
    def __init__(self, config: QueueConfig, cache: Cache, tasks: asyncio.TaskGroup) -> None:
        self.config = config
        self.elector: Elector | None = None
        self.deletions = Deletions(clock.now)
        self.journal, self._edits = Journal(), Edits(clock.now)
        self._buffers = (self.deletions, self.journal, self._edits)
        self._cache = cache
        self._counts = QueueCounts()
        self._work = WorkQueue(clock.now, config.max_backoff)
        self._work.on_hot = self._report_hot
        self.claims = Claims(self._work, clock.now, config.claim_timeout, self._on_release)
        self._triggers = Triggers(config, cache, self.deletions, self._edits, self._enqueue)
        self._dispatcher = Dispatcher(self._work, self.claims, self._triggers, tasks, lambda: self.is_active)
        self.keys = Keys(self._work, self.claims, self._dispatcher.blocked, clock.now)
        self.finisher = Finisher(
            config.manager, self.claims, self.find_claim, lambda: self._triggers.kind_of_targets()
        )
        self._tasks = tasks
        self._chores: list[asyncio.Task[None]] = []
        # The spell of leadership to which its keys and claims belong. None while it does not lead.
        self._term: tuple[Elector | None, int] | None = None
        self._is_stopped = self._is_catching_up = self._was_able = False
        self._counted = 0
        self._had_workers_at = self._was_able_at = -math.inf
        self._alarm, self._alarm_at = asyncio.Event(), math.inf
        self._writes_are_over = asyncio.Event()
        self.claims.on_writes_over = self._writes_are_over.set

    @property
    def name(self) -> str:
        return self.config.name

    @property
    def bytes(self) -> int:
        """What it cannot do without. Its buffers count apart, as they can give way."""
        parts: list[Sized] = [self._triggers.targets, self._work, self.claims, self._dispatcher]
        parts += [self.finisher.events, *(each.followed for each in self._triggers.read_sources)]
        return sum(part.bytes for part in parts) + self.deletions.key_bytes

    def start(self) -> None:
        if not (self._chores or self._is_stopped):
            BUDGET.add_fixed(self)
            for buffer in self._buffers:
                BUDGET.add_buffer(buffer)
            self._start_chores()

    def stop(self) -> None:
        self._is_stopped = True
        self.review()
        self._dispatcher.dismiss_workers()
        self._stop_chores()
        for holder in (self, *self._buffers):
            BUDGET.remove(holder)

    def can_become(self, config: QueueConfig) -> bool:
        """False if it is for another resource, to which the keys mean nothing."""
        old, new = self._triggers.own_feeds.resource, self._cache.subscribe(config.reconciled).resource
        return old.group_resource == new.group_resource

    def reconfigure(self, config: QueueConfig) -> None:
        """Its keys, claims and waiting workers stay."""
        before, self.config = self.config, config
        self._work.max_backoff, self._triggers.resync = config.max_backoff, config.resync
        self.claims.set_timeout(config.claim_timeout)
        self._alarm.set()
        if config.triggering != before.triggering:
            self._dispatcher.clear()
            self._triggers.hand_over()
            triggers = Triggers(config, self._cache, self.deletions, self._edits, self._enqueue)
            self._triggers = self._dispatcher.triggers = triggers
            if self._chores:
                self._stop_chores()
                self._start_chores()

    # For the elector.

    @property
    def wants_lease(self) -> bool:
        """An open claim keeps it even if no other key can go out, or its key would get a second worker."""
        now = clock.now()
        has_workers = self.waiting_workers > 0 or now - self._had_workers_at < WORKER_PATIENCE
        is_able = self._was_able or now - self._was_able_at < _UNREADABLE_GRACE
        return len(self.claims) > 0 or (has_workers and is_able and not self._is_stopped)

    @property
    def has_writes_in_flight(self) -> bool:
        return self.claims.writes_in_flight > 0

    async def wait_for_writes(self) -> None:
        while self.has_writes_in_flight:
            self._writes_are_over.clear()
            await self._writes_are_over.wait()

    def review(self) -> None:
        """Follows the Lease, whose deadline may have passed with nothing to say so."""
        number = 0 if self._is_stopped else self.elector.term if self.elector else 1
        term = (self.elector, number) if number else None
        if term != self._term:
            self._term = term
            self.claims.revoke_all()
            self._dispatcher.clear()
            self._work.clear()
            self._triggers.enable(False)
        self._triggers.enable(term is not None and self._triggers.has_synced)

    # For workers.

    @property
    def is_active(self) -> bool:
        self.review()
        return self._term is not None and self._is_able

    @property
    def waiting_workers(self) -> int:
        return self._dispatcher.waiting_workers

    @property
    def scheduled_triggers(self) -> int:
        return len(self._work.scheduled)

    def try_next(self) -> Assignment | None:
        self._had_workers_at = clock.now()
        if self.elector and self._term is None:
            self.elector.reconsider()
        return self._dispatcher.try_assign()

    async def next(self, wait: float) -> Assignment | None:
        try:
            return None if self._is_stopped else await self._dispatcher.assign(wait)
        finally:
            self._had_workers_at = clock.now()

    def find_claim(self, claim_id: str) -> Claim | None:
        self.review()
        if claim := self.claims.find(claim_id):
            self._had_workers_at = clock.now()
        return claim

    def holds(self, key: str) -> bool:
        return key in self._triggers.targets.keys

    def hears(self, claim: Claim, resource: Resource, stored: StoredObject) -> bool:
        """True if any change to this object would make the claim's key run again."""
        return self._triggers.hears(claim.key, resource, stored)

    def follow(self, claim: Claim, read: Read) -> None:
        for source in self._triggers.read_sources:
            if source.follow(claim.key, read):
                self._enqueue(claim.key, False, RESYNC)

    def trigger(self, key: str, after: float) -> None:
        if after:
            self._counts.adds += 1
            self._work.add_after(key, after)
            self._set_alarm()
        else:
            self._enqueue(key, True, REQUEST)

    def trigger_all(self) -> None:
        """As a resync, so that changes do not wait behind it."""
        self._triggers.enqueue_all(False, REQUEST)

    # For the admin API and the metrics.

    def status(self) -> QueueStatus:
        state = QueueState.ACTIVE if self.is_active else QueueState.STANDBY
        return QueueStatus(
            name=self.name,
            state=state if self._is_able and not self._is_catching_up else QueueState.SYNCING,
            depth=self._work.waiting + len(self._dispatcher.blocked) + len(self._work.braked),
            claimed=len(self.claims),
            delayed=len(self._work.retries) + len(self._work.scheduled),
            hot_keys=len(self._work.hot),
            leader=self.elector.holder if self.elector else None,
            leads=self.elector is None or self.elector.term != 0,
            oldest_claim_age=self.claims.oldest_age,
            counts=self._counts,
        )

    def reads_of(self, key: str) -> list[FollowedRead]:
        return reads_of(key, self._triggers.read_sources)

    def why_not_idle(self) -> str | None:
        """For tests. It may ask the apiserver about a write, so a later call can differ by itself."""
        status, work = self.status(), self._work
        if status.state is not QueueState.ACTIVE:
            return f"it is {status.state}"
        if status.depth or work.taken:
            return f"keys waiting: {status.depth}, claimed: {status.claimed}"
        if any(
            each.cause is RETRY and each.at - each.since < _BRIEF_BACKOFF for each in work.retries.values()
        ):
            return "a key is about to be retried"
        return None if self._triggers.have_caught_up() else "the events of some writes have yet to arrive"

    def failing(self) -> list[tuple[str, Failure]]:
        return heapq.nlargest(_MOST_FAILING_SHOWN, self._work.failures.items(), lambda each: each[1].attempts)

    @property
    def _is_able(self) -> bool:
        return self._triggers.has_synced and self._triggers.can_read

    def _start_chores(self) -> None:
        own = (self._keep_time(), self._end_hold_ups(), self._sweep())
        self._chores = list(
            map(self._tasks.create_task, (*self._triggers.chores(self._follow_sources), *own))
        )

    def _stop_chores(self) -> None:
        for task in self._chores:
            task.cancel()

    def _enqueue(self, key: str, urgent: bool, trigger: Trigger) -> None:
        self._counts.adds += 1
        self._work.add(key, urgent, trigger)
        if key in self._work.braked:
            self._set_alarm()
        self._dispatcher.wake()

    def _report_hot(self, key: str, triggers: tuple[Trigger, ...]) -> None:
        earlier = (trigger for record in self.journal.of(key) for trigger in record.triggers)
        log.warning(
            "queue %s: %r ran over %d times in %g s, and is slowed to once a second: %r",
            *(self.name, key, MOST_CLAIMS, WINDOW, commonest_cause((*triggers, *earlier))),
        )

    def _on_release(self, claim: Claim) -> None:
        assert claim.result
        (outcome, _, error), key = claim.result, claim.key
        self._counts.outcomes[outcome] += 1
        if outcome is not Outcome.UNSENT:
            self._counts.waits.observe(claim.waited)
            self._counts.work.observe((now := clock.now()) - claim.granted_at)
            self.journal.add(claim, now)
        if outcome in (Outcome.ERROR, Outcome.EXPIRED):
            log.warning("queue %s: attempt %d on %r failed: %r", self.name, claim.attempt, key, error)
        if claim.gone and key not in self._work:
            self.deletions.discard(key)
            self._work.failures.pop(key, None)
        for source in self._triggers.read_sources:
            source.followed.settle(key, outcome in (Outcome.SUCCESS, Outcome.REQUEUE))
            if not (self.holds(key) or key in self.deletions):
                source.followed.forget(key)
        if self.elector and not self.claims:
            self.elector.reconsider()
        if outcome is not Outcome.SUCCESS or key in self._work.braked:
            self._set_alarm()
        self._dispatcher.wake()

    def _set_alarm(self) -> None:
        if (due := self._work.next_due) is not None and due < self._alarm_at:
            self._alarm.set()

    def _follow_sources(self) -> None:
        """After each batch of their events, and each change of their informers."""
        if self._was_able:
            self._was_able_at = clock.now()
        was_able, self._was_able = self._was_able, self._is_able
        self.review()
        if self.elector and self._was_able != was_able:
            self.elector.reconsider()
        if self._was_able and self._term:
            self._dispatcher.wake()
        self._count_memory()

    def _count_memory(self) -> None:
        before, self._counted = self._counted, self.bytes + sum(each.bytes for each in self._buffers)
        BUDGET.note_growth(max(0, self._counted - before))

    async def _sweep(self) -> None:
        while True:
            self._work.sweep()
            self._count_memory()
            await asyncio.sleep(_SWEEP_INTERVAL)

    async def _end_hold_ups(self) -> None:
        """The blocked keys may be older than a fence on everything, and no other is tried until it ends."""
        blocked = self._dispatcher.blocked
        while True:
            self._is_catching_up = False
            await blocked.wait_for_any()
            moved_at = clock.now()
            while blocked:
                if self._dispatcher.is_held_up and self._is_able:
                    self._triggers.own_feeds.look_up_fences()
                else:
                    moved_at = clock.now()
                    self._dispatcher.wake()
                self._note_hold_up(clock.now() - moved_at > _LONG_HOLD_UP)
                await asyncio.sleep(_HOLD_UP_INTERVAL)

    def _note_hold_up(self, is_long: bool) -> None:
        if is_long and not self._is_catching_up:
            resource = self._triggers.own_feeds.resource
            log.warning("queue %s hands out nothing until a list of %s has finished", self.name, resource)
        self._is_catching_up = is_long

    async def _keep_time(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            await clock.run_in_turns(
                iter(lambda: self.claims.expire_one() or self._work.release_due(), False)
            )
            if self.is_active:
                self._dispatcher.wake()
            self._alarm.clear()
            self._alarm_at = min(self.claims.next_deadline, self._work.next_due or math.inf)
            # The loop's timers count in milliseconds, so a shorter one would ring early and spin.
            timer = loop.call_later(max(self._alarm_at - clock.now(), 0.001), self._alarm.set)
            await self._alarm.wait()
            timer.cancel()
