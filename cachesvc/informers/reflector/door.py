"""Lets a few informers connect at a time. Thousands at once would all time out, and all try again."""

import asyncio

WIDTH = 16
# After this long one counts as inside, so that those who hang do not keep the others out.
PATIENCE = 1.0


class Passage:
    """A place in the door, until `leave` or the end of a `with`. It is small, as it lasts with a watch."""

    __slots__ = ("_places", "_timer")

    def __init__(self, places: asyncio.Semaphore) -> None:
        self._places = places
        self._timer: asyncio.TimerHandle | None = asyncio.get_running_loop().call_later(PATIENCE, self.leave)

    def leave(self) -> None:
        if timer := self._timer:
            self._timer = None
            timer.cancel()
            self._places.release()

    def __enter__(self) -> "Passage":
        return self

    def __exit__(self, *_: object) -> None:
        self.leave()


class Door:
    def __init__(self, width: int = WIDTH) -> None:
        self._places = asyncio.Semaphore(width)

    async def passage(self) -> Passage:
        await self._places.acquire()
        return Passage(self._places)
