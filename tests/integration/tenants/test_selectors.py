"""`namespaceSelector`: members that come and go, in the file, in the admin API and under a queue."""

from tests.support.commands import cachesvc
from tests.support.objects import configmap
from tests.support.sidecar import INFORMERS
from tests.support.tenants import SELECTORS, entered, selectors_of
from tests.support.waiting import wait_until
from tests.support.watching import Collection
from tests.support.workers import QueueClient, owned_by


def maps(namespace):
    return f"/api/v1/namespaces/{namespace}/configmaps"


def test_a_namespace_is_cached_while_its_labels_match_or_the_entry_names_it(stage, tenancy):
    first, named, later = (
        tenancy.create("a"),
        tenancy.create("b", joined=False),
        tenancy.create("c", joined=False),
    )
    entry = {"resource": "v1/configmaps", "namespaces": [named], "namespaceSelector": tenancy.selector}
    sidecar = stage.reload(resources=[entry])
    wait_until(lambda: entered(sidecar) == [[first, named]])
    outcomes = [sidecar.get(maps(each)).outcome for each in (first, named, later)]
    assert outcomes == ["hit", "hit", "uncovered-namespace"]
    assert sidecar.get("/api/v1/configmaps").status == 403

    tenancy.join(later)
    tenancy.leave(first)
    wait_until(lambda: entered(sidecar) == [[named, later]])
    assert [sidecar.get(maps(each)).outcome for each in (first, later)] == ["uncovered-namespace", "hit"]
    assert sidecar.post(maps(first), configmap("not-merged")).status == 201
    [selector] = selectors_of(sidecar)
    belonging = {each["namespace"]: each["selectors"] for each in sidecar.informers()}
    assert belonging == {"": [], named: [selector["id"]], later: [selector["id"]]}


def test_a_refused_member_does_not_hold_readiness_back(start_sidecar, cluster, operator, tenancy, tmp_path):
    good, refused = tenancy.create("a"), tenancy.create("b", granted=False)
    kubeconfig = cluster.write_kubeconfig(tmp_path / "kubeconfig", cluster.url, {"token": operator.token})
    # The default passes the cluster-scoped entry by.
    namespaces = {"resource": "v1/namespaces", "metadataOnly": True}
    defaults = {"namespaceSelector": tenancy.selector}
    sidecar = start_sidecar("v1/configmaps", namespaces, defaults=defaults, kubeconfig=kubeconfig)
    assert sidecar.get(maps(good)).outcome == "hit"
    assert [each["refused"] for each in selectors_of(sidecar)] == [[refused]]


def test_the_admin_api_adds_and_removes_a_selector_for_its_holders(api, stage, tenancy):
    sidecar, namespace = stage.sidecar, tenancy.create("a")
    api.post(maps(namespace), configmap("x")).ok()
    entry = {"resource": "cm", "namespaceSelector": tenancy.selector, "allNamespaces": "merge"}
    added, again = (sidecar.post(f"{INFORMERS}?wait=30s&holder={holder}", entry) for holder in "ab")
    assert (added.status, [each["namespace"] for each in added.json["items"]]) == (200, [namespace])
    assert (again.json["selector"]["id"], again.json["selector"]["holders"]) == (
        added.json["selector"]["id"],
        ["a", "b"],
    )
    assert sidecar.delete(f"{INFORMERS}/{added.json['items'][0]['id']}").status == 409

    url = f"{SELECTORS}/{added.json['selector']['id']}"
    assert sidecar.delete(f"{url}?holder=a").status == 204
    listed = sidecar.get("/api/v1/configmaps", {"User-Agent": "watcher"}).ok()
    assert listed.names == ["x"]
    with sidecar.watch(f"/api/v1/configmaps?watch=1&resourceVersion={listed.version}") as watch:
        assert sidecar.delete(f"{url}?holder=b").status == 204
        watch.wait_for_end()
    assert [(each["type"], each["object"]["code"]) for each in watch.events] == [("ERROR", 410)]
    assert sidecar.get(url).status == 404

    refused = sidecar.post(INFORMERS, {"resource": "nodes", "namespaceSelector": tenancy.selector})
    assert (refused.status, refused.json["message"].partition(":")[0]) == (400, "namespaceSelector")


def test_a_queue_follows_its_tenants(api, stage, tenancy):
    first, later = tenancy.create("a"), tenancy.create("b", joined=False)
    tenancy.create("refused", granted=False)
    api.post(maps(first), configmap("one")).ok()
    parent = api.post(maps(later), configmap("two")).ok().json
    spec = {"name": "maps", "for": "v1/configmaps", "owns": ["v1/pods"]}
    queue = QueueClient(stage.reload(defaults={"namespaceSelector": tenancy.selector}, queues=[spec]), "maps")
    assert queue.finish() == ["one"]
    queue.assert_empty()

    tenancy.join(later)
    assert queue.finish() == ["two"]
    Collection(api, "v1/pods", later).create("child", ownerReferences=owned_by(parent))
    assert queue.finish() == ["two"]

    # With the last member goes every informer, and the keys must still be handed out.
    for namespace in (first, later):
        tenancy.leave(namespace)
    claims = [queue.next(), queue.next()]
    assert {(it["name"], it["gone"], it["object"]["kind"]) for it in claims} == {
        ("one", True, "ConfigMap"),
        ("two", True, "ConfigMap"),
    }
    tenancy.join(first)
    for claim in claims:
        queue.done(claim)
    claim = queue.next()
    assert (claim["name"], claim["gone"]) == ("one", False)


def test_a_queue_gets_no_key_of_a_namespace_until_all_its_sources_have_synced_there(api, stage, tenancy):
    spec = {"name": "maps", "for": "v1/configmaps", "owns": ["v1/pods"]}
    sidecar = stage.reload(defaults={"namespaceSelector": tenancy.selector}, queues=[spec])
    queue = QueueClient(sidecar, "maps").wait_for(state="active")
    slow, quick = tenancy.create("a", joined=False), tenancy.create("b", joined=False)
    pods = stage.hop.on(lambda seen: seen.path.endswith(f"/{slow}/pods"), held=True)
    for namespace, name in ((slow, "late"), (quick, "early")):
        api.post(maps(namespace), configmap(name)).ok()
        tenancy.join(namespace)
    wait_until(lambda: sidecar.get(maps(slow)).outcome == "hit")
    assert queue.finish() == ["early"]
    queue.assert_empty()
    pods.held = False
    assert queue.finish() == ["late"]


def test_a_bad_selector_exits_2_with_the_key_and_the_fix(tmp_path):
    (config := tmp_path / "config.yaml").write_text("defaults: {namespaceSelector: 'tenant in blue'}")
    done = cachesvc(tmp_path, "serve", "--config", config)
    assert done.returncode == 2
    assert "defaults.namespaceSelector: " in done.stderr
    assert "write it like tenant=blue" in done.stderr
