"""GET and LIST: bodies, order, paths, versions and headers."""

import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from tests.support.objects import CRDS, crd, custom, install_crd
from tests.support.parity import METADATA, METADATA_LIST, Pair, url
from tests.support.versions import FUTURE_VERSION

RESOURCES = [
    *("v1/configmaps", "v1/pods", "v1/secrets", "v1/services", "apps/v1/deployments", "widgets"),
    *("v1/nodes", "v1/namespaces", "scheduling.k8s.io/v1/priorityclasses", "gadgets"),
]
ONE_OF_EACH = ["v1/configmaps", "v1/pods", "v1/nodes", "widgets", "gadgets"]


@pytest.mark.parametrize("resource", RESOURCES)
def test_object_equals_the_apiservers(same, world, resource):
    found = same(f"{world.path(resource)}/{world.name_in(resource)}", status=200)
    assert {"kind", "apiVersion"} <= found.json.keys()


@pytest.mark.parametrize("resource", RESOURCES)
def test_list_equals_the_apiservers(same, world, resource):
    assert world.name_in(resource) in same(world.path(resource)).names


@pytest.mark.parametrize("resource", ONE_OF_EACH)
def test_empty_list_equals_the_apiservers(same, world, resource):
    assert same(url(world.path(resource), labelSelector="nope")).names == []


def test_only_custom_list_items_name_their_kind(same, world):
    built_in, custom = same(world.path("v1/pods")).json, same(world.path("widgets")).json
    assert "kind" not in built_in["items"][0] and "continue" not in built_in["metadata"]
    assert custom["items"][0]["kind"] == "Widget" and custom["metadata"]["continue"] == ""


@pytest.mark.parametrize("resource", ["v1/podtemplates", "widgets"])
def test_list_is_ordered_bytewise_on_namespace_and_name(same, world, resource):
    items = same(world.path(resource, namespace="")).json["items"]
    namespaces = dict.fromkeys(item["metadata"]["namespace"] for item in items)
    ours = [each.removeprefix(world.namespace) for each in namespaces if each.startswith(world.namespace)]
    assert ours == ["-b", "", "0"]


@pytest.mark.parametrize("resource", ["v1/podtemplates", "widgets"])
@pytest.mark.parametrize("namespace", ["no-such-namespace", "Not_A_Name", "parity"])
def test_missing_namespace_lists_as_empty(same, world, resource, namespace):
    assert same(world.path(resource, namespace)).names == []


@pytest.mark.parametrize("resource", [*ONE_OF_EACH, "apps/v1/deployments", "v1/namespaces"])
def test_missing_object_is_confirmed_and_gets_the_apiservers_404(same, world, resource):
    same(f"{world.path(resource)}/nope", "not-found", status=404)


@pytest.mark.parametrize(
    "name", ["Nope", 'a"b\\c', "a b", "a,b=c", "é日", "a\tb\x7f", "\u00a0\u200b", "x" * 300]
)
def test_404_quotes_an_odd_name_as_the_apiserver_does(same, world, name):
    same(f"{world.path('v1/configmaps')}/{quote(name)}", "not-found", status=404)


def test_object_whose_name_needs_escaping_is_a_hit(same, world):
    roles = world.path("rbac.authorization.k8s.io/v1/roles")
    for name in same(roles).names:
        same(f"{roles}/{quote(name)}", status=200)


@pytest.mark.parametrize(
    "suffix", ["/", "/web/", "/w%65b", "%2Fweb", "/web?", "/web?watch=1", "/web?limit=1"]
)
@pytest.mark.parametrize("resource", ["v1/configmaps", "widgets", "gadgets"])
def test_other_spellings_of_a_path_are_hits(same, world, resource, suffix):
    same(world.path(resource) + suffix, status=200)


@pytest.mark.parametrize(
    "query", ["watch=0", "watch=false", "watch=FALSE", "timeout=30s", "timeoutSeconds=30"]
)
def test_parameters_that_leave_a_list_unchanged_are_hits(same, world, query):
    assert same(f"{world.path('v1/pods')}?{query}&allowWatchBookmarks=true").names


@pytest.mark.parametrize("resource", ONE_OF_EACH)
def test_metadata_form_equals_the_apiservers(same, world, resource):
    path = world.path(resource)
    found = same(f"{path}/{world.name_in(resource)}", headers={"Accept": METADATA})
    assert found.json.keys() == {"kind", "apiVersion", "metadata"}
    assert same(path, headers={"Accept": METADATA_LIST}).json["kind"] == "PartialObjectMetadataList"
    assert not same(url(path, labelSelector="nope"), headers={"Accept": METADATA_LIST}).json["items"]
    same(f"{path}/nope", "not-found", {"Accept": METADATA}, status=404)


@pytest.mark.parametrize("suffix", ["", "/web", "/nope", "?labelSelector=nope"])
@pytest.mark.parametrize("resource", ["v1/configmaps", "widgets"])
def test_pretty_answer_is_indented_as_the_apiservers(same, api, world, resource, suffix):
    path = url(world.path(resource) + suffix, pretty="true")
    cached = same(path, "not-found" if suffix == "/nope" else "hit")
    assert indentation(cached) == indentation(api.get(path))


@pytest.mark.parametrize(
    ("query", "agent"),
    [
        *(("", agent) for agent in ("curl/8", "Wget/1", "Mozilla/5.0", "kubectl/1", "Curl")),
        *((f"?pretty={value}", "tests") for value in ("1", "T", "True", "tRUE", "yes", "0")),
        *((f"?pretty={value}", "curl/8") for value in ("false", "junk", "")),
    ],
)
def test_pretty_is_chosen_as_by_the_apiserver(same, api, world, query, agent):
    path, headers = f"{world.path('v1/pods')}/web{query}", {"User-Agent": agent}
    assert indentation(same(path, headers=headers)) == indentation(api.get(path, headers))


def indentation(response):
    return sorted(len(line) - len(line.lstrip()) for line in response.body.splitlines())


@pytest.mark.parametrize("resource", ONE_OF_EACH)
def test_version_that_the_cache_has_reached_is_a_hit(same, world, resource):
    path = world.path(resource)
    version = max(int(item["metadata"]["resourceVersion"]) for item in same(path).json["items"])
    for wanted in (version, 1, 0, ""):
        same(url(f"{path}/{world.name_in(resource)}", resourceVersion=wanted), status=200)
        same(url(path, resourceVersion=wanted), status=200)
    for wanted in (version, 0):
        same(url(path, resourceVersion=wanted, resourceVersionMatch="NotOlderThan"), status=200)


@pytest.mark.parametrize("resource", ONE_OF_EACH)
def test_list_version_names_the_same_state_on_the_apiserver(sidecar, api, world, resource):
    cached = sidecar.get(world.path(resource))
    exact = api.get(url(world.path(resource), resourceVersion=cached.version, resourceVersionMatch="Exact"))
    assert cached.json == exact.json
    assert int(cached.headers["Cachesvc-Informer-Version"]) == cached.version
    assert int(cached.headers["Age"]) >= 0
    assert "Warning" not in cached.headers


def test_future_version_gets_the_apiservers_timeout(sidecar, api, world):
    pods, future = world.path("v1/pods"), FUTURE_VERSION
    paths = [
        url(f"{pods}/web", resourceVersion=future),
        url(f"{pods}/nope", resourceVersion=future),
        url(pods, resourceVersion=future, resourceVersionMatch="NotOlderThan"),
    ]
    # The apiserver waits 3 s for each.
    with ThreadPoolExecutor(2 * len(paths)) as pool:
        cached, direct = pool.map(sidecar.get, paths), pool.map(api.get, paths)
    cached, direct = list(cached), list(direct)
    assert [each.outcome for each in cached] == ["version-ahead", "not-found", "version-ahead"]
    for ours, theirs in zip(cached, direct, strict=True):
        assert ours.status == theirs.status == 504
        assert ours.json["details"] == theirs.json["details"]
        assert ours.headers["Retry-After"] == theirs.headers["Retry-After"]


def test_object_nested_as_deeply_as_the_apiserver_allows_is_cached(same, api, sidecar, group):
    # Python's json cannot go this deep, so bodies are compared as bytes.
    nest, path = b"[" * 9000 + b"]" * 9000, f"/apis/{group}/v1/widgets"

    def create(name):
        body = json.dumps(custom(group, name, nest="NEST")).encode().replace(b'"NEST"', nest)
        api.post(path, body, {"Content-Type": "application/json"}).ok()

    install_crd(api, crd(group, scope="Cluster"))
    create("listed")
    try:
        sidecar.add(f"{group}/v1/widgets")
        create("watched")
        sidecar.catch_up(path, api.post(path, custom(group, "later")).ok().version)
        for name in ("listed", "watched"):
            cached = sidecar.get(f"{path}/{name}")
            assert (cached.outcome, cached.body == api.get(f"{path}/{name}").body) == ("hit", True)
        assert same(path, headers={"Accept": METADATA_LIST}).names == ["later", "listed", "watched"]
    finally:
        api.delete(f"{CRDS}/widgets.{group}").ok()


def test_etag_gives_304_for_the_same_object_and_form_only(sidecar, world):
    path = f"{world.path('widgets')}/web"
    known = {"If-None-Match": f'"other", {sidecar.get(path).headers["ETag"]}'}
    unchanged = sidecar.get(path, known)
    assert (unchanged.status, unchanged.body, unchanged.outcome) == (304, b"", "hit")
    assert sidecar.get(path, known | {"Accept": METADATA}).status == 200
    assert sidecar.get(f"{world.path('widgets')}/db", known).status == 200


def test_hits_never_reach_the_apiserver(sidecar, world, audit):
    agent = {"User-Agent": "reader"}
    for resource in ONE_OF_EACH:
        path = world.path(resource)
        for each in [path, f"{path}/{world.name_in(resource)}", url(path, labelSelector="app", limit=1)] * 10:
            assert sidecar.get(each, agent).ok().outcome == "hit"
        with sidecar.watch(url(path, watch=1), agent) as watch:
            watch.wait_for(1)
    control = f"{world.path('v1/pods')}/web"
    sidecar.get(control, agent | {"Cache-Control": "no-cache"}).ok()
    # An informer may renew its own watch at any time.
    reached = [
        request["requestURI"]
        for request in audit.requests()
        if request["userAgent"] == "reader"
        or (request["verb"] == "get" and "parity-" in request["requestURI"])
    ]
    assert reached == [control]
    assert not [
        each
        for each in audit.requests("parity-")
        if each["verb"] == "list" and "limit=1" not in each["requestURI"]
    ]


def test_half_a_surrogate_pair_stops_no_informer(api, start_sidecar, namespace):
    """A ControllerRevision keeps its data as it was sent."""
    path = f"/apis/apps/v1/namespaces/{namespace}/controllerrevisions"

    def create(name, text):
        return api.post(path, {"metadata": {"name": name}, "revision": 1, "data": {"a": text}}).ok().version

    create("listed", "x\ud800y \\ud800 \U0001f600")
    entry = {"resource": "apps/v1/controllerrevisions", "namespaces": [namespace], "indexes": ["data.a"]}
    pair = Pair(api, start_sidecar(entry))
    pair.sidecar.catch_up(path, create("watched", "\udc00"))
    for suffix in ("", "?pretty=true", "/listed", "/watched?pretty=true"):
        pair.same(path + suffix, status=200)
    pair.same(path, headers={"Accept": METADATA_LIST}, status=200)
