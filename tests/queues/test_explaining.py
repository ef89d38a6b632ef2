"""Why a key ran, what it waits for, and the brake on keys that loop."""

import asyncio
import itertools
import random

import pytest

from cachesvc import clock
from cachesvc.queues import causes, claims
from cachesvc.queues.claims import Outcome, Result
from cachesvc.queues.workqueue import Brake
from cachesvc.server.queues.explained import KeyState, oldest_keys
from tests.support.replicas import ERROR, with_world

NOISE = random.Random(0).randbytes(20_000).hex()


def causes_of(got):
    return [each.type or each.cause for each in got.claim.triggers]


def states(replica, state=None):
    keys, _ = oldest_keys(replica.queue, 10, state)
    return {f"{each.namespace}/{each.name}": (each.state, each.waiting_for) for each in keys}


@with_world
async def test_claim_names_each_kind_of_cause(world):
    replica = await world.replica(resync="100s")
    await world.tell("ADDED", "a/p")
    seen = []
    for result in (ERROR, Result(Outcome.REQUEUE, 5), Result(Outcome.UNSENT), Result(Outcome.SUCCESS)):
        replica.done(got := await replica.next(10), result)
        seen += causes_of(got)
    replica.queue.work.add_after("a/p", 1)
    seen += [causes_of(each)[0] for each in await replica.drain(2)]
    replica.done(got := await replica.next(200))
    replica.reload(watches=[{"resource": "example.com/v1/widgets", "all": True}])
    seen += [*causes_of(got), *causes_of(await replica.next())]
    assert seen == ["ADDED", "retry", "requeue", "requeue", "request", "resync", "start"]


@with_world
async def test_claim_has_the_ten_newest_triggers_and_none_that_an_earlier_one_had(world):
    replica = await world.replica()
    await world.tell("ADDED", "a/p")
    await world.tell("MODIFIED", *["a/p"] * 12)
    await world.tell("DELETED", "a/p")
    first = await replica.next()
    assert causes_of(first) == ["DELETED", *["MODIFIED"] * 9]
    await world.tell("ADDED", "a/p")
    replica.done(first)
    assert causes_of(await replica.next()) == ["ADDED"]


@with_world
async def test_changed_paths_outlast_their_objects_unless_events_come_too_fast(world):
    replica = await world.replica()

    async def first_paths_after_many_edits(key, pause):
        await world.tell("ADDED", key)
        await world.tell("MODIFIED", key, node="n")
        edit = (await replica.drain(0.001))[-1].claim.triggers[0].edit
        for number in range(40):
            await world.tell("MODIFIED", "a/busy", node=f"{number}{NOISE}")
            await asyncio.sleep(pause)
        assert edit.new is None
        return edit.difference() and edit.difference().paths

    await world.tell("ADDED", "a/busy")
    assert await first_paths_after_many_edits("a/p", pause=2) == ("spec.nodeName",)
    assert await first_paths_after_many_edits("a/q", pause=0) is None
    assert replica.queue._edits.bytes <= causes._MOST_HELD_BYTES


@with_world
async def test_history_keeps_ten_claims_of_the_keys_that_ran_last(world, monkeypatch):
    monkeypatch.setattr(claims, "_MOST_JOURNAL_BYTES", 10_000)
    replica, keys = await world.replica(), [f"a/p{number}" for number in range(30)]
    await world.tell("ADDED", *keys)
    await replica.drain()
    for _ in range(12):
        replica.trigger(keys[0])
        replica.done(await replica.next(), ERROR)
    kept = replica.queue.journal
    assert [each.attempt for each in kept.of(keys[0])] == list(range(12, 2, -1))
    assert (kept.of(keys[1]), len(kept.of(keys[-1]))) == ((), 1)
    while before := kept.bytes:
        kept.give_way()
        assert 0 <= kept.bytes <= before // 2
    assert kept.of(keys[0]) == ()


@with_world
async def test_each_key_says_what_it_waits_for(world):
    replica = await world.replica()
    await world.tell("ADDED", "a/claimed", "a/failing", "a/delayed", "a/idle")
    held = await replica.next()
    replica.queue.claims.give_to(held.claim, "w1")
    for result in (Result(Outcome.ERROR, 60, "why"), Result(Outcome.REQUEUE, 30), Result(Outcome.SUCCESS)):
        replica.done(await replica.next(), result)
    await world.tell("ADDED", "a/waiting")
    assert states(replica) == {
        "a/claimed": ("claimed", "the worker w1, whose claim expires in 120s"),
        "a/failing": ("failing", "its retry, in 60.0s"),
        "a/delayed": ("delayed", "its requeueAfter, in 30.0s"),
        "a/waiting": ("waiting", "a worker"),
    }
    assert list(states(replica, KeyState.DELAYED)) == ["a/delayed", "a/failing"]

    replica.lookup_seconds = 100
    await world.tell("DELETED", "a/waiting")
    assert await replica.next() is None
    assert states(replica, KeyState.BLOCKED) == {
        "a/waiting": ("blocked", "the watch of v1/pods to catch up with an earlier write or read")
    }


@with_world
async def test_looping_key_runs_once_a_second_until_it_has_been_quiet(world, caplog):
    replica, times = await world.replica(), []
    await world.tell("ADDED", "a/p")
    for number in range(60):
        got = await replica.next(5)
        times.append(clock.now())
        await world.tell("MODIFIED", "a/p", node=str(number))
        replica.done(got)
    gaps = [round(later - earlier, 1) for earlier, later in itertools.pairwise(times)]
    assert gaps == [0] * 50 + [1] * 9
    assert [each.message.partition("second: ")[2] for each in caplog.records] == [
        "'someone keeps changing spec.nodeName of v1/pods a/p'"
    ]
    assert states(replica) == {"a/p": ("hot", "the brake, which lets it run once a second")}

    await world.tell("ADDED", "a/other")
    assert await replica.keys(2) == ["a/other", "a/p"]
    await asyncio.sleep(6)
    assert replica.queue.hot_keys == 1
    await asyncio.sleep(1.5)
    assert replica.queue.hot_keys == 0


@pytest.mark.parametrize(("interval", "is_hot"), [(0.19, True), (0.21, False)])
def test_hot_means_over_50_claims_in_any_10_s(interval, is_hot):
    brake = Brake()
    for now in (7 + number * interval for number in range(51 if is_hot else 500)):
        brake.sweep(now)
        brake.note_claim("a", now)
    assert ("a" in brake.hot) == is_hot
    brake.sweep(1000)
    brake.sweep(2000)
    assert brake.bytes == 0
