"""Decides on a read again whenever what holds it up may have changed, until it is answered or time is up."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Sequence
from functools import partial

from cachesvc import clock, metrics
from cachesvc.informers.answers import Answer, Forward, Pending, Reject, WatchAccepted, settled
from cachesvc.informers.entries.on_demand import OnDemand
from cachesvc.informers.entries.tenants import FIRST_MEMBERS_TIMEOUT
from cachesvc.informers.reads.confirming import confirm
from cachesvc.informers.reads.decision import Confirm, Decision, Wait, decide, miss
from cachesvc.informers.reads.informer import origin_of
from cachesvc.informers.reads.readable import Candidates, Holdup, ReadState
from cachesvc.informers.registry.registry import Registry
from cachesvc.kube import Read
from cachesvc.kube.reasons import UNCOVERED, Reason

# A request may fail or be dropped, so a read that still needs it asks again.
_ASK_AGAIN = 0.25
# Lookups run a few at a time, so more than this in one round would only wait in line.
_MOST_ASKED = 64
# A second watch keeps its place among the lookups for a second.
_MOST_CAUGHT_UP = 4
# A read that thousands of members hold up looks at each, and must not do so at every change.
_REST_FOR_EACH_HOLDUP = 40e-6
_NO_DISCOVERY = Holdup(Reason.NOT_SYNCED, cause="the apiserver's discovery has not answered")


class Waiter:
    def __init__(
        self, registry: Registry, on_demand: OnDemand, candidates_for: Callable[[Read], Candidates]
    ) -> None:
        self._registry, self._on_demand = registry, on_demand
        self._candidates_for = candidates_for

    def follow_up(
        self, read: Read, candidates: Candidates, state: ReadState, first: Wait | Confirm | Forward | Reject
    ) -> Answer | Pending:
        """For a read whose first decision was no hit."""
        may_change = self._may_come_to_merge(read, candidates) or self._may_start_informer(candidates, first)
        if isinstance(first, Forward | Reject) and not may_change:
            return first
        return Pending(partial(self._conclude, read, state))

    async def _conclude(self, read: Read, state: ReadState) -> Answer:
        patience = _Patience()
        knows_scope, started_for = state.is_accepted, set(UNCOVERED if state.is_accepted else ())
        while True:
            candidates = self._candidates_for(read)
            decision = decide(read, candidates, state, now := clock.now())
            if not isinstance(decision, Wait | Forward | Reject):
                break
            if not knows_scope and self._may_come_to_merge(read, candidates):
                if not (knows_scope := await self._on_demand.merge_if_namespaced(read)):
                    decision = miss(read, Candidates((), is_merged=True), _NO_DISCOVERY)
                    break
            elif self._may_start_informer(candidates, decision) and _reason_of(decision) not in started_for:
                started_for.add(_reason_of(decision))
                await self._on_demand.start_for(read)
            elif not isinstance(decision, Wait):
                break
            elif decision.first.patience == math.inf and (informer := decision.first.informer):
                if not state.is_accepted:
                    return WatchAccepted(origin_of(informer, now), partial(self._after_sync, read))
                patience = _Patience()
                # Another informer may come to cover the watch, while this one stays as it is.
                with informer.awaited_by_watcher():
                    await self._registry.changes.wait_in((read.target.resource, read.target.namespace))
                state.arrived = clock.now()
            elif (left := patience.left(decision, now)) > 0:
                await await_change(self._registry, decision.holdups, left)
            else:
                decision = miss(read, candidates, decision.first)
                break
        patience.count(is_caught_up=not isinstance(decision, Forward | Reject))
        if isinstance(decision, Confirm):
            return await confirm(read, decision.informer, self._registry)
        return await settled(decision)

    async def _after_sync(self, read: Read) -> Answer | None:
        answer = await self._conclude(read, ReadState(clock.now(), is_accepted=True))
        return None if isinstance(answer, Forward | Reject) and answer.reason in UNCOVERED else answer

    def _may_come_to_merge(self, read: Read, candidates: Candidates) -> bool:
        return not candidates.is_merged and self._on_demand.may_come_to_merge(read)

    def _may_start_informer(self, candidates: Candidates, decision: Decision) -> bool:
        if not (self._registry.config.on_demand and isinstance(decision, Wait | Forward | Reject)):
            return False
        # RBAC may allow one namespace where it forbids all.
        is_forbidden = _reason_of(decision) is Reason.FORBIDDEN and not candidates.is_merged
        return is_forbidden or _reason_of(decision) in UNCOVERED


def _reason_of(decision: Wait | Forward | Reject) -> Reason:
    return decision.first.reason if isinstance(decision, Wait) else decision.reason


class _Patience:
    """It begins again whenever a holdup has ended, as thousands of members may need a list each."""

    def __init__(self) -> None:
        self._began = self._progressed_at = self._fenced_at = 0.0
        self._held: set[tuple[Reason, float, str]] = set()
        self._ended: set[tuple[Reason, float, str]] = set()

    def left(self, wait: Wait, now: float) -> float:
        before, self._held = self._held, {each[:3] for each in wait.holdups}
        # One that comes and goes is progress only once.
        if (ended := before - self._held - self._ended) or not before:
            self._began, self._progressed_at = self._began or now, now
            self._ended |= ended
        if not self._fenced_at and any(each.reason is Reason.FENCE for each in wait.holdups):
            self._fenced_at = now
        return min(self._progressed_at + wait.first.patience, self._began + FIRST_MEMBERS_TIMEOUT) - now

    def count(self, is_caught_up: bool) -> None:
        if self._fenced_at:
            metrics.FENCE_WAITS.labels("caught-up" if is_caught_up else "timed-out").inc()
            metrics.FENCE_WAIT_SECONDS.observe(clock.now() - self._fenced_at)


async def await_change(registry: Registry, holdups: Sequence[Holdup], timeout: float) -> None:
    """Starts the requests that would end the holdups, and returns when one of them may have ended."""
    # The loop's timers count in milliseconds, so a shorter one would ring early and spin.
    timeout = max(min(timeout, _start_requests(registry, holdups, clock.now())), 0.001)
    # All of them must end, so it is enough to hear of one.
    informer = next((each.informer for each in holdups if each.informer), None)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await (informer.changed() if informer else registry.changes.wait())
            if len(holdups) > _MOST_ASKED:
                await asyncio.sleep(len(holdups) * _REST_FOR_EACH_HOLDUP)


def _start_requests(registry: Registry, holdups: Sequence[Holdup], now: float) -> float:
    """Returns how soon others may be due."""
    for ask in [each.ask for each in holdups if each.ask][:_MOST_ASKED]:
        ask()
    fenced = [
        (it.informer, it.fence) for it in holdups if it.informer and it.fence and registry.runs(it.informer)
    ]
    for informer, wait in [each for each in fenced if each[1].unknown][:_MOST_ASKED]:
        registry.resolver_of(informer).resolve(wait.to_look_up(now))
    for informer, wait in [each for each in fenced if each[1].version][:_MOST_CAUGHT_UP]:
        if wait.waited(now) >= wait.catch_up_after:
            registry.resolver_of(informer).catch_up(informer.fences.known.highest, wait.catch_up_after)
        if wait.waited(now) >= wait.relist_after:
            registry.reflector_of(informer).relist()
    again = _ASK_AGAIN if any(each.ask or each.fence for each in holdups) else math.inf
    return min([again, *(wait.until_next_remedy(now) for _, wait in fenced)])
