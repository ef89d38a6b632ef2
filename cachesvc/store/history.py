"""The recent changes of one informer, which all its watchers read."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property

from cachesvc.store.stored import StoredObject

# Longer than a minute, so that a client that holds the last bookmark can always resume.
KEEP_SECONDS = 75.0
MAX_BYTES = 64 << 20
# This much is kept whatever its age: it lets clients of a quiet resource resume after a long pause.
_ALWAYS_KEPT_BYTES = 256 << 10
# A change and its place in the log.
_CHANGE_BYTES = 200


@dataclass(slots=True, eq=False)
class Change:
    version: int
    old: StoredObject | None
    new: StoredObject | None
    # The change before it had this version too: etcd deletes keys that expire together in one step.
    shares_version: bool = False
    # For a deletion: what the object's last version costs, if an earlier change still holds that.
    orphaned_bytes: int = 0

    @property
    def is_refresh(self) -> bool:
        """The apiserver shows the same version with another body, as after a CRD gains a default."""
        return self.old is not None and self.new is not None and self.old.version == self.new.version

    def may_be_new_to(self, version: int) -> bool:
        """For a client at `version`, which has seen that version's first change but maybe no more."""
        return self.version > version or (self.version == version and self.shares_version)

    @property
    def kept_bytes(self) -> int:
        """What only the history keeps alive. `new` is in the store, or is a later change's `old`."""
        old, new = self.old, self.new
        retired = 0 if old is None else old.size_beside(new) if new else old.size
        return _CHANGE_BYTES + retired + self.orphaned_bytes


@dataclass(eq=False)
class RelistDiff:
    """All that differs between two states, where the events between them are not known."""

    before: int
    version: int
    changes: list[Change]

    @property
    def shows_rewind(self) -> bool:
        """In one history, whatever changed after `before` has a later version."""
        return self.version < self.before or any(
            change.new and change.version <= self.before and not change.is_refresh for change in self.changes
        )

    @cached_property
    def refreshes_bodies(self) -> bool:
        return any(change.is_refresh for change in self.changes)

    def may_be_new_to(self, version: int) -> bool:
        """If the version did not move, a client that holds it may have listed before or after the diff."""
        return self.version > version or self.version == self.before == version


class History:
    """A bounded log. A position counts items from the first ever appended, so eviction moves none."""

    def __init__(self, version: int, refreshed_at: int = 0) -> None:
        self.start = 0
        # A watch may resume from this version or any later one.
        self.floor = version
        # It is complete up to here, which a bookmark can move past the last item.
        self.version = version
        # A client from before this version may hold bodies that no event of the apiserver's would correct.
        self.refreshed_at = refreshed_at
        # The memory that it adds to the store's.
        self.bytes = 0
        # That and the new objects, which bounds how far a watcher may fall behind.
        self._volume = 0
        self._items: list[Change | RelistDiff] = []
        self._stamps: list[tuple[float, int, int]] = []

    @property
    def end(self) -> int:
        return self.start + len(self._items)

    @property
    def is_over_cap(self) -> bool:
        return self._volume > MAX_BYTES

    def at(self, position: int) -> Change | RelistDiff:
        return self._items[position - self.start]

    def since(self, position: int) -> list[Change | RelistDiff]:
        return self._items[position - self.start :]

    def position_after(self, version: int) -> int:
        """For a version from `floor` on."""
        return self.start + bisect_left(self._items, True, key=lambda item: item.may_be_new_to(version))

    def object_at(self, key: str, version: int) -> StoredObject | None:
        """What the event of that version brought, if it is still here."""
        place = bisect_left(self._items, version, key=lambda item: item.version)
        change = self._items[place] if place < len(self._items) else None
        new = change.new if isinstance(change, Change) else None
        return new if new and (new.key, new.version) == (key, version) else None

    def append(self, item: Change | RelistDiff, now: float) -> None:
        if isinstance(item, RelistDiff):
            self.floor = item.version
            if item.refreshes_bodies:
                self.refreshed_at = item.version
            size = sum(change.kept_bytes for change in item.changes)
            # However large, a relist diff must leave room for watchers to reach it.
            volume = min(size + sum(it.new.own_size for it in item.changes if it.new), MAX_BYTES // 4)
        else:
            size = item.kept_bytes
            volume = size - item.orphaned_bytes + (item.new.own_size if item.new else 0)
        self.version = item.version
        self._items.append(item)
        self._stamps.append((now, size, volume))
        self.bytes += size
        self._volume += volume

    def note_bookmark(self, version: int) -> None:
        self.version = version

    def evict(self, now: float, most: int = MAX_BYTES) -> bool:
        """Drops what is old, over the cap, or over `most` bytes. True if anything went."""
        # Going well under the cap at once keeps eviction off the path of most events.
        most_volume = MAX_BYTES * 7 // 8 if self.is_over_cap else MAX_BYTES
        most = most if most < MAX_BYTES else self.bytes
        count = 0
        for item, (arrived, size, volume) in zip(self._items, self._stamps, strict=True):
            expired = now - arrived > KEEP_SECONDS and self._volume > _ALWAYS_KEPT_BYTES
            splits_version = count and isinstance(item, Change) and item.shares_version
            if not expired and self._volume <= most_volume and self.bytes <= most and not splits_version:
                break
            self.bytes -= size
            self._volume -= volume
            count += 1
        if count:
            self.floor = max(self.floor, self._items[count - 1].version)
            self.start += count
            del self._items[:count], self._stamps[:count]
        return count > 0
