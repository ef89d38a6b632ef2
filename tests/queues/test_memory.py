"""What a queue keeps counts in the budget, and gives way without losing a key."""

import asyncio
import random
from unittest import mock

from cachesvc.memory import Budget
from cachesvc.queues import deletions, queue
from tests.support.replicas import ERROR, with_world

KEYS = [f"a/p{number:02}" for number in range(20)]
LARGE = random.Random(0).randbytes(100_000).hex()


def metadata_of(got):
    return got.object["kind"], got.object["metadata"].get("labels")


@with_world
async def test_oldest_deletions_shrink_to_metadata_and_then_to_names(world):
    replica = await world.replica()
    await world.churn(*KEYS, node=LARGE, labels={"app": "web"})
    kept, whole, metadata = replica.queue.deletions, ("Pod", {"app": "web"}), "PartialObjectMetadata"
    before = kept.bytes
    kept.give_way()
    assert kept.bytes <= before // 2
    claims = [await replica.next() for _ in KEYS]
    by_key = {got.key: metadata_of(got) for got in claims}
    assert (by_key[KEYS[0]], by_key[KEYS[-1]]) == ((metadata, {"app": "web"}), whole)

    while kept.bytes:
        kept.give_way()
    for got in claims:
        replica.done(got, ERROR)
    objects = {got.key: got.object["metadata"] for got in await replica.drain()}
    assert sorted(objects) == KEYS
    assert objects[KEYS[0]] == {"name": "p00", "namespace": "a", "uid": "u", "resourceVersion": "3"}
    assert (kept.bytes, kept.key_bytes) == (0, 0)


@with_world
async def test_deletions_give_way_to_the_budget(world):
    budget = Budget(resident=lambda: 1)
    budget.set_limit(30 << 20)
    with mock.patch.object(queue, "BUDGET", budget):
        replica = await world.replica()
        await world.churn(*KEYS, node=LARGE)
        await asyncio.sleep(1)
        assert replica.queue.deletions.bytes < 2 << 20
        assert sorted(await replica.keys()) == KEYS


@with_world
async def test_last_states_are_bounded_with_no_budget_too(world, monkeypatch):
    monkeypatch.setattr(deletions, "_MOST_BYTES", 1 << 20)
    replica = await world.replica()
    await world.churn(*KEYS, node=LARGE)
    await asyncio.sleep(2)
    assert 0 < replica.queue.deletions.bytes <= 1 << 20


@with_world
async def test_keys_leave_less_room_for_others(world):
    budget = Budget(resident=lambda: 1)
    budget.set_limit(30 << 20)
    with mock.patch.object(queue, "BUDGET", budget):
        replica = await world.replica()
        await world.tell("ADDED", "a/p")
        assert budget.make_room(1 << 20)
        for _ in range(5000):
            replica.queue.work.add_after("a/p", 3600)
        assert not budget.make_room(1 << 20)


@with_world
async def test_history_of_claims_gives_way_to_the_budget(world):
    budget = Budget(resident=lambda: 1)
    with mock.patch.object(queue, "BUDGET", budget):
        replica = await world.replica()
        await world.tell("ADDED", *KEYS)
        await replica.drain()
        assert replica.queue.journal.of(KEYS[0])
        budget.set_limit(28 << 20)
        assert not replica.queue.journal.of(KEYS[0])
