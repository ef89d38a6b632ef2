"""Reads of a view of the namespaces `a` and `b`, through the whole cache."""

import asyncio
import functools
from unittest.mock import AsyncMock, Mock

import pytest

from cachesvc import clock
from cachesvc.informers.answers import Reject
from cachesvc.informers.informer import Health, State
from cachesvc.kube import Status
from cachesvc.kube.observations import Present, Unknown
from tests.support import virtual_time
from tests.support.offline import offline
from tests.support.parity import TABLE
from tests.support.parts import PODS, drained, page_of, tell
from tests.support.strategies import encoded, pod_at

ALL, ONLY_A = "/api/v1/pods", "/api/v1/pods?fieldSelector=metadata.namespace=a"
ENTRY = {"resource": "v1/pods", "namespaces": ["a", "b"], "allNamespaces": "merge"}


class Apiserver:
    def __init__(self):
        self.pods, self.version = [pod_at("a", "p", 8), pod_at("b", "q", 9)], 10
        self.listed, self.second_watches = [], []

    def pods_in(self, namespace):
        return [each for each in self.pods if each["metadata"]["namespace"] == namespace]

    async def pages(self, _purpose, selector, _metadata_only):
        self.listed.append(selector.namespace)
        yield page_of(self.pods_in(selector.namespace), self.version)

    async def lookup(self, selector, name, _metadata_only):
        self.listed.append(f"{selector.namespace}/{name}")
        return page_of(
            [it for it in self.pods_in(selector.namespace) if it["metadata"]["name"] == name], self.version
        )

    def watch(self, *_, **__):
        self.second_watches.append(clock.now())
        return Mock(__aenter__=AsyncMock(side_effect=asyncio.Event().wait), __aexit__=AsyncMock())


def with_view(loaded="ab"):
    def decorate(test):
        async def main(arguments):
            async with offline({"resources": [ENTRY]}, apiserver := Apiserver()) as sidecar:
                sidecar.apiserver = apiserver
                for namespace in loaded:
                    sidecar.load(sidecar.informer_in(namespace), apiserver.pods_in(namespace), 10)
                await asyncio.sleep(1)
                await test(sidecar, **arguments)

        def run(**arguments):
            virtual_time.run(main(arguments))

        return functools.update_wrapper(run, functools.partial(test, None))

    return decorate


async def outcome(sidecar, url=ALL, **headers):
    """The keys or the error's code, and how many seconds it took."""
    began, answer = clock.now(), await sidecar.read(url, **headers)
    found = answer.status.code if isinstance(answer, Reject) else [each.key for each in answer.objects]
    return found, round(clock.now() - began, 1)


def write(sidecar, key, version):
    sidecar.cache.record(PODS, Present(key, version, encoded(pod_at(*key.split("/"), version)), written=True))


def later(seconds, action, *arguments):
    asyncio.get_running_loop().call_later(seconds, action, *arguments)


@with_view()
async def test_list_holds_every_member_and_costs_no_request(sidecar):
    assert (await outcome(sidecar), sidecar.apiserver.listed) == ((["a/p", "b/q"], 0), [])


@with_view()
async def test_pages_are_one_snapshot(sidecar):
    first = await sidecar.read(f"{ALL}?limit=1")
    tell(sidecar.informer_in("b"), "DELETED", "b/q", 11)
    second = f"{ALL}?limit=1&continue={first.continue_token}"
    assert await outcome(sidecar, second) == (["b/q"], 0)
    assert await outcome(sidecar, f"{second}&labelSelector=x") == (400, 0)


@with_view(loaded="a")
async def test_list_is_answered_as_soon_as_the_last_member_has_loaded(sidecar):
    later(7, sidecar.load, sidecar.informer_in("b"), sidecar.apiserver.pods_in("b"), 10)
    found, seconds = await outcome(sidecar)
    assert found == ["a/p", "b/q"] and 7 <= seconds <= 7.1


@with_view(loaded="a")
async def test_member_that_never_loads_gives_503_after_30_s(sidecar):
    assert await outcome(sidecar) == (503, 30)


@with_view()
async def test_write_holds_only_the_lists_that_could_return_it_and_until_its_event(sidecar):
    write(sidecar, "b/new", 11)
    later(0.2, tell, sidecar.informer_in("b"), "ADDED", "b/new", 11)
    assert await outcome(sidecar, ONLY_A) == (["a/p"], 0)
    assert await outcome(sidecar) == (["a/p", "b/new", "b/q"], 0.2)
    assert (sidecar.apiserver.listed, sidecar.apiserver.second_watches) == ([], [])


@with_view()
async def test_late_member_gets_a_second_watch_and_then_a_relist_before_the_503(sidecar):
    write(sidecar, "b/new", 11)
    began, read = clock.now(), sidecar.read(ALL)
    relist = sidecar.registry.reflector_of(sidecar.informer_in("b")).relist
    await asyncio.sleep(0.9)
    assert ([round(at - began, 2) for at in sidecar.apiserver.second_watches], relist.called) == (
        [0.25],
        False,
    )
    assert "the namespace b is behind" in (await read).status.message
    assert (relist.called, round(clock.now() - began)) == (True, 5)


@with_view()
async def test_unknown_outcome_is_looked_up_by_name(sidecar):
    sidecar.cache.record(PODS, Unknown("b", "q"))
    assert (await outcome(sidecar), sidecar.apiserver.listed) == ((["a/p", "b/q"], 0), ["b/q"])


@with_view()
async def test_member_that_has_passed_is_held_again_by_an_object_that_a_list_found_gone(sidecar):
    """`a/brief` was made at 11 and deleted at 12, and the watch of `a` has yet to show either."""
    a, b = sidecar.informer_in("a"), sidecar.informer_in("b")
    sidecar.apiserver.version = 13
    sidecar.cache.record(PODS, Unknown("a"))
    write(sidecar, "b/q", 13)
    later(0.05, tell, a, "ADDED", "a/brief", 11)
    later(0.1, tell, b, "MODIFIED", "b/q", 13)
    later(0.2, tell, a, "DELETED", "a/brief", 12)
    assert await outcome(sidecar) == (["a/p", "b/q"], 0.2)


@with_view()
async def test_live_list_confirms_each_member_and_waits_for_what_differs(sidecar):
    sidecar.apiserver.pods[1], sidecar.apiserver.version = pod_at("b", "other", 12), 12
    later(0.1, tell, sidecar.informer_in("b"), "DELETED", "b/q", 11)
    later(0.2, tell, sidecar.informer_in("b"), "ADDED", "b/other", 12)
    assert await outcome(sidecar, cache_control="no-cache") == (["a/p", "b/other"], 0.2)
    assert sorted(sidecar.apiserver.listed) == ["a", "b"]


@pytest.mark.parametrize(("version", "expected"), [(20, ["a/p", "b/q"]), (21, 504)])
@with_view()
async def test_minimum_version_is_met_only_if_the_cluster_has_it(sidecar, version, expected):
    sidecar.apiserver.version = 20
    assert await outcome(sidecar, f"{ALL}?resourceVersion={version}") == (expected, 0)


@with_view()
async def test_refused_member_keeps_its_last_state_with_its_age_and_its_fences(sidecar):
    refused = sidecar.informer_in("b")
    await sidecar.read(ALL)
    write(sidecar, "b/new", 11)
    refused.heard_at, refused.lag.seconds = clock.now() - 20, 10.5
    refused.mark(Health(State.FORBIDDEN, "no"))
    refused.forget(Status(403, "no"))
    hit = await sidecar.read(old := f"{ALL}?fieldSelector=metadata.name!=new")
    assert ([each.key for each in hit.objects], hit.origin.age) == (["a/p", "b/q"], 30)
    assert hit.origin.warnings == ("cachesvc shows the last known state of the namespace b (forbidden)",)
    assert await outcome(sidecar, old, cache_control="max-age=10") == (503, 0)
    assert await outcome(sidecar) == (503, 5)


@pytest.mark.parametrize(
    ("url", "headers", "code"),
    [
        (ALL, {"accept": TABLE}, 400),
        (ALL, {"accept": TABLE, "cache_control": "no-cache"}, 400),
        (ALL, {"accept": TABLE, "cache_control": "only-if-cached"}, 504),
        (ALL, {"own_identity": False}, 400),
        ("/api/v2/pods", {}, 400),
        (f"{ALL}?fieldSelector=spec.unheard=of", {}, 400),
        (f"{ALL}?continue=the-apiservers", {}, 400),
        (f"{ALL}?resourceVersion=10&limit=5", {}, 410),
        (f"{ALL}?watch=1&resourceVersion=3", {}, 410),
        (f"{ALL}?watch=1&sendInitialEvents=false", {}, 400),
    ],
)
@with_view()
async def test_read_that_it_cannot_answer_is_refused_at_once_and_never_forwarded(sidecar, url, headers, code):
    assert await outcome(sidecar, url, **headers) == (code, 0)


@pytest.mark.parametrize(("flag", "initial"), [("true", ["a/p", "b/q"]), ("false", [])])
@with_view()
async def test_watch_goes_on_from_the_current_state_with_or_without_it(sidecar, flag, initial):
    hit = await sidecar.read(f"{ALL}?watch=1&sendInitialEvents={flag}&resourceVersionMatch=NotOlderThan")
    tell(sidecar.informer_in("a"), "ADDED", "a/new", 11)
    await asyncio.sleep(0)
    assert [each.object.key for each in hit.initial or ()] == initial
    assert drained(hit.subscription) == [("ADDED", "a/new", 11)]
