"""Entries from the file and the admin API, with fixed or selected members, are held and removed alike."""

import asyncio

import pytest

from cachesvc import clock
from cachesvc.config.schema import ResourceConfig
from cachesvc.informers.answers import Forward, ListHit, settled
from cachesvc.informers.entries.table import OwnedByFileError
from cachesvc.kube import Reason
from tests.support.parts import read_of
from tests.support.simulated import simulated

each_kind = pytest.mark.parametrize("members", [{"namespaces": ["a"]}, {"namespaceSelector": ""}], ids=str)


async def add(world, holder, **entry):
    added = await world.cache.table.add(ResourceConfig.model_validate(entry), holder)
    await world.pass_time()
    return added.selector_id or added.informer_ids[0]


@each_kind
@simulated
async def test_an_entry_stays_until_its_last_holder_lets_go(world, members):
    world.put("namespaces", "a")
    cache = await world.start()
    (entry_id,) = {await add(world, holder, resource="v1/pods", **members) for holder in "xyx"}
    for holder, stays in (("x", True), ("x", True), ("stranger", True), ("y", False)):
        cache.table.remove(entry_id, holder)
        await world.pass_time()
        assert bool(world.informer("pods", "a")) is stays
    assert not cache.registry.registered


@each_kind
@simulated
async def test_the_files_entry_outlasts_a_hold_and_cannot_be_removed(world, members):
    world.put("namespaces", "a")
    cache = await world.start(resources=[{"resource": "v1/pods", **members}])
    entry_id = await add(world, "x", resource="v1/pods", **members)
    cache.table.remove(entry_id, "x")
    for holder in ("x", None):
        with pytest.raises(OwnedByFileError):
            cache.table.remove(entry_id, holder)
    await world.pass_time()
    assert world.informer("pods", "a").health.may_serve


@each_kind
@simulated
async def test_an_id_stays_good_when_its_name_resolves_only_later(world, members):
    world.put("namespaces", "a")
    cache = await world.start()
    world.drops = lambda _: True
    told = await add(world, "x", resource="Pod", **members)
    world.drops = lambda _: False
    await world.pass_time(40)
    assert world.informer("pods", "a").health.may_serve
    cache.table.remove(cache.table.current_id(told), "x")
    await world.pass_time()
    assert not cache.registry.registered


@simulated
async def test_each_informer_is_verified_once_in_each_interval(world):
    await world.start(resources=["v1/pods"], verifyInterval="100s")
    world.take_requests()
    await world.pass_time(250)
    assert world.take_requests() == ["list pods"] * 2


each_holdup = pytest.mark.parametrize(
    ("entry", "path"),
    [
        ("v1/pods", "/api/v1/pods"),
        ("Pod", "/api"),
        ({"resource": "v1/pods", "namespaceSelector": ""}, "/api/v1/namespaces"),
    ],
    ids=["its load", "discovery", "the Namespaces"],
)


async def list_while_hanging(world, entry, path):
    world.put("namespaces", "a")
    world.hangs = lambda asked: asked.path == path
    cache = await world.start(resources=[entry])
    return asyncio.create_task(settled(cache.resolve(read_of("/api/v1/namespaces/a/pods"), clock.now())))


@each_holdup
@simulated
async def test_a_list_at_the_start_waits_for_its_informer(world, entry, path):
    listing = await list_while_hanging(world, entry, path)
    await world.pass_time(5)
    world.hangs = lambda _: False
    assert type(await asyncio.wait_for(listing, 1)) is ListHit


@each_holdup
@simulated
async def test_a_list_at_the_start_is_forwarded_after_10_s(world, entry, path):
    listing = await list_while_hanging(world, entry, path)
    assert type(await asyncio.wait_for(listing, 10.1)) is Forward


@simulated
async def test_a_list_of_another_resource_does_not_wait_for_the_namespaces(world):
    listing = await list_while_hanging(
        world, {"resource": "v1/secrets", "namespaceSelector": ""}, "/api/v1/namespaces"
    )
    assert await asyncio.wait_for(listing, 0.001) == Forward(Reason.NO_INFORMER)


@simulated
async def test_a_selector_is_added_at_the_limit_and_the_namespaces_are_watched_until_the_last_goes(world):
    world.put("namespaces", "a")
    cache = await world.start(resources=["v1/services"], maxInformers=1)
    ids = [await add(world, "x", resource=each, namespaceSelector="") for each in ("v1/pods", "v1/secrets")]
    for entry_id, left in zip(ids, [{"namespaces", "secrets", "services"}, {"services"}], strict=True):
        cache.remove(entry_id, "x")
        await world.pass_time()
        assert {each.plural for each in world.watches} == left
