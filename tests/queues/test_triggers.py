"""Which events, and which moments, enqueue which keys."""

import asyncio

import pytest

from tests.support.parts import WIDGETS
from tests.support.replicas import OF_PODS, OF_WIDGETS, with_world


def owned_by(name, **more):
    return {"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": name, "controller": True} | more]}


async def converged(world, *keys, **spec):
    replica = await world.replica(**spec)
    await world.tell("ADDED", *keys, generation=1)
    assert await replica.keys() == list(keys)
    return replica


@with_world
async def test_child_enqueues_its_old_and_its_new_controller(world):
    replica = await converged(world, "a/p", "a/q", "b/p", owns=[OF_WIDGETS])
    for kind, owners, expected in [
        ("ADDED", owned_by("p", controller=False), []),
        ("MODIFIED", owned_by("p", kind="Node"), []),
        ("MODIFIED", owned_by("absent"), []),
        ("MODIFIED", owned_by("p"), ["a/p"]),
        ("MODIFIED", owned_by("q"), ["a/p", "a/q"]),
        ("DELETED", owned_by("q"), ["a/q"]),
    ]:
        await world.tell(kind, "a/child", resource=WIDGETS, **owners)
        assert await replica.keys() == expected


@with_world
async def test_reference_is_followed_within_its_namespace_and_as_it_changes(world):
    replica = await world.replica(watches=[OF_WIDGETS | {"referencedBy": "spec.nodeName"}])
    await world.tell("ADDED", "a/p", "a/q", "b/p", node="w")
    await world.tell("MODIFIED", "a/q", node="other")
    await replica.drain()
    await world.tell("ADDED", "a/w", resource=WIDGETS)
    assert await replica.keys() == ["a/p"]


@pytest.mark.parametrize(
    ("how", "expected"), [({"nameLabel": "of"}, ["a/q"]), ({"all": True}, ["a/p", "a/q"])]
)
@with_world
async def test_watch_names_one_key_by_a_label_or_all_of_them(world, how, expected):
    replica = await converged(world, "a/p", "a/q", watches=[OF_WIDGETS | how])
    await world.tell("ADDED", "a/w", resource=WIDGETS, labels={"of": "q"})
    assert await replica.keys() == expected


@with_world
async def test_predicate_drops_the_updates_that_change_nothing_it_names(world):
    replica = await converged(world, "a/p", "a/q", **{"for": OF_PODS | {"predicate": "generation"}})
    await world.tell("MODIFIED", "a/p", generation=1, labels={"new": "label"})
    await world.tell("MODIFIED", "a/q", generation=2)
    assert await replica.keys() == ["a/q"]


@pytest.mark.parametrize("generation", [0, 2])
@with_world
async def test_start_of_a_deletion_passes_every_predicate(world, generation):
    replica = await converged(world, "a/p", **{"for": OF_PODS | {"predicate": "labels"}})
    for expected in (["a/p"], []):
        await world.tell("MODIFIED", "a/p", generation=generation, deletionTimestamp="2001-01-01T00:00:00Z")
        assert await replica.keys() == expected


@with_world
async def test_resync_spreads_the_keys_over_its_period(world):
    keys = [f"a/p{number}" for number in range(4)]
    replica = await converged(world, *keys, resync="40s")
    await asyncio.sleep(20)
    assert await replica.keys() == keys[:2]
    await asyncio.sleep(20)
    assert await replica.keys() == keys[2:]


@with_world
async def test_changes_that_only_a_new_load_shows_are_triggers(world):
    replica = await converged(world, "a/kept", "a/deleted")
    replica.pods.contents.broadcaster.end_all()
    replica.hear((replica.pods.scope.resource, "DELETED", "a/deleted", 50, {}))
    assert [(got.key, got.gone) for got in await replica.drain()] == [("a/deleted", True)]
