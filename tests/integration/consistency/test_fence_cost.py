"""A read waits only if the cache is really behind on something that it could return."""

import collections

import pytest

from tests.support.managed import LIVE, configmaps_in
from tests.support.objects import configmap
from tests.support.waiting import wait_until

WAITS = "cachesvc_fence_waits_total"
MINE = {"owner": "me"}
CHANGE = {"data": {"n": "1"}}


@pytest.fixture
def maps(cache_configmaps):
    maps = cache_configmaps(configmap("a", MINE, {"n": "0"}), configmap("b"))
    maps.stream.held = True
    return maps


@pytest.fixture
def assert_undelayed(sidecar):
    def check(*urls):
        waits = sidecar.metric(WAITS)
        assert [sidecar.get(url).ok().outcome for url in urls] == ["hit"] * len(urls)
        assert sidecar.metric(WAITS) == waits

    return check


def test_no_op_writes_delay_no_read(sidecar, maps, assert_undelayed):
    before = sidecar.get(maps.url("a"))
    assert sidecar.put(maps.url("a"), before.json).version == before.version
    assert sidecar.patch(maps.url("a"), {}).version == before.version
    assert_undelayed(maps.url("a"), maps.path)


def test_no_op_write_to_a_terminating_object_delays_no_read(api, sidecar, cache_configmaps, assert_undelayed):
    maps = cache_configmaps(configmap("a", finalizers=["example.com/hold"]))
    version = api.delete(maps.url("a")).version
    sidecar.catch_up(maps.path, version)
    assert sidecar.patch(maps.url("a"), {}).version == version
    assert_undelayed(maps.url("a"), maps.path)


def test_dry_runs_delay_no_read(sidecar, maps, assert_undelayed):
    sidecar.post(f"{maps.path}?dryRun=All", configmap("new")).ok()
    sidecar.patch(maps.url("a?dryRun=All"), CHANGE).ok()
    sidecar.delete(maps.url("a?dryRun=All")).ok()
    sidecar.delete(maps.url("a"), {"dryRun": ["All"]}).ok()
    sidecar.delete(f"{maps.path}?dryRun=All").ok()
    assert_undelayed(maps.url("a"), maps.path)


def test_live_get_of_an_unchanged_object_delays_no_read(sidecar, maps, assert_undelayed):
    sidecar.get(maps.url("a"), LIVE).ok()
    assert_undelayed(maps.url("a"), maps.path)


def test_confirmed_404_delays_no_read(sidecar, maps, assert_undelayed):
    assert sidecar.get(maps.url("nope")).status == 404
    assert_undelayed(maps.url("a"), maps.path)


@pytest.mark.parametrize(("method", "body"), [("PUT", configmap("b", data={"n": "1"})), ("DELETE", None)])
def test_write_to_one_object_delays_no_read_of_another(sidecar, maps, assert_undelayed, method, body):
    sidecar.request(method, maps.url("b"), body).ok()
    assert_undelayed(maps.url("a"), f"{maps.path}?fieldSelector=metadata.name=a")


def test_write_delays_no_list_whose_selector_it_misses(sidecar, maps, assert_undelayed):
    sidecar.patch(maps.url("b"), CHANGE).ok()
    assert_undelayed(f"{maps.path}?labelSelector=owner=me")


def test_write_outside_the_informers_selector_delays_no_read(sidecar, cache_configmaps, assert_undelayed):
    maps = cache_configmaps(configmap("a", MINE), configmap("b"), labelSelector="owner=me")
    sidecar.patch(maps.url("b"), CHANGE).ok()
    sidecar.post(maps.path, configmap("c")).ok()
    assert_undelayed(maps.url("a"), f"{maps.path}?labelSelector=owner=me")


def test_write_in_one_namespace_delays_no_list_of_another(
    sidecar, namespace, new_namespace, assert_undelayed
):
    stream, written = sidecar.tap("/configmaps"), configmaps_in(new_namespace())
    sidecar.add("v1/configmaps", labelSelector=f"test={namespace}")
    stream.held = True
    sidecar.post(written, configmap("a", {"test": namespace})).ok()
    sidecar.delete(written).ok()
    assert_undelayed(f"{configmaps_in(namespace)}?labelSelector=test={namespace}")


def test_read_that_outwaits_its_fence_is_forwarded_and_counted(sidecar, maps):
    timed_out = sidecar.metric(WAITS, outcome="timed-out")
    observed = sidecar.metric("cachesvc_fence_wait_seconds_count")
    sidecar.patch(maps.url("a"), CHANGE).ok()
    assert sidecar.get(maps.url("a")).headers["Cache-Status"] == "cachesvc; fwd=miss; detail=fence"
    assert sidecar.metric(WAITS, outcome="timed-out") == timed_out + 1
    assert sidecar.metric("cachesvc_fence_wait_seconds_count") == observed + 1


def test_fence_is_dropped_once_its_event_arrives(sidecar, maps, assert_undelayed):
    sidecar.patch(maps.url("a"), CHANGE).ok()
    assert sidecar.metric("cachesvc_informer_fences") == 1
    maps.stream.held = False
    wait_until(lambda: sidecar.metric("cachesvc_informer_fences") == 0)
    assert_undelayed(maps.url("a"), maps.path)


def test_fenced_read_for_any_version_is_kept_from_the_apiservers_own_cache(sidecar, maps):
    sidecar.patch(maps.url("a"), CHANGE).ok()
    sidecar.hop.requests.clear()
    assert sidecar.get(maps.url("a?resourceVersion=0")).json["data"] == CHANGE["data"]
    assert sidecar.get(f"{maps.path}?resourceVersion=0&limit=1").names == ["a", "b"]
    assert [seen.query for seen in sidecar.hop.requests] == [{}, {}]


def test_200_read_modify_write_rounds_behind_lag_never_conflict(sidecar, maps):
    maps.stream.held, maps.stream.lag = False, 0.02
    caught_up = sidecar.metric(WAITS, outcome="caught-up")
    reads, writes = collections.Counter(), collections.Counter()
    for _ in range(200):
        read = sidecar.get(maps.url("a"))
        reads[read.outcome] += 1
        changed = read.json | {"data": {"n": str(int(read.json["data"]["n"]) + 1)}}
        writes[sidecar.put(maps.url("a"), changed).status] += 1
    print(f"reads: {dict(reads)}, writes: {dict(writes)}")
    assert writes == {200: 200}
    assert reads["hit"] >= 190
    assert sidecar.metric(WAITS, outcome="caught-up") > caught_up
