"""The sidecars' memory, tasks and sockets over time."""

from collections import Counter
from typing import NamedTuple

HEADING = "round  seconds  memory (MiB)  tasks  sockets and files"


class Usage(NamedTuple):
    memory: float
    tasks: int
    sockets: int


# Pooled connections and forwarded watches come and go, and the allocator keeps some of what is freed.
_NOISE = Usage(memory=5, tasks=6, sockets=6)


def measure(sidecars):
    values = Counter()
    for sidecar in sidecars:
        values.update({sample.name: sample.value for sample in sidecar.samples()})
    return Usage(
        round(values["process_resident_memory_bytes"] / 2**20, 1),
        int(values["cachesvc_tasks"]),
        int(values["process_open_fds"]),
    )


def row(number, seconds, usage):
    return f"{number:5}  {seconds:7.0f}  {usage.memory:12.1f}  {usage.tasks:5}  {usage.sockets:17}"


def assert_flat(samples):
    """A leak lifts even the lowest of the late samples above the highest of the early ones."""
    third = max(1, len(samples) // 3)
    for name, noise in _NOISE._asdict().items():
        early = max(getattr(sample, name) for sample in samples[:third])
        late = min(getattr(sample, name) for sample in samples[-third:])
        assert late <= early + noise, f"{name} grew from {early} to {late}"
