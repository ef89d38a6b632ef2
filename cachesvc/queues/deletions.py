"""The deleted objects that no worker has finished with. Short of memory, it keeps less of each. No I/O."""

import itertools
import math
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec

from cachesvc.informers.cache import Found
from cachesvc.kube.encoding import metadata_of, without_managed_fields

# Two replicas see one deletion at different times, and a leader's report is a few seconds old when read.
_SKEW = 60.0
# So that a few keys which keep failing do not make every standby keep all later deletions.
_MOST_NAMED = 10
# For a process with no memory limit.
_MOST_BYTES = 64 << 20
_TOMBSTONE_BYTES = 450
_ENTRY_BYTES = 150


class Finished(msgspec.Struct, frozen=True):
    """What a leader tells the standbys: it has finished with the deletions of this span, in seconds ago."""

    start: float = math.inf
    end: float = 0
    # But for the keys with these checksums.
    but: frozenset[int] = frozenset()


class _Tombstone(NamedTuple):
    uid: str
    version: int
    # It was deleted between these times.
    after: float
    seen_at: float


class Deletions:
    def __init__(self, now: Callable[[], float]) -> None:
        # What could give way, and what never does.
        self.bytes = self.key_bytes = 0
        self._now = now
        # Each is oldest first. A key's last state is in one of the latter two, or in neither.
        self._tombstones: OrderedDict[str, _Tombstone] = OrderedDict()
        self._whole: OrderedDict[str, tuple[Found, int]] = OrderedDict()
        self._metadata: OrderedDict[str, bytes] = OrderedDict()
        # It has been told of every deletion between these times.
        self._told_from, self._told_until = math.inf, -math.inf

    def __contains__(self, key: str) -> bool:
        return key in self._tombstones

    def __iter__(self) -> Iterator[str]:
        return iter(self._tombstones)

    def add(self, last: Found) -> None:
        stored = last.stored
        assert stored
        self.discard(stored.key)
        self._tombstones[stored.key] = _Tombstone(stored.uid, stored.version, self._told_until, self._now())
        self._whole[stored.key] = (last, size := stored.size + _ENTRY_BYTES)
        self.bytes += size
        self.key_bytes += _TOMBSTONE_BYTES + len(stored.key)

    def discard(self, key: str) -> None:
        if self._tombstones.pop(key, None):
            self.key_bytes -= _TOMBSTONE_BYTES + len(key)
            if key in self._whole:
                self.bytes -= self._whole.pop(key)[1]
            elif key in self._metadata:
                self.bytes -= len(self._metadata.pop(key)) + _ENTRY_BYTES

    def uid_of(self, key: str) -> str:
        return self._tombstones[key].uid if key in self._tombstones else ""

    def last_state(self, key: str) -> bytes:
        if key in self._whole:
            return self._whole[key][0].render()
        return self._metadata.get(key) or _identity(key, self._tombstones[key])

    def give_way(self) -> None:
        half = self.bytes // 2
        while self.bytes > half:
            self._shrink_oldest()

    def trim(self) -> Iterator[None]:
        while self.bytes > _MOST_BYTES:
            self._shrink_oldest()
            yield

    def note_told(self, age: float) -> None:
        """It has been told of every deletion that is older than this."""
        now = self._now()
        self._told_from, self._told_until = min(self._told_from, now), max(self._told_until, now - age)

    def finished(self) -> Finished:
        oldest = list(itertools.islice(self._tombstones.items(), _MOST_NAMED + 1))
        now, until = self._now(), oldest.pop()[1].after if len(oldest) > _MOST_NAMED else self._told_until
        if until < self._told_from:
            return Finished(0, 0)
        named = frozenset(_checksum(key) for key, _ in oldest)
        return Finished(math.floor(now - self._told_from), math.ceil(now - until), named)

    def forget(self, finished: Finished) -> None:
        """For a standby."""
        start, end = self._now() - finished.start + _SKEW, self._now() - finished.end - _SKEW
        early = list(itertools.takewhile(lambda each: each[1].seen_at < end, self._tombstones.items()))
        for key, tombstone in early:
            if tombstone.seen_at > start and _checksum(key) not in finished.but:
                self.discard(key)

    def _shrink_oldest(self) -> None:
        if self._whole:
            key, (last, size) = self._whole.popitem(last=False)
            self._metadata[key] = without_managed_fields(metadata_of(last.render()))
            self.bytes += len(self._metadata[key]) + _ENTRY_BYTES - size
        else:
            self.bytes -= len(self._metadata.popitem(last=False)[1]) + _ENTRY_BYTES


def _identity(key: str, tombstone: _Tombstone) -> bytes:
    namespace, _, name = key.rpartition("/")
    fields = {"name": name, "namespace": namespace, "uid": tombstone.uid}
    metadata = {field: text for field, text in fields.items() if text}
    return metadata_of(
        msgspec.json.encode({"metadata": metadata | {"resourceVersion": str(tombstone.version)}})
    )


def _checksum(key: str) -> int:
    return zlib.crc32(key.encode())
