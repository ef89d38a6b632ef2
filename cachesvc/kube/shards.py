"""Kubernetes' `shardSelector`: ranges of the hash of an object's uid or namespace."""

import re
from typing import NamedTuple

from cachesvc.kube.memo import memoize_short

_END = 1 << 64
_FNV_OFFSET, _FNV_PRIME = 0xCBF29CE484222325, 0x100000001B3
_EXAMPLE = "shardRange(object.metadata.namespace, '0x0000000000000000', '0x8000000000000000')"
# The apiserver reads CEL. Other spellings of the same ranges are left to it.
_RANGE = re.compile(r"""shardRange\( *([.\w]+) *, *(['"])(\w*)\2 *, *(['"])(\w*)\4 *\)""", re.ASCII)
_BOUND = re.compile(r"0x(?:[0-9a-f]{16}|10{16})")
_BY_UID, _BY_NAMESPACE = "object.metadata.uid", "object.metadata.namespace"
_MOST_RANGES = 200


class Shard(NamedTuple):
    path: str
    # As they were written, since a list echoes them. Each includes its start, and not its end.
    ranges: tuple[tuple[int, int], ...]

    @property
    def by_namespace(self) -> bool:
        return self.path == _BY_NAMESPACE

    def holds(self, namespace: str, uid: str = "") -> bool:
        place = _hash_of_namespace(namespace.encode()) if self.by_namespace else _hash(uid.encode())
        return any(start <= place < end for start, end in self.ranges)

    def may_hold(self, key: str, uid: str = "") -> bool:
        """An empty `uid` is an unknown one."""
        return not (self.by_namespace or uid) or self.holds(key.rpartition("/")[0], uid)

    def covers(self, narrower: "Shard | None", namespace: str) -> bool:
        """True only if it holds all that `narrower` does in `namespace`, which is empty for all."""
        if self.by_namespace and namespace and self.holds(namespace):
            return True
        if narrower is None or narrower.path != self.path:
            return self._includes(0, _END)
        return all(self._includes(*each) for each in narrower.ranges)

    def _includes(self, start: int, end: int) -> bool:
        for own_start, own_end in sorted(self.ranges):
            start = max(start, own_end) if own_start <= start else start
        return start >= end

    def __str__(self) -> str:
        return " || ".join(f"shardRange({self.path}, '0x{a:016x}', '0x{b:016x}')" for a, b in self.ranges)


def parse_shard(text: str) -> Shard | None:
    """None for no text. Raises ValueError."""
    if not text:
        return None
    parts = [_parse_range(part.strip(" \t\r\n")) for part in text.split("||", _MOST_RANGES - 1)]
    if len({path for path, _, _ in parts}) > 1:
        raise ValueError(f"mixes fields; use {_BY_UID} or {_BY_NAMESPACE} in all its ranges")
    return Shard(parts[0][0], tuple((start, end) for _, start, end in parts))


def _parse_range(text: str) -> tuple[str, int, int]:
    if not (found := _RANGE.fullmatch(text)):
        raise ValueError(f"{text[:200]!r} is not a range; write {_EXAMPLE}, and join several with ||")
    path, start, end = found.group(1, 3, 5)
    if path not in (_BY_UID, _BY_NAMESPACE):
        raise ValueError(f"cannot shard by {path[:200]}; use {_BY_UID} or {_BY_NAMESPACE}")
    for bound in (start, end):
        if not _BOUND.fullmatch(bound):
            raise ValueError(
                f"{bound[:40]!r} is not a bound; write 0x and 16 lowercase hex digits,"
                f" or 0x{_END:x} for the end"
            )
    if int(start, 16) >= int(end, 16):
        raise ValueError(f"the range from {start} to {end} is empty; put the lower bound first")
    return path, int(start, 16), int(end, 16)


def _hash(text: bytes) -> int:
    """FNV-1a in 64 bits."""
    value = _FNV_OFFSET
    for byte in text:
        value = (value ^ byte) * _FNV_PRIME % _END
    return value


_hash_of_namespace = memoize_short(_hash)
