"""One subscriber's place in an informer's history."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct

from cachesvc.kube import Scope, Selector, Status
from cachesvc.store import Change, History, RelistDiff
from cachesvc.store.diff import WatchEvent, event_of, events_of

# None stands for a change that the selector skips, so that a reader can take turns in a long run of them.
Events = Iterator[WatchEvent | None]
_Sent = frozenset[tuple[str, int]]
# Stands for all the objects that changed at one version.
EVERY_KEY = ""


class Link(NamedTuple):
    """What ties a subscription to the informer that serves it now."""

    history: History
    # What is left of the subscriber's selector to check on that informer's objects.
    selector: Selector
    leave: Callable[["Subscription"], None]


class Batch(Struct):
    """Subscriptions whose batches are equal get the same events, which need rendering only once."""

    changes: list[Change | RelistDiff]
    selector: Selector

    def events(self) -> Events:
        return (event_of(each, self.selector) for each in self.changes if isinstance(each, Change))


class Subscription:
    """Yields the changes in `scope` after version `start`. It outlives relists, and its informer too."""

    def __init__(self, scope: Scope, start: int, link: Link, cursor: int | None) -> None:
        self.scope = scope
        self.start = start
        self.ended = self.dropped = False
        self.error: Status | None = None
        # Its last event may be no place to resume from. Whoever sends the bookmark clears this.
        self.owes_bookmark = False
        self._link = link
        # None while it has read everything that concerns it, so that other objects' events cost it nothing.
        self.cursor = cursor
        self._backlog: deque[Events] = deque()
        # The changes at `start` that an earlier informer or the apiserver gave it, by key and version.
        self._already_sent: _Sent = frozenset()
        self._listener: Callable[[], None] | None = None

    # For the subscriber.

    @property
    def caught_up(self) -> bool:
        return self.cursor is None and not self._backlog

    @property
    def version(self) -> int:
        """Where it stands, when it has caught up."""
        return max(self.start, self._link.history.version)

    def give_version(self) -> int:
        """The same, for a bookmark."""
        return self.version

    def leave_out(self, keys: Iterable[str]) -> None:
        """The subscriber already has these objects' changes at `start`."""
        self._already_sent = frozenset((key, self.start) for key in keys)

    def listen(self, listener: Callable[[], None]) -> None:
        """Called when there is news, or at the end. The informer waits for it, so it must only take note."""
        self._listener = listener

    def drain(self) -> Events:
        """All that is ready. The caller may await between items."""
        while not self.ended:
            if self._backlog:
                for event in self._backlog[0]:
                    yield event
                    if self.ended:
                        return
                self._backlog.popleft()
            elif self.cursor is None or self.cursor == self._link.history.end:
                self.cursor = None
                return
            else:
                item = self._link.history.at(self.cursor)
                self.cursor += 1
                if isinstance(item, RelistDiff):
                    self._backlog.append(self._replay([item], self._link.selector, self.start))
                else:
                    yield self._event_of(item, self._link.selector, self.start, self._already_sent)

    def peek(self, longest: int) -> Batch | None:
        """All that is unread, if that is a short run of plain changes. `skip` then marks it as read."""
        history, cursor = self._link.history, self.cursor
        if self.ended or self._backlog or cursor is None or not 0 < history.end - cursor <= longest:
            return None
        changes = history.since(cursor)
        # A relist raises the floor, so a run that starts above it holds no relist diff.
        is_plain = (first := changes[0].version) > self.start and first > history.floor
        return Batch(changes, self._link.selector) if is_plain else None

    def skip(self) -> None:
        self.cursor = None

    def end(self, error: Status | None = None) -> None:
        if not self.ended:
            self.ended, self.error = True, error
            self._link.leave(self)
            self._notify()
            self._listener = None

    def drop(self) -> None:
        """Ends it with events unread, because it has fallen behind or failed."""
        self.dropped = self.dropped or not self.ended
        self.end()

    # For the broadcaster.

    @property
    def selector(self) -> Selector:
        return self._link.selector

    @property
    def has_lost_its_place(self) -> bool:
        return self.cursor is not None and self.cursor < self._link.history.start

    def note_change_at(self, position: int) -> None:
        if self.cursor is None:
            self.cursor = position
            if self._listener:
                self._listener()

    def move(self, link: Link, diff: RelistDiff) -> None:
        """Goes on in another history, after all that it has yet to read in this one, and then `diff`."""
        unread = [] if self.cursor is None else self._link.history.since(self.cursor)
        self._backlog.append(self._replay(unread, self._link.selector, self.start, self._already_sent))
        if diff.changes or diff.version > diff.before:
            self._backlog.append(self._replay([diff], Selector(), self.start))
        self._link.leave(self)
        self.start, history = max(self.start, diff.version), self._link.history
        last = history.since(history.position_after(self.start - 1))
        sent = {(it.old.key, it.version) for it in last if isinstance(it, Change) and it.old}
        self._already_sent = frozenset(each for each in sent | self._already_sent if each[1] == self.start)
        self._link, self.cursor = link, link.history.position_after(self.start)
        self._notify()

    def _notify(self) -> None:
        if self._listener:
            self._listener()

    @staticmethod
    def _event_of(change: Change, selector: Selector, start: int, sent: _Sent) -> WatchEvent | None:
        if (
            sent
            and change.old
            and not sent.isdisjoint((key, change.version) for key in (change.old.key, EVERY_KEY))
        ):
            return None
        return event_of(change, selector) if change.may_be_new_to(start) else None

    def _replay(
        self, items: Iterable[Change | RelistDiff], selector: Selector, start: int, sent: _Sent = frozenset()
    ) -> Events:
        for item in items:
            if isinstance(item, Change):
                yield self._event_of(item, selector, start, sent)
            elif start <= item.before:
                yield from events_of(item, selector)
            else:
                # The difference is from a state that this subscriber has already left.
                self.end()
                return
