"""What a merged view holds: its objects, their log, its watchers and the lists being paged. No I/O."""

from cachesvc import clock
from cachesvc.informers.merged.log import MergedLog
from cachesvc.informers.merged.objects import MergedObjects
from cachesvc.informers.merged.watchers import Watchers
from cachesvc.kube import Scope, Selector, Status
from cachesvc.store import Change, Objects, StoredObject
from cachesvc.store.snapshots import Snapshots


class MergedContents:
    """It counts in the memory budget, but for its objects: those are its members', and count there."""

    def __init__(self, scope: Scope) -> None:
        self.objects = MergedObjects()
        self.snapshots = Snapshots()
        # None until it opens. Changes before then concern no client.
        self.watchers: Watchers | None = None
        self.dropped_watchers = 0
        self._scope = scope
        # Of dropped objects, which the log keeps alive until it begins at this position.
        self._orphaned_bytes = self._orphaned_until = 0

    @property
    def orphaned_bytes(self) -> int:
        return self._orphaned_bytes if self.watchers and self.watchers.log.start < self._orphaned_until else 0

    @property
    def bytes(self) -> int:
        log_bytes = self.watchers.log.bytes_with_marks if self.watchers else 0
        return log_bytes + self.snapshots.bytes + self.orphaned_bytes

    def give_way(self) -> None:
        self.snapshots.give_way()
        if self.watchers:
            self.watchers.evict(clock.now(), most=0 if self.orphaned_bytes else self.watchers.log.bytes // 2)

    def open(self, version: int) -> None:
        self.watchers = Watchers(self._scope, MergedLog(version), self._count_drop)

    def close(self, reason: Status) -> None:
        """Ends every watch and paged list, and forgets each version that it gave out."""
        if self.watchers:
            self.watchers.end_all(reason)
        self.watchers, self.snapshots, self._orphaned_until = None, Snapshots(), 0

    def select(self, selector: Selector) -> tuple[list[StoredObject], Selector]:
        return self.objects.select(selector.within(self._scope.selector))

    def put(self, new: StoredObject, now: float) -> None:
        old = self.objects.put(new)
        self._publish(Change(new.version, old, new), old, now)

    def remove(self, last: StoredObject, version: int, now: float) -> None:
        """`last` is the body for its DELETED event."""
        if old := self.objects.remove(last.key):
            self._publish(Change(version, last, None), old, now)

    def drop(self, objects: Objects) -> None:
        """With no event, since they still exist. No client may go on from here once they are back."""
        self.snapshots.note_change([old for key in objects if (old := self.objects.remove(key))])
        if log := self.watchers and self.watchers.log:
            logged = (each.new for each in log.since(log.start) if isinstance(each, Change) and each.new)
            size = sum(each.size for each in logged if objects.get(each.key) is each)
            if size:
                self._orphaned_bytes, self._orphaned_until = self.orphaned_bytes + size, log.end

    def sweep(self, now: float) -> None:
        self.snapshots.evict(now)
        if self.watchers:
            self.watchers.evict(now)

    def _publish(self, change: Change, retired: StoredObject | None, now: float) -> None:
        if watchers := self.watchers:
            self.snapshots.note_change((retired,) if retired else ())
            watchers.publish(change, now)
            if watchers.log.is_over_cap:
                watchers.evict(now)

    def _count_drop(self) -> None:
        self.dropped_watchers += 1
