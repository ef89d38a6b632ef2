"""However many informers there are, what they ask of the apiserver by themselves stays small."""

import time
from collections import Counter

import pytest

from tests.support.faults import refusal
from tests.support.managed import CACHED_ONLY, configmaps_in
from tests.support.objects import configmap, pod
from tests.support.waiting import wait_until


@pytest.fixture
def maps(namespace):
    return configmaps_in(namespace)


@pytest.fixture
def verbs_since(audit, namespace):
    """Counts the requests for this test's namespace that reach the apiserver from now on, by verb."""

    def start():
        before = len(audit.requests(namespace))
        return lambda: Counter(each["verb"] for each in audit.requests(namespace)[before:])

    return start


def stale_update(sidecar, maps, name):
    outdated = configmap(name, resourceVersion="1")
    assert sidecar.put(maps.url(name), outdated).status == 409


def test_200_conflicts_bindings_or_404s_that_no_read_follows_cost_just_the_writes(
    sidecar, cache_configmaps, cache_pods, verbs_since
):
    names = [f"n{number}" for number in range(200)]
    maps, pods = cache_configmaps(*map(configmap, names[:20])), cache_pods(*map(pod, names))
    verbs = verbs_since()
    for number, name in enumerate(names):
        stale_update(sidecar, maps, names[number % 20])
        binding = {"metadata": {"name": name}, "target": {"name": "node-1"}}
        sidecar.post(pods.url(f"{name}/binding"), binding).ok()
        assert sidecar.delete(maps.url(f"no-{name}")).status == 404
    # Each informer has been swept several times by the time that it has been quiet for this long.
    wait_until(lambda: int(sidecar.get(f"{pods.path}?fieldSelector=metadata.name=x").headers["Age"]) >= 3)
    spent = verbs()
    # A busy resource's lag is measured every 15 s, however it is written.
    probes = sum(
        seen.query.get("limit") == "1" for seen in list(sidecar.hop.requests)[-sum(spent.values()) :]
    )
    assert (spent - Counter(list=probes), probes <= 2) == (
        {"update": 200, "create": 200, "delete": 200},
        True,
    )


@pytest.mark.parametrize("query", ["", "?resourceVersion=0"])
def test_rounds_of_a_conflict_and_a_get_cost_no_list(sidecar, cache_configmaps, verbs_since, query):
    maps = cache_configmaps(configmap("a"))
    verbs = verbs_since()
    for _ in range(20):
        stale_update(sidecar, maps, "a")
        assert [sidecar.get(maps.url("a") + query).ok().outcome for _ in range(2)] == ["fence", "hit"]
    assert (sidecar.get(maps.path).outcome, verbs()) == ("hit", {"update": 20, "get": 20})


def test_write_that_succeeds_after_a_conflict_leaves_nothing_to_ask(sidecar, cache_configmaps, verbs_since):
    maps = cache_configmaps(configmap("a"))
    verbs = verbs_since()
    stale_update(sidecar, maps, "a")
    written = sidecar.patch(maps.url("a"), {"data": {"n": "1"}}).ok()
    sidecar.catch_up(maps.path, written.version)
    assert (sidecar.get(maps.url("a")).outcome, verbs()) == ("hit", {"update": 1, "patch": 1})


def test_one_list_resolves_all_the_conflicts_that_a_list_meets(sidecar, cache_configmaps, verbs_since):
    maps = cache_configmaps(*map(configmap, names := [f"n{number}" for number in range(20)]))
    verbs = verbs_since()
    for name in names:
        stale_update(sidecar, maps, name)
    wait_until(lambda: sidecar.get(maps.path, CACHED_ONLY).ok())
    assert verbs() == {"update": 20, "list": 1}


def test_twenty_deletes_beside_fifty_informers_cost_at_most_forty_lookups(api, sidecar, namespace, maps):
    for number in range(20):
        api.post(maps, configmap(f"c{number}", {"shard": str(number)})).ok()
    ids = [sidecar.add("v1/configmaps", namespace, labelSelector=f"shard={n}", wait=False) for n in range(50)]
    for each in ids:
        sidecar.wait_for(each, state="synced")
    before = sidecar.metric("cachesvc_upstream_requests_total", purpose="confirm")
    for number in range(20):
        sidecar.delete(f"{maps}/c{number}").ok()
    wait_until(
        lambda: all(sidecar.get(f"{maps}?labelSelector=shard={n}", CACHED_ONLY).ok() for n in range(50))
    )
    assert sidecar.get(f"{maps}?labelSelector=shard=3").names == []
    assert 0 < sidecar.metric("cachesvc_upstream_requests_total", purpose="confirm") - before <= 40


def test_shared_lookup_that_is_forbidden_falls_back_to_each_informers_own_selector(
    api, sidecar, namespace, maps
):
    api.post(maps, configmap("a", {"shard": "0"})).ok()
    for number in range(2):
        sidecar.add("v1/configmaps", namespace, labelSelector=f"shard={number}")
    unselected = sidecar.hop.on(
        lambda seen: "fieldSelector" in seen.query and "labelSelector" not in seen.query,
        answer=refusal(403),
        times=9,
    )
    sidecar.delete(f"{maps}/a").ok()
    assert wait_until(lambda: sidecar.get(f"{maps}?labelSelector=shard=0", CACHED_ONLY).ok()).names == []
    assert unselected.times < 9


def test_refused_informers_cost_at_most_three_requests_a_second_and_heal_together(sidecar, namespace):
    def asked():
        return [seen.at for seen in list(sidecar.hop.requests) if seen.at > began]

    forbid = sidecar.hop.on(lambda seen: seen.is_watch, answer=refusal(403))
    sidecar.add("v1/configmaps", *(f"{namespace}-{number}" for number in range(40)), wait=False)
    wait_until(lambda: {each["state"] for each in sidecar.informers()} == {"forbidden"})
    began = time.monotonic()
    wait_until(lambda: len(asked()) > 16)
    # An attempt is four requests, so each window may hold one that began before it.
    assert len(asked()) <= 3 * (time.monotonic() - began) + 8
    sidecar.hop.rules.remove(forbid)
    wait_until(lambda: {each["state"] for each in sidecar.informers()} == {"synced"})
