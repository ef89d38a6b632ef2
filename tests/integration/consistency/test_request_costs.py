"""However many informers there are, what they ask of the apiserver by themselves stays small."""

import time

import pytest

from tests.support.faults import refusal
from tests.support.managed import CACHED_ONLY, configmaps_in
from tests.support.objects import configmap
from tests.support.waiting import wait_until


@pytest.fixture
def maps(namespace):
    return configmaps_in(namespace)


def test_twenty_deletes_beside_fifty_informers_cost_at_most_forty_lookups(api, sidecar, namespace, maps):
    for number in range(20):
        api.post(maps, configmap(f"c{number}", {"shard": str(number)})).ok()
    ids = [sidecar.add("v1/configmaps", namespace, labelSelector=f"shard={n}", wait=False) for n in range(50)]
    for each in ids:
        sidecar.wait_for(each, state="synced")
    before = sidecar.metric("cachesvc_upstream_requests_total", purpose="confirm")
    for number in range(20):
        sidecar.delete(f"{maps}/c{number}").ok()
    # With no read to hurry them, every informer looks up what is left after two seconds.
    wait_until(lambda: len({seen.query.get("fieldSelector") for seen in list(sidecar.hop.requests)}) > 20)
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
