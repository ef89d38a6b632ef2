"""Asks for a read's decision again and again until it is final, or time is up."""

import asyncio

from cachesvc import clock, metrics
from cachesvc.informers.decision import Decision, Serve, Wait, decide, waits_for_sync, without_cache
from cachesvc.informers.on_demand import OnDemand
from cachesvc.informers.registry import Registry
from cachesvc.kube.reasons import UNCOVERED, Reason
from cachesvc.kube.request import Read

# Watch lag is usually a few milliseconds. Past this, asking the apiserver is the quicker way.
LONGEST_WAIT = 0.25
# An event that is known to be coming gets this long to make a request needless.
_EVENT_HEAD_START = 0.025
# RBAC may allow one namespace where it forbids all.
_CURABLE = UNCOVERED | {Reason.FORBIDDEN}


class Decider:
    """A Serve holds only until the caller next gives way to the event loop."""

    def __init__(self, registry: Registry, on_demand: OnDemand) -> None:
        self._registry = registry
        self._on_demand = on_demand

    def decide(self, read: Read, now: float, earlier: Wait | None = None) -> Decision:
        decision = decide(read, self._registry.routes.find(read.target), now, earlier)
        if decision.informer:
            self._on_demand.note(read)
        return decision

    async def conclude(self, read: Read, decision: Decision) -> Decision:
        """A Wait comes back only for a watch that may await its informer's first sync."""
        if (
            not isinstance(decision, Serve)
            and decision.reason in _CURABLE
            and self._registry.config.on_demand
        ):
            await self._on_demand.start_for(read)
            decision = self.decide(read, clock.now())
        began, fenced = clock.now(), False
        while isinstance(decision, Wait) and not (
            decision.reason is Reason.NOT_SYNCED and waits_for_sync(read)
        ):
            fenced = fenced or decision.reason is Reason.FENCE
            remaining = began + LONGEST_WAIT - clock.now()
            if remaining <= 0:
                route = self._registry.routes.find(read.target)
                decision = without_cache(read, route, decision.reason, decision.informer)
                break
            informer, head_start = decision.informer, began + _EVENT_HEAD_START - clock.now()
            doubts = decision.hold.doubts if decision.hold else []
            if doubts and head_start > 0 and informer.fences.events_would_settle(doubts):
                remaining = head_start
            elif doubts:
                self._registry.reflector_of(informer).settler.settle(doubts)
            elif decision.reason is Reason.PARAMETER:
                self._registry.reflector_of(informer).settler.ask_about(
                    informer.unasked_fields(read.selector)
                )
            try:
                async with asyncio.timeout(remaining):
                    await informer.changed()
            except TimeoutError:
                pass
            decision = self.decide(read, clock.now(), decision)
        if fenced:
            timed_out = not isinstance(decision, Serve) and decision.reason is Reason.FENCE
            metrics.FENCE_WAITS.labels("timed-out" if timed_out else "caught-up").inc()
            metrics.FENCE_WAIT_SECONDS.observe(clock.now() - began)
        return decision
