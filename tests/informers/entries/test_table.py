"""Entries from the file and the admin API, with fixed or selected members, are held and removed alike."""

import pytest

from cachesvc.config.schema import ResourceConfig
from cachesvc.informers.entries.table import OwnedByFileError
from tests.support.simulated import simulated

each_kind = pytest.mark.parametrize("members", [{"namespaces": ["a"]}, {"namespaceSelector": ""}], ids=str)


async def add(world, holder, **entry):
    added = await world.manager.table.add(ResourceConfig.model_validate(entry), holder)
    await world.pass_time()
    return added.selector_id or added.informer_ids[0]


@each_kind
@simulated
async def test_an_entry_stays_until_its_last_holder_lets_go(world, members):
    world.put("namespaces", "a")
    manager = await world.start()
    (entry_id,) = {await add(world, holder, resource="v1/pods", **members) for holder in "xyx"}
    for holder, stays in (("x", True), ("x", True), ("stranger", True), ("y", False)):
        manager.table.remove(entry_id, holder)
        await world.pass_time()
        assert bool(world.informer("pods", "a")) is stays
    assert not manager.registry.registered


@each_kind
@simulated
async def test_the_files_entry_outlasts_a_hold_and_cannot_be_removed(world, members):
    world.put("namespaces", "a")
    manager = await world.start(resources=[{"resource": "v1/pods", **members}])
    entry_id = await add(world, "x", resource="v1/pods", **members)
    manager.table.remove(entry_id, "x")
    for holder in ("x", None):
        with pytest.raises(OwnedByFileError):
            manager.table.remove(entry_id, holder)
    await world.pass_time()
    assert world.informer("pods", "a").health.may_serve


@each_kind
@simulated
async def test_an_id_stays_good_when_its_name_resolves_only_later(world, members):
    world.put("namespaces", "a")
    manager = await world.start()
    world.drops = lambda _: True
    told = await add(world, "x", resource="Pod", **members)
    world.drops = lambda _: False
    await world.pass_time(40)
    assert world.informer("pods", "a").health.may_serve
    manager.table.remove(manager.table.current_id(told), "x")
    await world.pass_time()
    assert not manager.registry.registered


@simulated
async def test_each_informer_is_verified_once_in_each_interval(world):
    await world.start(resources=["v1/pods"], verifyInterval="100s")
    world.take_requests()
    await world.pass_time(250)
    assert world.take_requests() == ["list pods"] * 2
