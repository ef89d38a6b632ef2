"""A reload takes neither a claim nor a key from a queue."""

import asyncio

import pytest

from cachesvc.informers.informer import Health, State
from tests.support.parts import WIDGETS
from tests.support.replicas import ERROR, OF_PODS, OF_WIDGETS, with_world

CHANGES = [
    {"maxBackoff": "1m"},
    {"claimTimeout": "1m"},
    {"resync": "never"},
    {"owns": [OF_WIDGETS]},
    {"for": OF_PODS | {"predicate": "labels"}},
]


@pytest.mark.parametrize("lease", [{}, {"lease": "lock"}], ids=["alone", "leased"])
@pytest.mark.parametrize("change", CHANGES, ids=lambda change: next(iter(change)))
@with_world
async def test_claims_attempts_and_deletions_stay(world, change, lease):
    replica = await world.replica(**lease)
    await world.tell("ADDED", "a/claimed", "a/failed", "a/deleted-meanwhile")
    held = await replica.next()
    replica.done(await replica.next(), ERROR)
    await world.churn("a/deleted")
    replica.reload(**change)
    await world.tell("DELETED", "a/deleted-meanwhile")
    claims = {got.key: (got.gone, got.claim.attempt) for got in reversed(await replica.drain(10))}
    assert claims == {"a/failed": (False, 2), "a/deleted": (True, 1), "a/deleted-meanwhile": (True, 1)}
    assert replica.queue.find_claim(held.claim.id)


@with_world
async def test_open_claim_keeps_the_lease_while_a_new_source_is_slow_to_load(world):
    replica = await world.replica(lease="lock")
    await world.tell("ADDED", "a/p")
    got = await replica.next()
    replica.reload(owns=[OF_WIDGETS])
    replica.routes.concerned_by(WIDGETS)[0].mark(Health(State.SYNCING))
    await asyncio.sleep(30)
    assert (replica.queue.state, bool(replica.queue.find_claim(got.claim.id))) == ("syncing", True)
    replica.done(got)
    await asyncio.sleep(1)
    assert not world.leases["lock"]["spec"]["holderIdentity"]


@with_world
async def test_new_times_apply(world):
    replica = await world.replica()
    await world.tell("ADDED", "a/p")
    await replica.next()
    replica.reload(claimTimeout="5s", maxBackoff="10ms", resync="30s")
    got = await replica.next(6)
    for _ in range(10):
        replica.done(got, ERROR)
        got = await replica.next(0.02)
    replica.done(got)
    assert (await replica.next(30)).key == "a/p"


@with_world
async def test_new_source_triggers_and_a_waiting_worker_stays(world):
    replica = await world.replica()
    worker = asyncio.create_task(replica.next(10))
    await asyncio.sleep(1)
    replica.reload(watches=[OF_WIDGETS | {"all": True}])
    await world.tell("ADDED", "a/p")
    replica.done(await worker)
    await replica.drain()
    await world.tell("ADDED", "a/w", resource=WIDGETS)
    assert await replica.keys() == ["a/p"]


@with_world
async def test_object_that_a_narrower_scope_leaves_out_is_gone(world):
    replica = await world.replica(**{"for": OF_PODS | {"namespaces": ["a", "b"]}})
    await world.tell("ADDED", "a/p", "b/p")
    await replica.drain()
    replica.reload(**{"for": OF_PODS | {"namespaces": ["a"]}})
    assert [(got.key, got.gone) for got in await replica.drain()] == [("a/p", False), ("b/p", True)]


@with_world
async def test_another_lease_ends_the_claims_and_the_old_one_is_kept_for_their_writes(world):
    replica = await world.replica(lease="old")
    await world.churn("a/deleted")
    got = await replica.next()
    replica.queue.claims.begin_write(got.claim)
    replica.reload(lease="new")
    assert await replica.next(5) is None
    assert replica.queue.find_claim(got.claim.id) is None
    assert world.leases["old"]["spec"]["holderIdentity"]
    replica.queue.claims.end_write(got.claim)
    assert await replica.keys() == ["a/deleted"]
    assert not world.leases["old"]["spec"]["holderIdentity"]


@with_world
async def test_queue_for_another_resource_starts_afresh_once_its_writes_are_over(world):
    replica = await world.replica()
    await world.tell("ADDED", "a/p", "a/q")
    got, claims = await replica.next(), replica.queue.claims
    claims.begin_write(got.claim)
    replica.reload(**{"for": OF_WIDGETS})
    await world.tell("ADDED", "a/w", resource=WIDGETS)
    assert (await replica.next(), replica.queues.find_claim(got.claim.id)) == (None, None)
    claims.end_write(got.claim)
    assert await replica.keys() == ["a/w"]
