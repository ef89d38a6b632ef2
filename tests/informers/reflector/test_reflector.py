"""What a reflector asks of the apiserver, over minutes."""

from collections import Counter

import pytest

from cachesvc import clock
from cachesvc.informers.fences.unknown_outcomes import Subject
from cachesvc.informers.informer import State
from cachesvc.informers.reflector.shared import MOST_CONNECTING
from tests.support.simulated import _Asked, simulated

THREE = ["v1/pods", "v1/secrets", "v1/services"]
SHARED = {"get /api": 1, "get /version": 1}


async def start_in(world, count, resources=THREE[:1], **config):
    namespaces = [f"n{number}" for number in range(count)]
    cache = await world.start(defaults={"namespaces": namespaces}, resources=resources, **config)
    await world.pass_time(1)
    return cache


def verbs(world):
    return Counter(each if each.startswith("get") else each.split()[0] for each in world.take_requests())


@simulated
async def test_three_resources_in_100_tenants_start_with_one_request_for_each_informer(world):
    for number in range(100):
        world.put("namespaces", f"n{number}")
    cache = await world.start(defaults={"namespaceSelector": "", "allNamespaces": "merge"}, resources=THREE)
    await world.pass_time(5)
    assert (cache.is_ready(), verbs(world)) == (True, SHARED | {"watch": 301})


@simulated
async def test_only_one_informer_finds_out_that_the_apiserver_cannot_stream(world):
    world.streams = False
    cache = await start_in(world, 20, THREE)
    assert (cache.is_ready(), verbs(world)) == (True, SHARED | {"list": 60, "watch": 61})


@simulated
async def test_an_informer_that_may_list_but_not_watch_never_serves_and_lists_only_once(world):
    world.streams, world.forbids = False, lambda asked: (asked.verb, asked.plural) == ("watch", "secrets")
    cache = await start_in(world, 1, THREE[:2])
    await world.pass_time(60)
    assert (cache.is_ready(), world.informer("secrets", "n0").counts.loads) == (False, 0)
    assert world.take_requests().count("list secrets") == 1


@simulated
async def test_a_watch_that_ends_in_due_course_costs_one_request(world):
    await start_in(world, 5, THREE)
    world.take_requests()
    await world.pass_time(599)
    assert verbs(world) == {"watch": 15}


@simulated
async def test_a_busy_resource_costs_four_lists_a_minute_however_many_informers_it_has(world):
    await start_in(world, 10, THREE)
    world.take_requests()
    for _ in range(60):
        for number in range(10):
            world.put("pods", f"n{number}/p")
        await world.pass_time(2)
    requests = world.take_requests()
    assert set(requests) == {"list pods"}
    assert len(requests) <= 2 * 4


@simulated
async def test_informers_that_are_cut_together_share_their_checks(world):
    await start_in(world, 20, THREE)
    world.take_requests()
    world.cut()
    await world.pass_time(3)
    assert verbs(world) == {"get /version": 1, "list": 3, "watch": 60}


@pytest.mark.parametrize("change", [{"release": "v1.35.0"}, {"version": 1}], ids=["upgrade", "restore"])
@simulated
async def test_a_shared_check_makes_every_informer_list_again(world, change):
    world.put("pods", "n0/p")
    cache = await start_in(world, 5)
    vars(world).update(change, objects=world.objects | {"pods": {}})
    world.cut()
    await world.pass_time(10)
    assert [(each.counts.loads, each.health.state) for each in cache.registry.running] == [(2, "synced")] * 5


@pytest.mark.parametrize("trouble", ["forbids", "hangs"])
@simulated
async def test_a_check_in_a_troubled_namespace_holds_up_no_other(world, trouble):
    await start_in(world, 4)
    setattr(world, trouble, lambda asked: asked.namespace == "n0")
    world.cut(lambda watch: watch.namespace == "n0")
    await world.pass_time(0.7)
    world.cut(lambda watch: watch.namespace != "n0")
    await world.pass_time(4)
    assert sorted(each.namespace for each in world.watches) == ["n1", "n2", "n3"]


@simulated
async def test_a_restore_behind_an_idle_watch_with_no_bookmarks_is_noticed(world):
    world.sends_bookmarks = False
    world.put("pods", "n0/p")
    await start_in(world, 1)
    world.version, world.objects["pods"] = 1, {}
    await world.pass_time(95)
    assert world.informer("pods", "n0").contents.store.objects == {}


@simulated
async def test_a_watch_that_is_owed_no_bookmark_is_reopened_with_no_checks_for_an_outage(world):
    await start_in(world, 1)
    world.put("secrets", "n0/s")
    await world.pass_time(70)
    first = world.watches[0]
    while world.watches == [first]:
        await world.pass_time(5)
    # The apiserver's cache is still at the version from which the next watch starts.
    world.sends_bookmarks = False
    world.take_requests()
    await world.pass_time(100)
    assert verbs(world) == {"list": 1, "watch": 1}


@simulated
async def test_a_quiet_watch_keeps_its_bookmarks_though_the_apiservers_cache_stands_still(world, monkeypatch):
    send = _Asked.bookmark

    def bookmark(watch, version, **metadata):
        """As the apiserver, which sends none at the version from which a watch began."""
        if version > int(watch.query.get("resourceVersion", 0)):
            send(watch, version, **metadata)

    monkeypatch.setattr(_Asked, "bookmark", bookmark)
    await start_in(world, 1)
    world.put("secrets", "n0/s")
    world.take_requests()
    await world.pass_time(1799)
    assert set(requests := world.take_requests()) == {"watch pods"}
    assert len(requests) <= 1799 // 300


@pytest.mark.parametrize(("ahead_by", "loads"), [(0, 1), (1, 2)], ids=["at its version", "past it"])
@simulated
async def test_a_renewed_watch_lists_again_only_if_its_own_version_has_expired(world, ahead_by, loads):
    await start_in(world, 1)
    world.put("secrets", "n0/s")
    await world.pass_time(70)
    begin, oldest = world._begin_watch, world.version + ahead_by

    def begin_in_new_cache(watch):
        """As another apiserver, whose watch cache was filled at `oldest`."""
        world.version = oldest
        if int(watch.query.get("resourceVersion", oldest)) < oldest:
            watch.send({"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired"}})
        else:
            begin(watch)

    world._begin_watch = begin_in_new_cache
    await world.pass_time(540)
    informer = world.informer("pods", "n0")
    assert (informer.counts.loads, informer.health.state, informer.version) == (loads, "synced", oldest)


@simulated
async def test_a_renewed_watch_that_starts_before_a_deletion_repeats_no_event(world):
    world.put("pods", "n0/gone")
    await start_in(world, 1)
    world.put("pods", "n0/p")
    world.delete("pods", "n0/gone")
    await world.pass_time(1300)
    informer = world.informer("pods", "n0")
    assert int(world.watches[0].query["resourceVersion"]) < world.version - 1
    assert (informer.counts.events, informer.counts.loads, [*informer.contents.store.objects]) == (
        2,
        1,
        ["n0/p"],
    )


@simulated
async def test_a_watch_whose_bookmarks_stop_is_checked_as_after_an_outage(world):
    await start_in(world, 1)
    world.put("secrets", "n0/s")
    await world.pass_time(70)
    world.sends_bookmarks = False
    world.take_requests()
    await world.pass_time(100)
    assert verbs(world) == {"get /version": 1, "list": 2, "watch": 1}


@simulated
async def test_an_idle_watch_stays_open_until_it_may_reconnect_and_longer_if_it_speaks(world):
    world.sends_bookmarks = False
    await start_in(world, 12, watchIdleTimeout="10s")
    world.hangs = lambda _: True
    await world.pass_time(9.4)
    assert len(world.watches) == 12 - MOST_CONNECTING // 4
    speaking = world.watches[-1]
    world.put("pods", f"{speaking.namespace}/p")
    await world.pass_time(3)
    assert world.watches == [speaking]


@simulated
async def test_any_number_of_refused_informers_cost_little_and_heal_together(world):
    world.forbids = lambda asked: bool(asked.plural)
    cache = await start_in(world, 40, THREE)
    world.take_requests()
    await world.pass_time(60)
    assert len(world.take_requests()) <= 41
    world.forbids = lambda _: False
    await world.pass_time(3)
    assert {each.health.state for each in cache.registry.running} == {State.SYNCED}


@simulated
async def test_an_object_that_does_not_fit_what_discovery_said_is_never_stored(world):
    world.put("namespaces", "elsewhere/secret")
    await world.start(resources=["v1/namespaces"])
    assert world.informer("namespaces").contents is None


@simulated
async def test_lookups_that_have_failed_for_20_s_give_way_to_a_list(world):
    await start_in(world, 1)
    informer = world.informer("pods", "n0")
    world.drops = lambda asked: "fieldSelector" in asked.query
    informer.fences.unknown.add(Subject("n0", "p"), clock.now())
    for expected_fences, seconds in ((1, 19), (0, 20)):
        for _ in range(seconds):
            resolver = world.cache.registry.resolver_of(informer)
            resolver.resolve(list(informer.fences.unknown.standing_at(clock.now())))
            await world.pass_time(1)
        assert len(informer.fences) == expected_fences
    assert informer.counts.loads == 2


@pytest.mark.parametrize(
    ("is_silent", "late_for", "is_replaced"), [(True, 5, True), (True, 0.25, False), (False, 5, False)]
)
@simulated
async def test_watch_that_a_second_one_shows_to_be_dead_is_replaced(world, is_silent, late_for, is_replaced):
    await start_in(world, 1)
    await world.pass_time(10)
    informer, [first] = world.informer("pods", "n0"), world.watches
    first.tell = lambda *_: None
    world.put("pods", "n0/new")
    await world.pass_time(late_for)
    if not is_silent:
        first.send({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "1"}}})
    world.cache.registry.resolver_of(informer).catch_up(world.version, late_for)
    await world.pass_time(3)
    assert "n0/new" in informer.contents.store.objects
    assert (len(world.watches), first not in world.watches) == (1, is_replaced)
