"""Kubernetes' own controllers, which ask for the whole cluster, run on Roles in their tenants alone."""

import os
import subprocess
from pathlib import Path

import pytest

import cachesvc
from cachesvc.localcluster.process import Process
from tests.integration.deploying.test_controller_manager import Stage, deployment, owned_by
from tests.support.objects import pod
from tests.support.operating import holds_writes, namespaces_in, requests_of, writes_of
from tests.support.sidecar import CACHESVC, LIVE, isolated_env

RESOURCES = ("apps/v1/deployments", "apps/v1/replicasets", "v1/pods")
FLAGS = ["--controllers=deployment,replicaset", "--secure-port=0", "--leader-elect=false"]
# The controllers get less time than usual to notice a leave. `make interop` waits the whole 30 s.
SHORTER_PAUSE = "from cachesvc.informers.merged import pauses; pauses.PAUSE_AFTER_LEAVE = 6"


@pytest.fixture
def start_manager(api, audit, cluster, operator, tenancy, start_sidecar, tmp_path):
    """The cluster can be shared, since these controllers reach no other test's objects."""
    managers = []

    def start():
        defaults = {"namespaceSelector": tenancy.selector, "allNamespaces": "merge"}
        identity = cluster.write_kubeconfig(tmp_path / "operator", cluster.url, {"token": operator.token})
        (tmp_path / "sitecustomize.py").write_text(SHORTER_PAUSE)
        hook = {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(Path(cachesvc.__file__).parents[1])])}
        sidecar = start_sidecar(
            *RESOURCES, kubeconfig=identity, env=hook, defaults=defaults, allowWrites=True
        )
        env, kubeconfig = isolated_env(tmp_path), tmp_path / "through-sidecar"
        kubeconfig.write_bytes(
            subprocess.check_output([*CACHESVC, "kubeconfig", "--url", sidecar.url], env=env)
        )
        command = [cluster.binaries / "kube-controller-manager", f"--kubeconfig={kubeconfig}", *FLAGS]
        managers.append(Process(command, tmp_path / "manager.log", env))
        return Stage(api, audit, sidecar, managers[-1])

    yield start
    for manager in managers:
        manager.stop()
        print(manager.log_tail())


def apps(namespace):
    return f"/apis/apps/v1/namespaces/{namespace}"


def pods(namespace):
    return f"/api/v1/namespaces/{namespace}/pods"


def leave_running(api, namespace, replicas):
    """The ReplicaSet and pods that another controller manager would have made for the Deployment."""
    owner = api.get(f"{apps(namespace)}/deployments/web").ok().json
    replica_set = deployment("web", replicas) | {"kind": "ReplicaSet"}
    replica_set["metadata"] |= {"labels": {"app": "web"}, **controlled_by(owner)}
    owner = api.post(f"{apps(namespace)}/replicasets", replica_set).ok().json
    for number in range(replicas):
        running = pod(f"earlier-{number}")
        running["metadata"] |= {"labels": {"app": "web"}, **controlled_by(owner)}
        api.post(pods(namespace), running).ok()


def controlled_by(owner):
    return {"ownerReferences": [owned_by(owner)["ownerReferences"][0] | {"controller": True}]}


def scale(stage, namespace, replicas):
    stage.api.patch(f"{apps(namespace)}/deployments/web/scale", {"spec": {"replicas": replicas}}).ok()


def settle(stage, namespace, replicas):
    def settled():
        web = stage.api.get(f"{apps(namespace)}/deployments/web").ok().json
        assert web["status"].get("observedGeneration") == web["metadata"]["generation"]
        assert web["status"].get("replicas") == len(stage.names(pods(namespace))) == replicas
        return True

    stage.eventually(settled)


@pytest.mark.timeout(420)
def test_runs_deployments_in_its_tenants_alone_and_makes_no_pod_twice(
    api, audit, operator, tenancy, new_namespace, start_manager
):
    """One test, since writes are held for a while after a leave."""
    steady, leaving, flapping, late, outsider = namespaces = [new_namespace() for _ in range(5)]
    for namespace in namespaces:
        api.post(f"{apps(namespace)}/deployments", deployment("web", 3)).ok()
    leave_running(api, late, 3)
    for namespace in (steady, leaving, flapping):
        operator.grant(namespace)
        tenancy.join(namespace)
    stage = start_manager()
    assert stage.sidecar.get(pods("default"), LIVE).status == 403
    for namespace in (steady, leaving, flapping):
        settle(stage, namespace, 3)

    # The RoleBindings stay, so that RBAC hides no write.
    for namespace in (flapping, leaving):
        tenancy.leave(namespace)
    stage.eventually(lambda: namespaces_in(stage.sidecar, "/api/v1/pods") == {steady})
    assert holds_writes(stage.sidecar, leaving)
    tenancy.join(flapping)
    scale(stage, leaving, 5)

    operator.grant(late)
    tenancy.join(late)
    settle(stage, late, 3)
    assert stage.names(pods(late)) == ["earlier-0", "earlier-1", "earlier-2"]
    scale(stage, late, 4)
    settle(stage, late, 4)

    # From here on, only what the controllers believe keeps them out of the tenant that left.
    written = writes_of(operator, audit, leaving)
    stage.eventually(lambda: not any(holds_writes(stage.sidecar, each) for each in (leaving, flapping)))
    scale(stage, leaving, 6)
    for namespace in (steady, flapping):
        scale(stage, namespace, 4)
        settle(stage, namespace, 4)
    assert writes_of(operator, audit, leaving) == written
    assert len(stage.names(pods(leaving))) == 3

    tenancy.join(leaving)
    settle(stage, leaving, 6)

    for namespace, made in {steady: 4, leaving: 6, flapping: 4, late: 1}.items():
        writes = writes_of(operator, audit, namespace)
        assert [each["verb"] for each in writes if each["objectRef"]["resource"] == "pods"] == [
            "create"
        ] * made
        assert len(stage.names(f"{apps(namespace)}/replicasets")) == 1
    assert requests_of(operator, audit, outsider) == stage.names(pods(outsider)) == []
