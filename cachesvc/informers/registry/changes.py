"""The one way to hear that an informer's state has changed, so that nothing needs to poll."""

import asyncio
import contextlib
from collections.abc import Callable

from cachesvc import clock
from cachesvc.kube import Resource, Scope

# A condition may look at thousands of informers, each of which changes. Looking takes this share of the time.
_SHARE_OF_TIME = 0.1

_Listener = Callable[[Scope], None]
# The informers of a resource that hold one namespace or, if that is empty, all.
Place = tuple[Resource, str]


class Changes:
    """A scope changes when it comes, goes or gets another informer, and when that informer's health, load,
    fields or settings do. Events are no such change: a subscription tells of those."""

    def __init__(self) -> None:
        # Those under None hear of every place.
        self._listeners: dict[Place | None, dict[_Listener, None]] = {}
        self._next = asyncio.Event()

    def listen(self, listener: _Listener, place: Place | None = None) -> None:
        """It is called in the middle of the change, so it must only mark work."""
        self._listeners.setdefault(place, {})[listener] = None

    def unlisten(self, listener: _Listener, place: Place | None = None) -> None:
        del self._listeners[place][listener]
        if not self._listeners[place]:
            del self._listeners[place]

    def announce(self, scope: Scope) -> None:
        places = [(scope.resource, scope.selector.namespace)]
        if not scope.selector.namespace:
            places = [each for each in self._listeners if each and each[0] == scope.resource]
        for listener in [each for place in (None, *places) for each in self._listeners.get(place, ())]:
            listener(scope)
        self.wake()

    def wake(self) -> None:
        """For a change that is no one scope's, as of the entries or their members."""
        self._next.set()
        self._next = asyncio.Event()

    async def wait(self, timeout: float | None = None) -> None:
        """Returns at the next change, or after `timeout`."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._next.wait()

    async def wait_in(self, place: Place) -> None:
        """Returns at the next change there."""
        changed = asyncio.Event()
        self.listen(note := lambda _: changed.set(), place)
        try:
            await changed.wait()
        finally:
            self.unlisten(note, place)

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> None:
        """Returns once `condition` holds, or after `timeout`."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while True:
                    began = clock.now()
                    if condition():
                        return
                    cost = clock.now() - began
                    await self.wait()
                    await asyncio.sleep(cost / _SHARE_OF_TIME)
