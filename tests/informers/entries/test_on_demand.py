import pytest

from cachesvc.informers.entries.on_demand import is_allowed
from cachesvc.kube.resources import Resource
from tests.support.parts import read_of
from tests.support.simulated import simulated

SECRETS, LEASES = Resource("", "v1", "secrets"), Resource("coordination.k8s.io", "v1", "leases")
each_defaults = pytest.mark.parametrize(
    "defaults", [{}, {"namespaceSelector": ""}], ids=["fixed", "selected"]
)


@pytest.mark.parametrize("resource", [SECRETS, LEASES])
def test_only_their_own_name_matches_secrets_and_leases(resource):
    assert not is_allowed(resource, ["*", "*s", "*.k8s.io", "secret?"])
    assert is_allowed(resource, [resource.group_resource])


@simulated
async def test_only_the_narrowest_informer_that_a_read_needs_stays(world):
    everywhere, in_a = read_of("/api/v1/pods"), read_of("/api/v1/namespaces/a/pods/p")
    cache, left = await world.start(onDemand=["pods"]), []
    for read in (in_a, everywhere):
        await cache.on_demand.start_for(read)
    for minutes, reads in [(9, []), (9, [everywhere, in_a]), (2, [in_a]), (9, [])]:
        for read in reads:
            cache.on_demand.note(read)
        await world.pass_time(60 * minutes)
        left.append({each.scope.selector.namespace for each in cache.registry.registered.values()})
    assert left == [{"", "a"}, {"", "a"}, {"a"}, set()]


@each_defaults
@simulated
async def test_an_entry_goes_ten_minutes_after_its_last_read_or_watcher(world, defaults):
    world.put("namespaces", "a")
    cache, read = (
        await world.start(onDemand=["pods"], defaults=defaults),
        read_of("/api/v1/namespaces/a/pods"),
    )
    await cache.on_demand.start_for(read)
    await world.pass_time(500)
    cache.on_demand.note(read)
    await world.pass_time(500)
    watcher = world.informer("pods", "a").contents.broadcaster.subscribe(read.scope, None)
    await world.pass_time(700)
    watcher.end()
    await world.pass_time(590)
    assert world.informer("pods", "a")
    await world.pass_time(20)
    assert not cache.registry.registered


@pytest.mark.parametrize(("path", "requests"), [("namespaces/other/pods", 0), ("pods", 1)])
@simulated
async def test_read_that_defaults_rule_out_does_not_keep_asking_discovery(world, path, requests):
    cache = await world.start(onDemand=["pods"], defaults={"namespaces": ["mine"]})
    for _ in range(3):
        await cache.on_demand.start_for(read_of(f"/api/v1/{path}"))
        await world.pass_time(60)
    assert (cache.registry.registered, len(world.requests)) == ({}, requests)


@each_defaults
@simulated
async def test_watch_whose_discovery_timed_out_gets_its_informer_5_s_later(world, defaults):
    world.put("namespaces", "a")
    cache = await world.start(onDemand=["pods"], defaults=defaults)
    world.hangs = lambda _: True
    await cache.on_demand.start_for(read_of("/api/v1/namespaces/a/pods?watch=1&resourceVersion=5"))
    assert not cache.registry.registered
    world.hangs = lambda _: False
    await world.pass_time(5)
    assert world.informer("pods", "a").health.may_serve
