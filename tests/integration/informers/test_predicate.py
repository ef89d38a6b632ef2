"""`cachesvc.predicate=generation` spares a controller its own status updates."""

import pytest

from tests.support.objects import configmap

PREDICATE = "cachesvc.predicate=generation"
DEPLOYMENT = {
    "metadata": {"name": "a", "labels": {"owner": "me"}},
    "spec": {
        "selector": {"matchLabels": {"app": "a"}},
        "template": {
            "metadata": {"labels": {"app": "a"}},
            "spec": {"containers": [{"name": "app", "image": "app:1"}]},
        },
    },
}


@pytest.fixture
def deployments(namespace):
    return f"/apis/apps/v1/namespaces/{namespace}/deployments"


def generations(watch):
    return [(event["type"], event["object"]["metadata"]["generation"]) for event in watch.events]


def test_only_changes_of_generation_pass(api, sidecar, namespace, deployments):
    sidecar.add("apps/v1/deployments", namespace)
    with (
        sidecar.watch(f"{deployments}?watch=1&{PREDICATE}") as watch,
        sidecar.watch(f"{deployments}?watch=1") as plain,
    ):
        api.post(deployments, DEPLOYMENT).ok()
        api.patch(f"{deployments}/a/status", {"status": {"replicas": 1}}).ok()
        api.patch(f"{deployments}/a", {"metadata": {"labels": {"tier": "web"}}}).ok()
        api.patch(f"{deployments}/a", {"spec": {"replicas": 2}}).ok()
        api.patch(f"{deployments}/a", {"metadata": {"finalizers": ["example.com/hold"]}}).ok()
        api.delete(f"{deployments}/a").ok()
        api.patch(f"{deployments}/a", {"metadata": {"finalizers": None}}).ok()
        plain.wait_for(7)
        watch.wait_for(4)
        # The start of a deletion raises the generation, so a finalizer's controller still wakes.
        assert generations(watch) == [("ADDED", 1), ("MODIFIED", 2), ("MODIFIED", 3), ("DELETED", 3)]


def test_labels_and_annotations_pass_only_where_named(api, sidecar, namespace, maps):
    sidecar.add("v1/configmaps", namespace)
    url = f"{maps}?watch=1&cachesvc.predicate="
    with (
        sidecar.watch(url + "labels") as labels,
        sidecar.watch(url + "annotations") as annotations,
        sidecar.watch(url + "labels,annotations") as either,
    ):
        api.post(maps, configmap("a")).ok()
        api.patch(f"{maps}/a", {"data": {"other": "change"}}).ok()
        labelled = api.patch(f"{maps}/a", {"metadata": {"labels": {"tier": "web"}}}).version
        annotated = api.patch(f"{maps}/a", {"metadata": {"annotations": {"note": "hi"}}}).version
        api.delete(f"{maps}/a").ok()
        for watch, expected in (
            (labels, [labelled]),
            (annotations, [annotated]),
            (either, [labelled, annotated]),
        ):
            watch.wait_for(len(expected) + 2)
            assert [kind for kind, _ in watch.summary] == ["ADDED", *["MODIFIED"] * len(expected), "DELETED"]
            versions = [int(event["object"]["metadata"]["resourceVersion"]) for event in watch.events[1:-1]]
            assert versions == list(map(int, expected))


def test_leaving_and_entering_the_selector_pass(api, sidecar, namespace, deployments):
    api.post(deployments, DEPLOYMENT).ok()
    sidecar.add("apps/v1/deployments", namespace)
    with sidecar.watch(f"{deployments}?watch=1&labelSelector=owner=me&{PREDICATE}") as watch:
        for owner in ("them", "me"):
            api.patch(f"{deployments}/a", {"metadata": {"labels": {"owner": owner}}}).ok()
        watch.wait_for(3)
        assert generations(watch) == [("ADDED", 1), ("DELETED", 1), ("ADDED", 1)]


def test_objects_with_no_generation_always_pass(api, sidecar, namespace, maps):
    sidecar.add("v1/configmaps", namespace)
    with sidecar.watch(f"{maps}?watch=1&{PREDICATE}") as watch:
        api.post(maps, configmap("a")).ok()
        api.patch(f"{maps}/a", {"metadata": {"labels": {"tier": "web"}}}).ok()
        watch.wait_for(2)
        assert watch.summary == [("ADDED", "a"), ("MODIFIED", "a")]


def test_forwarded_watch_delivers_everything(api, sidecar, deployments):
    start = api.post(deployments, DEPLOYMENT).version
    with sidecar.watch(f"{deployments}?watch=1&resourceVersion={start}&{PREDICATE}") as watch:
        api.patch(f"{deployments}/a/status", {"status": {"replicas": 1}}).ok()
        watch.wait_for(1)
        assert (watch.outcome, generations(watch)) == ("no-informer", [("MODIFIED", 1)])
    assert "cachesvc.predicate" not in sidecar.hop.requests[-1].query


@pytest.mark.parametrize(
    "query", ["watch=1&cachesvc.predicate=status", PREDICATE], ids=["unknown", "on-a-list"]
)
def test_misused_predicate_gets_400(sidecar, query):
    response = sidecar.get(f"/api/v1/configmaps?{query}")
    assert response.status == 400
    assert "cachesvc.predicate" in response.json["message"]
