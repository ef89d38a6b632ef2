"""Asks for a read's decision again whenever its informer changes, until it is final or time is up."""

import asyncio
import contextlib

from cachesvc import clock, metrics
from cachesvc.informers.answers import Forward, Reject
from cachesvc.informers.entries.on_demand import OnDemand
from cachesvc.informers.informer import Informer, State
from cachesvc.informers.reads.decision import AwaitSync, Confirm, Decision, Serve, Wait, decide
from cachesvc.informers.reads.misses import without_cache
from cachesvc.informers.registry.registry import Registry
from cachesvc.kube import Read, Verb
from cachesvc.kube.durations import parse_duration
from cachesvc.kube.reasons import UNCOVERED, Reason

# Watch lag is usually a few milliseconds. Past this, asking the apiserver is the quicker way.
LONGEST_WAIT = 0.25
# A LIST waits this long for an informer that is loading on demand, so that nothing is fetched twice.
LONGEST_LOAD_WAIT = 10.0
# An event that is known to be coming gets this long to make a request needless.
EVENT_HEAD_START = 0.025
# Another informer may come to cover a watch while the one that it awaits stays as it is.
_RECONSIDER_SECONDS = 0.5
# RBAC may allow one namespace where it forbids all.
_FIXED_BY_NEW_INFORMER = UNCOVERED | {Reason.FORBIDDEN}

Final = Serve | AwaitSync | Confirm | Forward | Reject


class Decider:
    """A Serve holds only until the caller next gives way to the event loop."""

    def __init__(self, registry: Registry, on_demand: OnDemand) -> None:
        self._registry = registry
        self._on_demand = on_demand

    def decide(self, read: Read, now: float, earlier: Wait | AwaitSync | None = None) -> Decision:
        route = self._registry.routes.find(read.target.resource, read.target.namespace)
        if self._registry.config.on_demand and route.informers and not read.bypass:
            self._on_demand.note(read)
        return decide(read, route, now, earlier)

    def may_start_informer(self, decision: Decision) -> bool:
        is_miss = (
            isinstance(decision, AwaitSync | Forward | Reject) and decision.reason in _FIXED_BY_NEW_INFORMER
        )
        return is_miss and bool(self._registry.config.on_demand)

    def may_become_hit(self, read: Read, miss: Forward | Reject) -> bool:
        return self.may_start_informer(miss) or self._loading_for(read, miss) is not None

    async def conclude(self, read: Read, decision: Decision, accepted: AwaitSync | None = None) -> Final:
        if self.may_start_informer(decision):
            await self._on_demand.start_for(read)
            decision = self.decide(read, clock.now(), accepted)
        if self._loading_for(read, decision):
            decision = await self._await_load(read, decision)
        began, fenced, patience = clock.now(), False, LONGEST_WAIT
        while isinstance(decision, Wait):
            fenced = fenced or decision.reason is Reason.FENCE
            waited = clock.now() - began
            if self._awaits_own_cure(read, decision):
                patience = max(patience, min(waited + LONGEST_WAIT, _patience_of(read)))
            if waited < patience:
                look_again = self._start_lookups(read, decision, waited) or patience
                await _next_change(decision.informer, look_again - waited)
                decision = self.decide(read, clock.now(), decision)
            else:
                route = self._registry.routes.find(read.target.resource, read.target.namespace)
                decision = without_cache(read, route, decision.reason, decision.informer.health.error)
        if fenced:
            timed_out = isinstance(decision, Forward | Reject) and decision.reason is Reason.FENCE
            metrics.FENCE_WAITS.labels("timed-out" if timed_out else "caught-up").inc()
            metrics.FENCE_WAIT_SECONDS.observe(clock.now() - began)
        return decision

    async def await_sync(self, read: Read, accepted: AwaitSync) -> Final | None:
        """None if its informer is removed meanwhile."""
        while True:
            decision = self.decide(read, clock.now(), accepted)
            if isinstance(decision, Forward | Reject) and decision.reason in UNCOVERED:
                return None
            if not isinstance(final := await self.conclude(read, decision, accepted), AwaitSync):
                return final
            with final.informer.awaited_by_watcher():
                await _next_change(final.informer, _RECONSIDER_SECONDS)

    def _loading_for(self, read: Read, decision: Decision) -> Informer | None:
        """The informer that this LIST should wait for: started on demand, and in no trouble so far."""
        is_unsynced = isinstance(decision, Forward | Wait) and decision.reason is Reason.NOT_SYNCED
        if not is_unsynced or read.verb is not Verb.LIST:
            return None
        for informer in self._registry.routes.find(read.target.resource, read.target.namespace).informers:
            is_loading = informer.health.state is State.SYNCING and not informer.health.error
            covers = not informer.why_uncovered(read.selector, read.scope.metadata_only)
            if is_loading and covers and self._on_demand.has_started(informer.scope):
                return informer
        return None

    async def _await_load(self, read: Read, decision: Decision) -> Decision:
        deadline = clock.now() + _patience_of(read)
        while (informer := self._loading_for(read, decision)) and (left := deadline - clock.now()) > 0:
            await _next_change(informer, min(left, _RECONSIDER_SECONDS))
            decision = self.decide(read, clock.now())
        return decision

    def _awaits_own_cure(self, read: Read, wait: Wait) -> bool:
        """Forwarding this LIST would raise the same fence anew, so a client that polls would never hit."""
        informer = wait.informer
        return (
            read.verb is Verb.LIST
            and any(map(informer.fences.unknown.is_from_lists, wait.barrier.unknown))
            and informer.health.state is State.SYNCED
            and self._registry.resolver_of(informer).may_ask
        )

    def _start_lookups(self, read: Read, wait: Wait, waited: float) -> float | None:
        """Starts the requests that would end this wait. Returns when to look again, if before its end."""
        informer, unknown = wait.informer, wait.barrier.unknown
        if unknown and waited < EVENT_HEAD_START and informer.fences.unknown.events_would_resolve(unknown):
            return EVENT_HEAD_START
        if wait.reason is Reason.FENCE:
            self._registry.resolver_of(informer).resolve(unknown)
        elif wait.reason is Reason.PARAMETER:
            self._registry.resolver_of(informer).ask_about(informer.unasked_fields(read.selector))
        return None


def _patience_of(read: Read) -> float:
    """Half of the client's own timeout is left for forwarding."""
    timeouts = (parse_duration(read.query.params.get("timeout") or "0"), read.query.timeout_seconds)
    return min([LONGEST_LOAD_WAIT, *(each / 2 for each in timeouts if each > 0)])


async def _next_change(informer: Informer, timeout: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await informer.changed()
