"""Small stores' objects stay unpacked for their lists, within a bound, and only while memory is plentiful."""

import asyncio
from unittest import mock

from cachesvc.kube import Scope
from cachesvc.kube.objects import extractor_of
from cachesvc.memory import Budget
from cachesvc.server.cached import unpacked
from cachesvc.server.cached.unpacked import KEEP_SECONDS, MOST_BYTES, Unpacked
from cachesvc.store.intake import Intake
from tests.support import virtual_time
from tests.support.parts import POD_FORMAT, PODS
from tests.support.strategies import encoded

SIZE = 100 << 10


def packed_objects(count):
    intake = Intake(Scope(PODS), POD_FORMAT)
    heads = ({"name": f"pod-{number}", "resourceVersion": "1"} for number in range(count))
    objects = [intake.admit(encoded({"metadata": it, "data": "x" * SIZE}), extractor_of(())) for it in heads]
    assert all(each.codec and each.length() == len(each.body()) for each in objects)
    return objects


def count_kept(kept, objects, store_bytes=MOST_BYTES):
    """A body that was kept is the very same one the next time."""
    first, second = (list(map(kept.reader_for(store_bytes), objects)) for _ in range(2))
    assert first == second == [each.body() for each in objects]
    return sum(one is other for one, other in zip(first, second, strict=True))


def run(test, resident=lambda: 50 << 20, limit=None):
    budget = Budget(resident)
    budget.set_limit(limit)
    with mock.patch.object(unpacked, "BUDGET", budget):
        virtual_time.run(test(Unpacked(), budget))


def test_only_a_small_stores_objects_are_kept():
    async def test(kept, _):
        objects = packed_objects(3)
        assert count_kept(kept, objects, store_bytes=MOST_BYTES + 1) == 0
        assert count_kept(kept, objects) == 3

    run(test)


def test_it_takes_no_more_once_full_and_later_starts_again():
    async def test(kept, _):
        many, later = packed_objects(50), packed_objects(3)
        assert count_kept(kept, many) == MOST_BYTES // SIZE
        assert count_kept(kept, later) == 0
        await asyncio.sleep(KEEP_SECONDS + 1)
        assert kept.bytes == 0
        assert count_kept(kept, later) == 3

    run(test)


def test_nothing_is_kept_near_max_memory():
    async def test(kept, _):
        assert count_kept(kept, packed_objects(3)) == 0

    run(test, resident=lambda: 60 << 20, limit=100 << 20)


def test_it_gives_way_to_the_memory_budget():
    resident = 50 << 20

    async def test(kept, budget):
        nonlocal resident
        objects = packed_objects(40)
        assert count_kept(kept, objects) == 40
        resident = 200 << 20
        assert budget.make_room(1 << 20)
        assert count_kept(kept, objects) == 0

    run(test, resident=lambda: resident, limit=200 << 20)
