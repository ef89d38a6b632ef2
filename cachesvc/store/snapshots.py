"""Lists that clients are paging through."""

import secrets
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter

from cachesvc.kube import Selector
from cachesvc.kube.query import PageToken
from cachesvc.store.stored import StoredObject

# As long as the apiserver's own tokens last.
_KEEP_SECONDS = 300.0
# Once for the lists' pointers, and once for replaced objects that only snapshots keep alive.
MAX_BYTES = 32 << 20
# With more selectors than this, finding who holds a replaced object would slow every event.
MOST_SEARCHED = 200

_KEY = attrgetter("key")


@dataclass(slots=True, eq=False)
class Snapshot:
    """All that `selector` matched at `version`, in list order."""

    selector: Selector
    version: int
    objects: list[StoredObject]
    # The store's count of changes when it was taken.
    changes_before: int = 0
    id: str = ""
    # Replaced objects that no later snapshot of its selector holds.
    pinned: list[StoredObject] = field(default_factory=list)
    pinned_bytes: int = 0

    @property
    def size(self) -> int:
        return 8 * len(self.objects) + 2000

    def holds(self, stored: StoredObject) -> bool:
        if stored.version > self.version:
            return False
        place = bisect_left(self.objects, stored.key, key=_KEY)
        return place < len(self.objects) and self.objects[place] is stored


class Snapshots:
    def __init__(self) -> None:
        self._changes = 0
        self._list_bytes = self._pinned_bytes = 0
        # Both are in the order of expiry.
        self._kept: dict[str, tuple[Snapshot, float]] = {}
        self._by_selector: dict[Selector, deque[Snapshot]] = {}
        self._pins: Counter[StoredObject] = Counter()

    def __len__(self) -> int:
        return len(self._kept)

    @property
    def bytes(self) -> int:
        return self._list_bytes + self._pinned_bytes

    def take(self, selector: Selector, version: int, objects: list[StoredObject]) -> Snapshot:
        """It is kept only once `token_for` has named it."""
        return Snapshot(selector, version, objects, self._changes)

    def token_for(self, snapshot: Snapshot, offset: int, now: float) -> str:
        if not snapshot.id:
            snapshot.id = secrets.token_hex(12)
            self._kept[snapshot.id] = (snapshot, now)
            self._by_selector.setdefault(snapshot.selector, deque()).append(snapshot)
            self._list_bytes += snapshot.size
            self.evict(now)
        return str(PageToken(snapshot.id, offset, snapshot.objects[offset - 1].key))

    def note_change(self, retired: Iterable[StoredObject]) -> None:
        """The store has changed, though its version may not have, and has let go of these objects."""
        self._changes += 1
        if not self._kept:
            return
        for stored in retired:
            for snapshot in self._last_holders(stored):
                snapshot.pinned.append(stored)
                snapshot.pinned_bytes += stored.size
                self._pinned_bytes += 0 if stored in self._pins else stored.size
                self._pins[stored] += 1
        while self._pinned_bytes > MAX_BYTES:
            self._drop_costliest()

    def reuse(self, selector: Selector, version: int, now: float) -> Snapshot | None:
        """Clients that poll with `limit=1` would otherwise push out the lists that others are paging."""
        series = self._by_selector.get(selector)
        if not series or (series[-1].version, series[-1].changes_before) != (version, self._changes):
            return None
        snapshot = series[-1]
        del self._kept[snapshot.id]
        self._kept[snapshot.id] = (snapshot, now)
        return snapshot

    def resume(self, token: PageToken) -> tuple[Snapshot, int] | None:
        kept = self._kept.get(token.snapshot_id)
        return (kept[0], token.offset) if kept and token.offset < len(kept[0].objects) else None

    def evict(self, now: float) -> None:
        while self._kept:
            oldest, taken = next(iter(self._kept.values()))
            if now - taken <= _KEEP_SECONDS and self._list_bytes <= MAX_BYTES:
                return
            self._drop_oldest_of(oldest.selector)

    def give_way(self) -> None:
        """Frees at least half of `bytes`."""
        most = self.bytes // 2
        while self.bytes > most:
            self._drop_costliest()

    def _last_holders(self, stored: StoredObject) -> list[Snapshot]:
        if len(self._by_selector) > MOST_SEARCHED:
            return [next(reversed(self._kept.values()))[0]]
        # The object was current until now, so an older snapshot holds it only if the newest does.
        return [series[-1] for series in self._by_selector.values() if series[-1].holds(stored)]

    def _drop_costliest(self) -> None:
        """Ends the lists of one selector, oldest first, up to one whose end frees what they pin."""
        if len(self._by_selector) > MOST_SEARCHED or self._pinned_bytes < self._list_bytes:
            self._drop_oldest_of(next(iter(self._kept.values()))[0].selector)
            return
        costliest = max((each for each, _ in self._kept.values()), key=lambda each: each.pinned_bytes)
        while costliest.id in self._kept:
            self._drop_oldest_of(costliest.selector)

    def _drop_oldest_of(self, selector: Selector) -> None:
        series = self._by_selector[selector]
        snapshot = series.popleft()
        if not series:
            del self._by_selector[selector]
        del self._kept[snapshot.id]
        self._list_bytes -= snapshot.size
        for stored in snapshot.pinned:
            self._pins[stored] -= 1
            if not self._pins[stored]:
                del self._pins[stored]
                self._pinned_bytes -= stored.size
        if not self._pins:
            self._pinned_bytes = 0  # A store that shares an object may have repacked it meanwhile.
