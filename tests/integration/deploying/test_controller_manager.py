"""Kubernetes' own controllers, which know nothing of cachesvc, run through it."""

import functools
import subprocess
from dataclasses import dataclass

import pytest

from cachesvc.localcluster.cluster import LocalCluster
from cachesvc.localcluster.process import Process
from tests.support.audit import Audit, audit_flags
from tests.support.client import Client
from tests.support.objects import configmap, crd, custom, install_crd, pod
from tests.support.sidecar import CACHESVC, Sidecar, isolated_env
from tests.support.waiting import wait_until

GROUP = "example.com"
LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager"
FLAGS = [
    "--controllers=deployment,replicaset,garbagecollector,namespace",
    "--secure-port=0",
    "--leader-elect=true",
    # It exits if one renewal is late, as on a loaded machine.
    "--leader-elect-lease-duration=120s",
    "--leader-elect-renew-deadline=100s",
    "--kube-api-qps=200",
    "--kube-api-burst=400",
]


@dataclass
class Stage:
    api: Client
    audit: Audit
    sidecar: Sidecar
    manager: Process

    def new_namespace(self, name):
        self.api.post("/api/v1/namespaces", {"metadata": {"name": name}}).ok()
        return name

    def names(self, collection):
        return self.api.get(collection).ok().names

    def eventually(self, condition):
        wait_until(lambda: not self.manager.running or condition(), timeout=120, interval=0.1)
        assert self.manager.running, self.manager.log_tail()

    def reads(self, result):
        """Leaves out Leases, which are never cached and are read by the clock."""
        count = functools.partial(self.sidecar.metric, "cachesvc_reads_total", result=result)
        return count() - count(resource="leases")

    def pods_made(self, namespace):
        requests = self.audit.requests(f"/namespaces/{namespace}/pods")
        return sum(request["verb"] == "create" for request in requests)


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    """A cluster of its own, since these controllers would act on other tests' objects."""
    folder = tmp_path_factory.mktemp("controller-manager")
    config = {"onDemand": ["*"]}
    with (
        LocalCluster(folder, audit_flags(folder)) as cluster,
        Sidecar(folder / "sidecar", cluster.kubeconfig, config, ["--allow-writes"]) as sidecar,
    ):
        api, env = Client.admin_of(cluster), isolated_env(folder)
        install_crd(api, crd(GROUP))
        # This kubeconfig holds no credentials, so all that the controllers do goes through the sidecar.
        kubeconfig = folder / "through-sidecar"
        kubeconfig.write_bytes(
            subprocess.check_output([*CACHESVC, "kubeconfig", "--url", sidecar.url], env=env)
        )
        command = [cluster.binaries / "kube-controller-manager", f"--kubeconfig={kubeconfig}", *FLAGS]
        stage = Stage(api, Audit(cluster), sidecar, Process(command, folder / "manager.log", env))
        try:
            yield stage
        finally:
            stage.manager.stop()
    assert "Traceback" not in sidecar.log, sidecar.log


def deployment(name, replicas):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod(name)["spec"]}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def owned_by(owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    return {"ownerReferences": [reference | {key: owner["metadata"][key] for key in ("name", "uid")}]}


def await_the_garbage_collector(stage):
    """It starts last, once it has listed every resource."""
    configmaps = "/api/v1/namespaces/default/configmaps"
    absent = configmap("absent", uid="00000000-0000-0000-0000-000000000000")
    stage.api.post(configmaps, configmap("orphan", **owned_by(absent))).ok()
    stage.eventually(lambda: stage.api.get(f"{configmaps}/orphan").status == 404)


def scale_a_deployment_up_and_down(stage):
    namespace = stage.new_namespace("scaling")
    pods = f"/api/v1/namespaces/{namespace}/pods"
    apps = f"/apis/apps/v1/namespaces/{namespace}"
    scale = f"{apps}/deployments/web/scale"

    def settle_at(replicas):
        stage.eventually(lambda: len(stage.names(pods)) == replicas)
        stage.eventually(lambda: stage.api.get(scale).json["status"]["replicas"] == replicas)

    stage.api.post(f"{apps}/deployments", deployment("web", 3)).ok()
    settle_at(3)
    for replicas in (20, 5):
        stage.api.patch(scale, {"spec": {"replicas": replicas}}).ok()
        settle_at(replicas)
    assert stage.pods_made(namespace) == 20
    assert len(stage.names(f"{apps}/replicasets")) == 1

    stage.api.delete(f"{pods}/{stage.names(pods)[0]}").ok()
    settle_at(5)
    assert stage.pods_made(namespace) == 21

    stage.api.delete(f"{apps}/deployments/web", {"propagationPolicy": "Foreground"}).ok()
    stage.eventually(lambda: stage.names(f"{apps}/deployments") == [])
    assert stage.names(pods) == stage.names(f"{apps}/replicasets") == []


def collect_the_dependents_of_deleted_owners_only(stage):
    namespace = stage.new_namespace("garbage")
    widgets = f"/apis/{GROUP}/v1/namespaces/{namespace}/widgets"
    configmaps = f"/api/v1/namespaces/{namespace}/configmaps"
    names = [f"pair-{number}" for number in range(10)]
    for name in names:
        # The dependent follows its owner at once, so a stale "not found" would cost it its life.
        owner = stage.api.post(widgets, custom(GROUP, name)).ok().json
        stage.api.post(configmaps, configmap(name, **owned_by(owner))).ok()
    for name in names[:5]:
        stage.api.delete(f"{widgets}/{name}").ok()
    stage.api.delete(f"{widgets}/{names[5]}", {"propagationPolicy": "Orphan"}).ok()

    stage.eventually(lambda: stage.names(widgets) == names[6:] and stage.names(configmaps) == names[5:])
    assert "ownerReferences" not in stage.api.get(f"{configmaps}/{names[5]}").json["metadata"]


def remove_a_namespace_with_all_in_it(stage):
    namespace = stage.new_namespace("doomed")
    contents = {
        f"/apis/apps/v1/namespaces/{namespace}/deployments": deployment("web", 2),
        f"/apis/{GROUP}/v1/namespaces/{namespace}/widgets": custom(GROUP, "widget"),
        f"/api/v1/namespaces/{namespace}/secrets": {"metadata": {"name": "secret"}},
    }
    for collection, content in contents.items():
        stage.api.post(collection, content).ok()
    pods = f"/api/v1/namespaces/{namespace}/pods"
    stage.eventually(lambda: len(stage.names(pods)) == 2)

    stage.api.delete(f"/api/v1/namespaces/{namespace}").ok()
    stage.eventually(lambda: stage.api.get(f"/api/v1/namespaces/{namespace}").status == 404)
    assert [name for collection in (*contents, pods) for name in stage.names(collection)] == []


@pytest.mark.timeout(420)
def test_controller_manager_scales_collects_garbage_and_removes_a_namespace(stage):
    """One test, so that parallel workers do not each start a control plane."""
    await_the_garbage_collector(stage)
    elected = stage.api.get(LEASE).ok().json["spec"]
    # Whether the reads that start an informer are hits depends on the machine's speed.
    hits, misses = stage.reads("hit"), stage.reads("miss")

    scale_a_deployment_up_and_down(stage)
    collect_the_dependents_of_deleted_owners_only(stage)
    remove_a_namespace_with_all_in_it(stage)

    lease = stage.api.get(LEASE).json["spec"]
    assert lease["holderIdentity"] == elected["holderIdentity"]
    assert lease["renewTime"] > elected["renewTime"]
    assert len(stage.names("/api/v1/namespaces/garbage/configmaps")) == 5

    cached = {informer["resource"] for informer in stage.sidecar.informers()}
    assert {"pods", "deployments", "replicasets", "namespaces", "widgets"} <= cached
    assert not {"leases", "secrets"} & cached
    assert stage.reads("hit") - hits > stage.reads("miss") - misses
