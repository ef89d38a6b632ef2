"""Admits each watch, picks the cache or the apiserver for it, and ends it on time."""

import asyncio
import contextlib
from collections.abc import Callable
from weakref import WeakValueDictionary

from cachesvc import clock
from cachesvc.informers.answers import Answer, Forward, Pending, Reject, WatchAccepted, WatchHit
from cachesvc.informers.cache import Cache
from cachesvc.kube import Form, Read, Reason
from cachesvc.kube.status import try_again
from cachesvc.server import cache_status
from cachesvc.server.cached.fanout import Fanout, Frames
from cachesvc.server.cached.watch import CachedWatch
from cachesvc.server.http.messages import Reply
from cachesvc.server.http.request import ClientRequest
from cachesvc.server.http.sinks import Sink
from cachesvc.server.programs import Programs, program_of
from cachesvc.server.proxy.reads import Forwarder
from cachesvc.server.proxy.watch import ForwardedWatch
from cachesvc.server.stats import ReadStats, Watcher


class Watches:
    def __init__(self, cache: Cache, forwarder: Forwarder, stats: ReadStats, programs: Programs) -> None:
        self._cache = cache
        self._forwarder = forwarder
        self._stats = stats
        self._programs = programs
        self._frames = {form: Frames() for form in Form}
        self._fanouts: WeakValueDictionary[str, Fanout] = WeakValueDictionary()
        self._deadlines: set[asyncio.Timeout] = set()
        self._closing = False

    async def serve(self, request: ClientRequest, read: Read) -> Reply | None:
        if self._closing:
            return request.refusal(try_again(503, "cachesvc is shutting down"))
        if len(self._deadlines) >= (limit := self._cache.config.max_watchers):
            return request.refusal(try_again(429, f"{limit} watches are open; raise maxWatchers"))
        sink = _sink_for(request)
        watching = self._programs.watching(
            program_of(request.headers), read, lambda: bool(sink.refusal and sink.refusal.code in (400, 422))
        )
        # Events are written whole, so stopping at any await leaves a stream that can end cleanly.
        with watching, contextlib.suppress(TimeoutError):
            async with asyncio.timeout(read.query.timeout_seconds or None) as deadline:
                self._deadlines.add(deadline)
                self._stats.watchers[watcher := Watcher(request, read)] = None
                try:
                    await self._serve(sink, read, deadline, watcher)
                finally:
                    self._deadlines.discard(deadline)
                    del self._stats.watchers[watcher]
        return sink.finish()

    def end_all(self) -> None:
        self._closing = True
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(0)

    def _initial_state_pins(self, informer_id: str) -> Callable[[], int]:
        """Estimates the objects that only this watch keeps alive: each event since may have replaced one."""
        if (then := self._cache.informer(informer_id)) is None or not then.objects:
            return lambda: 0
        # Every watch would otherwise keep a whole record.
        objects, size, events, relists = then.objects, then.bytes, then.events, then.relists

        def pins() -> int:
            now = self._cache.informer(informer_id)
            if now is None or now.relists != relists:
                return size
            return size * min(objects, max(0, now.events - events)) // objects

        return pins

    async def _serve(self, sink: Sink, read: Read, deadline: asyncio.Timeout, watcher: Watcher) -> None:
        request, first = sink.request, self._cache.resolve(read, clock.now())
        answer: Answer | None = await first.answer() if isinstance(first, Pending) else first
        if isinstance(answer, WatchHit | WatchAccepted):
            self._stats.count_hit(request.arrived, read, answer.origin)
        if isinstance(answer, WatchAccepted):
            sink.start(cache_status.hit(answer.origin))
            answer = await answer.after_sync()

        match answer:
            case WatchHit(origin):
                if answer.initial:
                    request.connection.pins = self._initial_state_pins(origin.id)
                await self._from_cache(sink, read, answer, watcher)
            case Forward(reason):
                await self._forward(sink, read, reason, deadline, watcher)
            case Reject(reason, status):
                if not sink.started:
                    self._stats.count_other(request, read, reason, self._cache.has_informer_for(read.target))
                # The apiserver reports a start that is too old inside the stream, and some clients need that.
                if status.code == 410:
                    sink.start([cache_status.rejected(reason)])
                await sink.fail(status, cache_status.rejected(reason))

    async def _from_cache(self, sink: Sink, read: Read, hit: WatchHit, watcher: Watcher) -> None:
        fanout = self._fanouts.setdefault(hit.origin.id, Fanout())
        watch = CachedWatch(sink, read, hit, self._frames[read.form or Form.FULL], fanout)
        watcher.forwarded_for, watcher.position = None, watch.position
        await watch.run()

    async def _forward(
        self, sink: Sink, read: Read, reason: Reason, deadline: asyncio.Timeout, watcher: Watcher
    ) -> None:
        ends_at = deadline.when()
        if not sink.started:
            self._reschedule(deadline, None)  # The apiserver keeps the time while it serves the watch.
        watcher.forwarded_for = reason
        if hit := await ForwardedWatch(self._forwarder, self._cache, sink, read, watcher).run(reason):
            self._reschedule(deadline, ends_at)
            sink.request.connection.pins = None
            await self._from_cache(sink, read, hit, watcher)

    def _reschedule(self, deadline: asyncio.Timeout, when: float | None) -> None:
        if not self._closing and not deadline.expired():
            deadline.reschedule(when)


def _sink_for(request: ClientRequest) -> Sink:
    if not request.upgrade:
        return Sink(request)
    from cachesvc.server.http.websocket import WebSocketSink

    return WebSocketSink(request)
