"""Which events enqueue which keys."""

import pytest

from tests.support.objects import CRDS, configmap, crd, custom, install_crd
from tests.support.waiting import wait_until
from tests.support.workers import QueueClient, owned_by


@pytest.fixture
def parents(api, kinds, widgets):
    secrets = {"a": [{"name": "shared"}, {"name": "only-a"}], "b": [{"name": "shared"}]}
    return {name: api.post(widgets, custom(kinds, name, secrets=secrets[name])).ok().json for name in "ab"}


def expect(queue, names):
    assert sorted(queue.finish(len(names))) == list(names)
    queue.assert_empty()


@pytest.mark.parametrize("metadata_only", [False, True])
def test_child_enqueues_its_old_and_new_controller(api, stage, here, maps, parents, metadata_only):
    queue = stage.queue(here("widgets", metadataOnly=metadata_only), owns=[here("configmaps")])
    expect(queue, "ab")
    a, b = parents.values()
    for name, owners in {
        "not-controlled": owned_by(b, controller=False),
        "other-kind": owned_by(b | {"kind": "Region"}),
        "other-group": owned_by(b | {"apiVersion": "example.org/v1"}),
        "child": owned_by(a),
    }.items():
        api.post(maps, configmap(name, ownerReferences=owners)).ok()
    claim = queue.next()
    assert claim["object"]["kind"] == ("PartialObjectMetadata" if metadata_only else "Widget")
    assert (claim["name"], queue.done(claim).status) == ("a", 204)
    queue.assert_empty()
    api.patch(f"{maps}/child", {"metadata": {"ownerReferences": owned_by(b)}}).ok()
    expect(queue, "ab")
    api.delete(f"{maps}/child").ok()
    expect(queue, "b")


def test_cluster_scoped_owner_hears_of_its_child(api, stage, here, kinds, maps, namespace):
    region = api.post(f"/apis/{kinds}/v1/regions", custom(kinds, namespace, kind="Region")).ok().json
    source = {"resource": f"regions.{kinds}", "fieldSelector": f"metadata.name={namespace}"}
    queue = stage.queue(source, owns=[here("configmaps")])
    queue.finish()
    api.post(maps, configmap("child", ownerReferences=owned_by(region))).ok()
    claim = queue.next()
    assert (claim["namespace"], claim["name"]) == ("", namespace)


def test_secret_enqueues_those_in_its_namespace_that_refer_to_it(
    api, stage, here, widgets, parents, namespace, new_namespace
):
    other = new_namespace()
    secrets = here(
        "secrets", metadataOnly=True, referencedBy="spec.secrets.name", namespaces=[namespace, other]
    )
    queue = stage.queue(here("widgets"), watches=[secrets])
    expect(queue, "ab")
    for place, name in ((other, "shared"), (namespace, "unused"), (namespace, "only-a")):
        api.post(f"/api/v1/namespaces/{place}/secrets", {"metadata": {"name": name}}).ok()
    expect(queue, "a")
    api.post(f"/api/v1/namespaces/{namespace}/secrets", {"metadata": {"name": "shared"}}).ok()
    expect(queue, "ab")
    api.patch(f"{widgets}/a", {"spec": {"secrets": None}}).ok()
    expect(queue, "a")
    api.delete(f"/api/v1/namespaces/{namespace}/secrets/shared").ok()
    expect(queue, "b")


def test_label_names_an_object_and_all_names_every_one(api, stage, here, kinds, maps, parents, namespace):
    label, regions = f"example.com/{namespace}", f"/apis/{kinds}/v1/regions"
    watches = [
        here("configmaps", nameLabel=label),
        {"resource": f"{kinds}/v1/regions", "nameLabel": label},
        here("configmaps", fieldSelector="metadata.name=settings", all=True),
    ]
    queue = stage.queue(here("widgets"), watches=watches)
    expect(queue, "ab")
    api.post(maps, configmap("stray", {label: "nobody"})).ok()
    api.post(maps, configmap("labelled", {label: "b"})).ok()
    expect(queue, "b")
    api.post(regions, custom(kinds, namespace, {label: "a"}, kind="Region")).ok()
    expect(queue, "a")
    api.post(maps, configmap("settings")).ok()
    expect(queue, "ab")


def test_predicate_spares_a_worker_status_updates(api, stage, here, widgets, parents):
    queue = stage.queue(here("widgets", predicate="generation,annotations"))
    expect(queue, "ab")
    api.patch(f"{widgets}/a/status", {"status": {"ready": True}}).ok()
    api.patch(f"{widgets}/a", {"metadata": {"labels": {"tier": "web"}}}).ok()
    api.patch(f"{widgets}/b", {"metadata": {"annotations": {"note": "hi"}}}).ok()
    expect(queue, "b")
    api.patch(f"{widgets}/a", {"spec": {"size": 2}}).ok()
    expect(queue, "a")


def test_only_a_required_source_holds_the_queue_and_readiness_back(api, start_sidecar, here, group, maps):
    api.post(maps, configmap("a")).ok()
    absent = {"resource": f"{group}/v1/widgets"}
    queues = [
        {"name": "strict", "for": here("configmaps"), "owns": [absent]},
        {"name": "lenient", "for": here("configmaps"), "owns": [absent | {"optional": True}]},
    ]
    sidecar = start_sidecar(queues=queues, wait=False)
    strict, lenient = QueueClient(sidecar, "strict"), QueueClient(sidecar, "lenient")
    expect(lenient, "a")
    strict.assert_empty()
    assert (strict.status["state"], sidecar.get("/readyz").status) == ("syncing", 503)
    assert strict.trigger("any", "a").status == 503
    install_crd(api, crd(group))
    expect(strict, "a")
    sidecar.wait_ready()


def test_queue_follows_a_crd_that_turns_out_cluster_scoped_and_then_namespaced(api, stage, group, namespace):
    defaults = {"defaults": {"namespaces": [namespace, "default"]}}
    queue = stage.queue({"resource": f"{group}/v1/widgets"}, config=defaults, state="syncing")

    def claims_until(expected):
        def is_next():
            if (answer := queue.ask("1s").ok()).status == 200:
                queue.done(answer.json)
                seen.add((answer.json["namespace"], answer.json["name"], answer.json["gone"]))
            return expected <= seen

        seen = set()
        wait_until(is_next, timeout=60)

    install_crd(api, crd(group, scope="Cluster"))
    api.post(f"/apis/{group}/v1/widgets", custom(group, "wide")).ok()
    claims_until({("", "wide", False)})
    api.delete(f"{CRDS}/widgets.{group}").ok()
    wait_until(lambda: api.get(f"{CRDS}/widgets.{group}").status == 404)
    install_crd(api, crd(group))
    api.post(f"/apis/{group}/v1/namespaces/{namespace}/widgets", custom(group, "narrow")).ok()
    claims_until({(namespace, "narrow", False)})
