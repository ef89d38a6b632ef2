"""One informer's place in the memory budget."""

import asyncio
from collections.abc import Callable

from cachesvc import clock
from cachesvc.informers.informer import Informer
from cachesvc.memory import BUDGET


class Footprint:
    """Its store, which gives way last and whole. Its history and snapshots give way by themselves."""

    def __init__(self, informer: Informer, on_oversized: Callable[[], None]) -> None:
        self._informer = informer
        self._on_oversized = on_oversized
        self._giving_way: asyncio.Handle | None = None
        self._buffers = (_History(informer), _Snapshots(informer))
        BUDGET.add_store(self)
        for each in self._buffers:
            BUDGET.add_buffer(each)

    @property
    def bytes(self) -> int:
        contents = self._informer.contents
        return (
            0 if self._giving_way else self._informer.draft_bytes + (contents.store.bytes if contents else 0)
        )

    @property
    def is_loading(self) -> bool:
        return self._informer.contents is None

    def give_way(self) -> None:
        # The informer's own task may be the caller, in the middle of an event.
        self._giving_way = self._giving_way or asyncio.get_running_loop().call_soon(self._free)

    def close(self) -> None:
        if self._giving_way:
            self._giving_way.cancel()
        for each in (self, *self._buffers):
            BUDGET.remove(each)

    def _free(self) -> None:
        self._giving_way = None
        self._on_oversized()


class _History:
    def __init__(self, informer: Informer) -> None:
        self._informer = informer

    @property
    def bytes(self) -> int:
        return self._informer.contents.history.bytes if self._informer.contents else 0

    def give_way(self) -> None:
        if self._informer.contents:
            self._informer.contents.broadcaster.evict(clock.now(), most=self.bytes // 2)


class _Snapshots:
    def __init__(self, informer: Informer) -> None:
        self._informer = informer

    @property
    def bytes(self) -> int:
        return self._informer.contents.snapshots.bytes if self._informer.contents else 0

    def give_way(self) -> None:
        if self._informer.contents:
            self._informer.contents.snapshots.give_way()
