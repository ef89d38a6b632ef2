"""What the cache does not answer gets the apiserver's answer, and says why."""

import gzip
import json

import pytest

from tests.support.objects import configmap, crd, custom, install_crd
from tests.support.parity import METADATA, METADATA_LIST, PROTOBUF, TABLE, add_informer, url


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
    add_informer(sidecar, "v1/configmaps", namespace, labelSelector="app in (web,cache)")
    for implying in ("app=web", "app in (cache,web),!tier"):
        assert same(url(two_apps, labelSelector=implying)).names == ["web"]
    for wider in ("", "app", "app in (web,db)", "app!=db"):
        same(url(two_apps, labelSelector=wider), "uncovered-selector", status=200)
    same(f"{two_apps}/web", status=200)
    same(f"{two_apps}/db", "not-found", status=200)
    same(f"{two_apps}/db", "not-found", {"Accept": METADATA}, status=200)


def test_metadata_informer_answers_only_the_metadata_form(same, sidecar, namespace, two_apps):
    add_informer(sidecar, "v1/configmaps", namespace, metadataOnly=True)
    same(two_apps, headers={"Accept": METADATA_LIST}, status=200)
    same(f"{two_apps}/web", headers={"Accept": METADATA}, status=200)
    same(two_apps, "metadata-only", status=200)
    same(f"{two_apps}/web", "metadata-only", status=200)


def test_dropping_managed_fields_changes_nothing_else(api, sidecar, namespace, two_apps):
    add_informer(sidecar, "v1/configmaps", namespace, dropManagedFields=True)
    expected = api.get(f"{two_apps}/web").json
    del expected["metadata"]["managedFields"]
    assert sidecar.get(f"{two_apps}/web").json == expected


def test_trusted_404_is_a_hit_and_equals_the_apiservers(same, sidecar, namespace):
    add_informer(sidecar, "apps/v1/deployments", namespace, notFound="trust")
    same(f"/apis/apps/v1/namespaces/{namespace}/deployments/nope", status=404)


def test_informer_that_began_empty_has_its_resources_list_shape(same, api, sidecar, group, namespace):
    install_crd(api, crd(group))
    samples = {f"{group}/v1/widgets": custom(group, "a"), "v1/configmaps": configmap("a")}
    for resource, sample in samples.items():
        root, _, plural = resource.rpartition("/")
        path = f"/{'api' if root == 'v1' else 'apis'}/{root}/namespaces/{namespace}/{plural}"
        add_informer(sidecar, resource, namespace)
        assert same(path).names == []
        sidecar.catch_up(path, api.post(path, sample).ok().version)
        assert same(path).names == ["a"]
        same(f"{path}/a", status=200)


def test_live_read_is_a_bypass(same, sidecar, world):
    path = f"{world.path('v1/pods')}/web"
    live = same(path, "live", {"Cache-Control": "no-cache"}, status=200)
    prefixed = sidecar.get(f"/cachesvc/live{path}")
    assert prefixed.json == live.json
    assert prefixed.headers["Cache-Status"] == "cachesvc; fwd=bypass; detail=live"


def test_only_if_cached_refuses_what_would_be_forwarded(sidecar, world):
    answer = sidecar.get(world.path("v1/limitranges"), {"Cache-Control": "only-if-cached"})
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


@pytest.mark.parametrize("resource", ["v1/pods", "widgets"])
@pytest.mark.parametrize(
    "accept",
    [
        *(TABLE, f"{TABLE},application/json", "application/yaml", "application/yaml,application/json"),
        *("application/json;q=0.5,application/yaml", PROTOBUF, "text/html", METADATA_LIST, "junk"),
        METADATA.replace("v=v1", "v=v1beta1"),
    ],
)
def test_format_that_the_cache_does_not_keep_is_a_bypass(same, world, resource, accept):
    same(f"{world.path(resource)}/web", "format", {"Accept": accept})


@pytest.mark.parametrize(
    "accept",
    [
        *("", "*/*", "application/json; charset=utf-8", "text/html,*/*;q=0.8"),
        *("application/yaml;q=0.5,application/json", f"application/json,{TABLE}", "*/*,application/json"),
        "text/html, image/gif, image/jpeg, *; q=.2, */*; q=.2",
    ],
)
def test_accept_that_prefers_json_is_a_hit(same, world, accept):
    same(world.path("v1/pods"), headers={"Accept": accept}, status=200)


@pytest.mark.parametrize(
    "accept",
    [
        *("application/*", "*", "*/*,application/yaml;q=0.5", f"*/*,{METADATA};q=0.5"),
        *("application/json;q= 1,application/yaml;q=0.5", METADATA.replace(";g=", ";\tg=")),
    ],
)
def test_accept_that_the_apiserver_reads_in_its_own_way_gets_its_answer(same, world, accept):
    same(f"{world.path('v1/pods')}/web", None, {"Accept": accept})


@pytest.mark.parametrize("fallback", ["*/*", "application/json"])
def test_client_that_prefers_protobuf_and_takes_json_gets_json(sidecar, api, world, fallback):
    path = f"{world.path('v1/pods')}/web"
    answer = sidecar.get(path, {"Accept": f"{PROTOBUF}, {fallback}"})
    assert (answer.outcome, answer.headers["Content-Type"]) == ("hit", "application/json")
    assert answer.json == api.get(path).json


@pytest.mark.parametrize(
    "query",
    [
        *(
            "nope=1",
            "limit=x",
            "limit=-1",
            "limit=1.5",
            "limit=",
            "limit=1&limit=2",
            "limit=1;a=b",
            "pretty=%zz",
        ),
        *(
            "timeout=soon",
            "timeoutSeconds=x",
            "resourceVersion=x",
            "resourceVersion=-1",
            f"resourceVersion={2**64}",
        ),
        *("resourceVersionMatch=NotOlderThan", "resourceVersionMatch=Nope&resourceVersion=1"),
        *("resourceVersionMatch=Exact&resourceVersion=0", "sendInitialEvents=true", "labelSelector=%ff"),
    ],
)
def test_unknown_or_malformed_parameter_is_left_to_the_apiserver(same, world, query):
    same(f"{world.path('v1/configmaps')}?{query}", "parameter")


@pytest.mark.parametrize(
    "query",
    [
        *(
            "sendInitialEvents=true",
            "resourceVersionMatch=NotOlderThan&resourceVersion=1",
            "labelSelector=a+b",
        ),
        *("sendInitialEvents=true&resourceVersionMatch=Exact", "fieldSelector=a%3Db", "timeoutSeconds=x"),
    ],
)
def test_malformed_watch_gets_the_apiservers_error(same, world, query):
    assert same(f"{world.path('v1/configmaps')}?watch=1&{query}", "parameter").status >= 400


@pytest.mark.parametrize(
    "suffix", ["//web", "/./web", "/db/../web", "/..", "/a%25b", "/web//", "/%2e", "/%ff"]
)
def test_oddly_spelt_path_is_left_to_the_apiserver(same, world, suffix):
    assert same(world.path("v1/configmaps") + suffix, outcome=None).outcome != "hit"


def test_path_of_the_wrong_scope_is_left_to_the_apiserver(same, world):
    for resource in ("widgets", "v1/podtemplates"):
        same(f"{world.path(resource, namespace='')}/web", "parameter")
    same(f"/api/v1/namespaces/{world.namespace}/nodes", "parameter", status=404)
    same(f"/apis/{world.group}/v1/namespaces/{world.namespace}/gadgets/web", "parameter", status=404)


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
    add_informer(sidecar, f"{group}/v1/widgets")
    path = f"/apis/{group}/v1/widgets"
    assert "deprecated" in api.get(path).headers["Warning"]
    assert (
        sidecar.get(path, {"Cache-Control": "no-cache"}).headers["Warning"]
        == api.get(path).headers["Warning"]
    )
