import asyncio
import functools

from cachesvc.upstream.limiter import Limiter
from tests.support import virtual_time


def in_virtual_time(test):
    return functools.wraps(test)(lambda: virtual_time.run(test()))


def granted(permits):
    return "".join(
        name for name, each in permits.items() if each.granted.done() and not each.granted.cancelled()
    )


@in_virtual_time
async def test_few_pass_at_once_unless_they_hang():
    limiter = Limiter(2, longest=1)
    permits = {name: limiter.request() for name in "abcdef"}
    assert granted(permits) == "ab"
    for _ in range(2):
        permits["a"].release()
    assert granted(permits) == "abc"
    await asyncio.sleep(1.1)
    assert granted(permits) == "abcde"


@in_virtual_time
async def test_groups_rotate_and_each_goes_by_rank():
    limiter, order = Limiter(1, longest=1), []

    async def attempt(name, rank=1):
        await limiter.acquire(name[0], rank)
        order.append(name)

    await asyncio.gather(*map(attempt, ("a1", "a2", "a3", "b1")), attempt("a4", rank=0))
    assert order == ["a1", "a4", "b1", "a2", "a3"]


@in_virtual_time
async def test_a_narrow_group_leaves_room_for_others():
    limiter = Limiter(3, width_of={"narrow": 1, "wide": 3}.get)
    permits = {name: limiter.request("narrow" if name in "abc" else "wide") for name in "abcxyz"}
    assert granted(permits) == "axy"


@in_virtual_time
async def test_a_waiter_that_is_cancelled_takes_no_place():
    limiter = Limiter(1)
    holder = await limiter.acquire()
    waiting, just_granted, last = (asyncio.create_task(limiter.acquire()) for _ in range(3))
    await asyncio.sleep(0)
    waiting.cancel()
    holder.release()
    just_granted.cancel()
    await asyncio.wait_for(last, 1)


@in_virtual_time
async def test_extra_passes_go_to_their_group_first_and_then_to_others():
    limiter = Limiter(1)
    permits = {name: limiter.request(name.isupper()) for name in "abcXd"}
    limiter.let_pass(2, True)
    assert granted(permits) == "abX"
