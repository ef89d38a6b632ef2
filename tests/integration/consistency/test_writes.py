"""After a write's response, GET, LIST and initial watch state show it, however late its event is."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.objects import configmap

FINALIZERS = ["example.com/hold"]


@pytest.fixture
def maps(cache_configmaps):
    return cache_configmaps(configmap("a", data={"n": "0"}), configmap("b"))


def test_create_is_shown(sidecar, maps):
    with maps.expect_shown("new"):
        assert sidecar.post(maps.path, configmap("new")).status == 201


def test_create_is_shown_by_an_informer_that_trusts_absence(sidecar, cache_configmaps):
    maps = cache_configmaps(notFound="trust")
    with maps.expect_shown("new"):
        sidecar.post(maps.path, configmap("new")).ok()


def test_create_with_a_generated_name_is_shown(sidecar, maps):
    with maps.expect_shown("a"):
        sidecar.post(maps.path, {"metadata": {"generateName": "child-"}}).ok()


def test_update_is_shown(sidecar, maps):
    with maps.expect_shown("a"):
        sidecar.put(maps.url("a"), sidecar.get(maps.url("a")).json | {"data": {"n": "1"}}).ok()


@pytest.mark.parametrize(
    ("kind", "patch"),
    [
        ("merge-patch+json", {"data": {"n": "1"}}),
        ("strategic-merge-patch+json", {"data": {"n": "1"}}),
        ("json-patch+json", [{"op": "replace", "path": "/data/n", "value": "1"}]),
        ("apply-patch+yaml", configmap("a", data={"applied": "1"})),
    ],
    ids=["merge", "strategic", "json", "apply"],
)
def test_patch_is_shown(sidecar, maps, kind, patch):
    with maps.expect_shown("a"):
        sidecar.patch(maps.url("a?fieldManager=me"), patch, f"application/{kind}").ok()


@pytest.mark.parametrize("fallback", [", */*", ""], ids=["json-accepted", "protobuf-only"])
def test_protobuf_write_is_shown(api, sidecar, maps, fallback):
    protobuf = "application/vnd.kubernetes.protobuf"
    draft = configmap("a", data={"n": "1"})
    body = api.put(maps.url("a?dryRun=All"), draft, {"Accept": protobuf}).ok().body
    assert body.startswith(b"k8s\0")
    with maps.expect_shown("a"):
        headers = {"Content-Type": protobuf, "Accept": protobuf + fallback}
        response = sidecar.put(maps.url("a"), body, headers).ok()
        assert response.headers["Content-Type"] == ("application/json" if fallback else protobuf)


@pytest.mark.parametrize(
    "headers",
    [
        {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"},
        {"Accept": "application/json;as=Table;g=meta.k8s.io;v=v1"},
        {"Accept": "application/yaml"},
        {"Accept-Encoding": "gzip"},
    ],
    ids=["metadata", "table", "yaml", "gzip"],
)
def test_write_answered_in_another_form_is_shown(sidecar, maps, headers):
    with maps.expect_shown("a"):
        # The apiserver compresses only large responses.
        sidecar.put(maps.url("a"), configmap("a", data={"n": "1" * 200_000}), headers).ok()


def test_delete_is_shown(sidecar, maps):
    with maps.expect_shown("a"):
        sidecar.delete(maps.url("a")).ok()


def test_delete_and_recreate_is_shown(sidecar, maps):
    with maps.expect_shown("a"):
        sidecar.delete(maps.url("a")).ok()
        sidecar.post(maps.path, configmap("a")).ok()


def test_delete_that_awaits_a_finalizer_is_shown(sidecar, cache_configmaps):
    maps = cache_configmaps(configmap("a", finalizers=FINALIZERS))
    with maps.expect_shown("a"):
        assert sidecar.delete(maps.url("a")).json["metadata"]["deletionTimestamp"]


def test_removing_the_last_finalizer_is_shown_as_a_deletion(api, sidecar, cache_configmaps):
    maps = cache_configmaps(configmap("a", finalizers=FINALIZERS))
    sidecar.catch_up(maps.path, api.delete(maps.url("a")).version)
    with maps.expect_shown("a"):
        sidecar.patch(maps.url("a"), {"metadata": {"finalizers": None}}).ok()
    assert sidecar.get(maps.url("a")).status == 404


def test_delete_collection_is_shown(sidecar, cache_configmaps):
    doomed = {"doomed": "yes"}
    maps = cache_configmaps(
        configmap("a", doomed), configmap("held", doomed, finalizers=FINALIZERS), configmap("spared")
    )
    with maps.expect_shown("a"):
        sidecar.delete(f"{maps.path}?labelSelector=doomed").ok()
    assert sidecar.get(maps.path).names == ["held", "spared"]


def test_delete_whose_body_overrides_dry_run_is_shown(sidecar, maps):
    with maps.expect_shown("a"):
        sidecar.delete(maps.url("a?dryRun=All"), {"propagationPolicy": "Background"}).ok()


def test_conflict_shows_the_version_that_won(api, sidecar, maps):
    with maps.expect_shown("a"):
        api.patch(maps.url("a"), {"data": {"n": "winner"}}).ok()
        stale = sidecar.get(maps.url("a"))
        assert stale.json["data"] == {"n": "0"}
        assert sidecar.put(maps.url("a"), stale.json).status == 409


def test_already_exists_shows_the_object_that_won(api, sidecar, cache_configmaps):
    maps = cache_configmaps(notFound="trust")
    with maps.expect_shown("a"):
        api.post(maps.path, configmap("a")).ok()
        assert sidecar.post(maps.path, configmap("a")).status == 409


def test_write_that_finds_the_object_gone_shows_that(api, sidecar, maps):
    with maps.expect_shown("a"):
        api.delete(maps.url("a")).ok()
        assert sidecar.patch(maps.url("a"), {"data": {"n": "1"}}).status == 404


@pytest.mark.parametrize(
    ("method", "suffix", "body"),
    [("POST", "", configmap("new")), ("PUT", "/a", configmap("a", data={"n": "1"})), ("DELETE", "/a", None)],
    ids=["create", "update", "delete"],
)
def test_write_whose_response_is_lost_is_sent_once_and_shown(sidecar, maps, method, suffix, body):
    # An HTTP library is most tempted to retry on a connection that it has used before.
    sidecar.get("/version").ok()
    sidecar.hop.on(lambda seen: seen.method == method, lose_response=True, times=1)
    with maps.expect_shown(suffix[1:] or "new"):
        response = sidecar.request(method, maps.path + suffix, body)
        assert response.status == 502
        assert "may or may not have happened" in response.json["message"]
        assert "Retry-After" not in response.headers
    assert [seen.method for seen in sidecar.hop.requests if seen.method != "GET"] == [method]


def test_write_answered_with_a_server_error_is_sent_once(sidecar, maps):
    status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": 503}
    answer = (503, {"Retry-After": "1"}, json.dumps(status).encode())
    sidecar.hop.on(lambda seen: seen.method == "PUT", answer=answer, times=1)
    response = sidecar.put(maps.url("a"), configmap("a"))
    assert (response.status, response.json, response.headers["Retry-After"]) == (503, status, "1")
    assert [seen.method for seen in sidecar.hop.requests].count("PUT") == 1


def test_every_step_of_a_life_cycle_is_shown_behind_a_lagging_watch(sidecar, maps):
    maps.stream.lag = 0.05
    for method, url, body in [
        ("POST", maps.path, configmap("c", finalizers=FINALIZERS)),
        ("PUT", maps.url("c"), configmap("c", data={"n": "1"}, finalizers=FINALIZERS)),
        ("DELETE", maps.url("c"), None),
        ("PUT", maps.url("c"), configmap("c")),
        ("POST", maps.path, configmap("c")),
        ("DELETE", maps.url("c"), None),
        ("POST", maps.path, configmap("c")),
        ("DELETE", maps.path, None),
    ]:
        sidecar.request(method, url, body).ok()
        maps.assert_current("c")


def test_response_that_arrives_after_the_deletion_event_does_not_revive_the_object(
    api, sidecar, cache_configmaps
):
    maps = cache_configmaps(configmap("a"), notFound="trust")
    late = sidecar.hop.on(lambda seen: seen.method == "PATCH", held=True)
    with sidecar.watch(f"{maps.path}?watch=1") as watch, ThreadPoolExecutor() as pool:
        write = pool.submit(sidecar.patch, maps.url("a"), {"data": {"n": "1"}})
        watch.wait_for(2)
        api.delete(maps.url("a")).ok()
        watch.wait_for(3)
        late.held = False
        write.result().ok()
        response = sidecar.get(maps.url("a"))
        assert (response.status, response.outcome) == (404, "hit")
        assert watch.summary == [("ADDED", "a"), ("MODIFIED", "a"), ("DELETED", "a")]


def test_watchers_hear_of_a_write_only_from_the_apiserver(api, sidecar, maps):
    start = api.get(maps.path).version
    with sidecar.watch(f"{maps.path}?watch=1&resourceVersion={start}") as watch:
        with maps.expect_shown("a"):
            sidecar.patch(maps.url("a"), {"data": {"n": "1"}}).ok()
            sidecar.get(maps.url("a")).ok()
            assert watch.events == []
        api.delete(maps.url("b")).ok()
        watch.wait_for(2)
        assert watch.summary == [("MODIFIED", "a"), ("DELETED", "b")]
