"""Subscriptions to a merged log, and the rule by which they resume. No I/O."""

from collections import Counter
from collections.abc import Callable, Iterable

from cachesvc import clock
from cachesvc.informers.merged.log import Mark, MergedLog, Reader
from cachesvc.informers.watch.broadcaster import Broadcaster
from cachesvc.informers.watch.subscription import Batch, Events, Link, Subscription
from cachesvc.kube import Scope, Selector, Status
from cachesvc.store import Change, StoredObject
from cachesvc.store.diff import ADDED, DELETED, MODIFIED, WatchEvent, event_of


class MergedSubscription(Subscription):
    """It goes by position alone, and asks for a bookmark when its last event may be no place to resume."""

    def __init__(
        self, reader: Reader, link: Link, watchers: "Watchers", cursor: int, first: list[WatchEvent]
    ) -> None:
        super().__init__(reader.scope, 0, link, cursor if cursor < watchers.log.end else None)
        self.reader = reader
        self._watchers = watchers
        self._log = watchers.log
        if first:
            self._backlog.append(iter(first))
            self.owes_bookmark = True

    def give_version(self) -> int:
        return self._watchers.bookmark_for(self.reader)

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
        self._open: Counter[Reader] = Counter()

    def give_version(self, reader: Reader, now: float) -> int:
        """For a list, or a watch that begins with the current objects."""
        if (version := self.log.give_version(now)) == self.log.holders.version:
            self.log.holders.note_list(reader)
        return version

    def bookmark_for(self, reader: Reader) -> int:
        if (version := self.log.give_version(clock.now())) == self.log.holders.version:
            self.log.holders.note_bookmark(reader, self._open[reader])
        return version

    def subscribe_after(self, reader: Reader, shown: Iterable[StoredObject]) -> Subscription:
        """For a client that is sent the current objects first, and may resume from the last one's version."""
        log, end = self.log, self.log.end
        for stored in shown:
            log.note_given(stored.version, end)
        return self._subscribe(reader, end, [])

    def resume(self, reader: Reader, version: int) -> Subscription | None:
        """None if it is not known what a client at this version has seen."""
        log = self.log
        if (mark := log.mark_of(version)) is None:
            return None
        if version == log.holders.version and not log.holders.admit(reader, self._open[reader]):
            return None
        if (first := self._latest_events(mark, self._link(reader.scope).selector)) is None:
            log.forget(version)  # Or the client's next list could lead here again.
            return None
        for event in first:
            # The client may be cut off here, and come back with this version.
            log.note_given(event.version, mark.last)
        return self._subscribe(reader, mark.last, first)

    def forget_all(self, reason: Status, now: float) -> None:
        """Ends the open watches. No version given so far can be resumed from."""
        self.end_all(reason)
        self.evict(now, most=0)
        self.log.forget_all()

    def ask_for_bookmarks(self) -> None:
        for each in list(self.subscriptions):
            if isinstance(each, MergedSubscription) and not each.owes_bookmark:
                each.ask_for_bookmark()

    def _subscribe(self, reader: Reader, cursor: int, first: list[WatchEvent]) -> Subscription:
        self._open[reader] += 1
        return self._add(MergedSubscription(reader, self._link(reader.scope), self, cursor, first))

    def _remove(self, subscription: Subscription) -> None:
        assert isinstance(subscription, MergedSubscription)
        self._open[subscription.reader] -= 1
        if not self._open[subscription.reader]:
            del self._open[subscription.reader]
        super()._remove(subscription)

    def _latest_events(self, mark: Mark, selector: Selector) -> list[WatchEvent] | None:
        """The client may have seen any of these changes, so all but an object's last could take it back.

        None if an object was made again: the client needs a DELETED, unless it has the new one already.
        """
        latest: dict[str, WatchEvent] = {}
        for change in map(self.log.at, range(*mark)):
            if isinstance(change, Change) and (event := event_of(change, selector)):
                earlier = latest.pop(event.object.key, event)
                if earlier.object.uid != event.object.uid:
                    return None
                if event.type != DELETED:
                    # With no old state, since a predicate cannot know which one the client has.
                    event = WatchEvent(
                        ADDED if earlier.type == ADDED else MODIFIED, None, event.new, event.version
                    )
                latest[event.object.key] = event
        return list(latest.values())
