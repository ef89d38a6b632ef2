"""The recent changes of one informer, which all its watchers read."""

from bisect import bisect_right
from dataclasses import dataclass

from cachesvc.store.stored import StoredObject

# Longer than a minute, so that a client that holds the last bookmark can always resume.
KEEP_SECONDS = 75.0
MAX_BYTES = 64 << 20
# This much is kept whatever its age: it lets clients of a quiet resource resume after a long pause.
_ALWAYS_KEPT_BYTES = 256 << 10


@dataclass(slots=True, eq=False)
class Change:
    version: int
    old: StoredObject | None
    new: StoredObject | None

    @property
    def size(self) -> int:
        return (self.old.size if self.old else 0) + (self.new.size if self.new else 0)


@dataclass(slots=True, eq=False)
class Gap:
    """All that differs between two states, where the events between them are not known."""

    before: int
    version: int
    changes: list[Change]

    @property
    def shows_rewind(self) -> bool:
        """In one history, whatever changed after `before` has a later version."""
        return self.version < self.before or any(c.new and c.version <= self.before for c in self.changes)


class History:
    """A bounded log. A position counts entries from the first ever appended, so eviction moves none."""

    def __init__(self, version: int = 0) -> None:
        self.start = 0
        # A watch may resume from this version or any later one.
        self.floor = version
        # It is complete up to here, which a bookmark can move past the last entry.
        self.version = version
        self.bytes = 0
        self._entries: list[Change | Gap] = []
        self._stamps: list[tuple[float, int]] = []

    @property
    def end(self) -> int:
        return self.start + len(self._entries)

    def at(self, position: int) -> Change | Gap:
        return self._entries[position - self.start]

    def since(self, position: int) -> list[Change | Gap]:
        return self._entries[position - self.start :]

    def position_after(self, version: int) -> int:
        """For a version from `floor` on."""
        return self.start + bisect_right(self._entries, version, key=lambda entry: entry.version)

    def append(self, entry: Change | Gap, now: float) -> None:
        if isinstance(entry, Gap):
            self.floor = entry.version
            # However large, a gap must leave room for watchers to reach it.
            size = min(sum(change.size for change in entry.changes), MAX_BYTES // 4)
        else:
            size = entry.size
        self.version = entry.version
        self._entries.append(entry)
        self._stamps.append((now, size))
        self.bytes += size

    def evict(self, now: float) -> bool:
        """Drops what is old or over the cap. True if anything went."""
        # Going well under the cap at once keeps eviction off the path of most events.
        most = MAX_BYTES * 7 // 8 if self.bytes > MAX_BYTES else MAX_BYTES
        count = 0
        for arrived, size in self._stamps:
            expired = now - arrived > KEEP_SECONDS and self.bytes > _ALWAYS_KEPT_BYTES
            if not expired and self.bytes <= most:
                break
            self.bytes -= size
            count += 1
        if count:
            self.floor = max(self.floor, self._entries[count - 1].version)
            self.start += count
            del self._entries[:count], self._stamps[:count]
        return count > 0
