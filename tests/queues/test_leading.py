"""Replicas that share a Lease: who leads, and that no deletion is lost between them."""

import asyncio

import pytest

from tests.support.replicas import with_world


async def leader_and_standby(world):
    """Both have run for long."""
    leader, standby = await world.replica(lease="lock"), await world.replica(lease="lock")
    await leader.next(70)
    return leader, standby


async def gone_keys(replica):
    first = await replica.next(300)
    replica.done(first)
    return sorted(got.key for got in [first, *await replica.drain()] if got.gone)


@pytest.mark.parametrize("latency", [0, 3, 4.9])
@with_world
async def test_one_term_lasts_although_requests_are_slow(world, latency):
    world.latency = latency
    replica = await world.replica(lease="lock")
    await world.tell("ADDED", "a/p")
    got = await replica.next(20)
    await asyncio.sleep(100)
    assert replica.queue.find_claim(got.claim.id)


@with_world
async def test_one_request_that_hangs_does_not_end_the_term(world):
    replica = await world.replica(lease="lock")
    await world.tell("ADDED", "a/p")
    got, replica.is_cut_off = await replica.next(), True
    await asyncio.sleep(3)
    replica.is_cut_off = False
    await asyncio.sleep(30)
    assert replica.queue.find_claim(got.claim.id)


@with_world
async def test_leader_that_is_cut_off_stops_before_another_starts(world):
    leader, standby = await leader_and_standby(world)
    await world.tell("ADDED", "a/p")
    got, leader.is_cut_off = await leader.next(), True
    assert await standby.next(10) is None
    assert leader.queue.find_claim(got.claim.id) is None
    assert (await standby.next(10)).key == "a/p"


@with_world
async def test_deletions_outlast_a_leader_whose_worker_died_with_a_claim(world):
    leader, standby = await leader_and_standby(world)
    await world.tell("ADDED", "a/held")
    await leader.next()
    await world.churn(*(keys := [f"a/p{number:02}" for number in range(30)]))
    assert await gone_keys(standby) == keys


@with_world
async def test_deletion_waits_for_the_only_replicas_worker(world):
    replica = await world.replica(lease="lock")
    await replica.next()
    await world.churn("a/p")
    await asyncio.sleep(200)
    assert replica.queue.state == "standby"
    assert await gone_keys(replica) == ["a/p"]


@with_world
async def test_standby_forgets_only_the_deletions_that_the_leader_has_finished(world):
    leader, standby = await leader_and_standby(world)
    leader.work(fails_on=["a/failing"])
    await world.churn("a/before", "a/failing", "a/after")
    await asyncio.sleep(80)
    assert list(standby.queue.deletions) == ["a/failing"]
    await leader.kill()
    assert await gone_keys(standby) == ["a/failing"]


@with_world
async def test_standby_keeps_a_deletion_that_the_leaders_watch_has_yet_to_bring(world):
    leader, standby = await leader_and_standby(world)
    leader.work()
    leader.late = []
    await world.churn("a/p")
    await asyncio.sleep(100)
    assert list(standby.queue.deletions) == ["a/p"]
    leader.catch_up()
    await asyncio.sleep(10)
    assert list(standby.queue.deletions) == []


@with_world
async def test_standby_keeps_a_deletion_from_before_the_leader_started(world):
    standby = await world.replica(lease="lock")
    await world.churn("a/p")
    leader = await world.replica(lease="lock")
    leader.work()
    await asyncio.sleep(150)
    await leader.kill()
    assert await gone_keys(standby) == ["a/p"]


@with_world
async def test_standby_does_not_grow_under_a_holder_that_is_no_sidecar(world):
    leader, standby = await leader_and_standby(world)
    await leader.kill()
    await world.churn("a/p")
    for second in range(80):
        world.leases["lock"]["spec"] |= {"holderIdentity": "go", "renewTime": str(second)}
        await asyncio.sleep(1)
    assert list(standby.queue.deletions) == []


@with_world
async def test_deletion_is_not_finished_by_an_earlier_claim_whose_write_ends_late(world):
    replica = await world.replica(lease="lock")
    await world.tell("ADDED", "a/p")
    got = await replica.next()
    replica.queue.claims.begin_write(got.claim)
    replica.done(got)
    await asyncio.sleep(20)
    await world.tell("DELETED", "a/p")
    replica.queue.claims.end_write(got.claim)
    assert await gone_keys(replica) == ["a/p"]


@with_world
async def test_lease_duration_sets_how_soon_a_leader_stops_and_another_starts(world):
    leader, standby = [await world.replica(lease="lock", leaseDuration="60s") for _ in range(2)]
    await world.tell("ADDED", "a/p")
    got, leader.is_cut_off = await leader.next(), True
    assert world.leases["lock"]["spec"]["leaseDurationSeconds"] == 60
    assert await standby.next(38) is None
    assert leader.queue.find_claim(got.claim.id)
    assert await standby.next(20) is None
    assert leader.queue.find_claim(got.claim.id) is None
    assert (await standby.next(20)).key == "a/p"
