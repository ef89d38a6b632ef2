import asyncio

from cachesvc import clock
from cachesvc.informers.reflector import lookups, turns
from cachesvc.informers.reflector.lookups import Lookup, Lookups
from cachesvc.kube import Status
from cachesvc.upstream.errors import ApiError
from tests.support import virtual_time
from tests.support.parts import PODS

NODES = PODS._replace(plural="nodes")


async def settle():
    for _ in range(10):
        await asyncio.sleep(0)


def test_equal_lookups_merge_and_a_resource_that_hangs_leaves_room_for_another():
    async def begun():
        scheduler, log = Lookups(), []
        for resource, count in ((PODS, 100), (NODES, 2)):
            for name in [*range(count)] * 2:
                request = lambda each=resource: log.append(each) or asyncio.Event().wait()  # noqa: E731
                scheduler.start(Lookup(resource, "", name), request)
        await settle()
        scheduler.stop()
        return log

    assert asyncio.run(begun()) == [PODS] * lookups.MOST_FOR_A_RESOURCE + [NODES] * 2


def test_a_paged_list_may_outlast_the_timeout_of_a_small_request():
    async def finished():
        scheduler, log = Lookups(), []

        async def slow(resource):
            await asyncio.sleep(lookups.TIMEOUT + 1)
            log.append(resource)

        scheduler.start(Lookup(PODS, "", "all", is_paged=True), lambda: slow(PODS))
        scheduler.start(Lookup(NODES, "", "one"), lambda: slow(NODES))
        await asyncio.sleep(2 * lookups.TIMEOUT)
        return log

    assert virtual_time.run(finished()) == [PODS]


def test_throttling_pauses_the_resource_and_a_refusal_only_its_namespace():
    scheduler = Lookups()
    scheduler.note_failure(PODS, "a", ApiError(Status(403, "no")))
    scheduler.note_failure(NODES, "a", ApiError(Status(429, "later"), 30))
    places = [(PODS, "a"), (PODS, "b"), (NODES, "a"), (NODES, "b")]
    assert [scheduler.may_ask(*each) for each in places] == [False, True, False, False]
    assert [scheduler.are_failing(*each) for each in places] == [True, False, False, False]
    assert [scheduler.are_forbidden(*each) for each in places] == [True, False, False, False]


def test_refused_informers_take_turns_by_group_and_one_that_heals_lets_two_more_go(monkeypatch):
    monkeypatch.setattr(turns, "SPACING", 3600)

    async def gone():
        refused, log = turns.RefusedTurns(), []

        async def attempt(group, name):
            await refused.wait(group)
            log.append(name)

        tasks = [asyncio.create_task(attempt(name[0], name)) for name in ("a1", "a2", "a3", "a4", "a5", "b1")]
        await settle()
        tasks[1].cancel()
        first = list(log)
        refused.note_healed("a")
        await settle()
        healed = list(log)
        refused._next_at = 0
        refused._on_time()
        await settle()
        return first, healed, log

    assert asyncio.run(gone()) == (["a1"], ["a1", "a3", "a4"], ["a1", "a3", "a4", "b1"])


def test_one_that_heals_lets_other_groups_go_once_its_own_is_empty(monkeypatch):
    """A role that comes late, or an apiserver that has just started, refuses many resources at once."""
    monkeypatch.setattr(turns, "SPACING", 3600)

    async def heal_all():
        refused = turns.RefusedTurns()

        async def attempt(group):
            await refused.wait(group)
            refused.note_healed(group)

        tasks = [asyncio.create_task(attempt(group)) for group in ("first", *range(40))]
        refused._next_at = clock.now() + 3600
        await settle()
        refused._next_at = 0
        refused._on_time()
        await settle()
        return sum(task.done() for task in tasks)

    assert asyncio.run(heal_all()) == 41
