"""Namespaces join and leave an entry's members."""

import asyncio

import pytest

from cachesvc import clock
from cachesvc.config.schema import Config
from cachesvc.memory import BUDGET
from tests.support.simulated import simulated

BLUE = {"tenant": "blue"}
MERGED = {"namespaceSelector": "tenant=blue", "allNamespaces": "merge"}


async def start(world, *resources, tenants="ab"):
    for name in tenants:
        world.put("namespaces", name, BLUE)
    world.put("namespaces", "other")
    return await world.start(defaults=MERGED, resources=list(resources or ["v1/pods"]))


def entered(world):
    return ["".join(sorted(each.entered)) for each in world.cache.tenants.entries.values()]


def watched(world):
    return "".join(sorted(each.namespace for each in world.watches))


@simulated
async def test_members_follow_the_labels(world):
    cache = await start(world)
    assert (entered(world), watched(world), cache.is_ready()) == (["ab"], "ab", True)
    world.put("namespaces", "c", BLUE)
    world.put("namespaces", "a")
    world.delete("namespaces", "b")
    await world.pass_time()
    assert (entered(world), watched(world)) == (["c"], "c")


@simulated
async def test_a_namespace_enters_every_view_at_once_but_waits_for_no_optional_entry(world):
    await start(world, "v1/pods", "v1/secrets", {"resource": "v1/services", "optional": True})
    hanging = {"secrets", "services"}
    world.hangs = lambda asked: asked.namespace == "c" and asked.plural in hanging
    world.put("namespaces", "c", BLUE)
    for expected, healed in ((["ab"] * 3, "secrets"), (["abc", "abc", "ab"], "services"), (["abc"] * 3, "")):
        await world.pass_time(1)
        assert entered(world) == expected
        hanging.discard(healed)


@simulated
async def test_a_first_members_refusal_holds_the_start_for_10_s_and_it_enters_once_permitted(world):
    world.forbids = lambda asked: asked.namespace not in ("", "a")
    cache = await start(world, tenants="abcdefghijklmnop")
    await world.pass_time(9)
    assert not cache.is_ready()
    await world.pass_time(2)
    assert (cache.is_ready(), entered(world)) == (True, ["a"])
    world.forbids = lambda _: False
    await world.pass_time(5)
    assert entered(world) == ["abcdefghijklmnop"]


@simulated
async def test_the_wait_for_first_members_is_not_used_up_by_an_outage(world):
    world.hangs = lambda asked: asked.plural == "pods"
    cache = await start(world)
    await world.pass_time(100)
    world.hangs = lambda asked: asked.namespace == "b"
    while entered(world) != ["a"]:
        await world.pass_time()
    await world.pass_time(20)
    assert not cache.is_ready()
    await world.pass_time(6)
    assert cache.is_ready()


@simulated
async def test_neither_an_outage_nor_a_refusal_takes_a_member_away_until_it_is_terminating(world):
    await start(world)
    world.drops = lambda _: True
    world.cut()
    await world.pass_time(600)
    world.drops, world.forbids = lambda _: False, lambda asked: asked.namespace == "b"
    await world.pass_time(60)
    assert (entered(world), watched(world)) == (["ab"], "a")
    world.put("namespaces", "b", BLUE, deletionTimestamp="2030-01-01T00:00:00Z")
    await world.pass_time()
    assert entered(world) == ["a"]


@simulated
async def test_an_edited_entry_keeps_its_members_and_their_watches(world):
    cache = await start(world)
    world.take_requests()
    edited = Config(defaults=MERGED, resources=[{"resource": "v1/pods", "indexes": ["spec.a"]}])
    cache.table.replace_file(edited.entries)
    await world.pass_time()
    assert (entered(world), world.take_requests()) == (["ab"], [])


@pytest.mark.parametrize("turns", range(6))
@simulated
async def test_a_tenant_that_leaves_as_its_reconnecting_informer_gets_an_event_is_no_longer_watched(
    world, turns
):
    await start(world)
    world.drops = lambda asked: asked.namespace == "b"
    world.cut(lambda watch: watch.namespace == "b")
    await world.pass_time(5)
    world.drops = lambda _: False
    while watched(world) != "ab":
        await asyncio.sleep(0.05)
    # It is now waiting for a first event, to see whether its version has expired.
    world.put("namespaces", "b")
    for _ in range(turns):
        await asyncio.sleep(0)
    world.put("pods", "b/p")
    await world.pass_time(60)
    assert watched(world) == "a"


@simulated
async def test_quiet_tenants_cause_no_reconciling(world, monkeypatch):
    cache, rounds = await start(world), []
    await asyncio.sleep(1)
    monkeypatch.setattr(cache.tenants, "_review_entries", lambda: rounds.append(None))
    await asyncio.sleep(120)
    assert not rounds


@simulated
async def test_the_last_selector_keeps_its_members_if_it_is_put_back_at_once(world):
    cache = await start(world)
    config = cache.config
    world.take_requests()
    cache.reconfigure(Config())
    cache.reconfigure(config)
    await world.pass_time(1)
    assert (entered(world), "watch pods" in world.take_requests()) == (["ab"], False)


@simulated
async def test_a_selector_that_follows_the_last_amid_other_work_never_starts_empty(world, monkeypatch):
    cache = await start(world)
    monkeypatch.setattr(clock.Turn, "is_over", lambda _: True)
    world.hangs = lambda asked: asked.plural == "namespaces"
    world.put("namespaces", "c", BLUE)
    while not world.informer("pods", "c"):
        await asyncio.sleep(0)
    cache.reconfigure(Config())
    cache.reconfigure(Config.model_validate({"defaults": MERGED, "resources": ["v1/secrets"]}))
    await world.pass_time(1)
    [status] = cache.selectors()
    assert status.members or not status.started


@simulated
async def test_the_last_selector_leaves_nothing_in_the_budget_if_it_goes_amid_a_load(world, monkeypatch):
    for name in "abcdef":
        world.put("namespaces", name, BLUE)
    cache, stores = await world.start(), set(BUDGET._stores)
    monkeypatch.setattr(clock.Turn, "is_over", lambda _: True)
    cache.reconfigure(Config.model_validate({"defaults": MERGED, "resources": ["v1/pods"]}))
    await cache.until(lambda: world.informer("namespaces").contents, 1)
    while not cache.tenants.namespaces.feed.last_seen:
        await asyncio.sleep(0)
    cache.reconfigure(Config())
    await world.pass_time(1)
    assert BUDGET._stores <= stores
