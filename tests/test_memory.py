from dataclasses import dataclass

import pytest

from cachesvc import memory
from cachesvc.memory import Allowance, Budget

MIB = 1 << 20


@dataclass(eq=False)
class Buffer:
    bytes: int

    def give_way(self):
        self.bytes //= 2


class Stubborn(Buffer):
    def give_way(self):
        pass


@dataclass(eq=False)
class Objects:
    bytes: int
    is_loading: bool = False

    def give_way(self):
        self.bytes = 0


def budget_of(*holders, limit=200 * MIB, resident=lambda: 60 * MIB):
    """Leaves about 100 MiB for the holders."""
    budget = Budget(resident)
    budget.set_limit(limit)
    for holder in holders:
        (budget.add_store if isinstance(holder, Objects) else budget.add_buffer)(holder)
    return budget


def mebibytes(*holders):
    return [each.bytes // MIB for each in holders]


def test_without_a_limit_nothing_gives_way():
    holders = Objects(900 * MIB), Buffer(900 * MIB)
    assert budget_of(*holders, limit=None).make_room(900 * MIB)
    assert mebibytes(*holders) == [900, 900]


def test_largest_buffer_gives_way_and_the_stores_stay():
    holders = Objects(50 * MIB), Buffer(10 * MIB), Buffer(120 * MIB)
    budget_of(*holders).note_growth(MIB)
    assert mebibytes(*holders) == [50, 10, 30]


def test_buffer_that_cannot_give_way_does_not_shield_the_others():
    holders = Stubborn(70 * MIB), Buffer(48 * MIB)
    assert budget_of(*holders).make_room(0)
    assert mebibytes(*holders) == [70, 24]


def test_newcomer_that_would_be_the_largest_is_refused_and_costs_the_others_nothing():
    holders = [Buffer(20 * MIB) for _ in range(4)]
    assert not budget_of(*holders).make_room(40 * MIB)
    assert mebibytes(*holders) == [20] * 4


def test_loading_store_gives_way_before_a_larger_one_that_serves():
    holders = Objects(80 * MIB), Objects(40 * MIB, is_loading=True)
    budget_of(*holders).make_room(0)
    assert mebibytes(*holders) == [80, 0]


def test_small_load_is_not_given_up_when_that_would_not_help():
    holders = Objects(150 * MIB), Objects(MIB, is_loading=True)
    budget_of(*holders).make_room(0)
    assert mebibytes(*holders) == [0, 1]


def test_removed_holder_is_neither_counted_nor_asked():
    gone, kept = Buffer(900 * MIB), Buffer(50 * MIB)
    budget = budget_of(gone, kept)
    budget.remove(gone)
    assert budget.make_room(0)
    assert mebibytes(gone, kept) == [900, 50]


def test_memory_that_nobody_counted_shrinks_the_buffers_but_ends_no_store():
    resident, holders = [60 * MIB], (Objects(20 * MIB), Buffer(64 * MIB))
    budget = budget_of(*holders, resident=lambda: resident[0])
    resident[0] = 300 * MIB
    budget.make_room(0)
    assert mebibytes(*holders) == [20, 4]


@pytest.mark.parametrize(("loaded", "left"), [(30, 0), (1, 1)])
def test_load_is_given_up_when_resident_size_nears_the_limit_and_that_would_help(loaded, left):
    resident, holders = [60 * MIB], (Objects(40 * MIB), Objects(loaded * MIB, is_loading=True))
    budget = budget_of(*holders, resident=lambda: resident[0])
    resident[0] = 198 * MIB
    budget.make_room(0)
    assert mebibytes(*holders) == [40, left]


def test_lower_limit_takes_effect_at_once():
    buffer = Buffer(80 * MIB)
    budget_of(buffer).set_limit(150 * MIB)
    assert mebibytes(buffer) == [40]


def test_what_can_never_give_way_leaves_less_for_the_rest():
    keys, buffer = Buffer(60 * MIB), Buffer(64 * MIB)
    budget = budget_of(buffer)
    budget.add_fixed(keys)
    budget.make_room(0)
    assert mebibytes(keys, buffer) == [60, 32]


@pytest.mark.parametrize(("displaces", "left"), [(True, 20), (False, 40)])
def test_allowance_past_what_is_assured_needs_headroom(monkeypatch, displaces, left):
    history, other = Buffer(0), [60 * MIB]
    monkeypatch.setattr(memory, "BUDGET", budget_of(history, resident=lambda: other[0] + history.bytes))
    history.bytes, other[0] = 40 * MIB, 148 * MIB
    allowance = Allowance(assured=MIB, displaces=displaces)
    assert (allowance.take(MIB), history.bytes) == (True, 40 * MIB)
    assert (allowance.take(MIB), history.bytes) == (displaces, left * MIB)
    allowance.give_back(MIB)
    assert allowance.take(MIB)
