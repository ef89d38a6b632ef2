"""Gives up a silent watch only when its turn to reconnect has come, since it most likely still works."""

import asyncio

from cachesvc import clock
from cachesvc.informers.informer import Informer
from cachesvc.informers.reflector.door import Door, Passage
from cachesvc.upstream.listwatch import EventStream


class Silence:
    """Makes `deadline` expire after `watchIdleTimeout`, with a place in `door` for the next watch."""

    __slots__ = ("_deadline", "_door", "_informer", "_stream", "_waiting", "passage")

    def __init__(
        self, informer: Informer, stream: EventStream, door: Door, deadline: asyncio.Timeout
    ) -> None:
        self.passage: Passage | None = None
        self._informer, self._stream, self._door, self._deadline = informer, stream, door, deadline
        self._waiting: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self._check()

    def stop(self) -> None:
        if self._waiting:
            self._waiting.cancel()

    def _remaining(self) -> float:
        return self._stream.heard_at + self._informer.settings.idle_timeout - clock.now()

    def _check(self) -> None:
        if (remaining := self._remaining()) > 0:
            self._waiting = asyncio.get_running_loop().call_later(remaining + 0.001, self._check)
        else:
            self._waiting = asyncio.create_task(self._await_turn())

    async def _await_turn(self) -> None:
        passage = await self._door.passage()
        if self._remaining() > 0:
            passage.leave()
            self._check()
        else:
            self.passage = passage
            self._deadline.reschedule(0)
