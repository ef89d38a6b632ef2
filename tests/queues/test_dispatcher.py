"""Which worker gets which key, and what a key waits for."""

import asyncio
import math

from cachesvc import clock
from cachesvc.informers.fences.known_versions import KnownVersion
from cachesvc.informers.fences.unknown_outcomes import Subject
from cachesvc.informers.informer import Health, State
from cachesvc.queues.claims import Outcome, Result
from tests.support.parts import WIDGETS
from tests.support.replicas import ERROR, OF_WIDGETS, with_world

MANY = [f"a/p{number:02}" for number in range(40)]


def note_write(replica, key, version=10**6):
    replica.pods.fences.known.add(KnownVersion(key, version, {}))


def note_forwarded_list(replica, namespace=""):
    replica.pods.fences.unknown.add(Subject(namespace), clock.now(), listed=True)


@with_world
async def test_workers_are_served_in_their_order_and_one_that_left_is_passed_over(world):
    replica = await world.replica()
    workers = [asyncio.create_task(replica.next(10)) for _ in range(4)]
    await asyncio.sleep(1)
    workers.pop(1).cancel()
    await world.tell("ADDED", "a/p", "a/q")
    assert [got and got.key for got in await asyncio.gather(*workers)] == ["a/p", "a/q", None]


@with_world
async def test_key_comes_back_at_once_if_its_worker_leaves_before_the_claim_is_sent(world):
    replica = await world.replica()
    worker = asyncio.create_task(replica.next(10))
    await asyncio.sleep(1)
    replica.hear((replica.pods.scope.resource, "ADDED", "a/p", 2, {}))
    while not replica.queue.claims:
        await asyncio.sleep(0)
    worker.cancel()
    assert (await replica.next()).claim.attempt == 1


@with_world
async def test_dead_workers_key_comes_back_after_the_claim_timeout(world):
    replica = await world.replica()
    await world.tell("ADDED", "a/p")
    await replica.next()
    assert await replica.next(119) is None
    assert (await replica.next(2)).claim.attempt == 2


@with_world
async def test_key_waits_for_its_write_while_others_go_first(world):
    replica = await world.replica()
    await world.tell("ADDED", "a/p", "a/q")
    note_write(replica, "a/p", 4)
    assert (await replica.keys(10), replica.queue.depth) == (["a/q"], 1)
    await world.tell("MODIFIED", "a/p")
    assert [got.object["metadata"]["resourceVersion"] for got in await replica.drain()] == ["4"]


@with_world
async def test_stream_of_writes_does_not_starve_a_key(world):
    replica = await world.replica()
    await world.tell("ADDED", "a/p")
    note_write(replica, "a/p", 3)
    worker = asyncio.create_task(replica.next(10))
    for version in range(4, 20):
        await asyncio.sleep(0.01)
        note_write(replica, "a/p", version)
        await world.tell("MODIFIED", "a/p")
    assert worker.done()


@with_world
async def test_gone_is_confirmed_first_and_holds_the_last_state(world):
    replica = await world.replica()
    await world.churn("a/p", node="last")
    [got] = await replica.drain()
    assert (got.gone, got.object["kind"], got.object["spec"]) == (True, "Pod", {"nodeName": "last"})
    assert replica.lookups == [Subject("a", "p")]
    assert list(replica.queue.deletions) == []


@with_world
async def test_fence_on_everything_costs_one_lookup_and_loses_no_key(world):
    replica = await world.replica()
    await world.tell("ADDED", *MANY)
    note_forwarded_list(replica)
    assert (sorted(await replica.keys(0.01)), replica.lookups) == (MANY, [Subject("")])


async def behind_stuck_keys(world):
    replica = await world.replica()
    await world.tell("ADDED", *MANY)
    for key in MANY:
        note_write(replica, key)
    assert await replica.next() is None
    await world.tell("ADDED", "b/free")
    return replica


@with_world
async def test_fence_on_everything_is_looked_up_though_the_blocked_keys_are_older_than_it(world):
    replica = await behind_stuck_keys(world)
    note_forwarded_list(replica)
    assert await replica.keys(0.3) == ["b/free"]


@with_world
async def test_fence_on_a_namespace_is_looked_up_without_standing_in_line(world):
    replica = await behind_stuck_keys(world)
    note_forwarded_list(replica, "b")
    assert await replica.keys(0.1) == ["b/free"]


@with_world
async def test_queue_says_so_while_a_slow_list_holds_every_key(world, caplog):
    replica = await world.replica()
    await world.tell("ADDED", *MANY)
    replica.lookup_seconds = 16
    note_forwarded_list(replica)
    assert await replica.next(10) is None
    assert replica.queue.state == "syncing"
    assert sorted(await replica.keys(7)) == MANY
    assert replica.queue.state == "active"
    assert caplog.messages == ["queue q hands out nothing until a list of v1/pods has finished"]


@with_world
async def test_object_that_is_made_again_starts_at_attempt_1(world):
    replica = await world.replica()
    await world.tell("ADDED", "a/p", uid="old")
    replica.done(await replica.next(), ERROR)
    late = await replica.next()
    await world.tell("DELETED", "a/p", uid="old")
    await world.tell("ADDED", "a/p", uid="new")
    replica.done(late, ERROR)
    assert (late.claim.attempt, (await replica.next()).claim.attempt) == (2, 1)


@with_world
async def test_requeue_that_comes_due_goes_behind_changes(world):
    replica = await world.replica()
    await world.tell("ADDED", "a/requeued")
    replica.done(await replica.next(), Result(Outcome.REQUEUE, 1))
    await asyncio.sleep(2)
    await world.tell("ADDED", "a/changed")
    assert await replica.keys() == ["a/changed", "a/requeued"]


@with_world
async def test_error_may_name_its_own_delay_or_wait_for_a_trigger(world):
    replica = await world.replica()
    await world.tell("ADDED", "a/p")
    replica.done(await replica.next(), Result(Outcome.ERROR, 30, "not yet"))
    assert await replica.next(29) is None
    replica.done(await replica.next(2), Result(Outcome.ERROR, math.inf, "for good"))
    assert await replica.next(400) is None
    await world.tell("MODIFIED", "a/p")
    assert (await replica.next()).claim.attempt == 3


@with_world
async def test_waiting_worker_is_served_as_soon_as_its_sources_can_be_read_again(world):
    replica = await world.replica(children=[OF_WIDGETS])
    await world.tell("ADDED", "a/p")
    for informer in (replica.pods, replica.routes.concerned_by(WIDGETS)[0]):
        informer.mark(Health(State.SYNCING))
        worker = asyncio.create_task(replica.next(60))
        await asyncio.sleep(10.3)
        assert (worker.done(), replica.queue.state) == (False, "syncing")
        informer.mark(Health(State.SYNCED))
        await asyncio.sleep(0.001)
        replica.done(worker.result(), Result(Outcome.REQUEUE, 1))


@with_world
async def test_key_waits_for_a_write_to_its_child_and_shows_only_its_own(world):
    def controller(uid):
        return [{"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": uid, "controller": True}]

    replica = await world.replica(children=[OF_WIDGETS])
    await world.tell("ADDED", "a/p", uid="now")
    await world.tell("ADDED", "a/former", resource=WIDGETS, uid="1", ownerReferences=controller("earlier"))
    replica.routes.concerned_by(WIDGETS)[0].fences.known.add(KnownVersion("a/new", 4, {}))
    assert await replica.next() is None
    await world.tell("ADDED", "a/new", resource=WIDGETS, uid="2", ownerReferences=controller("now"))
    assert [each.found.stored.key for each in (await replica.next()).claim.shown.children] == ["a/new"]
