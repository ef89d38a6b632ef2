from types import SimpleNamespace

import pytest

from cachesvc.informers.informer import Health, State
from cachesvc.informers.manager.tidying import QUIET_AT_ONCE, due_for_tidying


def informer(name, heard_at=0, state=State.SYNCED, fenced=False):
    fences = SimpleNamespace(pending=fenced)
    return SimpleNamespace(name=name, heard_at=heard_at, health=Health(state), fences=fences)


@pytest.mark.parametrize("ticks", [1, 10])
def test_quiet_informers_take_turns_and_busy_ones_never_wait(ticks):
    busy = [
        informer("heard", heard_at=60),
        informer("refused", state=State.FORBIDDEN),
        informer("fenced", fenced=True),
    ]
    everyone = [*busy, *map(informer, range(ticks * QUIET_AT_ONCE - len(busy)))]
    rounds = [{each.name for each in due_for_tidying(everyone, tick, now=60)} for tick in range(ticks)]
    assert set.union(*rounds) == {each.name for each in everyone}
    assert set.intersection(*rounds) >= {each.name for each in busy}
    assert max(map(len, rounds)) <= QUIET_AT_ONCE + len(busy)
