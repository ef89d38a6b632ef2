"""What an operator sees of a selector: `rbac`, `check`, `status` and the metrics."""

import json
import re
import subprocess

import yaml

from tests.support.commands import cachesvc
from tests.support.identities import Account
from tests.support.objects import configmap
from tests.support.tenants import RBAC, entered
from tests.support.waiting import wait_until


def test_roles_that_rbac_prints_serve_the_tenants_that_bind_them(api, cluster, tenancy, tmp_path):
    bound, unbound = (tenancy.create(name, granted=False) for name in ("bound", "unbound"))
    account = Account(api, bound, reader=False)
    config = tmp_path / "config.json"
    config.write_text(
        json.dumps(
            {"defaults": {"namespaceSelector": tenancy.selector}, "resources": ["v1/pods", "v1/nodes"]}
        )
    )
    own = cluster.write_kubeconfig(tmp_path / "own", cluster.url, {"token": account.token})
    options = ("--config", config, "--kubeconfig", own)
    before = cachesvc(tmp_path, "check", *options)
    assert (before.returncode, "FAILED   the namespaces of v1/pods" in before.stdout) == (1, True)

    name = account.user.rpartition(":")[2]
    printed = cachesvc(tmp_path, "rbac", *options, "--service-account", f"{bound}/{name}")
    for manifest in yaml.safe_load_all(printed.stdout):
        api.post(f"{RBAC}/{manifest['kind'].lower()}s", manifest).ok()
    command = re.search(r"kubectl (-n TENANT .*)", printed.stderr)[1].replace("TENANT", bound).split()
    subprocess.run(
        [
            cluster.binaries / "kubectl",
            "--kubeconfig",
            cluster.kubeconfig,
            f"--cache-dir={tmp_path}",
            *command,
        ],
        check=True,
        timeout=60,
    )
    wait_until(lambda: api.get(f"/api/v1/namespaces/{bound}/pods", {"Impersonate-User": account.user}).ok())

    after = cachesvc(tmp_path, "check", *options)
    assert after.returncode == 0, after.stdout
    for line in (
        f"ok       v1/pods in {bound} can",
        f"refused  v1/pods in {unbound}:",
        "ok       v1/nodes can",
    ):
        assert line in after.stdout


def test_check_refuses_what_serve_refuses_for_a_cluster_scoped_resource(cluster, tmp_path):
    half = "shardRange(object.metadata.namespace, '0x0000000000000000', '0x8000000000000000')"
    keys = {"namespaces": ["a"], "namespaceSelector": "a=b", "shardSelector": half}
    entries = [{"resource": "v1/nodes", "optional": True, key: value} for key, value in keys.items()]
    (config := tmp_path / "config.json").write_text(json.dumps({"resources": entries}))
    done = cachesvc(tmp_path, "check", "--config", config, "--kubeconfig", cluster.kubeconfig)
    assert done.returncode == 2
    assert re.findall(r"FAILED +(\w+): v1/nodes is cluster-scoped", done.stdout) == list(keys)


def test_status_and_metrics_show_all_members_as_one(api, stage, tenancy, tmp_path):
    leaving, staying = tenancy.create("a"), tenancy.create("b")
    refused = tenancy.create("c", granted=False)
    sidecar = stage.merge("v1/configmaps")
    wait_until(lambda: entered(sidecar) == [[leaving, staying]])
    for namespace in (leaving, staying):
        api.post(f"/api/v1/namespaces/{namespace}/configmaps", configmap("a")).ok()

    def metric(name, **labels):
        return sidecar.metric(f"cachesvc_{name}", resource="configmaps", **labels)

    wait_until(lambda: metric("informer_objects") == 2 and metric("selector_members", state="forbidden"))
    assert [metric("selector_members", state=state) for state in ("synced", "forbidden")] == [2, 1]
    assert (metric("informer_state"), metric("informer_state", state="synced", namespace="")) == (1, 1)
    lines = cachesvc(tmp_path, "status", "--url", sidecar.url).stdout.splitlines()
    [row] = (line for line in lines if line.startswith("v1/configmaps "))
    assert row.split()[1:7] == [f"[{tenancy.selector}]", "merged", "-", "2/3", "synced", "2"]
    assert any(f"is forbidden in {refused}" in line for line in lines)

    events = metric("informer_events_total")
    tenancy.leave(leaving)
    wait_until(lambda: metric("informer_objects") == 1)
    assert metric("informer_events_total") == events == 2
