"""One configured queue: its parts put together, and whether it may hand out keys."""

import asyncio
import heapq
import logging
import math

from cachesvc import clock
from cachesvc.config.queues import QueueConfig
from cachesvc.informers.cache import Cache
from cachesvc.queues.claims import Claim, Claims, Outcome
from cachesvc.queues.dispatcher import Assignment, Dispatcher
from cachesvc.queues.elector import Elector
from cachesvc.queues.stats import Counts, QueueState, QueueStatus
from cachesvc.queues.triggers import Triggers
from cachesvc.queues.workqueue import Failure, WorkQueue
from cachesvc.upstream.discovery import Discovery

log = logging.getLogger(__name__)

# Workers count as alive for this long after one last waited, or held a claim.
WORKER_PATIENCE = 15.0
# An informer that changes hands is unreadable for a moment, which is no reason to give up the Lease.
_UNREADABLE_GRACE = 2.0
_TICK = 0.1
_MOST_FAILING_SHOWN = 10
# Every key may be failing, so each keeps only the start of its error. The log has all of it.
_KEPT_OF_ERROR = 512


class Queue:
    def __init__(
        self,
        config: QueueConfig,
        cache: Cache,
        discovery: Discovery,
        elector: Elector | None,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self.config = config
        self.elector = elector
        self._counts = Counts()
        self._work = WorkQueue(clock.now, config.max_backoff)
        self.claims = Claims(self._work, clock.now, config.claim_timeout, self._on_release)
        self._triggers = Triggers(config, cache, discovery, self._enqueue)
        self._dispatcher = Dispatcher(self._work, self.claims, self._triggers, tasks, lambda: self.is_active)
        self._tasks = tasks
        self._chores: list[asyncio.Task[None]] = []
        # The spell of leadership to which its keys and claims belong. 0 for none.
        self._term = 0
        self._is_stopped = False
        self._had_workers_at = self._was_readable_at = -math.inf
        self._alarm, self._alarm_at = asyncio.Event(), math.inf

    def start(self) -> None:
        if not (self._chores or self._is_stopped):
            chores = (*self._triggers.chores(on_sync=self.review), self._keep_time())
            self._chores = list(map(self._tasks.create_task, chores))

    def stop(self) -> None:
        self._is_stopped = True
        self.review()
        self._dispatcher.dismiss_workers()
        for task in self._chores:
            task.cancel()

    # For the elector.

    @property
    def wants_lease(self) -> bool:
        now = clock.now()
        has_workers = self.waiting_workers or self.claims or now - self._had_workers_at < WORKER_PATIENCE
        is_readable = self._triggers.is_readable or now - self._was_readable_at < _UNREADABLE_GRACE
        return bool(has_workers) and is_readable and self._triggers.has_synced and not self._is_stopped

    @property
    def has_writes_in_flight(self) -> bool:
        return self.claims.writes_in_flight > 0

    def review(self) -> None:
        """Follows the Lease, whose deadline may have passed with nothing to say so."""
        may_work = self._triggers.has_synced and not self._is_stopped
        term = (self.elector.term if self.elector else 1) if may_work else 0
        if term != self._term:
            self._term = term
            self.claims.revoke_all()
            self._dispatcher.clear()
            self._work.clear()
            self._triggers.enable(term != 0)

    # For workers.

    @property
    def is_active(self) -> bool:
        self.review()
        return self._term != 0 and self._triggers.is_readable

    @property
    def waiting_workers(self) -> int:
        return self._dispatcher.waiting_workers

    @property
    def scheduled_triggers(self) -> int:
        return self._work.scheduled

    def try_next(self) -> Assignment | None:
        self._had_workers_at = clock.now()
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

    def trigger(self, key: str, after: float) -> None:
        if after:
            self._counts.adds += 1
            self._work.add_after(key, after)
            self._set_alarm()
        else:
            self._enqueue(key, urgent=True)

    # For the admin API and the metrics.

    def status(self) -> QueueStatus:
        is_able = self._triggers.has_synced and self._triggers.is_readable
        idle_state = QueueState.STANDBY if is_able else QueueState.SYNCING
        return QueueStatus(
            name=self.config.name,
            state=QueueState.ACTIVE if self.is_active else idle_state,
            depth=self._work.waiting + len(self._dispatcher.blocked),
            claimed=len(self.claims),
            delayed=self._work.retrying + self._work.scheduled,
            leader=self.elector.holder if self.elector else None,
            leads=self.elector is None or self.elector.term != 0,
            oldest_claim_age=self.claims.oldest_age,
            counts=self._counts,
        )

    def failing(self) -> list[tuple[str, Failure]]:
        return heapq.nlargest(_MOST_FAILING_SHOWN, self._work.failures.items(), lambda each: each[1].attempts)

    def _enqueue(self, key: str, urgent: bool) -> None:
        self._counts.adds += 1
        self._work.add(key, urgent)
        self._dispatcher.wake()

    def _on_release(self, claim: Claim) -> None:
        assert claim.result
        (outcome, _, error), key = claim.result, claim.key
        self._counts.outcomes[outcome] += 1
        if outcome is not Outcome.UNSENT:
            self._counts.waits.observe(claim.waited)
            self._counts.work.observe(clock.now() - claim.granted_at)
        if failure := self._work.failures.get(key) if outcome in (Outcome.ERROR, Outcome.EXPIRED) else None:
            log.warning("queue %s: attempt %d on %r failed: %r", self.config.name, claim.attempt, key, error)
            self._work.failures[key] = failure._replace(error=error[:_KEPT_OF_ERROR])
        if key in self._triggers.tombstones and key not in self._work:
            del self._triggers.tombstones[key]
        if outcome is not Outcome.SUCCESS:
            self._set_alarm()
        self._dispatcher.wake()

    def _set_alarm(self) -> None:
        if (due := self._work.next_due) is not None and due < self._alarm_at:
            self._alarm.set()

    async def _keep_time(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            if self._triggers.is_readable:
                self._was_readable_at = clock.now()
            await clock.run_in_turns(
                iter(lambda: self.claims.expire_one() or self._work.release_due(), False)
            )
            if self.is_active:
                self._dispatcher.wake()
            self._alarm.clear()
            self._alarm_at = min(clock.now() + _TICK, self._work.next_due or math.inf)
            # The loop's timers count in milliseconds, so a shorter one would ring early and spin.
            timer = loop.call_later(max(self._alarm_at - clock.now(), 0.001), self._alarm.set)
            await self._alarm.wait()
            timer.cancel()
