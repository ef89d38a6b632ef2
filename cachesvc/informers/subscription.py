"""One watcher's cursor into an informer's history."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from cachesvc.kube.request import Read
from cachesvc.kube.status import Status
from cachesvc.store.diff import Delivery, View
from cachesvc.store.history import Change, Gap, History


class Subscription:
    def __init__(self, read: Read, start: int, on_drop: Callable[[], None]) -> None:
        self.read = read
        # The watcher already has everything up to this version.
        self.start = start
        self.on_drop = on_drop
        self.history = History()
        self.view = View(read.selector)
        # None while it has read everything that concerns it, so that other objects' events cost it nothing.
        self.cursor: int | None = None
        self.ended = self.bookmark_due = False
        self.error: Status | None = None
        self.leave: Callable[[Subscription], None] = lambda _: None
        # While its owner only waits, this may send what is new without waking it. True if it did.
        self.push: Callable[[], bool] | None = None
        self._backlog: deque[Iterator[Delivery | None]] = deque()
        self._wakeup = asyncio.Event()

    @property
    def caught_up(self) -> bool:
        return self.cursor is None and not self._backlog

    @property
    def version(self) -> int:
        """Where it stands, when it has caught up."""
        return max(self.start, self.history.version)

    def drain(self) -> Iterator[Delivery | None]:
        """All that is ready, with None for each entry skipped. The caller may await between items."""
        while not self.ended:
            if self._backlog:
                for delivery in self._backlog[0]:
                    yield delivery
                    if self.ended:
                        return
                self._backlog.popleft()
            elif self.cursor is None or self.cursor == self.history.end:
                self.cursor = None
                return
            else:
                entry = self.history.at(self.cursor)
                self.cursor += 1
                if isinstance(entry, Change):
                    yield self.view.of_change(entry) if entry.may_be_new_to(self.start) else None
                else:
                    self.queue([entry], self.view)

    def unread_run(self, longest: int) -> list[Change | Gap] | None:
        """All that is unread, if it is a short run of the history with nothing to skip or to send first."""
        if (
            self.ended
            or self._backlog
            or self.cursor is None
            or not 0 < self.history.end - self.cursor <= longest
        ):
            return None
        run = self.history.since(self.cursor)
        return run if run[0].may_be_new_to(self.start) else None

    def queue(self, entries: Iterable[Change | Gap], view: View) -> None:
        """Puts entries ahead of all that its cursor has yet to read."""
        self._backlog.append(self._replay(entries, view, self.start))

    def unread(self) -> list[Change | Gap]:
        return [] if self.cursor is None else self.history.since(self.cursor)

    async def wait(self) -> None:
        await self._wakeup.wait()
        self._wakeup.clear()

    def wake(self) -> None:
        self._wakeup.set()

    def end(self, error: Status | None = None) -> None:
        if not self.ended:
            self.ended, self.error = True, error
            self.leave(self)
            self.wake()

    def _replay(self, entries: Iterable[Change | Gap], view: View, start: int) -> Iterator[Delivery | None]:
        for entry in entries:
            if isinstance(entry, Change):
                yield view.of_change(entry) if entry.may_be_new_to(start) else None
            elif start <= entry.before:
                yield from view.of_gap(entry)
                # A refreshed body has an old version, from which the client must not resume.
                self.bookmark_due = self.bookmark_due or entry.refreshes_bodies
            else:
                # The difference is from a state that this watcher has already left.
                self.end()
                return
