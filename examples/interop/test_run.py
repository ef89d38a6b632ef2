"""Programs that know nothing of cachesvc: one run to get a suggestion, and one with it, unedited."""

import contextlib
import re
import shutil
import subprocess

import pytest
import yaml

from examples.interop.third_party import write_chart
from tests.support.commands import cachesvc
from tests.support.objects import pod
from tests.support.sidecar import CACHESVC, isolated_env
from tests.support.waiting import wait_until

LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-scheduler"


def hit_ratio(stderr):
    print(*(line for line in stderr.splitlines() if line.startswith("cachesvc:")), sep="\n")
    hits, reads = re.search(r"^cachesvc: (\d+) of (\d+) reads were hits", stderr, re.MULTILINE).groups()
    return int(hits) / int(reads)


@pytest.fixture
def node(api):
    room = {"pods": "100", "cpu": "4", "memory": "4Gi"}
    api.post("/api/v1/nodes", {"metadata": {"name": "run"}, "status": {"allocatable": room}}).ok()
    yield
    api.delete("/api/v1/nodes/run").ok()


@contextlib.contextmanager
def scheduler(cluster, folder, *flags):
    command = [cluster.binaries / "kube-scheduler", "--kubeconfig=$(KUBECONFIG)", "--secure-port=0"]
    # It exits if one renewal is late, as on a loaded machine.
    command += ["--leader-elect-lease-duration=120s", "--leader-elect-renew-deadline=100s"]
    env = isolated_env(folder, KUBECONFIG=str(cluster.kubeconfig))
    with (folder / "scheduler.log").open("w") as log:
        process = subprocess.Popen([*CACHESVC, "run", *flags, "--", *command], stderr=log, env=env)
    try:
        yield
    finally:
        process.terminate()
        process.wait(120)


def test_kube_scheduler_hits_with_its_suggestion(cluster, api, node, namespace, tmp_path):
    if not (cluster.binaries / "kube-scheduler").exists():
        pytest.skip("needs kube-scheduler beside kube-apiserver")
    pods, config = f"/api/v1/namespaces/{namespace}/pods", tmp_path / "c.yaml"

    def schedule(prefix, *flags):
        with scheduler(cluster, tmp_path, *flags):
            for number in range(10):
                api.post(pods, pod(f"{prefix}{number}", tolerations=[{"operator": "Exists"}])).ok()
            wait_until(lambda: all("nodeName" in it["spec"] for it in api.get(pods).json["items"]), 180)
        # The sidecar outlived it, so it could release its Lease.
        assert not api.get(LEASE).ok().json["spec"]["holderIdentity"]
        return hit_ratio((tmp_path / "scheduler.log").read_text())

    assert schedule("first", "--allow-writes", "--suggest", config) == 0
    print(config.read_text())
    assert "leases" not in str(yaml.safe_load(config.read_text()))
    assert schedule("second", "--config", config) >= 0.95


@pytest.mark.skipif(not shutil.which("helm"), reason="needs helm")
def test_helm_hits_with_its_suggestion_which_trusts_no_404(cluster, api, namespace, tmp_path):
    chart, config = write_chart(tmp_path / "chart"), tmp_path / "c.yaml"

    def install_or_upgrade(revision, *flags):
        command = ["helm", "upgrade", "--install", "shop", chart, "--namespace", namespace]
        done = cachesvc(tmp_path, "run", *flags, "--", *command, KUBECONFIG=str(cluster.kubeconfig))
        assert done.returncode == 0, done.stderr
        settings = api.get(f"/api/v1/namespaces/{namespace}/configmaps/shop").ok().json
        assert settings["data"] == {"revision": revision}
        return hit_ratio(done.stderr)

    assert install_or_upgrade("1", "--allow-writes", "--suggest", config) == 0
    assert "notFound" not in config.read_text()
    assert install_or_upgrade("2", "--allow-writes", "--suggest", config) == 0
    print(config.read_text())
    secrets = [it for it in yaml.safe_load(config.read_text())["resources"] if "v1/secrets" in str(it)]
    assert [it["labelSelector"] for it in secrets] == ["name=shop,owner=helm"]
    # Where an informer takes two requests to start, only the three lists of Secrets pay for one.
    assert install_or_upgrade("3", "--config", config) >= 3 / 7
