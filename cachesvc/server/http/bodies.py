"""Reads request bodies. Large ones take turns, so that a burst waits in its senders' sockets."""

import asyncio
import io
from collections.abc import Callable

from starlette.types import Receive

from cachesvc.kube.status import Status, try_again
from cachesvc.memory import BUDGET
from cachesvc.server.http.holding import BODIES, Hold

# A body up to this size has arrived before anyone could ask it to wait.
SMALL = 64 << 10
LARGE_AT_ONCE = 16 << 20
STALL_SECONDS = 30.0
WAIT_SECONDS = 30.0
# A write also holds its body encrypted, and then the response, which is the same object.
_COPIES = 3
# While others wait, a body must bring SMALL bytes in this many ticks. Ticks pause with the event loop.
_IDLE_TICKS = 10
_TICK_SECONDS = 0.1
_NO_ROOM = try_again(429, "cachesvc has no memory for this request's body now")


class TooLargeError(Exception):
    pass


class DisconnectedError(Exception):
    pass


class BodyRefusedError(Exception):
    """The listener answers with `status`, so callers of `read_body` need not catch it."""

    def __init__(self, status: Status) -> None:
        self.status = status


class _Body:
    def __init__(self, deadline: asyncio.Timeout) -> None:
        self.hold = Hold(BODIES, self._evict)
        self.size = self.idle_ticks = 0
        self.is_evicted = False
        # None once the body is whole.
        self.deadline: asyncio.Timeout | None = deadline

    def allow(self, seconds: float) -> None:
        if self.deadline and not self.deadline.expired() and not self.is_evicted:
            self.deadline.reschedule(asyncio.get_running_loop().time() + seconds)

    def resize(self, size: int) -> None:
        self.size = size
        if not self.is_evicted:
            self.hold.resize(size * _COPIES)

    def release(self, _: object = None) -> None:
        self.hold.resize(0)
        _TURNS.leave(self)

    def _evict(self) -> bool:
        # A whole body may have been sent on. And a newcomer waits, rather than push out one that is moving.
        if self.deadline is None or _TURNS.is_admitting:
            return False
        self.allow(0)
        self.is_evicted = True
        return True


class _Turns:
    def __init__(self) -> None:
        self.is_admitting = False
        self._admitted: set[_Body] = set()
        self._waiting: dict[_Body, tuple[int, asyncio.Future[None]]] = {}
        self._timer: asyncio.TimerHandle | None = None

    async def enter(self, body: _Body, size: int) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._waiting[body] = (size, turn)
        self._admit()
        body.allow(WAIT_SECONDS)
        await turn
        body.allow(STALL_SECONDS)

    def is_waiting(self, body: _Body) -> bool:
        return body in self._waiting

    def leave(self, body: _Body) -> None:
        self._waiting.pop(body, None)
        self._admitted.discard(body)
        if self._waiting or self._timer:
            self._admit()

    def fits(self, body: _Body, size: int) -> bool:
        """Takes the memory if so."""
        self.is_admitting = True
        try:
            growth = size * _COPIES - body.hold.bytes
            if fits := growth <= 0 or BODIES.make_room(growth):
                body.resize(size)
            return fits
        finally:
            self.is_admitting = False

    def _admit(self) -> None:
        most = min(LARGE_AT_ONCE, BUDGET.limit // 32) if BUDGET.limit else LARGE_AT_ONCE
        # The smallest first, so that an ordinary write does not wait behind a crowd of stalled uploads.
        for body, (size, turn) in sorted(self._waiting.items(), key=lambda each: each[1][0]):
            if turn.done():
                continue
            if self._admitted and size + sum(each.size for each in self._admitted) > most:
                break
            if self.fits(body, size):
                del self._waiting[body]
                self._admitted.add(body)
                turn.set_result(None)
            elif BODIES.bytes > body.hold.bytes:  # Another's request will end.
                break
            else:
                turn.set_exception(BodyRefusedError(_NO_ROOM))
        if self._waiting and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)
        elif self._timer and not self._waiting:
            self._timer.cancel()
            self._timer = None

    def _tick(self) -> None:
        self._timer = None
        for body in self._admitted:
            body.idle_ticks += 1
            if body.idle_ticks > _IDLE_TICKS:
                body.hold.give_way()
        self._admit()


_TURNS = _Turns()


async def read_body(receive: Receive, declared_length: str | bytes | None, limit: int) -> bytes:
    """The body counts as held until the calling task ends. One that declares itself too large is not read."""
    declared = int(declared_length or 0)
    if declared > limit:
        raise TooLargeError
    if declared_length and not declared:
        return b""
    deadline, task = asyncio.timeout(STALL_SECONDS), asyncio.current_task()
    body, content = _Body(deadline), b""
    try:
        async with deadline:
            content = await _read(receive, body, declared, limit)
    except TimeoutError:
        if body.is_evicted or _TURNS.is_waiting(body):
            raise BodyRefusedError(_NO_ROOM) from None
        raise BodyRefusedError(Status(408, f"the request's body stalled for {STALL_SECONDS:g} s")) from None
    finally:
        body.deadline = None
        _when_done(task if content else None, body.release)
    return content


async def _read(receive: Receive, body: _Body, declared: int, limit: int) -> bytes:
    content, has_turn = io.BytesIO(), False
    while True:
        expected = declared or content.tell()
        if not has_turn and (expected > SMALL or not _TURNS.fits(body, expected)):
            await _TURNS.enter(body, declared or limit)
            has_turn = True
        message = await receive()
        if message["type"] != "http.request":
            raise DisconnectedError
        before, is_whole = content.tell(), not message.get("more_body")
        size = before + content.write(message.pop("body", b""))
        if size > limit:
            raise TooLargeError
        if body.is_evicted or (is_whole and not _TURNS.fits(body, size)):
            raise BodyRefusedError(_NO_ROOM)
        if is_whole:
            return content.getvalue()
        body.allow(STALL_SECONDS)
        if size // SMALL > before // SMALL:
            body.idle_ticks = 0


def _when_done(task: asyncio.Task[object] | None, callback: Callable[[object], None]) -> None:
    if task:
        task.add_done_callback(callback)
    else:
        callback(None)
