import asyncio

from cachesvc.informers.reflector import lookups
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
