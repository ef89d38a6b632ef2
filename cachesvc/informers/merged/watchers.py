"""Subscriptions to a merged log, and the rule by which they resume. No I/O."""

from collections.abc import Callable, Iterable

from cachesvc import clock
from cachesvc.informers.merged.log import Mark, MergedLog
from cachesvc.informers.watch.broadcaster import Broadcaster
from cachesvc.informers.watch.subscription import Batch, Events, Link, Subscription
from cachesvc.kube import Scope, Selector
from cachesvc.store import Change, StoredObject
from cachesvc.store.diff import ADDED, DELETED, MODIFIED, WatchEvent, event_of


class MergedSubscription(Subscription):
    """It goes by position alone, and asks for a bookmark when its last event may be no place to resume."""

    def __init__(
        self, scope: Scope, link: Link, log: MergedLog, cursor: int, first: list[WatchEvent]
    ) -> None:
        super().__init__(scope, 0, link, cursor if cursor < log.end else None)
        self._log = log
        if first:
            self._backlog.append(iter(first))
            self.owes_bookmark = True

    def give_version(self) -> int:
        return self._log.give_version(clock.now())

    def drain(self) -> Events:
        self.owes_bookmark |= self._has_disorder_ahead()
        for event in super().drain():
            yield event
            self.owes_bookmark |= self._has_disorder_ahead()

    def peek(self, longest: int) -> Batch | None:
        return None if self.owes_bookmark or self._has_disorder_ahead() else super().peek(longest)

    def ask_for_bookmark(self) -> None:
        self.owes_bookmark = True
        self._notify()

    def _has_disorder_ahead(self) -> bool:
        return self.cursor is not None and self.cursor < self._log.disordered_until


class Watchers(Broadcaster):
    def __init__(self, scope: Scope, log: MergedLog, count_drop: Callable[[], None]) -> None:
        super().__init__(scope, log, count_drop)
        self.log = log

    def subscribe_after(self, scope: Scope, shown: Iterable[StoredObject]) -> Subscription:
        """For a client that is sent the current objects first, and may resume from the last one's version."""
        log, end = self.log, self.log.end
        for stored in shown:
            log.note_given(stored.version, end)
        return self._add(MergedSubscription(scope, self._link(scope), log, end, []))

    def resume(self, scope: Scope, version: int) -> Subscription | None:
        """None if it is not known what a client at this version has seen."""
        if (mark := self.log.mark_of(version)) is None:
            return None
        link = self._link(scope)
        first = self._latest_events(mark, link.selector)
        for event in first:
            # The client may be cut off here, and come back with this version.
            self.log.note_given(event.version, mark.last)
        return self._add(MergedSubscription(scope, link, self.log, mark.last, first))

    def ask_for_bookmarks(self) -> None:
        for each in list(self.subscriptions):
            if isinstance(each, MergedSubscription) and not each.owes_bookmark:
                each.ask_for_bookmark()

    def _latest_events(self, mark: Mark, selector: Selector) -> list[WatchEvent]:
        """The client may have seen any of these changes, so all but an object's last could take it back."""
        latest: dict[str, WatchEvent] = {}
        for change in map(self.log.at, range(*mark)):
            if isinstance(change, Change) and (event := event_of(change, selector)):
                earlier = latest.pop(event.object.key, event)
                if event.type != DELETED:
                    # With no old state, since a predicate cannot know which one the client has.
                    event = WatchEvent(
                        ADDED if earlier.type == ADDED else MODIFIED, None, event.new, event.version
                    )
                latest[event.object.key] = event
        return list(latest.values())
