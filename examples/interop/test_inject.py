"""A Helm chart goes through `cachesvc inject`, and its unchanged in-cluster clients get hits."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.integration.deploying.kubelet import ROOT, Pod
from tests.support.sidecar import isolated_env
from tests.support.waiting import wait_until

CHART = Path(__file__).parent / "chart"
WORKLOADS = {"deployments": "shop-operator", "statefulsets": "shop-ledger", "daemonsets": "shop-agent"}

pytestmark = pytest.mark.skipif(not shutil.which("helm"), reason="needs helm")


@pytest.fixture
def shell(api, cluster, namespace, tmp_path):
    """Runs commands in a folder that has `chart`, `manifests` and `cachesvc.yaml`."""
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    api.patch(f"/api/v1/namespaces/{namespace}", {"metadata": {"labels": labels}}).ok()
    (tmp_path / "chart").symlink_to(CHART)
    (tmp_path / "manifests").symlink_to(ROOT / "manifests")
    entry = f"{{resource: shop.example.com/v1/orders, namespaces: [{namespace}]}}"
    (tmp_path / "cachesvc.yaml").write_text(f"resources: [{entry}]\n")
    env = isolated_env(tmp_path, KUBECONFIG=str(shutil.copy(cluster.kubeconfig, tmp_path / "kubeconfig")))
    env["PATH"] = f"{Path(sys.executable).parent}:{cluster.binaries}:{env['PATH']}"

    def run(script):
        command = ["bash", "-e", "-o", "pipefail", "-c", script]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        assert "PodSecurity" not in done.stderr
        return done.stdout

    run(f"kubectl config set-context --current --namespace={shlex.quote(namespace)}")
    return run


def documented(start):
    """The command in docs/deploying.md that begins so, with this chart's names."""
    lines = (ROOT / "docs/deploying.md").read_text().replace("\\\n", "").splitlines()
    (command,) = (line for line in lines if line.startswith(start))
    return command.replace("my-release", "shop").replace("YOUR_REGISTRY", "team")


def templates(api, namespace):
    paths = (f"/apis/apps/v1/namespaces/{namespace}/{plural}/{name}" for plural, name in WORKLOADS.items())
    return [api.get(path).ok().json["spec"]["template"] for path in paths]


def test_rendered_chart_is_admitted_and_each_of_its_containers_gets_hits(
    api, cluster, namespace, shell, tmp_path
):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("needs mount namespaces")
    shell(documented("helm template"))
    # The first watches of a new CRD get 429, and an informer that has failed holds no LIST back.
    orders = "/apis/shop.example.com/v1/orders?watch=1&resourceVersion=0&timeoutSeconds=1"
    wait_until(lambda: api.get(orders).status == 200)

    for plural, name in WORKLOADS.items():
        pod = Pod(cluster, tmp_path / name, namespace, name, plural)
        try:
            pod.start(unshare=True)
            wait_until(lambda pod=pod: not pod.processes["manager"].running, timeout=60)
            for container in pod.containers.keys() - {"cachesvc"}:
                assert "cachesvc; hit" in pod.log(container), pod.log("cachesvc")
            assert pod.probe("cachesvc", "livenessProbe") == 200
        finally:
            exits = pod.stop()
        assert set(exits.values()) == {0}


def test_apiserver_stores_the_charts_own_values_as_it_did_without_the_sidecar(api, namespace, shell):
    shell("helm template shop ./chart | kubectl apply -f -")
    before = templates(api, namespace)
    shell(documented("helm template"))
    after = templates(api, namespace)

    for template in after:
        assert template["metadata"]["labels"].pop("cachesvc") == "sidecar"
        annotations = template["metadata"].pop("annotations")
        del annotations["cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"]
        template["metadata"] |= {"annotations": annotations} if annotations else {}
        spec = template["spec"]
        assert spec["initContainers"].pop(0)["name"] == "cachesvc"
        spec["volumes"] = [each for each in spec["volumes"] if not each["name"].startswith("cachesvc-")]
    for spec in (template["spec"] for template in (*before, *after)):
        for container in (*spec.setdefault("initContainers", []), *spec["containers"]):
            container["env"] = container["volumeMounts"] = None
        spec.setdefault("volumes", [])
    assert after == before
    assert after[1]["spec"]["volumes"][0]["projected"]["defaultMode"] == 0o444


def test_post_renderer_installs_the_sidecar_and_a_new_config_rolls_no_pod(api, namespace, shell, tmp_path):
    if not shell("helm version --short").startswith("v3"):
        shell(documented("helm plugin install"))
    shell(documented("helm upgrade"))
    installed = templates(api, namespace)
    assert [each["spec"]["initContainers"][0]["image"] for each in installed] == ["team/cachesvc:0.1.0"] * 3

    (tmp_path / "cachesvc.yaml").write_text("resources: [v1/pods]\n")
    shell(documented("helm upgrade"))
    config_map = f"/api/v1/namespaces/{namespace}/configmaps/shop-operator-deployment-cachesvc"
    assert api.get(config_map).ok().json["data"] == {"cachesvc.yaml": "resources: [v1/pods]\n"}
    assert templates(api, namespace) == installed

    shell("helm uninstall shop")
    assert api.get(config_map).status == 404
