"""Lists that clients are paging through."""

import itertools
import secrets
from dataclasses import dataclass

from cachesvc.kube.scope import Selector
from cachesvc.store.stored import StoredObject

TOKEN_PREFIX = "cachesvc."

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
    id: str = ""

    @property
    def size(self) -> int:
        return 8 * len(self.objects) + 2000


class Snapshots:
    def __init__(self) -> None:
        # Counts up with each object that the store lets go of.
        self.retired_bytes = 0
        self._bytes = 0
        self._kept: dict[str, tuple[Snapshot, float]] = {}

    def __len__(self) -> int:
        return len(self._kept)

    def token_for(self, snapshot: Snapshot, offset: int, now: float) -> str:
        if not snapshot.id:
            snapshot.id = secrets.token_hex(12)
            self._kept[snapshot.id] = (snapshot, now)
            self._bytes += snapshot.size
            self.evict(now)
        return f"{TOKEN_PREFIX}{snapshot.id}.{offset}"

    def reuse(self, selector: Selector, version: int, now: float) -> Snapshot | None:
        """Clients that poll with `limit=1` would otherwise push out the lists that others are paging."""
        newest_first = (each for each, _ in reversed(self._kept.values()))
        current = itertools.takewhile(
            lambda each: each.version == version, itertools.islice(newest_first, _REUSABLE)
        )
        snapshot = next((each for each in current if each.selector == selector), None)
        if snapshot:
            del self._kept[snapshot.id]
            self._kept[snapshot.id] = (snapshot, now)
        return snapshot

    def resume(self, token: str) -> tuple[Snapshot, int] | None:
        snapshot_id, _, offset = token.removeprefix(TOKEN_PREFIX).partition(".")
        kept = self._kept.get(snapshot_id)
        if kept and offset.isascii() and offset.isdigit() and len(offset) < 10:
            return (kept[0], int(offset)) if int(offset) < len(kept[0].objects) else None
        return None

    def evict(self, now: float) -> None:
        while self._kept:
            oldest, taken = next(iter(self._kept.values()))
            pinned = self.retired_bytes - oldest.retired_before
            if now - taken <= _KEEP_SECONDS and max(self._bytes, pinned) <= MAX_BYTES:
                return
            del self._kept[oldest.id]
            self._bytes -= oldest.size
