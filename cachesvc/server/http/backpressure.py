"""Writing to clients: many writes in a row, and what is done about a client that is not reading."""

import asyncio
from collections import deque
from collections.abc import Callable

from cachesvc.memory import BUDGET
from cachesvc.server.http.access_log import ACCESS_LOG
from cachesvc.server.http.holding import RESPONSES, Hold
from cachesvc.server.http.messages import Pieces

# A client that takes nothing for this long would pin its snapshot for ever.
STALL_SECONDS = 120.0
_MEASURE_SECONDS = 1.0
# The memory budget learns of a write only once it is made. Shared bytes count each time: TLS copies them.
_LARGEST_BATCH = 512 << 10
# From this size, joining a response costs more than writing its pieces.
_LARGE_WRITE = 32 << 10

# Cut to make room. Their buffers are freed only on the event loop's next round, which other writers await.
EVICTED: set["Backpressure"] = set()


class WriteBatch:
    """Whoever adds to it must call `send` before it returns to the event loop.

    A system call leaves the CPU's caches cold, so making many writes in a row is about a quarter
    cheaper than alternating between them and Python.
    """

    def __init__(self) -> None:
        self._writes: deque[tuple[asyncio.Transport, Pieces]] = deque()
        self._bytes = 0
        self._shared: tuple[bytes, object, Pieces] = (b"", None, ())

    def add(self, transport: asyncio.Transport, pieces: Pieces, size: int) -> None:
        self._writes.append((transport, pieces if size > _LARGE_WRITE else (b"".join(pieces),)))
        self._bytes += size
        if self._bytes > _LARGEST_BATCH:
            self.send()

    def add_shared(self, transport: asyncio.Transport, data: bytes, frame: Callable[[bytes], bytes]) -> None:
        """Those who are given the same data in a row, in the same frame, share one copy."""
        if data is not self._shared[0] or frame is not self._shared[1]:
            self._shared = (data, frame, (frame(data),))
        self.add(transport, self._shared[2], len(data))

    def send(self) -> None:
        if ACCESS_LOG.unwritten:
            ACCESS_LOG.flush()
        # A write may have the budget refuse another client, who is then sent what came before that.
        self._bytes = 0
        while self._writes:
            transport, pieces = self._writes.popleft()
            if not transport.is_closing():
                transport.writelines(pieces)


WRITES = WriteBatch()


class Backpressure(asyncio.Protocol):
    """Counts what a client has not taken against the memory budget, and cuts one that takes nothing."""

    transport: asyncio.Transport
    loop: asyncio.AbstractEventLoop

    def __init__(self) -> None:
        # The transport keeps all of a write until its last byte has gone.
        self.last_write = 0
        # What else the response under way keeps alive.
        self.pins: Callable[[], int] | None = None
        # These exist while the client is behind.
        self._unread: Hold | None = None
        self._resumed: asyncio.Event | None = None
        self._stall: asyncio.TimerHandle | None = None
        self._measuring: asyncio.TimerHandle | None = None

    def has_room(self) -> bool:
        """For more of a response, both in this connection and in the memory budget."""
        return not (EVICTED or self._resumed or self.transport.is_closing())

    async def drain(self) -> None:
        """Waits until the client has taken what was written. Make the next piece only then."""
        if self._resumed:
            await self._resumed.wait()
        while EVICTED:
            await asyncio.sleep(0)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.transport, self.loop = transport, asyncio.get_running_loop()
        # Otherwise the few unsent bytes of a large write would keep all of it alive, uncounted.
        transport.set_write_buffer_limits(0)

    def pause_writing(self) -> None:
        self._resumed, self._unread = asyncio.Event(), Hold(RESPONSES, self._evict)
        self._stall = self.loop.call_later(STALL_SECONDS, self.transport.abort)
        self._measure(is_stalled=False)

    def resume_writing(self) -> None:
        self._stop_waiting()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        self.pins = None
        EVICTED.discard(self)

    def _measure(self, is_stalled: bool) -> None:
        if self._unread and self not in EVICTED:
            if BUDGET.limit:
                self._measuring = self.loop.call_later(_MEASURE_SECONDS, self._measure, True)
            buffered = max(self.transport.get_write_buffer_size(), self.last_write)
            self._unread.resize(buffered + (self.pins() if self.pins and is_stalled else 0))

    def _evict(self) -> bool:
        EVICTED.add(self)
        self.transport.abort()
        return True

    def _stop_waiting(self) -> None:
        for timer in (self._stall, self._measuring):
            if timer:
                timer.cancel()
        if self._unread and self._resumed:
            self._unread.resize(0)
            self._resumed.set()
        self._unread = self._resumed = self._stall = self._measuring = None
