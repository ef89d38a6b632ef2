"""Writes that reach a cached object by a subresource or another version, or move it across a selector."""

import pytest

from tests.support.objects import configmap, custom, pod
from tests.support.waiting import wait_until

MINE, THEIRS = {"owner": "me"}, {"owner": "them"}


def binding(name):
    return {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"name": "node-1"}}


def relabel(labels):
    return {"metadata": {"labels": labels}}


@pytest.fixture
def widgets(cache_widgets, widget_group):
    return cache_widgets(custom(widget_group, "a", replicas=1))


def test_status_write_is_shown(sidecar, widgets):
    with widgets.expect_shown("a"):
        sidecar.patch(widgets.url("a/status"), {"status": {"ready": True}}).ok()


def test_scale_write_is_shown(sidecar, widgets):
    with widgets.expect_shown("a"):
        assert sidecar.patch(widgets.url("a/scale"), {"spec": {"replicas": 3}}).json["kind"] == "Scale"


def test_update_through_another_version_is_shown(sidecar, widgets):
    with widgets.expect_shown("a"):
        sidecar.patch(widgets.url("a").replace("/v1/", "/v2/"), {"spec": {"replicas": 2}}).ok()


def test_delete_through_another_version_is_shown(sidecar, widgets):
    with widgets.expect_shown("a"):
        sidecar.delete(widgets.url("a").replace("/v1/", "/v2/")).ok()


def test_event_written_through_its_other_group_is_shown(sidecar, cache, namespace):
    event = {"metadata": {"name": "a"}, "involvedObject": {"namespace": namespace}}
    events = cache("v1/events", f"/api/v1/namespaces/{namespace}/events", [event])
    with events.expect_shown("a"):
        sidecar.patch(f"/apis/events.k8s.io/v1/namespaces/{namespace}/events/a", relabel(MINE)).ok()


@pytest.mark.parametrize("route", ["pods/a/binding", "bindings"])
def test_binding_is_shown(sidecar, cache_pods, namespace, route):
    pods = cache_pods(pod("a"))
    with pods.expect_shown("a"):
        sidecar.post(f"/api/v1/namespaces/{namespace}/{route}", binding("a")).ok()


def test_eviction_is_shown(sidecar, cache_pods):
    pods = cache_pods(pod("a"))
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "a"}}
    with pods.expect_shown("a"):
        sidecar.post(pods.url("a/eviction"), eviction).ok()


@pytest.mark.parametrize(
    ("spec", "status"), [({"nodeName": "node-1"}, 200), ({}, 404)], ids=["grace", "gone"]
)
def test_delete_that_answers_with_the_pod_is_shown(sidecar, cache_pods, spec, status):
    pods = cache_pods(pod("a", **spec))
    with pods.expect_shown("a"):
        assert sidecar.delete(pods.url("a")).json["kind"] == "Pod"
    assert sidecar.get(pods.url("a")).status == status


def test_write_to_a_cluster_scoped_object_is_shown(sidecar, namespace):
    stream = sidecar.tap("/api/v1/namespaces")
    sidecar.add("v1/namespaces", fieldSelector=f"metadata.name={namespace}")
    stream.held = True
    written = sidecar.patch(f"/api/v1/namespaces/{namespace}", relabel(MINE)).ok()
    listed = sidecar.get(f"/api/v1/namespaces?fieldSelector=metadata.name={namespace}")
    assert [item["metadata"] for item in listed.json["items"]] == [written.json["metadata"]]
    assert sidecar.get(f"/api/v1/namespaces/{namespace}").json == written.json


@pytest.mark.parametrize(("before", "after"), [(THEIRS, MINE), (MINE, THEIRS)], ids=["into", "out-of"])
class TestMoveAcrossALabelSelector:
    def test_of_the_informer_is_shown(self, sidecar, cache_configmaps, before, after):
        maps = cache_configmaps(configmap("a", before), labelSelector="owner=me")
        with maps.expect_shown("a"):
            sidecar.patch(maps.url("a"), relabel(after)).ok()

    def test_of_the_request_is_shown(self, sidecar, cache_configmaps, before, after):
        maps = cache_configmaps(configmap("a", before))
        with maps.expect_shown("a", labelSelector="owner=me"):
            sidecar.patch(maps.url("a"), relabel(after)).ok()


@pytest.mark.parametrize("selector", ["status.phase=Succeeded", "status.phase!=Succeeded"])
class TestMoveAcrossAFieldSelector:
    def test_of_the_informer_is_shown(self, sidecar, cache_pods, selector):
        pods = cache_pods(pod("a"), fieldSelector=selector)
        with pods.expect_shown("a"):
            sidecar.patch(pods.url("a/status"), {"status": {"phase": "Succeeded"}}).ok()

    def test_of_the_request_is_shown(self, sidecar, cache_pods, selector):
        pods = cache_pods(pod("a"))
        with pods.expect_shown("a", fieldSelector=selector):
            sidecar.patch(pods.url("a/status"), {"status": {"phase": "Succeeded"}}).ok()


def test_binding_into_a_field_selector_is_shown(sidecar, cache_pods):
    pods = cache_pods(pod("a"), fieldSelector="spec.nodeName=node-1")
    with pods.expect_shown("a"):
        sidecar.post(pods.url("a/binding"), binding("a")).ok()


def test_delete_is_shown_by_an_informer_with_a_selector(sidecar, cache_configmaps):
    maps = cache_configmaps(configmap("a", MINE), labelSelector="owner=me")
    with maps.expect_shown("a"):
        sidecar.delete(maps.url("a")).ok()


def test_write_is_shown_by_both_of_two_overlapping_informers(sidecar, cache_configmaps, namespace):
    maps = cache_configmaps(configmap("a", MINE | {"tier": "web"}), labelSelector="owner=me")
    sidecar.add("v1/configmaps", namespace, labelSelector="tier=web")
    with maps.expect_shown("a"):
        sidecar.patch(maps.url("a"), {"data": {"n": "1"}}).ok()
        maps.assert_current("a", labelSelector="tier=web")


def test_write_is_shown_by_an_informer_that_was_still_syncing(api, sidecar, namespace):
    path = f"/api/v1/namespaces/{namespace}/configmaps"
    api.post(path, configmap("a")).ok()
    sent = []

    def only_the_initial_state(line):
        sent.append(line)
        return line if len(sent) <= 2 else b""

    stream = sidecar.tap(path)
    stream.held, stream.edit = True, only_the_initial_state
    informer = sidecar.add("v1/configmaps", namespace, wait=False)
    wait_until(lambda: any(seen.is_watch for seen in sidecar.hop.requests))
    written = sidecar.patch(f"{path}/a", {"data": {"n": "1"}}).ok()
    stream.held = False
    sidecar.wait_for(informer, state="synced")
    assert sidecar.get(f"{path}/a").json == written.json


def test_write_is_shown_by_the_informer_that_takes_over(sidecar, cache_configmaps, namespace):
    maps = cache_configmaps(configmap("a", MINE))
    wide = sidecar.informers()[0]["id"]
    sidecar.add("v1/configmaps", namespace, labelSelector="owner=me")
    with maps.expect_shown("a", labelSelector="owner=me"):
        sidecar.patch(maps.url("a"), {"data": {"n": "1"}}).ok()
        sidecar.remove(wide)


def test_index_lookup_that_is_behind_a_write_gets_503_and_never_the_stale_answer(sidecar, cache_configmaps):
    maps = cache_configmaps(indexes=["data.color"])
    maps.stream.held = True
    sidecar.post(maps.path, configmap("a", data={"color": "red"})).ok()
    red = sidecar.get(f"{maps.path}?fieldSelector=data.color=red&timeout=1s")
    assert (red.status, red.outcome) == (503, "fence")
    assert red.headers["Retry-After"]
    assert sidecar.get(f"{maps.path}?fieldSelector=data.color=blue").outcome == "hit"
    maps.stream.held = False
    assert wait_until(lambda: sidecar.get(f"{maps.path}?fieldSelector=data.color=red").ok()).names == ["a"]
