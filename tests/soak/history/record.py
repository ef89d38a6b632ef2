"""What has happened to each namespace, and what a merged list must therefore show. No I/O."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.support.versions import version_of

# Written straight to the apiserver several times a second, and never deleted.
CLOCK = "clock"


class Tick(NamedTuple):
    version: int
    # A list without it is as old as this, at least.
    due: float


@dataclass
class Tenant:
    name: str
    is_labelled: bool = False
    # Lists that begin after this must hold it, or lack it, as its label says. Others' labels may be late.
    known_since: float = math.inf
    ticks: list[Tick] = field(default_factory=list)
    # By name: when a write through the sidecar was acknowledged, and its version. None stands for a delete.
    own_writes: dict[str, tuple[float, int | None]] = field(default_factory=dict)


class Listed(NamedTuple):
    began: float
    ended: float
    age: int
    items: list[dict]


def check(listed, tenant):
    """Returns the promises that this list was able to break, and kept."""
    mine = (each for each in listed.items if each["metadata"]["namespace"] == tenant.name)
    shown = {each["metadata"]["name"]: version_of(each) for each in mine}
    kept = []
    if tenant.known_since <= listed.began:
        assert tenant.is_labelled or not shown, f"a list holds {tenant.name}, which has left"
        assert CLOCK in shown or not tenant.is_labelled, f"a list lacks the member {tenant.name}"
        kept.append("memberships")
    elif tenant.known_since == math.inf and bool(shown) == tenant.is_labelled:
        tenant.known_since = listed.ended
    if not shown:
        return kept
    for name, (acknowledged, version) in tenant.own_writes.items():
        if acknowledged <= listed.began:
            found = shown.get(name)
            assert found == version, (
                f"a list has {tenant.name}/{name} at {found}, not the own write {version}"
            )
            kept.append("own writes")
    due = min((tick.due for tick in tenant.ticks if tick.version > shown[CLOCK]), default=math.inf)
    if (behind := listed.began - due) > 0:
        # Age is in whole seconds.
        assert listed.age + 1 > behind, (
            f"a list has Age {listed.age}, and {tenant.name} is {behind:.1f} s old"
        )
        kept.append("ages")
    return kept
