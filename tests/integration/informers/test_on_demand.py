"""A read starts an informer only where `onDemand` allows it."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from cachesvc.informers.reads.informer import LONGEST_LOAD_WAIT
from tests.support.client import outcome_of
from tests.support.faults import refusal
from tests.support.managed import LIVE, configmaps_in, managed_sidecar, turn_with
from tests.support.objects import configmap, crd, custom, install_crd
from tests.support.waiting import wait_until

PATTERNS = ["*.example.com", "configmaps", "se*", "*.coordination.k8s.io"]


@pytest.fixture(scope="module")
def on_demand_sidecar(cluster, tmp_path_factory):
    with managed_sidecar(cluster, tmp_path_factory.mktemp("on-demand"), onDemand=PATTERNS) as sidecar:
        yield sidecar


@pytest.fixture
def sidecar(on_demand_sidecar):
    with turn_with(on_demand_sidecar):
        yield on_demand_sidecar


def scopes_of(sidecar):
    return [(each["resource"], each["namespace"], each["source"]) for each in sidecar.informers()]


def test_matching_read_starts_an_informer_for_its_namespace_alone(api, sidecar, namespace, group):
    install_crd(api, crd(group))
    widgets = f"/apis/{group}/v1/namespaces/{namespace}/widgets"
    created = api.post(widgets, custom(group, "a"))
    assert sidecar.get(f"{widgets}/a").json == created.json
    assert scopes_of(sidecar) == [("widgets", namespace, "on-demand")]
    wait_until(lambda: sidecar.get(widgets).outcome == "hit")


def test_first_watch_is_served_by_the_informer_that_it_starts(api, sidecar, maps, upstream_watches):
    api.post(maps, configmap("a", {"owner": "me"})).ok()
    api.post(maps, configmap("b")).ok()
    with sidecar.watch(f"{maps}?watch=1&labelSelector=owner=me") as watch:
        watch.wait_for(1)
        assert (watch.outcome, watch.summary) == ("hit", [("ADDED", "a")])
        assert sidecar.get(maps).outcome == "hit"
    assert len(upstream_watches()) == 1


def test_read_for_metadata_starts_an_informer_that_keeps_no_more(sidecar, maps):
    sidecar.get(maps, {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}).ok()
    assert [informer["metadataOnly"] for informer in sidecar.informers()] == [True]


def test_other_reads_start_nothing(sidecar, namespace, maps, upstream_watches):
    for url, headers, status in [
        (f"/api/v1/namespaces/{namespace}/pods", None, 200),
        (f"/api/v1/namespaces/{namespace}/secrets", None, 200),
        (f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases", None, 200),
        (f"/apis/absent.example.com/v1/namespaces/{namespace}/widgets", None, 404),
        ("/api/v1/configmaps/a", None, 404),
        (configmaps_in("Not_A_Name"), None, 200),
        (maps, {"Cache-Control": "no-cache"}, 200),
        (maps, {"Accept": "application/yaml"}, 200),
    ]:
        assert sidecar.get(url, headers).status == status, url
        assert scopes_of(sidecar) == [], url
    assert upstream_watches() == []
    sidecar.get(f"/api/v1/namespaces/{namespace}/services").ok()
    assert scopes_of(sidecar) == [("services", namespace, "on-demand")]


def test_secrets_start_only_when_named_and_stop_when_no_longer_allowed(sidecar, namespace):
    def allow(*patterns):
        reloads = sidecar.metric("cachesvc_config_reloads_total")
        sidecar.write_config({"onDemand": patterns})
        wait_until(lambda: sidecar.metric("cachesvc_config_reloads_total") > reloads)

    allow("secrets")
    sidecar.get(f"/api/v1/namespaces/{namespace}/secrets").ok()
    assert scopes_of(sidecar) == [("secrets", namespace, "on-demand")]
    allow(*PATTERNS)
    wait_until(lambda: scopes_of(sidecar) == [])


def test_lists_wait_for_the_informer_that_one_of_them_starts(api, sidecar, maps):
    api.post(maps, configmap("a")).ok()
    load = sidecar.tap(maps)
    load.held = True
    with ThreadPoolExecutor() as pool:
        first = pool.submit(sidecar.get, maps)
        wait_until(sidecar.informers)
        second = pool.submit(sidecar.get, maps)
        assert sidecar.get(f"{maps}?timeout=400ms").outcome == "not-synced"
        assert sidecar.get(maps, LIVE).outcome == "live"
        load.held = False
        assert [(each.result().outcome, each.result().names) for each in (first, second)] == [
            ("hit", ["a"])
        ] * 2


@pytest.mark.parametrize(("code", "reason"), [(403, "forbidden"), (404, "missing"), (500, "not-synced")])
def test_list_stops_waiting_when_its_informer_fails(sidecar, maps, code, reason):
    sidecar.hop.on(lambda seen: seen.from_sidecar and seen.path == maps, answer=refusal(code))
    with contextlib.closing(sidecar.connect(timeout=LONGEST_LOAD_WAIT / 2)) as connection:
        connection.request("GET", maps, headers={"User-Agent": "tests"})
        response = connection.getresponse()
        assert (response.status, outcome_of(response.headers)) == (200, reason)
