"""What the cache does not answer gets the apiserver's answer, and says why."""

import gzip
import json

import pytest

from tests.support.client import Client
from tests.support.managed import CACHED_ONLY
from tests.support.objects import configmap, crd, custom, install_crd
from tests.support.parity import METADATA, METADATA_LIST, Pair, url
from tests.support.waiting import wait_until


def test_resource_without_an_informer_is_a_miss(same, world):
    answer = same(world.path("v1/limitranges"), "no-informer", status=200)
    assert answer.headers["Cache-Status"] == "cachesvc; fwd=miss; detail=no-informer"
    assert not {"Age", "Cachesvc-Informer-Version"} & {name.title() for name in answer.headers}
    same(world.path("v1/nopes"), "no-informer", status=404)
    same("/apis/nope.example.com/v1/nopes", "no-informer", status=404)


def test_other_version_of_a_cached_resource_is_a_miss(same, world):
    found = same(f"{world.path(f'{world.group}/v2/widgets')}/web", "uncovered-version")
    assert found.json["apiVersion"] == f"{world.group}/v2"
    same(world.path(f"{world.group}/v3/widgets"), "uncovered-version", status=404)


def test_other_namespace_is_a_miss(same, world):
    same(world.path("v1/services", "default"), "uncovered-namespace", status=200)
    same(f"{world.path('v1/services', 'default')}/nope", "uncovered-namespace", status=404)
    same(url(world.path("v1/services", ""), labelSelector="nope"), "uncovered-namespace", status=200)


@pytest.fixture
def two_apps(api, namespace):
    path = f"/api/v1/namespaces/{namespace}/configmaps"
    for app in ("web", "db"):
        api.post(path, configmap(app, {"app": app}, {"a": "b"})).ok()
    return path


def test_filtered_informer_answers_only_selectors_that_imply_its_own(same, sidecar, namespace, two_apps):
    sidecar.add("v1/configmaps", namespace, labelSelector="app in (web,cache)")
    for implying in ("app=web", "app in (cache,web),!tier"):
        assert same(url(two_apps, labelSelector=implying)).names == ["web"]
    for wider in ("", "app", "app in (web,db)", "app!=db"):
        same(url(two_apps, labelSelector=wider), "uncovered-selector", status=200)
    same(f"{two_apps}/web", status=200)
    same(f"{two_apps}/db", "not-found", status=200)
    same(f"{two_apps}/db", "not-found", {"Accept": METADATA}, status=200)


def test_metadata_informer_answers_only_the_metadata_form(same, sidecar, namespace, two_apps):
    sidecar.add("v1/configmaps", namespace, metadataOnly=True)
    same(two_apps, headers={"Accept": METADATA_LIST}, status=200)
    same(f"{two_apps}/web", headers={"Accept": METADATA}, status=200)
    same(two_apps, "metadata-only", status=200)
    same(f"{two_apps}/web", "metadata-only", status=200)


def test_dropping_managed_fields_changes_nothing_else(api, sidecar, namespace, two_apps):
    sidecar.add("v1/configmaps", namespace, dropManagedFields=True)
    expected = api.get(f"{two_apps}/web").json
    del expected["metadata"]["managedFields"]
    assert sidecar.get(f"{two_apps}/web").json == expected


def test_trusted_404_is_a_hit_and_equals_the_apiservers(same, sidecar, namespace):
    sidecar.add("apps/v1/deployments", namespace, notFound="trust")
    same(f"/apis/apps/v1/namespaces/{namespace}/deployments/nope", status=404)


def test_informer_that_began_empty_has_its_resources_list_shape(same, api, sidecar, group, namespace):
    install_crd(api, crd(group))
    samples = {f"{group}/v1/widgets": custom(group, "a"), "v1/configmaps": configmap("a")}
    for resource, sample in samples.items():
        root, _, plural = resource.rpartition("/")
        path = f"/{'api' if root == 'v1' else 'apis'}/{root}/namespaces/{namespace}/{plural}"
        sidecar.add(resource, namespace)
        assert same(path).names == []
        sidecar.catch_up(path, api.post(path, sample).ok().version)
        assert same(path).names == ["a"]
        same(f"{path}/a", status=200)


def test_resource_that_is_not_served_yet_is_a_miss(same, sidecar, group):
    informer = sidecar.add(f"{group}/v1/widgets", wait=False)
    wait_until(lambda: same(f"/apis/{group}/v1/widgets", "missing", status=404))
    sidecar.remove(informer)


def test_resource_that_may_not_be_listed_is_a_miss(cluster, api, start_sidecar, namespace, tmp_path):
    accounts = f"/api/v1/namespaces/{namespace}/serviceaccounts"
    api.post(accounts, {"metadata": {"name": "nobody"}}).ok()
    token = api.post(f"{accounts}/nobody/token", {"spec": {}}).ok().json["status"]["token"]
    kubeconfig = cluster.write_kubeconfig(tmp_path / "kubeconfig", cluster.url, {"token": token})
    sidecar = start_sidecar("v1/pods", kubeconfig=kubeconfig, wait=False)
    same = Pair(Client(cluster.url, token, cluster.ca_file), sidecar).same
    wait_until(lambda: same("/api/v1/pods", "forbidden", status=403))


def test_cache_that_is_behind_what_it_has_shown_is_a_miss(api, hop, start_behind_hop, namespace, two_apps):
    lag = hop.on(lambda seen: seen.is_watch)
    same = Pair(api, start_behind_hop({"resource": "v1/configmaps", "namespaces": [namespace]})).same
    lag.held = True
    api.patch(f"{two_apps}/web", {"data": {"a": "c"}}).ok()
    same(f"{two_apps}/web", "live", {"Cache-Control": "no-cache"})
    same(f"{two_apps}/web", "fence", status=200)
    same(two_apps, "fence", status=200)


def test_cache_older_than_the_client_allows_is_a_miss(same, world):
    same(world.path("v1/secrets"), headers={"Cache-Control": "max-age=3600"}, status=200)
    wait_until(
        lambda: same(world.path("v1/secrets"), "too-stale", {"Cache-Control": "max-age=0"}, status=200)
    )


def test_live_read_is_a_bypass(same, sidecar, world):
    path = f"{world.path('v1/pods')}/web"
    live = same(path, "live", {"Cache-Control": "no-cache"}, status=200)
    prefixed = sidecar.get(f"/cachesvc/live{path}")
    assert prefixed.json == live.json
    assert prefixed.headers["Cache-Status"] == "cachesvc; fwd=bypass; detail=live"


def test_only_if_cached_refuses_what_would_be_forwarded(sidecar, world):
    answer = sidecar.get(world.path("v1/limitranges"), CACHED_ONLY)
    assert (answer.status, answer.headers["Cache-Status"]) == (504, "cachesvc; detail=no-informer")


def test_other_identity_gets_its_own_answer(same, world):
    path = world.path("v1/secrets")
    same(path, "other-identity", {"Impersonate-User": "nobody"}, status=403)
    same(path, "other-identity", {"Authorization": "Bearer wrong"}, status=401)


@pytest.mark.parametrize(
    "path", ["/version", "/api", "/api/v1", "/apis/apps", "/apis/apps/v1/", "/openapi/v3/version", "/nope"]
)
def test_discovery_is_a_bypass(same, path):
    same(path, "discovery")


@pytest.mark.parametrize(
    ("resource", "rest", "status"),
    [
        ("v1/pods", "web/status", 200),
        ("v1/pods", "bare/log", None),
        ("v1/pods", "web/nope", 404),
        ("v1/pods", "nope/status", 404),
        ("apps/v1/deployments", "web/scale", 200),
        ("widgets", "web/status", 200),
        ("v1/namespaces", "default/status", 200),
    ],
)
def test_subresource_is_a_bypass(same, world, resource, rest, status):
    same(f"{world.path(resource)}/{rest}", "subresource", status=status)


def test_head_gets_the_apiservers_status(sidecar, api, world):
    path = world.path("v1/pods")
    answer = sidecar.request("HEAD", path)
    assert (answer.status, answer.outcome) == (api.request("HEAD", path).status, "format")


def test_forwarded_list_keeps_the_apiservers_compression(sidecar, api, namespace):
    path = f"/api/v1/namespaces/{namespace}/configmaps"
    api.post(path, configmap("large", data={"text": "x" * 200_000})).ok()
    answer = sidecar.get(path, {"Accept-Encoding": "gzip"})
    assert json.loads(gzip.decompress(answer.body))["items"] == api.get(path).json["items"]


def test_forwarded_read_keeps_the_apiservers_warning(api, sidecar, group):
    install_crd(api, crd(group, deprecated=True))
    sidecar.add(f"{group}/v1/widgets")
    path = f"/apis/{group}/v1/widgets"
    assert "deprecated" in api.get(path).headers["Warning"]
    assert (
        sidecar.get(path, {"Cache-Control": "no-cache"}).headers["Warning"]
        == api.get(path).headers["Warning"]
    )
