"""What the sidecar writes for the body of `done`, and what it never touches."""

import base64
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.integration.queues import apps
from tests.integration.queues.apps import FINALIZER, READY
from tests.support.faults import refusal
from tests.support.objects import configmap, crd, custom, install_crd
from tests.support.waiting import wait_until
from tests.support.workers import QueueClient, owned_by

PARENTS, CHILDREN = (500, 1000) if os.environ.get("HYPOTHESIS_PROFILE") == "fuzz" else (5, 20)


class Scene:
    """A queue whose one Widget, `a`, has ConfigMaps for children. Its watches can be held."""

    def __init__(self, api, stage, here, kinds, namespace):
        self.api, self.stage, self.here, self.kinds, self.namespace = api, stage, here, kinds, namespace
        self.widgets = f"/apis/{kinds}/v1/namespaces/{namespace}/widgets"
        self.maps = f"/api/v1/namespaces/{namespace}/configmaps"
        self.parent_watch, self.child_watch = stage.tap(self.widgets), stage.tap(self.maps)
        self.parent = api.post(self.widgets, custom(kinds, "a")).ok().json

    def start(self, source=None, **keys):
        source = source or self.here("widgets", predicate="generation")
        self.queue = self.stage.queue(source, **{"children": [self.here("configmaps")]} | keys)
        return self.queue

    def claim(self):
        assert self.queue.trigger(self.namespace, "a").status == 202
        return self.queue.next()

    def done(self, claim=None, expect=204, **body):
        """Returns the methods of the requests that it cost, and keeps the answer."""
        claim, requests = claim or self.claim(), self.stage.hop.requests
        before = len(requests)
        self.answer = self.queue.done(claim, **body)
        assert self.answer.status == expect, self.answer.body
        return [seen.method for seen in requests[before:] if "fieldSelector" not in seen.query]

    def child(self, name="c"):
        return self.api.get(f"{self.maps}/{name}").ok().json

    @property
    def status(self):
        return self.api.get(f"{self.widgets}/a").ok().json.get("status")

    @property
    def events(self):
        return self.api.get(f"/api/v1/namespaces/{self.namespace}/events").ok().json["items"]

    def recreate_parent(self):
        self.api.patch(f"{self.widgets}/a", {"metadata": {"finalizers": None}}).ok()
        self.api.delete(f"{self.widgets}/a")
        return self.api.post(self.widgets, custom(self.kinds, "a")).ok().json


@pytest.fixture
def scene(api, stage, here, kinds, namespace):
    return Scene(api, stage, here, kinds, namespace)


def test_converging_costs_a_write_for_each_change_and_a_restart_or_resync_none(
    api, audit, start_sidecar, here, kinds, namespace, widgets
):
    def cost():
        requests = [e for e in audit.requests(f"/{namespace}/") if e["userAgent"].startswith("cachesvc")]
        # A busy informer's lag probes come by the clock, and not with the work.
        return Counter(
            e["verb"] for e in requests if e["verb"] != "watch" and not e["requestURI"].endswith("?limit=1")
        )

    def reconcile(claim):
        is_new = "status" not in claim["object"]
        return apps.reconcile(claim) | {"events": [{"type": "Normal", "reason": "Created"}] * is_new}

    def run(passes, **keys):
        sidecar = start_sidecar(queues=[spec | keys], allowWrites=True)
        queue, before = QueueClient(sidecar, "q").wait_for(state="active"), cost()
        with apps.working(lambda: queue, reconcile) as codes:
            wait_until(lambda: len(codes) >= passes * PARENTS, timeout=300)
            if not keys:
                queue.wait_for(depth=0, claimed=0, timeout=300)
        assert set(codes) == {204}
        sidecar.stop()
        return cost() - before

    for number in range(PARENTS):
        api.post(widgets, custom(kinds, f"w{number}", text="hello")).ok()
    spec = {"name": "q", "for": here("widgets"), "children": apps.sources(here), "finalizer": FINALIZER}
    assert run(passes=2) == {"patch": 5 * PARENTS, "create": PARENTS}
    assert run(passes=3, resync="200ms") == {}


def test_claim_shows_what_the_last_one_wrote_and_dropped_keys_and_children_go(api, scene):
    queue = scene.start()
    api.post(scene.maps, configmap("not-controlled", ownerReferences=owned_by(scene.parent, False))).ok()
    claim = queue.next()
    assert claim["children"] == []
    text = "é \x7f \x85 \u2028 \ufffe \U0001f600 \n"
    scene.child_watch.held = True
    scene.done(claim, children=[configmap("c", {"l": "1"}, {"kept": text, "dropped": "2"}), configmap("d")])
    queue.trigger(scene.namespace, "a")
    queue.assert_empty()
    scene.child_watch.held = False
    claim = queue.next()
    assert claim["children"] == [scene.child("c"), scene.child("d")]
    assert scene.child()["metadata"]["ownerReferences"] == [
        owned_by(scene.parent)[0] | {"blockOwnerDeletion": True}
    ]
    assert scene.done(claim, status={}) == []
    assert scene.done(children=[configmap("c", data={"kept": text})]) == ["PATCH", "DELETE"]
    assert (scene.child()["data"], scene.child()["metadata"].get("labels")) == ({"kept": text}, None)
    claim = scene.claim()
    assert scene.done(claim, children=claim["children"]) == []
    assert scene.done(children=[]) == ["DELETE"]
    assert api.get(scene.maps).names == ["not-controlled"]


def test_edits_removals_and_deletions_are_repaired_whatever_the_predicate(api, scene, here):
    source = apps.sources(here)[0] | {"predicate": "generation"}
    queue, wanted = scene.start(children=[source]), [apps.deployment("d")]
    path = f"/apis/apps/v1/namespaces/{scene.namespace}/deployments/d"

    def content():
        live = api.get(path).ok().json
        return live["spec"], live["metadata"]["labels"], live["metadata"]["annotations"]

    scene.done(queue.next(), children=wanted)
    right, container = content(), "/spec/template/spec/containers/0"
    for damage in [
        {"op": "replace", "path": f"{container}/image", "value": "other"},
        {"op": "remove", "path": f"{container}/env"},
        {"op": "remove", "path": f"{container}/resources/requests/cpu"},
        {"op": "remove", "path": "/metadata/labels/app"},
        {"op": "remove", "path": "/metadata/annotations"},
        None,
    ]:
        claim = scene.claim()
        wait_until(lambda: queue.status["depth"] == 0)
        assert scene.done(claim, children=wanted) == []
        (api.patch(path, [damage], "application/json-patch+json") if damage else api.delete(path)).ok()
        while not scene.done(queue.next(), children=wanted):
            pass
        assert content() == right, damage


def test_children_of_many_kinds_are_applied_once_and_deleted_in_the_background(api, scene, here, kinds):
    pods = apps.deployment("x")["spec"]
    del pods["strategy"]
    job = {"template": pods["template"] | {"spec": pods["template"]["spec"] | {"restartPolicy": "Never"}}}
    volume = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1024Mi"}}}
    volumes = [{"metadata": {"name": "v", "creationTimestamp": None}, "spec": volume, "status": {}}]
    role = {"roleRef": {"kind": "Role", "name": "x"}, "subjects": [{"kind": "User", "name": "u"}]}
    ports = [{"name": "t", "port": 53}, {"name": "u", "port": 53, "protocol": "UDP", "targetPort": 0}]
    contents = {
        "batch/v1/Job": {"spec": job},
        "batch/v1/CronJob": {"spec": {"schedule": "@daily", "jobTemplate": {"metadata": {}, "spec": job}}},
        "apps/v1/StatefulSet": {"spec": pods | {"volumeClaimTemplates": volumes}, "status": {"replicas": 0}},
        "policy/v1/PodDisruptionBudget": {"spec": {"selector": {}, "minAvailable": 1}},
        "rbac.authorization.k8s.io/v1/Role": {"rules": None},
        "rbac.authorization.k8s.io/v1/RoleBinding": role,
        "v1/Service": {"spec": {"ports": ports, "externalIPs": []}, "status": {"loadBalancer": {}}},
        "v1/ServiceAccount": {"secrets": [], "imagePullSecrets": None},
        f"{kinds}/v1/Widget": {
            "spec": {"a": None, "b": {}, "c": [], "d": [{"e": 1.0}], "f": {"g": {"h": None}}}
        },
    }
    wanted = [
        dict(zip(("apiVersion", "kind"), name.rsplit("/", 1), strict=True), metadata={"name": "x"}, **content)
        for name, content in contents.items()
    ]
    sources = [here("") | {"resource": f"{name.lower()}s"} for name in contents]
    scene.start(here("widgets", fieldSelector="metadata.name=a"), children=sources)
    assert scene.done(children=wanted) == ["PATCH"] * len(wanted)
    assert scene.done(children=wanted) == []
    assert scene.done(children=[]) == ["DELETE"] * len(wanted)
    assert api.get(f"/apis/batch/v1/namespaces/{scene.namespace}/jobs").names == []


def test_child_that_is_returned_as_shown_is_not_applied_for_a_change_of_its_status(api, scene, here):
    scene.start(children=apps.sources(here)[:1])
    scene.done(children=[apps.deployment("d")])
    path, costs = f"/apis/apps/v1/namespaces/{scene.namespace}/deployments", []
    for replicas in (1, 2):
        written = api.patch(f"{path}/d/status", {"status": {"replicas": replicas}}).ok()
        scene.queue.sidecar.catch_up(path, written.version)
        claim = scene.claim()
        costs.append(scene.done(claim, children=claim["children"]))
    assert costs == [["PATCH"], []]


def test_claim_from_before_a_reload_still_writes(scene, here):
    queue = scene.start()
    claim = queue.next()
    scene.stage.configure(queue.spec | {"children": [here("configmaps"), here("secrets")]})
    wait_until(lambda: f"v1/secrets in {scene.namespace} is synced" in queue.sidecar.log)
    scene.done(claim, children=[configmap("c")], status={"a": 1})
    assert (queue.next()["children"], scene.status) == ([scene.child()], {"a": 1})


def test_many_children_are_applied_side_by_side_and_count_as_the_workers_writes(api, scene):
    sidecar, hop = scene.start().sidecar, scene.stage.hop
    wanted = [configmap(f"c{number}", data={"text": "x" * 4000}) for number in range(CHILDREN)]
    before = sidecar.metric("cachesvc_writes_total", result="forwarded")
    slow = hop.on(lambda seen: seen.method == "PATCH", held=True)
    with ThreadPoolExecutor() as pool:
        done = pool.submit(scene.done, children=wanted)
        wait_until(lambda: sum(seen.open and slow.when(seen) for seen in hop.requests) == 16)
        slow.held = False
        assert done.result() == ["PATCH"] * CHILDREN
    assert sidecar.metric("cachesvc_writes_total", result="forwarded") - before == CHILDREN
    assert scene.done(children=wanted) == []
    assert scene.done(children=[]) == ["DELETE"] * CHILDREN


def test_child_whose_answer_was_lost_is_shown_next_and_not_written_again(scene):
    queue = scene.start()
    scene.stage.hop.on(lambda seen: seen.method == "PATCH", lose_response=True, times=1)
    scene.done(queue.next(), 424, children=[configmap("c")])
    claim = queue.next()
    assert (claim["children"], scene.done(claim, children=[configmap("c")])) == ([scene.child()], [])


def test_status_without_its_subresource_names_the_cure(api, stage, group, namespace):
    install_crd(api, crd(group, subresources={}))
    api.post(f"/apis/{group}/v1/namespaces/{namespace}/widgets", custom(group, "a")).ok()
    queue = stage.queue(f"{group}/v1/widgets")
    answer = queue.done(queue.next(), status={"a": 1})
    assert (answer.status, "subresources: {status: {}}" in answer.json["message"]) == (424, True)


def test_secret_has_no_digest_and_loses_a_dropped_key(api, scene, here):
    def secret(**content):
        return [{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, **content}]

    scene.start(children=[here("secrets")])
    scene.done(children=secret(stringData={"a": "hunter2", "b": "x"}))
    for cost in (["PATCH"], []):
        assert scene.done(children=secret(stringData={"a": "hunter2"}, data={"e": ""})) == cost
    blanks = {"type": "", "immutable": None}
    assert scene.done(children=secret(stringData={"a": "hunter2", "e": ""}, **blanks)) == []
    live = api.get(f"/api/v1/namespaces/{scene.namespace}/secrets/s").json
    assert live["data"] == {"a": base64.b64encode(b"hunter2").decode(), "e": ""}
    assert "annotations" not in live["metadata"]
    claim = scene.claim()
    for content in ({"data": {"a": "hunter2"}}, {"stringData": {"a": ["hunter2"]}}):
        scene.done(claim, 400, children=secret(**content))
        assert b"hunter2" not in scene.answer.body


def test_bad_children_get_400_and_nothing_is_written(scene, here):
    scene.start(children=[here("configmaps", labelSelector="of=q")])
    claim, good = scene.claim(), configmap("c", {"of": "q"})
    other = owned_by(scene.parent | {"metadata": {"name": "b", "uid": "1"}})
    for bad, cause in [
        (good, "twice"),
        (apps.service("s"), "v1 Service is not under the queue's `children`, which has v1 ConfigMap"),
        (configmap("d"), "outside the namespaces or selectors"),
        (configmap("d", {"of": "q"}, namespace="elsewhere"), "must be in its owner's"),
        (configmap("../d", {"of": "q"}), "not an object's name"),
        (configmap("d", {"of": "q"}, ownerReferences=other), "another controller"),
        (configmap("d", {"of": 1}), "labels"),
        (good | {"metadata": {"generateName": "d-"}}, "`name`"),
    ]:
        assert scene.done(claim, 400, children=[good, bad], status={"a": 1}) == []
        assert scene.answer.json["message"].startswith("children[1]: ")
        assert cause in scene.answer.json["message"]
    assert scene.done(claim, children=[good]) == ["PATCH"]


def test_refused_child_ends_the_claim_as_an_error_with_no_status_and_no_pruning(api, scene):
    queue = scene.start()
    scene.done(children=[configmap("old")])
    events = [{"type": "Normal", "reason": "Created"}]
    wanted = [configmap("bad", data={"no spaces": ""}), configmap("good")]
    scene.done(expect=424, children=wanted, status={"a": 1}, events=events)
    message = scene.answer.json["message"]
    assert message.startswith(f"cannot apply configmaps {scene.namespace}/bad: ") and "no spaces" in message
    assert (api.get(scene.maps).names, scene.status) == (["good", "old"], None)
    assert [(each["type"], each["message"]) for each in scene.events] == [("Warning", message)]
    assert queue.next()["attempt"] == 2


def test_misspelt_field_of_a_child_is_refused_and_not_dropped(api, scene):
    scene.start()
    scene.done(expect=424, children=[configmap("c") | {"dada": {"a": "1"}}])
    assert "dada" in scene.answer.json["message"]
    assert api.get(scene.maps).names == []


def test_refusal_that_quotes_a_huge_value_is_cut_in_the_middle(scene):
    queue = scene.start()
    scene.done(expect=424, children=[configmap("c", {"a": "x" * 100_000})])
    assert "must be no more than 63" in scene.answer.json["message"]
    wait_until(lambda: "xxx...xxx" in queue.sidecar.log)
    assert "x" * 4096 not in queue.sidecar.log


@pytest.mark.parametrize("wanted", [[configmap("c", data={"new": "1"})], []], ids=["apply", "prune"])
@pytest.mark.parametrize("change", ["orphaned", "adopted", "replaced"])
def test_child_that_the_cache_still_shows_as_ours_is_never_touched(api, scene, change, wanted):
    scene.start()
    scene.done(children=[configmap("c")])
    claim, scene.child_watch.held = scene.claim(), True
    other = owned_by(scene.parent | {"metadata": {"name": "b", "uid": "1"}})
    if change == "replaced":
        api.delete(f"{scene.maps}/c").ok()
        api.post(scene.maps, configmap("c")).ok()
    else:
        api.patch(f"{scene.maps}/c", {"metadata": {"ownerReferences": other * (change == "adopted")}}).ok()
    before = scene.child()
    scene.done(claim, 424 if wanted else 204, children=wanted)
    assert scene.child() == before


def test_unseen_namesake_is_not_taken_over_and_a_handmade_child_is_not_pruned(api, scene):
    api.post(scene.maps, configmap("handmade", ownerReferences=owned_by(scene.parent))).ok()
    scene.start()
    assert scene.done(children=[]) == []
    claim, scene.child_watch.held = scene.claim(), True
    before = api.post(scene.maps, configmap("c")).ok().json
    scene.done(claim, 424, children=[configmap("c", data={"a": "1"})])
    assert f"{scene.namespace}/c: it exists, and has no controller" in scene.answer.json["message"]
    assert scene.child() == before


def test_conflict_with_a_harmless_change_costs_a_read_and_a_second_write(api, scene):
    scene.start()
    scene.done(children=[configmap(name) for name in ("c", "deleted", "pruned")])
    claim = scene.claim()
    scene.child_watch.held = scene.parent_watch.held = True
    for path in (f"{scene.maps}/c", f"{scene.maps}/pruned", f"{scene.widgets}/a"):
        api.patch(path, {"metadata": {"labels": {"by": "other"}}}).ok()
    api.delete(f"{scene.maps}/deleted").ok()
    wanted = [configmap(name, data={"a": "1"}) for name in ("c", "deleted")]
    assert Counter(scene.done(claim, children=wanted, status={"a": 1})) == {"PATCH": 6, "DELETE": 2, "GET": 4}
    assert (api.get(scene.maps).names, scene.status) == (["c", "deleted"], {"a": 1})
    assert scene.child()["metadata"]["labels"] == {"by": "other"}


def test_recreated_parent_gets_no_status_and_keeps_its_finalizer(api, scene):
    queue = scene.start(finalizer=FINALIZER)
    scene.done(queue.next())
    api.delete(f"{scene.widgets}/a").ok()
    claim, scene.parent_watch.held = queue.next(), True
    scene.recreate_parent()
    new = api.patch(f"{scene.widgets}/a", {"metadata": {"finalizers": [FINALIZER]}}).ok().json
    scene.done(claim, status={"of": "the old one"})
    assert api.get(f"{scene.widgets}/a").json == new


def test_nothing_more_is_sent_once_the_claim_is_lost(scene):
    queue = scene.start()
    slow = scene.stage.hop.on(lambda seen: seen.method == "PATCH", held=True)
    with ThreadPoolExecutor() as pool:
        claim = scene.claim()
        done = pool.submit(scene.done, claim, 410, children=[configmap("c")], status={"a": 1})
        wait_until(lambda: any(map(slow.when, scene.stage.hop.requests)))
        assert queue.done(claim).status == 409
        scene.stage.configure()
        wait_until(lambda: queue.renew(claim).status == 410)
        slow.held = False
        assert done.result() == ["PATCH"]


def test_status_is_whole_but_with_an_error_and_a_condition_keeps_its_time(api, scene):
    scene.start()
    api.patch(f"{scene.widgets}/a/status", {"status": {"byOther": 1}}).ok()
    long_ago, synced = {"lastTransitionTime": "2001-01-01T00:00:00Z"}, READY | {"type": "Synced"}
    scene.done(status={"a": 1, "b": 1, "conditions": [READY | long_ago, synced | long_ago]})
    for cost in (["PATCH"], []):
        assert scene.done(status={"a": 1, "b": None, "conditions": [READY, synced]}) == cost
    scene.done(error="why" * 5000, status={"c": 1, "conditions": [synced | {"status": "False"}]})
    ready, unsynced = (status := scene.status).pop("conditions")
    assert (status, ready) == ({"a": 1, "c": 1, "byOther": 1}, READY | long_ago)
    assert unsynced["lastTransitionTime"] > "2020"
    scene.done(status={})
    assert scene.status == {"byOther": 1}


def test_status_with_a_whole_float_is_written_once(scene):
    scene.start()
    assert [scene.done(status={"ratio": 1.0, "all": [0.5, 2.0]}) for _ in range(2)] == [["PATCH"], []]


def test_status_is_not_skipped_behind_the_workers_own_write(scene):
    queue = scene.start()
    scene.done(status={"phase": "Ready"})
    claim, scene.parent_watch.held = scene.claim(), True
    queue.patch(claim, f"{scene.widgets}/a/status", {"status": {"phase": "Working"}}).ok()
    scene.done(claim, status={"phase": "Ready"})
    assert scene.status == {"phase": "Ready"}


def test_repeated_event_costs_nothing_and_a_refused_one_fails_nothing(scene):
    scene.start(scene.here("widgets", metadataOnly=True))
    event = {"type": "Normal", "reason": "Seen", "message": "m" * 5000}
    assert [scene.done(events=[event]) for _ in range(2)] == [["POST"], []]
    [stored] = scene.events
    assert (stored["reason"], stored["involvedObject"]["kind"]) == ("Seen", "Widget")
    assert stored["involvedObject"]["uid"] == scene.parent["metadata"]["uid"]
    scene.stage.hop.on(lambda seen: seen.path.endswith("/events"), answer=refusal(403))
    assert scene.done(events=[event | {"reason": "Other", "message": None}]) == ["POST"]
    scene.done(expect=400, status={})


def test_finalizer_comes_before_the_first_claim_and_goes_only_with_a_plain_success(api, scene):
    path = f"{scene.widgets}/a"
    api.patch(path, {"metadata": {"finalizers": ["example.com/other"]}}).ok()
    queue = scene.start(finalizer=FINALIZER)
    claim = queue.next()
    assert claim["object"] == api.get(path).json
    scene.done(claim, children=[configmap("c")])
    api.delete(path).ok()
    wait_until(lambda: scene.done(claim := scene.claim(), error="x") or "deletionTimestamp" in str(claim))
    assert scene.done(requeueAfter="1h", children=[configmap("new")]) == []
    assert api.get(path).json["metadata"]["finalizers"] == ["example.com/other", FINALIZER]
    assert scene.done(children=[], status={"cleaned": True}) == ["PATCH", "PATCH"]
    assert api.get(path).json["metadata"]["finalizers"] == ["example.com/other"]
    assert (scene.done(), api.get(scene.maps).names) == ([], ["c"])


def test_no_claim_goes_out_until_the_finalizer_is_there(scene):
    scene.stage.hop.on(lambda seen: seen.method == "PATCH", answer=refusal(403), times=2)
    claim = scene.start(finalizer=FINALIZER).next()
    assert (claim["attempt"], claim["object"]["metadata"]["finalizers"]) == (3, [FINALIZER])
    assert [each["type"] for each in scene.events] == ["Warning"]


def test_cluster_scoped_owner_has_children_in_a_namespace_that_is_its_child_too(api, stage, kinds, namespace):
    name = f"{namespace}-own"
    api.post(f"/apis/{kinds}/v1/regions", custom(kinds, name, kind="Region")).ok()
    queue = stage.queue(
        {"resource": f"{kinds}/v1/regions", "fieldSelector": f"metadata.name={name}"},
        children=["v1/namespaces", "v1/serviceaccounts"],
    )
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "c"}}
    assert queue.done(claim := queue.next(), children=[account]).status == 400
    account["metadata"]["namespace"] = name
    stage.hop.on(lambda seen: seen.path == f"/api/v1/namespaces/{name}", delay=0.1)
    wanted = [account, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}]
    assert queue.done(claim, children=wanted, events=[{"type": "Normal", "reason": "Made"}]).status == 204
    assert [each["kind"] for each in queue.next()["children"]] == ["Namespace", "ServiceAccount"]
    assert api.get(f"/api/v1/namespaces/default/events?fieldSelector=involvedObject.name={name}").names


def label(api, namespace, value):
    api.patch(f"/api/v1/namespaces/{namespace}", {"metadata": {"labels": {"tenant": value}}}).ok()


def test_children_follow_a_namespace_that_leaves_a_selector_and_comes_back(api, scene, kinds, namespace):
    tenants, wanted = {"namespaceSelector": f"tenant={namespace}"}, [configmap("c")]
    label(api, namespace, namespace)
    queue = scene.start(
        {"resource": f"{kinds}/v1/widgets"} | tenants, children=[{"resource": "v1/configmaps"} | tenants]
    )
    assert scene.done(queue.next(), children=wanted) == ["PATCH"]
    label(api, namespace, None)
    while not (claim := queue.next())["gone"]:
        scene.done(claim)
    assert scene.done(claim, children=wanted, status={"a": 1}) == []
    label(api, namespace, namespace)
    while (claim := queue.next())["gone"]:
        assert scene.done(claim, children=[]) == []
    assert claim["children"] == [scene.child()]
    assert scene.done(claim, children=wanted) == []
    assert scene.done(children=[]) == ["DELETE"]


def test_merged_views_pause_holds_back_what_done_writes_and_makes_no_event(api, scene, namespace):
    label(api, namespace, namespace)
    view = {"resource": "v1/secrets", "namespaceSelector": f"tenant={namespace}", "allNamespaces": "merge"}
    sidecar = scene.start(config={"resources": [view]}).sidecar
    api.post(f"/api/v1/namespaces/{namespace}/secrets", {"metadata": {"name": "s"}}).ok()
    wait_until(lambda: sidecar.get("/api/v1/secrets").ok().names == ["s"])
    label(api, namespace, None)
    wait_until(lambda: sidecar.get("/api/v1/secrets").ok().names == [])
    assert scene.done(expect=424, children=[configmap("c")], status={"a": 1}) == []
    assert "has just left the merged views" in scene.answer.json["message"]
    assert scene.queue.next()["attempt"] == 2
