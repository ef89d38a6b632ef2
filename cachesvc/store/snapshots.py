"""Lists that clients are paging through."""

import itertools
import secrets
from dataclasses import dataclass

from cachesvc.kube import Selector
from cachesvc.kube.paging import PageToken
from cachesvc.store.stored import StoredObject

# As long as the apiserver's own tokens last.
_KEEP_SECONDS = 300.0
# Once for the lists' pointers, and once for replaced objects that only snapshots keep alive.
MAX_BYTES = 32 << 20
_REUSABLE = 16


@dataclass(slots=True)
class Snapshot:
    """All that `selector` matched at `version`, in list order."""

    selector: Selector
    version: int
    objects: list[StoredObject]
    # The store's `retired_bytes` when it was taken.
    retired_before: int
    # Likewise its count of `changes`.
    changes_before: int = 0
    id: str = ""

    @property
    def size(self) -> int:
        return 8 * len(self.objects) + 2000


class Snapshots:
    def __init__(self) -> None:
        # Counts up with each object that the store lets go of.
        self.retired_bytes = 0
        self.changes = 0
        self._bytes = 0
        self._kept: dict[str, tuple[Snapshot, float]] = {}

    def __len__(self) -> int:
        return len(self._kept)

    def take(self, selector: Selector, version: int, objects: list[StoredObject]) -> Snapshot:
        """It is kept only once `token_for` has named it."""
        return Snapshot(selector, version, objects, self.retired_bytes, self.changes)

    def token_for(self, snapshot: Snapshot, offset: int, now: float) -> str:
        if not snapshot.id:
            snapshot.id = secrets.token_hex(12)
            self._kept[snapshot.id] = (snapshot, now)
            self._bytes += snapshot.size
            self.evict(now)
        return str(PageToken(snapshot.id, offset, snapshot.objects[offset - 1].key))

    def note_change(self, retired_bytes: int) -> None:
        """The store has changed, though its version may not have."""
        self.retired_bytes += retired_bytes
        self.changes += 1

    def reuse(self, selector: Selector, version: int, now: float) -> Snapshot | None:
        """Clients that poll with `limit=1` would otherwise push out the lists that others are paging."""
        newest_first = (each for each, _ in reversed(self._kept.values()))
        current = itertools.takewhile(
            lambda each: (each.version, each.changes_before) == (version, self.changes),
            itertools.islice(newest_first, _REUSABLE),
        )
        snapshot = next((each for each in current if each.selector == selector), None)
        if snapshot:
            del self._kept[snapshot.id]
            self._kept[snapshot.id] = (snapshot, now)
        return snapshot

    def resume(self, token: PageToken) -> tuple[Snapshot, int] | None:
        kept = self._kept.get(token.snapshot_id)
        return (kept[0], token.offset) if kept and token.offset < len(kept[0].objects) else None

    def evict(self, now: float) -> None:
        while self._kept:
            oldest, taken = next(iter(self._kept.values()))
            pinned = self.retired_bytes - oldest.retired_before
            if now - taken <= _KEEP_SECONDS and max(self._bytes, pinned) <= MAX_BYTES:
                return
            del self._kept[oldest.id]
            self._bytes -= oldest.size
