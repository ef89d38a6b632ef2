"""What a forwarded GET, LIST or watch has shown, a later read from the cache never takes back."""

import pytest

from cachesvc.kube.observations import version_of_list
from tests.support.cached import CachedCollection
from tests.support.managed import LIVE, configmaps_in, managed_sidecar
from tests.support.objects import configmap, custom
from tests.support.parity import METADATA_LIST, PROTOBUF, TABLE

MINE = {"owner": "me"}
CHANGES = {
    "created": lambda api, maps: api.post(maps.path, configmap("new", MINE)),
    "updated": lambda api, maps: api.patch(maps.url("a"), {"data": {"n": "1"}}),
    "deleted": lambda api, maps: api.delete(maps.url("a")),
}


def name_in(change):
    return "new" if change == "created" else "a"


@pytest.fixture
def maps(cache_configmaps):
    return cache_configmaps(configmap("a", MINE), notFound="trust")


@pytest.mark.parametrize("change", CHANGES)
def test_what_a_live_get_showed_stays_shown(api, sidecar, maps, change):
    with maps.expect_shown(name_in(change)):
        CHANGES[change](api, maps).ok()
        assert sidecar.get(maps.url(name_in(change)), LIVE).outcome == "live"


@pytest.mark.parametrize(
    "accept",
    [
        "application/json;as=Table;g=meta.k8s.io;v=v1",
        "application/yaml",
        "application/vnd.kubernetes.protobuf",
    ],
    ids=["table", "yaml", "protobuf"],
)
def test_what_a_get_in_another_format_showed_stays_shown(api, sidecar, maps, accept):
    with maps.expect_shown("a"):
        CHANGES["updated"](api, maps).ok()
        assert sidecar.get(maps.url("a"), {"Accept": accept}).ok().outcome == "format"


@pytest.mark.parametrize(
    ("change", "query", "headers"),
    [
        *((change, "", LIVE) for change in CHANGES),
        ("updated", "?limit=1", LIVE),
        ("deleted", "?labelSelector=owner=me", LIVE),
        ("deleted", "?fieldSelector=metadata.name=a", LIVE),
        *(("updated", "", {"Accept": accept}) for accept in (TABLE, PROTOBUF, "application/yaml")),
    ],
)
def test_what_a_forwarded_list_showed_stays_shown(api, sidecar, maps, change, query, headers):
    with maps.expect_shown(name_in(change)):
        CHANGES[change](api, maps).ok()
        assert sidecar.get(maps.path + query, headers).ok().outcome != "hit"


def test_forwarded_lists_cost_one_list_of_metadata_and_only_when_a_read_follows(
    api, sidecar, cache_widgets, widget_group, new_namespace
):
    widgets = cache_widgets(custom(widget_group, "a"))
    new_namespace()  # The cluster moves on, and the informer stays quiet.

    def is_lookup(seen):
        return seen.from_sidecar and seen.path == widgets.path and "PartialObject" in seen.headers["Accept"]

    # Longer than a read waits for other fences. Forwarding the next poll would raise this one again.
    sidecar.hop.on(is_lookup, delay=0.6)
    for _ in range(3):
        sidecar.get(widgets.path, {"Accept": TABLE}).ok()
    before = len(sidecar.hop.requests)
    assert [sidecar.get(widgets.path).outcome for _ in range(3)] == ["hit"] * 3
    assert list(map(is_lookup, sidecar.hop.requests[before:])) == [True]


@pytest.mark.parametrize("size", [1, 200_000], ids=["small", "large"])
def test_version_of_a_list_is_found_in_each_encoding(api, namespace, size):
    path = configmaps_in(namespace)
    least = api.post(path, configmap("a") | {"data": {"k": "x" * size}}).ok().version
    for accept in ("application/json", PROTOBUF, TABLE, METADATA_LIST):
        for extra in ({}, {"Accept-Encoding": "gzip"}, {"User-Agent": "curl/8"}):
            body = api.get(path, {"Accept": accept} | extra).ok().body
            assert least <= version_of_list(body[:400], is_whole=False) <= api.get(path).version


def test_what_a_confirmed_miss_showed_stays_shown(api, sidecar, cache_configmaps):
    maps = cache_configmaps()
    with maps.expect_shown("new"):
        CHANGES["created"](api, maps).ok()
        assert sidecar.get(maps.url("new")).ok().outcome == "not-found"


@pytest.mark.parametrize(("version", "suffix"), [("v2", ""), ("v1", "/status"), ("v1", "/scale")])
def test_what_another_route_showed_stays_shown(api, sidecar, cache_widgets, widget_group, version, suffix):
    widgets = cache_widgets(custom(widget_group, "a", replicas=1))
    with widgets.expect_shown("a"):
        api.patch(widgets.url("a"), {"spec": {"replicas": 2}}).ok()
        sidecar.get(widgets.url("a").replace("/v1/", f"/{version}/") + suffix).ok()


@pytest.mark.parametrize("selector", ["", "&labelSelector=owner=me"], ids=["whole", "filtered"])
@pytest.mark.parametrize("change", CHANGES)
def test_what_a_forwarded_watch_showed_stays_shown(api, sidecar, maps, change, selector):
    url = f"{maps.path}?watch=1&resourceVersion={api.get(maps.path).version}{selector}"
    with maps.expect_shown(name_in(change)), sidecar.watch(url, LIVE) as watch:
        CHANGES[change](api, maps).ok()
        watch.wait_for(1)
        assert watch.outcome == "live"


def test_object_that_left_a_forwarded_watchs_selector_is_not_taken_for_deleted(api, sidecar, maps):
    url = f"{maps.path}?watch=1&resourceVersion={api.get(maps.path).version}&labelSelector=owner=me"
    with maps.expect_shown("a"), sidecar.watch(url, LIVE) as watch:
        api.patch(maps.url("a"), {"metadata": {"labels": None}}).ok()
        assert watch.wait_for(1)[0]["type"] == "DELETED"
    assert sidecar.get(maps.url("a")).status == 200


def test_read_only_sidecar_refuses_writes_and_still_takes_nothing_back(api, cluster, namespace, tmp_path):
    path = configmaps_in(namespace)
    api.post(path, configmap("a")).ok()
    with managed_sidecar(cluster, tmp_path) as sidecar:
        maps = CachedCollection(api, sidecar, path, sidecar.tap(path), {})
        sidecar.add("v1/configmaps", namespace)
        refused = sidecar.delete(maps.url("a"))
        assert refused.status == 405
        assert "--allow-writes" in refused.json["message"]
        assert "--allow-writes" in sidecar.log
        with maps.expect_shown("a"):
            CHANGES["updated"](api, maps).ok()
            sidecar.get(f"/cachesvc/live{maps.url('a')}").ok()
