"""`limit` and `continue`."""

import uuid

import pytest

from tests.support.objects import configmap
from tests.support.parity import METADATA_LIST, comparable, pages, url
from tests.support.waiting import wait_until


@pytest.mark.parametrize("resource", ["v1/configmaps", "v1/pods", "widgets", "gadgets"])
@pytest.mark.parametrize("limit", [0, 1, 3, 7, 500])
@pytest.mark.parametrize("accept", ["application/json", METADATA_LIST], ids=["full", "metadata"])
def test_pages_equal_the_apiservers(sidecar, api, world, resource, limit, accept):
    path, headers = url(world.path(resource), limit=limit), {"Accept": accept}
    cached = pages(sidecar, path, headers)
    assert list(map(comparable, cached)) == list(map(comparable, pages(api, path, headers)))
    assert {(page.outcome, page.version) for page in cached} == {("hit", cached[0].version)}


def test_pages_cross_namespaces_as_the_apiservers_do(sidecar, api, world):
    path = url(world.path("widgets", namespace=""), limit=2)
    assert list(map(comparable, pages(sidecar, path))) == list(map(comparable, pages(api, path)))


@pytest.mark.parametrize("selector", ["labelSelector=app", "fieldSelector=metadata.name!%3Dweb"])
def test_filtered_pages_hold_the_same_items_and_no_remaining_count(sidecar, api, world, selector):
    path = f"{world.path('v1/configmaps')}?limit=2&{selector}"
    cached, direct = pages(sidecar, path), pages(api, path)
    # The apiserver may end with an empty page, as it cannot know that nothing more matches.
    assert [page.json["items"] for page in cached] == [page.json["items"] for page in direct if page.names]
    assert {page.outcome for page in cached} == {"hit"}
    assert not any("remainingItemCount" in page.json["metadata"] for page in cached + direct)


def test_list_by_name_with_a_limit_is_one_page(same, world):
    path = url(world.path("v1/pods"), fieldSelector="metadata.name=db,metadata.name=db", limit=100)
    assert same(path).names == ["db"]


def test_version_zero_ignores_the_limit(same, world):
    assert len(same(url(world.path("widgets"), resourceVersion=0, limit=1)).names) == 7


def test_minimum_version_keeps_the_limit(same, world):
    path = url(world.path("v1/configmaps"), resourceVersion=1, resourceVersionMatch="NotOlderThan", limit=2)
    assert same(path).json["metadata"]["remainingItemCount"] == 5


def second_page(client, path, **rest):
    token = client.get(url(path, limit=2)).json["metadata"]["continue"]
    return client.get(url(path, continue_=token, **rest))


@pytest.mark.parametrize("rest", [{}, {"limit": 1}])
def test_later_page_takes_its_own_limit(sidecar, api, world, rest):
    cached, direct = (second_page(client, world.path("widgets"), **rest).ok() for client in (sidecar, api))
    assert comparable(cached) == comparable(direct)


def test_later_page_keeps_its_limit_at_version_zero_as_one_from_etcd_does(sidecar, api, world):
    rest = {"limit": 1, "resourceVersion": 0}
    # This cluster has no watch cache for ConfigMaps.
    cached, direct = (second_page(client, world.path("v1/configmaps"), **rest) for client in (sidecar, api))
    assert (cached.outcome, len(cached.names), comparable(cached)) == ("hit", 1, comparable(direct))


def test_later_page_keeps_its_limit_at_version_zero_where_the_watch_cache_ignores_it(
    sidecar, api, namespace, minor
):
    if minor < 34:
        pytest.skip("before 1.34, every later page comes from etcd")
    secrets = f"/api/v1/namespaces/{namespace}/secrets"
    for name in "abcde":
        api.post(secrets, {"metadata": {"name": name}}).ok()
    sidecar.add("v1/secrets", namespace)
    rest = {"limit": 1, "resourceVersion": 0}

    def ignores_the_limit():
        # The watch cache serves a page only once it has reached the list's version.
        api.patch(f"{secrets}/a", {"metadata": {"labels": {"edit": uuid.uuid4().hex}}}).ok()
        return second_page(api, secrets, **rest).names == ["c", "d", "e"]

    wait_until(ignores_the_limit)
    cached = second_page(sidecar, secrets, **rest)
    assert (cached.outcome, cached.names) == ("hit", ["c"])
    assert sidecar.get(url(secrets, continue_=cached.json["metadata"]["continue"])).names == ["d", "e"]


@pytest.mark.parametrize(
    "rest", [{"resourceVersion": 5}, {"resourceVersion": 0, "resourceVersionMatch": "NotOlderThan"}]
)
def test_token_with_a_version_is_refused_as_by_the_apiserver(sidecar, api, world, rest):
    cached, direct = (second_page(client, world.path("widgets"), **rest) for client in (sidecar, api))
    assert cached.status == direct.status >= 400


@pytest.fixture
def letters(api, sidecar, namespace):
    path = f"/api/v1/namespaces/{namespace}/configmaps"
    for name in "abcde":
        api.post(path, configmap(name, data={"state": "old"})).ok()
    sidecar.add("v1/configmaps", namespace)
    return path


def test_later_pages_show_the_moment_of_the_first(api, sidecar, letters):
    def change_everything():
        api.delete(f"{letters}/c").ok()
        api.patch(f"{letters}/d", {"data": {"state": "new"}}).ok()
        sidecar.catch_up(letters, api.post(letters, configmap("cc")).ok().version)

    before = api.get(letters).json["items"]
    cached = pages(sidecar, url(letters, limit=2), after_first=change_everything)
    assert [item for page in cached for item in page.json["items"]] == before
    assert {(page.outcome, page.version) for page in cached} == {("hit", cached[0].version)}
    assert sidecar.get(letters).names == ["a", "b", "cc", "d", "e"]


@pytest.mark.parametrize("exactly", [{"limit": 10}, {"resourceVersionMatch": "Exact"}])
def test_exact_version_is_forwarded(same, api, sidecar, letters, exactly):
    version = api.get(letters).version
    sidecar.catch_up(letters, api.post(letters, configmap("later")).ok().version)
    assert same(url(letters, resourceVersion=version, **exactly), "parameter").names == list("abcde")


def test_page_can_be_read_twice(sidecar, world):
    path = url(world.path("gadgets"), limit=2)
    second = url(path, continue_=sidecar.get(path).json["metadata"]["continue"])
    assert sidecar.get(second).ok().json == sidecar.get(second).json


def test_apiservers_own_token_is_forwarded(same, api, world):
    path = url(world.path("v1/configmaps"), limit=2)
    token = api.get(path).json["metadata"]["continue"]
    assert same(url(path, continue_=token), "parameter").names == ["db", "web"]
    same(url(path, continue_="junk"), "parameter", status=400)


@pytest.mark.parametrize("token", ["cachesvc.", "cachesvc.0123.1", "cachesvc.é.-1"])
def test_token_of_a_forgotten_list_is_expired(sidecar, world, token):
    answer = sidecar.get(url(world.path("v1/configmaps"), limit=2, continue_=token))
    assert (answer.status, answer.json["reason"], answer.outcome) == (410, "Expired", "version-too-old")


def test_token_is_refused_on_another_list(sidecar, world):
    token = sidecar.get(url(world.path("widgets"), limit=2)).json["metadata"]["continue"]
    assert sidecar.get(url(world.path("widgets", f"{world.namespace}-b"), continue_=token)).status == 400
    assert sidecar.get(url(world.path("widgets"), continue_=token, labelSelector="app")).status == 400


@pytest.mark.parametrize("pretty", ["false", "true"])
def test_list_of_many_chunks_and_compressed_objects_is_whole(same, api, sidecar, namespace, pretty):
    path = f"/api/v1/namespaces/{namespace}/configmaps"
    for number in range(70):
        api.post(path, configmap(f"c{number}", data={"text": f"line {number}\n" * 1200})).ok()
    sidecar.add("v1/configmaps", namespace)
    found = same(url(path, pretty=pretty))
    assert (len(found.names), found.headers["Transfer-Encoding"]) == (70, "chunked")
    api.delete(path).ok()
