"""What an informer holds once it has loaded: the objects, their history, and the lists being paged."""

from collections.abc import Callable

from cachesvc.informers.informer.position import Position
from cachesvc.informers.watch.broadcaster import Broadcaster
from cachesvc.kube import Scope, Selector
from cachesvc.store import Change, Gap, History, Store, StoredObject
from cachesvc.store.diff import difference
from cachesvc.store.snapshots import Snapshots


class RewoundError(Exception):
    """The cluster's history is no longer the one that the informer followed, as after an etcd restore."""


class Repair(Gap):
    """Clients from before it hold states that no event of the apiserver's would correct."""

    refreshes_bodies = True


class Replica:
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

    def replace(self, store: Store, version: int, now: float) -> None:
        """Swaps in a whole list, and gives subscribers the difference."""
        self._swap(store, version, now)
        self.position = Position.listed_at(version, now)

    def replace_behind_watch(self, store: Store, version: int, now: float) -> None:
        """Likewise, for a list that the watch may have overtaken. The history must reach `version`."""
        for item in self.history.since(self.history.position_after(version)):
            for change in item.changes if isinstance(item, Gap) else [item]:
                if change.new:
                    store.put(change.new)
                elif change.old:
                    store.remove(change.old.key)
        self._swap(store, max(version, self.position.version), now)
        self.position.advance(version)

    def repair(self, changes: list[Change], now: float) -> None:
        for change in changes:
            if change.new:
                self.store.put(change.new)
            elif change.old:
                self.store.remove(change.old.key)
        self.snapshots.note_change(change.old for change in changes if change.old)
        self.broadcaster.publish(Repair(self.position.version, self.position.version, changes), now)

    def _swap(self, store: Store, version: int, now: float) -> None:
        gap = Gap(self.position.version, version, difference(self.store.objects, store.objects))
        if gap.shows_rewind:
            raise RewoundError("a list shows changes at versions that the watch had already passed")
        before, self.store = self.store.objects, store
        self.snapshots.note_change(old for key, old in before.items() if store.objects.get(key) is not old)
        self.broadcaster.publish(gap, now)
