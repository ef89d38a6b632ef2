"""The one way to hear that an informer's state has changed, so that nothing needs to poll."""

import asyncio
import contextlib
import itertools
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
        self._listeners: dict[_Listener, None] = {}
        self._by_place: dict[Resource, dict[str, dict[_Listener, None]]] = {}
        self._waiters: set[asyncio.Future[None]] = set()

    def listen(self, listener: _Listener, place: Place | None = None) -> None:
        """It is called in the middle of the change, so it must only mark work."""
        audience = (
            self._by_place.setdefault(place[0], {}).setdefault(place[1], {}) if place else self._listeners
        )
        audience[listener] = None

    def unlisten(self, listener: _Listener, place: Place | None = None) -> None:
        if place is None:
            self._listeners.pop(listener, None)
            return
        by_namespace = self._by_place[place[0]]
        del by_namespace[place[1]][listener]
        if not by_namespace[place[1]]:
            del by_namespace[place[1]]
        if not by_namespace:
            del self._by_place[place[0]]

    def announce(self, scope: Scope) -> None:
        by_namespace, namespace = self._by_place.get(scope.resource, {}), scope.selector.namespace
        audiences = [by_namespace.get(namespace, {})] if namespace else by_namespace.values()
        for listener in list(itertools.chain(self._listeners, *audiences)):
            listener(scope)
        self.wake()

    async def wait_in(self, place: Place) -> None:
        """Returns at the next change there."""
        changed = asyncio.Event()

        def note(_: Scope) -> None:
            changed.set()

        self.listen(note, place)
        try:
            await changed.wait()
        finally:
            self.unlisten(note, place)

    def wake(self) -> None:
        """For a change that is no one scope's, as of the entries or their members."""
        waiters, self._waiters = self._waiters, set()
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def wait(self, timeout: float | None = None) -> None:
        """Returns at the next change, or after `timeout`."""
        self._waiters.add(waiter := asyncio.get_running_loop().create_future())
        try:
            await asyncio.wait([waiter], timeout=timeout)
        finally:
            self._waiters.discard(waiter)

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
