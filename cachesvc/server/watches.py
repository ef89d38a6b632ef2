"""Admits each watch, picks the cache or the apiserver for it, and ends it on time."""

import asyncio
import contextlib

from cachesvc import clock
from cachesvc.informers.decision import Decision, Forward, Reject, Serve, Wait
from cachesvc.informers.registry import Registry
from cachesvc.kube.negotiation import Form
from cachesvc.kube.reasons import UNCOVERED, Reason
from cachesvc.kube.request import Read
from cachesvc.kube.status import try_again
from cachesvc.server import cache_status
from cachesvc.server.deciding import Decider
from cachesvc.server.exchange import Exchange
from cachesvc.server.forward import Forwarder
from cachesvc.server.frames import Frames
from cachesvc.server.ledger import Ledger
from cachesvc.server.sinks import Sink, sink_for
from cachesvc.server.streaming import CachedWatch

_RECONSIDER_SECONDS = 0.5


class Watches:
    def __init__(self, registry: Registry, decider: Decider, forwarder: Forwarder, ledger: Ledger) -> None:
        self._registry = registry
        self._decider = decider
        self._forwarder = forwarder
        self._ledger = ledger
        self._frames = {form: Frames(form) for form in Form}
        self._deadlines: set[asyncio.Timeout] = set()
        self._closing = False

    async def serve(self, exchange: Exchange, read: Read) -> None:
        await exchange.while_connected(self._serve_until_deadline(sink_for(exchange), read))

    def end_all(self) -> None:
        self._closing = True
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(0)

    async def _serve_until_deadline(self, sink: Sink, read: Read) -> None:
        limit = self._registry.config.max_watchers
        if self._closing:
            await sink.fail(try_again(503, "cachesvc is shutting down"), [cache_status.REFUSED])
        elif len(self._deadlines) >= limit:
            await sink.fail(
                try_again(429, f"{limit} watches are open; raise maxWatchers"), [cache_status.REFUSED]
            )
        else:
            # Events are written whole, so stopping at any await leaves a stream that can end cleanly.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(read.query.timeout_seconds or None) as deadline:
                    self._deadlines.add(deadline)
                    try:
                        await self._serve(sink, read, deadline)
                    finally:
                        self._deadlines.discard(deadline)
        await sink.finish()

    async def _serve(self, sink: Sink, read: Read, deadline: asyncio.Timeout) -> None:
        exchange = sink.exchange
        decision: Decision | None = await self._decider.conclude(
            read, self._decider.decide(read, clock.now())
        )
        if isinstance(decision, Serve | Wait):
            self._ledger.count_hit(exchange, read, cache_status.hit_reason(decision.informer))
        if isinstance(decision, Wait):
            await sink.start(cache_status.hit(decision.informer, clock.now()))
            decision = await self._await_sync(read)

        if isinstance(decision, Serve):
            watch = CachedWatch(sink, read, decision.informer, self._frames[read.form or Form.FULL])
            await watch.run(self._registry.reflector_of(decision.informer).settler)
        elif isinstance(decision, Forward):
            if not sink.started and not self._closing and not deadline.expired():
                deadline.reschedule(None)  # The apiserver keeps this one's time.
            await self._forwarder.watch(sink, read, decision.reason)
        elif isinstance(decision, Reject):
            if not sink.started:
                self._ledger.count_other(
                    exchange, read, decision.reason, exists=decision.informer is not None
                )
            # The apiserver reports a start that is too old inside the stream, and some clients need that.
            if decision.status.code == 410:
                await sink.start([cache_status.rejected(decision.reason)])
            await sink.fail(decision.status, [cache_status.rejected(decision.reason)])

    async def _await_sync(self, read: Read) -> Decision | None:
        """None if its informer is removed meanwhile."""
        while True:
            decision = self._decider.decide(read, clock.now())
            if not isinstance(decision, Serve) and decision.reason in UNCOVERED:
                return None
            decision = await self._decider.conclude(read, decision)
            informer = decision.informer
            if isinstance(decision, Serve) or informer is None:
                return decision
            if decision.reason not in (Reason.NOT_SYNCED, Reason.MISSING, Reason.FORBIDDEN):
                return decision
            if informer.refused and informer.lasting_refusal:
                return Reject(decision.reason, informer.lasting_refusal)
            informer.watchers_awaiting_sync += 1
            try:
                # Another informer may come to cover this watch while this one stays as it is.
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(informer.changed(), _RECONSIDER_SECONDS)
            finally:
                informer.watchers_awaiting_sync -= 1
