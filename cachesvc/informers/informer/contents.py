"""What an informer holds once it has loaded: the objects, their history, and the lists being paged."""

from collections.abc import Callable
from dataclasses import dataclass

from cachesvc.informers.fences.changed_bodies import SCHEMA_OVERLAP
from cachesvc.informers.watch.broadcaster import Broadcaster
from cachesvc.kube import Scope, Selector
from cachesvc.store import Change, History, RelistDiff, Store, StoredObject
from cachesvc.store.diff import difference
from cachesvc.store.snapshots import Snapshots


class RewoundError(Exception):
    """The cluster's history is no longer the one that the informer followed, as after an etcd restore."""


class Repair(RelistDiff):
    """Clients from before it hold states that no event of the apiserver's would correct."""

    refreshes_bodies = True


@dataclass(slots=True)
class Position:
    version: int
    # Every event up to here has arrived. After a deletion at 105 it is 104, since more may share 105.
    complete: int
    # `complete` as it was 5 to 10 s ago. A custom resource resumes from here, so that an edit of its
    # CRD since then gives 410 and a relist.
    trailing: int
    _next_trailing: int
    _trailed_at: float
    _expects_more_deletions: bool = False

    @classmethod
    def listed_at(cls, version: int, now: float) -> "Position":
        return cls(version, version, version, version, now)

    def has_reached(self, version: int) -> bool:
        return version <= (self.complete if self._expects_more_deletions else self.version)

    def trail(self, now: float) -> None:
        """Called now and then while a watch is open."""
        if now - self._trailed_at > SCHEMA_OVERLAP:
            self.trailing, self._next_trailing, self._trailed_at = self._next_trailing, self.complete, now

    def advance(self, version: int) -> None:
        self.version, self.complete = max(self.version, version), max(self.complete, version)

    def advance_by_deletion(self, version: int, expects_more: bool) -> None:
        self.version, self.complete = version, max(self.complete, version - 1)
        self._expects_more_deletions = expects_more


class Contents:
    """Anyone may read it. Only its informer changes it."""

    def __init__(
        self, scope: Scope, store: Store, position: Position, history: History, count_drop: Callable[[], None]
    ) -> None:
        self.store = store
        self.position = position
        self.history = history
        self.broadcaster = Broadcaster(scope, history, count_drop)
        self.snapshots = Snapshots()
        self._scope = scope

    def select(self, selector: Selector) -> tuple[list[StoredObject], Selector]:
        """The objects that could match, in list order, and what is left to check on each."""
        return self.store.select(selector.within(self._scope.selector))

    def matching(self, selector: Selector) -> dict[str, StoredObject]:
        candidates, remaining = self.select(selector)
        return {stored.key: stored for stored in candidates if remaining.matches(stored)}

    def apply(self, stored: StoredObject, deleted: bool, now: float) -> Change | None:
        """None for an event that it already has, as a resumed watch or a lagging apiserver repeats."""
        position, version, current = self.position, stored.version, self.store.objects.get(stored.key)
        repeated = current.version >= version if current else deleted
        shared = version == position.version
        if version < position.version or (repeated and shared):
            return None
        if deleted:
            old = self.store.remove(stored.key)
            stored.retire(None)
            orphaned = old.own_size if old and old.version > self.history.floor else 0
            change = Change(version, stored, None, shared, orphaned)
            # Events are the one resource whose objects expire, many at a time.
            expects_more = shared or self._scope.resource.plural == "events"
            position.advance_by_deletion(version, expects_more)
        else:
            old = self.store.put(stored)
            change = Change(version, old, stored, shared)
            position.advance(version)
        if old:
            old.retire(change.new)
        self.snapshots.note_change((old,) if old else ())
        self.broadcaster.publish(change, now)
        return change

    def apply_bookmark(self, version: int) -> None:
        # One at the version of a deletion may have come before others that share it.
        if version > self.position.version:
            self.position.advance(version)
            self.history.note_bookmark(version)

    def replace(self, store: Store, version: int, now: float, behind_watch: bool) -> None:
        """Swaps in a whole list, and gives subscribers the difference.

        An open watch may have overtaken the list. The history must then reach back to `version`.
        """
        if behind_watch:
            for item in self.history.since(self.history.position_after(version)):
                _apply_to(store, item.changes if isinstance(item, RelistDiff) else [item])
        before, reached = self.store.objects, self.position.version
        after = max(version, reached) if behind_watch else version
        diff = RelistDiff(reached, after, difference(before, store.objects))
        if diff.shows_rewind:
            raise RewoundError("a list shows changes at versions that the watch had already passed")
        self.store = store
        self.snapshots.note_change(old for key, old in before.items() if store.objects.get(key) is not old)
        self.broadcaster.publish(diff, now)
        if behind_watch:
            self.position.advance(version)
        else:
            self.position = Position.listed_at(version, now)

    def repair(self, changes: list[Change], now: float) -> None:
        _apply_to(self.store, changes)
        self.snapshots.note_change(change.old for change in changes if change.old)
        self.broadcaster.publish(Repair(self.position.version, self.position.version, changes), now)


def _apply_to(store: Store, changes: list[Change]) -> None:
    for change in changes:
        if change.new:
            store.put(change.new)
        elif change.old:
            store.remove(change.old.key)
