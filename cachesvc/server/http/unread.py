"""What both HTTP and WebSocket connections do about a client that is not reading."""

import asyncio
from collections.abc import Callable

from cachesvc.memory import BUDGET
from cachesvc.server.http.holding import RESPONSES, Hold

# A client that takes nothing for this long would pin its snapshot for ever.
STALL_SECONDS = 120.0
_MEASURE_SECONDS = 1.0

# Cut to make room. Their buffers are freed only on the event loop's next round, which other writers await.
EVICTED: set["Outlet"] = set()


class Outlet(asyncio.Protocol):
    transport: asyncio.Transport
    loop: asyncio.AbstractEventLoop
    last_write = 0
    pins: Callable[[], int] | None = None
    on_lost: Callable[[], None] | None = None
    # These exist while the client is behind.
    _unread: Hold | None = None
    _resumed: asyncio.Event | None = None
    _stall: asyncio.TimerHandle | None = None
    _measuring: asyncio.TimerHandle | None = None

    def abort(self) -> None:
        self.transport.abort()

    async def cut(self) -> None:
        self.abort()
        # uvicorn logs an error for a response left open, unless it has seen the connection close.
        await asyncio.sleep(0.01)

    async def drain(self) -> None:
        if self._resumed:
            await self._resumed.wait()
        while EVICTED:
            await asyncio.sleep(0)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._resumed, self._unread = asyncio.Event(), Hold(RESPONSES, self._evict)
        self._stall = self.loop.call_later(STALL_SECONDS, self.transport.abort)
        self._measure(is_stalled=False)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._stop_waiting()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        self.pins = None
        if self.on_lost:
            self.on_lost()
        super().connection_lost(exc)

    def _measure(self, is_stalled: bool) -> None:
        if self._unread and self not in EVICTED:
            if BUDGET.limit:
                self._measuring = self.loop.call_later(_MEASURE_SECONDS, self._measure, True)
            # The transport keeps all of a write until its last byte has gone.
            buffered = max(self.transport.get_write_buffer_size(), self.last_write)
            self._unread.resize(buffered + (self.pins() if self.pins and is_stalled else 0))

    def _evict(self) -> bool:
        EVICTED.add(self)
        self.abort()
        # Not left to `connection_lost`: if that went to another protocol, every writer would wait for ever.
        self.loop.call_soon(EVICTED.discard, self)
        return True

    def _stop_waiting(self) -> None:
        for timer in (self._stall, self._measuring):
            if timer:
                timer.cancel()
        if self._unread and self._resumed:
            self._unread.resize(0)
            self._resumed.set()
        self._unread = self._resumed = self._stall = self._measuring = None
