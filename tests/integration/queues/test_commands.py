import json

import yaml

from tests.support.commands import cachesvc
from tests.support.identities import Account
from tests.support.objects import configmap, custom
from tests.support.waiting import wait_until
from tests.support.workers import QueueClient


def test_printed_rbac_is_enough_for_a_queue_and_its_lease(
    cluster, api, start_sidecar, here, namespace, maps, tmp_path
):
    api.post(maps, configmap("a")).ok()
    account = Account(api, namespace, reader=False)
    kubeconfig = cluster.write_kubeconfig(tmp_path / "kubeconfig", cluster.url, {"token": account.token})
    content = yaml.safe_load(kubeconfig.read_text())
    content["contexts"][0]["context"]["namespace"] = namespace
    kubeconfig.write_text(json.dumps(content))
    queues = [{"name": "q", "for": here("configmaps"), "owns": [here("secrets")], "lease": "lock"}]
    (config := tmp_path / "config.yaml").write_text(json.dumps({"queues": queues}))
    check = ["check", "--config", config, "--kubeconfig", kubeconfig]
    before = cachesvc(tmp_path, *check)
    assert (before.returncode, before.stdout.count("FAILED")) == (1, 3)
    assert f"the Lease {namespace}/lock" in before.stdout

    name = account.user.rpartition(":")[2]
    printed = cachesvc(tmp_path, "rbac", "--config", config, "--service-account", f"{namespace}/{name}")
    role, binding = yaml.safe_load_all(printed.stdout)
    lease_rules = [
        (it.get("resourceNames"), it["verbs"]) for it in role["rules"] if "leases" in it["resources"]
    ]
    assert lease_rules == [(None, ["create"]), (["lock"], ["get", "update"])]
    rbac = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}"
    api.post(f"{rbac}/roles", role).ok()
    api.post(f"{rbac}/rolebindings", binding).ok()

    wait_until(lambda: cachesvc(tmp_path, *check).returncode == 0)
    leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
    assert api.get(leases).names == []
    assert QueueClient(start_sidecar(queues=queues, kubeconfig=kubeconfig), "q").finish() == ["a"]
    assert api.get(leases).names == ["lock"]


def test_printed_rbac_is_enough_for_all_that_done_writes(
    cluster, api, start_sidecar, here, kinds, namespace, widgets, maps, tmp_path
):
    api.post(widgets, custom(kinds, "a")).ok()
    account = Account(api, namespace, reader=False)
    queues = [{"name": "q", "for": here("widgets"), "children": [here("configmaps")], "finalizer": "a.b/c"}]
    (config := tmp_path / "config.yaml").write_text(json.dumps({"queues": queues, "allowWrites": True}))
    name = f"{namespace}/{account.user.rpartition(':')[2]}"
    role, binding = yaml.safe_load_all(
        cachesvc(tmp_path, "rbac", "--config", config, "--service-account", name).stdout
    )
    rbac = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}"
    api.post(f"{rbac}/roles", role).ok()
    api.post(f"{rbac}/rolebindings", binding).ok()

    kubeconfig = cluster.write_kubeconfig(tmp_path / "kubeconfig", cluster.url, {"token": account.token})
    queue = QueueClient(start_sidecar(queues=queues, allowWrites=True, kubeconfig=kubeconfig), "q")
    for child in "cd":
        events = [{"type": "Normal", "reason": child}]
        queue.done(queue.next(), children=[configmap(child)], status={"a": 1}, events=events).ok()
    assert (api.get(maps).names, len(api.get(f"/api/v1/namespaces/{namespace}/events").names)) == (["d"], 2)


def test_cluster_scoped_child_of_a_namespaced_owner_is_a_mistake(cluster, here, tmp_path):
    queues = [{"name": "q", "for": here("widgets"), "children": ["v1/namespaces"]}]
    (config := tmp_path / "config.yaml").write_text(json.dumps({"queues": queues, "allowWrites": True}))
    for command in (["check"], ["serve", "--listen", "127.0.0.1:0"]):
        result = cachesvc(tmp_path, *command, "--config", config, "--kubeconfig", cluster.kubeconfig)
        assert result.returncode == 2
        assert "children: v1/namespaces is cluster-scoped" in result.stdout + result.stderr
