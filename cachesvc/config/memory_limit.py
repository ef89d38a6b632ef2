"""`maxMemory`: a Kubernetes quantity, `auto` for most of the container's limit, or `never`."""

import re
from collections.abc import Iterator
from pathlib import Path

_QUANTITY = re.compile(r"([0-9]{1,19}(?:\.[0-9]{1,9})?)(|k|M|G|T|Ki|Mi|Gi|Ti)")
_UNITS = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
_UNITS |= {"Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30, "Ti": 1 << 40}
# Below this the process alone would use it all.
_LEAST = 100 << 20
_AUTO_SHARE = 0.9
# cgroup v1 spells "no limit" as a number near 2**63.
_UNLIMITED = 1 << 60


def parse_memory_limit(value: object) -> int | None:
    """Bytes, or None for no budget."""
    if value == "never":
        return None
    if value == "auto":
        size = int((cgroup_limit(Path("/")) or 0) * _AUTO_SHARE)
        # A smaller budget would be all reserve, and refuse objects that the container can hold.
        return size if size >= _LEAST else None
    match = _QUANTITY.fullmatch(str(value).strip()) if type(value) in (str, int) else None
    if match is None:
        raise ValueError(f"{value!r} is not a quantity; write it like 200Mi or 1Gi, or auto or never")
    if (size := int(float(match[1]) * _UNITS[match[2]])) < _LEAST:
        raise ValueError(
            f"{value} would leave no room beside the process itself; give at least {_LEAST >> 20}Mi"
        )
    return size


def cgroup_limit(root: Path) -> int | None:
    """The lowest limit on this process's cgroup and those above it."""
    limits = (int(text) for text in map(_read, _limit_files(root)) if text.isdigit())
    return min((limit for limit in limits if limit < _UNLIMITED), default=None)


def _limit_files(root: Path) -> Iterator[Path]:
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            mount, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
            # A container may see only its own cgroup, at the top.
            own = Path(path.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / mount / each / name for each in (own, *own.parents))


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
