"""The one way to hear that an informer's state has changed, so that nothing needs to poll."""

import asyncio
from collections.abc import Callable

from cachesvc.kube import Scope

Listener = Callable[[Scope], None]


class Changes:
    """A scope changes when it comes, goes or gets another informer, and when that informer's health, load,
    fields or settings do. Events are no such change: a subscription tells of those."""

    def __init__(self) -> None:
        self._listeners: dict[Listener, None] = {}
        self._waiters: set[asyncio.Future[None]] = set()

    def listen(self, listener: Listener) -> None:
        """It is called in the middle of the change, so it must only mark work."""
        self._listeners[listener] = None

    def unlisten(self, listener: Listener) -> None:
        self._listeners.pop(listener, None)

    def announce(self, scope: Scope) -> None:
        for listener in list(self._listeners):
            listener(scope)
        self.wake()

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
