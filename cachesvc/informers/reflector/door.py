"""Lets a few informers connect at a time. Thousands at once would all time out, and all try again."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

WIDTH = 16
# After this long one counts as inside, so that those who hang do not keep the others out.
PATIENCE = 1.0


class Door:
    def __init__(self) -> None:
        self._places = asyncio.Semaphore(WIDTH)

    @contextlib.asynccontextmanager
    async def passage(self) -> AsyncIterator[None]:
        await self._places.acquire()
        with contextlib.ExitStack() as place:
            place.callback(self._places.release)
            place.callback(asyncio.get_running_loop().call_later(PATIENCE, place.close).cancel)
            yield
