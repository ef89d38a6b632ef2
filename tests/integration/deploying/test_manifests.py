"""The manifests apply to a bare cluster, and the sidecar runs with just what they give it."""

import contextlib
import json
import os
import subprocess

import pytest
import yaml

from cachesvc.upstream.auth.kubeconfig import SERVICE_ACCOUNT_DIR
from tests.integration.deploying.kubelet import ENTRYPOINT, MANIFESTS, ROOT, Pod, kubectl
from tests.support.objects import configmap, crd, install_crd, pod
from tests.support.sidecar import CACHESVC, LIVE, isolated_env
from tests.support.waiting import wait_until

EXAMPLE = "cachesvc-example"


@pytest.fixture
def deploy(cluster, tmp_path):
    pods = []

    def apply(folder, namespace=EXAMPLE, deployment="controller"):
        kubectl(cluster, tmp_path, "apply", "-k", folder)
        pods.append(Pod(cluster, tmp_path / "pod", namespace, deployment))
        return pods[-1]

    yield apply
    for each in pods:
        each.stop()
        for name in each.processes:
            print(each.log(name))
            assert "Traceback" not in each.log(name)


@pytest.fixture
def overlay(api, namespace, tmp_path):
    """Writes a user's own kustomization, for a namespace that enforces the restricted standard."""
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    api.patch(f"/api/v1/namespaces/{namespace}", {"metadata": {"labels": labels}}).ok()

    def write(resources, config, components=("sidecar",)):
        folder = tmp_path / "overlay"
        folder.mkdir()
        (folder / "cachesvc.yaml").write_text(json.dumps(config))
        rbac = cachesvc(
            tmp_path, "rbac", "--config", folder / "cachesvc.yaml", "--service-account", f"{namespace}/mine"
        )
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "mine"}}
        (folder / "mine.yaml").write_text(
            yaml.safe_dump_all([account, *resources, *yaml.safe_load_all(rbac)])
        )
        kustomization = {
            "namespace": namespace,
            "resources": ["mine.yaml"],
            "components": [os.path.relpath(MANIFESTS / "components" / name, folder) for name in components],
            "configMapGenerator": [{"name": "cachesvc", "files": ["cachesvc.yaml"]}],
            "images": [{"name": "cachesvc", "newName": "team/cachesvc", "newTag": "1"}],
        }
        (folder / "kustomization.yaml").write_text(json.dumps(kustomization))
        return folder

    return write


def cachesvc(home, *args):
    return subprocess.check_output([*CACHESVC, *args], env=isolated_env(home), cwd=ROOT, text=True)


def container(name, **fields):
    restricted = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    return {"name": name, "image": "app:1", "command": ["true"], "securityContext": restricted, **fields}


def deployment(name, labels, **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": {"serviceAccountName": "mine", **spec}}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "labels": labels},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": template},
    }


@pytest.mark.parametrize(("folder", "place"), [(".", "initContainers"), ("plain", "containers")])
def test_example_is_admitted_and_its_controller_reads_from_the_sidecar(api, audit, deploy, folder, place):
    example = deploy(MANIFESTS / folder)
    assert b"PodSecurity" in api.post(f"/api/v1/namespaces/{EXAMPLE}/pods", pod("unrestricted")).body
    sidecar = example.spec[place][0]
    assert sidecar["name"] == "cachesvc"
    assert sidecar.get("restartPolicy") == ("Always" if place == "initContainers" else None)

    example.start()
    assert example.probe("cachesvc", "livenessProbe") == 200
    wait_until(lambda: "ConfigMaps: cachesvc cachesvc-kubeconfig" in example.log("controller"), timeout=60)
    hit = b'reason="fresh",resource="configmaps",result="hit",verb="list",version="v1"} '
    wait_until(
        lambda: hit in (text := example.client(9090).get("/metrics").body) and hit + b"0.0" not in text
    )

    path = f"/api/v1/namespaces/{EXAMPLE}/configmaps"
    assert example.client(9090).get(path).status == 404
    users = {r["user"]["username"] for r in audit.requests(path) if r["userAgent"].startswith("cachesvc/")}
    assert users == {f"system:serviceaccount:{EXAMPLE}:controller"}
    assert example.stop() == {"controller": 0, "cachesvc": 0}
    assert all(json.loads(line)["level"] != "error" for line in example.log("cachesvc").splitlines())


def test_tenants_example_shows_its_controller_a_tenant_that_is_added_later(api, cluster, deploy, tmp_path):
    example = deploy(MANIFESTS / "tenants", "cachesvc-tenants")
    example.start()
    sidecar = example.client(8080)
    assert sidecar.get("/api/v1/configmaps").ok().names == []
    assert sidecar.get("/api/v1/namespaces/cachesvc-tenants/configmaps", LIVE).status == 403

    kubectl(cluster, tmp_path, "apply", "-f", MANIFESTS / "tenants" / "tenant.yaml")
    api.post("/api/v1/namespaces/tenant-blue/configmaps", configmap("settings")).ok()
    wait_until(lambda: "ConfigMaps: tenant-blue/settings\n" in example.log("controller"), timeout=90)


def test_start_does_not_hang_on_a_crd_that_the_controller_installs(api, deploy, overlay, namespace, group):
    mine = deployment("mine", {"cachesvc": "sidecar"}, containers=[container("manager")])
    config = {"resources": [{"resource": f"{group}/v1/widgets", "namespaces": [namespace]}]}
    running = deploy(overlay([mine], config), namespace, "mine")
    running.start()
    assert list(running.processes) == ["cachesvc", "manager"]
    assert "readinessProbe" not in running.containers["cachesvc"]
    assert running.client(9090).get("/readyz").status == 503
    install_crd(api, crd(group))
    wait_until(lambda: running.client(9090).get("/readyz").ok(), timeout=60)


@pytest.mark.parametrize(
    ("components", "order"),
    [
        (["sidecar"], ["cachesvc", "migrate", "manager", "proxy"]),
        (["sidecar", "plain-container"], ["migrate", "cachesvc", "manager", "proxy"]),
    ],
)
def test_component_adds_to_labelled_deployments_only(api, deploy, overlay, namespace, components, order):
    own = {"env": [{"name": "MINE", "value": "1"}], "volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    spec = {
        "initContainers": [container("migrate")],
        "containers": [container("manager", **own), container("proxy")],
        "volumes": [{"name": "data", "emptyDir": {}}],
    }
    resources = [deployment("mine", {"cachesvc": "sidecar"}, **spec), deployment("other", {}, **spec)]
    config = {"resources": [{"resource": "v1/pods", "namespaces": [namespace]}]}
    mine = deploy(overlay(resources, config, components), namespace, "mine")

    assert list(mine.containers) == order
    default = mine.metadata["annotations"].get("kubectl.kubernetes.io/default-container")
    assert (default or mine.spec["containers"][0]["name"]) == "manager"
    assert mine.metadata["labels"] == {"app": "mine", "cachesvc": "sidecar"}
    assert mine.containers["cachesvc"]["image"] == "team/cachesvc:1"
    manager = mine.containers["manager"]
    assert [variable["name"] for variable in manager["env"]] == ["MINE", "KUBECONFIG"]
    assert [mount["name"] for mount in manager["volumeMounts"]] == ["data", "cachesvc-kubeconfig"]
    for name in ("migrate", "proxy"):
        assert "env" not in mine.containers[name]
    other = api.get(f"/apis/apps/v1/namespaces/{namespace}/deployments/other").ok().json
    assert "cachesvc" not in json.dumps(other["spec"])


@pytest.mark.parametrize("has_queue", [False, True])
def test_in_cluster_component_opens_a_port_only_for_a_queue_and_status_works_either_way(
    deploy, overlay, namespace, has_queue
):
    source = {"resource": "v1/configmaps", "namespaces": [namespace]}
    config = {"queues": [{"name": "maps", "for": source}]} if has_queue else {"resources": [source]}
    mine = deployment("mine", {"cachesvc": "in-cluster"}, containers=[container("manager")])
    running = deploy(overlay([mine], config, ["in-cluster"]), namespace, "mine")
    running.start()

    assert ("serving on unix:" in running.log("cachesvc")) != has_queue
    with contextlib.nullcontext() if has_queue else pytest.raises(ConnectionRefusedError):
        running.client(17080).get("/cachesvc/v1/queues").ok()
    status = running.exec("cachesvc", "cachesvc", "status")
    assert f"v1/configmaps  {namespace}" in status.stdout, status.stderr


def test_sidecar_outlives_mistakes_in_its_config_and_forwards_the_controllers_writes(
    deploy, overlay, namespace
):
    config = {"resources": [{"resource": "v1/configmaps", "namespaces": [namespace]}]}
    mine = deployment("mine", {"cachesvc": "in-cluster"}, containers=[container("manager")])
    running = deploy(overlay([mine], config, ["in-cluster"]), namespace, "mine")
    file = running.volume("cachesvc-config") / "cachesvc.yaml"
    config["resources"] += ["v1/serviceacounts", "podz", {"resource": "v1/nodes", "namespaces": ["a"]}]
    configmaps = f"/api/v1/namespaces/{namespace}/configmaps"

    for text, logged in (
        (json.dumps(config), "despite a mistake"),
        ("resourcse: [", "last good configuration"),
    ):
        file.write_text(text)
        running.start()
        controller = running.in_cluster_client(17443)
        assert controller.get(configmaps).ok().outcome == "hit"
        # Its account may only read, so this refusal is the apiserver's.
        assert "cannot create resource" in controller.post(configmaps, configmap("a")).json["message"]
        wait_until(lambda: running.client(17090).get("/readyz").body.count(b" is missing") == 3)
        assert logged in running.log("cachesvc")
        assert running.stop()["cachesvc"] == 0


@pytest.mark.parametrize("path", [SERVICE_ACCOUNT_DIR, "/run/secrets/kubernetes.io/serviceaccount/token"])
def test_in_cluster_component_cannot_give_the_token_to_a_container_that_hides_it(
    cluster, overlay, namespace, tmp_path, path
):
    hiding = container("logs", volumeMounts=[{"name": "hide", "mountPath": path}])
    spec = {"containers": [container("manager"), hiding], "volumes": [{"name": "hide", "emptyDir": {}}]}
    mine = deployment("mine", {"cachesvc": "in-cluster"}, **spec)
    with pytest.raises(AssertionError, match=r"containers\[1\].*hides-the-token.*use-cachesvc-inject"):
        kubectl(
            cluster, tmp_path, "create", "-k", overlay([mine], {"resources": ["v1/nodes"]}, ["in-cluster"])
        )


@pytest.mark.parametrize("component", ["sidecar", "in-cluster"])
def test_sidecar_does_not_start_on_the_nodes_network(api, deploy, overlay, namespace, component):
    mine = deployment("mine", {"cachesvc": component}, hostNetwork=True, containers=[container("manager")])
    folder = overlay([mine], {"resources": ["v1/nodes"]}, [component])
    labels = {"pod-security.kubernetes.io/enforce": None}
    api.patch(f"/api/v1/namespaces/{namespace}", {"metadata": {"labels": labels}}).ok()
    on_node = deploy(folder, namespace, "mine")
    done = on_node.exec("cachesvc", *ENTRYPOINT, *on_node.containers["cachesvc"]["args"])
    assert (done.returncode, "remove hostNetwork" in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("folder", ["example", "tenants"])
def test_example_roles_are_what_the_command_in_their_heading_prints(tmp_path, folder):
    heading, _, roles = (MANIFESTS / folder / "rbac.yaml").read_text().partition("\n")
    printed = cachesvc(tmp_path, *heading.removeprefix("# cachesvc ").split())
    assert list(yaml.safe_load_all(roles)) == list(yaml.safe_load_all(printed))


def test_client_kubeconfig_is_what_cachesvc_prints(tmp_path):
    shipped = (MANIFESTS / "components" / "sidecar" / "kubeconfig").read_text()
    assert yaml.safe_load(shipped) == yaml.safe_load(cachesvc(tmp_path, "kubeconfig"))
