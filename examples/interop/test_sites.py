"""The operator in examples/sites: under `demo`, and as two replicas."""

import base64
import contextlib
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
import yaml

from cachesvc.localcluster.binaries import find_binaries
from examples.interop.controllers import SITES, SITES_IN_NODE
from examples.interop.pod import Pod
from tests.support.commands import cachesvc
from tests.support.objects import install_crd
from tests.support.waiting import wait_until

HANDOVER = 60


class Shop:
    """The Site of site.yaml and all that belongs to it, straight on the apiserver."""

    def __init__(self, api, namespace):
        self.api = api
        sites = f"/apis/example.com/v1/namespaces/{namespace}/sites"
        site = yaml.safe_load((SITES.folder / "site.yaml").read_text())
        site["spec"]["authority"] = self._authority = namespace
        uid = api.post(sites, site).ok().json["metadata"]["uid"]
        self.site = f"{sites}/shop"
        self.settings = f"/api/v1/namespaces/{namespace}/configmaps/shop"
        self.deployment = f"/apis/apps/v1/namespaces/{namespace}/deployments/shop"
        self.record = f"/api/v1/namespaces/platform/configmaps/dns-{uid}"
        self.set_certificate(b"first")

    def read(self, path):
        return self.api.get(path).ok().json

    def set_certificate(self, text):
        body = {"apiVersion": "v1", "kind": "Secret", "data": {"ca.crt": base64.b64encode(text).decode()}}
        body["metadata"] = {"name": self._authority}
        path = f"/api/v1/namespaces/platform/secrets/{self._authority}?fieldManager=tests"
        self.api.patch(path, body, "application/apply-patch+yaml").ok()

    def wait_serving(self, host):
        def hosts():
            return [self.read(each)["data"]["host"] for each in (self.settings, self.record)]

        wait_until(lambda: hosts() == [host, host], HANDOVER)

    def move(self, host):
        self.api.patch(self.site, {"spec": {"host": host}}).ok()


@pytest.fixture(scope="session")
def platform(api):
    namespace, definition = yaml.safe_load_all((SITES.folder / "setup.yaml").read_text())
    api.post("/api/v1/namespaces", namespace).ok()
    install_crd(api, definition)


@pytest.fixture
def shop(platform, api, new_namespace):
    shop = Shop(api, new_namespace())
    yield shop
    api.patch(shop.site, {"metadata": {"finalizers": None}})
    api.delete(shop.site)


@pytest.fixture
def start_replica(shop, tmp_path, cluster, namespace):
    pods = []
    with contextlib.ExitStack() as stack:

        def start():
            pod = Pod(tmp_path / f"replica-{len(pods)}", cluster, namespace, SITES.config)
            pods.append(stack.enter_context(contextlib.closing(pod)))
            pod.start_sidecar()
            pod.start_controller(SITES)
            return pod

        yield start
    logs = [log for pod in pods for log in (pod.controller.log.read_text(), *(s.log for s in pod.sidecars))]
    assert not any("Traceback" in log for log in logs)


@pytest.mark.parametrize("example", [SITES, SITES_IN_NODE], ids=["python", "node"])
def test_its_own_test_passes_under_demo(example, tmp_path):
    example.build()
    files = [
        SITES.folder / name for name in ("cachesvc.yaml", "setup.yaml", "site.yaml", "test_on_cluster.sh")
    ]
    command = ["--config", files[0], "--apply", *files[1:3], "--", files[3], *example.absolute_command()]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = cachesvc(tmp_path, "demo", *command, KUBEBUILDER_ASSETS=str(find_binaries()), PATH=path)
    assert done.returncode == 0, done.stdout + done.stderr


def test_follows_its_secret_repairs_its_record_and_restarts_with_no_write(shop, start_replica):
    pod = start_replica()
    shop.wait_serving("shop.example.com")
    first = wait_until(lambda: shop.read(shop.deployment))["spec"]
    shop.set_certificate(b"second")
    wait_until(lambda: shop.read(shop.deployment)["spec"] != first)
    shop.api.delete(shop.record).ok()
    shop.wait_serving("shop.example.com")
    pod.wait_idle()
    assert pod.sidecar.metric("cachesvc_queue_claims_total", outcome="error") == 0

    pod.sidecar.stop()
    pod.start_sidecar()
    pod.wait_idle()
    assert pod.sidecar.metric("cachesvc_queue_claims_total", outcome="success") == 1
    assert pod.sidecar.metric("cachesvc_writes_total") == 0


def test_cleans_up_a_site_that_was_deleted_while_it_was_down(shop, start_replica):
    pod = start_replica()
    shop.wait_serving("shop.example.com")
    pod.controller.stop()
    pod.sidecar.stop()

    shop.api.delete(shop.site).ok()
    assert shop.read(shop.site)["metadata"]["finalizers"] == ["example.com/dns-record"]
    start_replica()

    wait_until(lambda: shop.api.get(shop.site).status == 404, HANDOVER)
    assert shop.api.get(shop.record).status == 404


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_one_replica_works_and_the_other_takes_over(shop, start_replica, ending):
    leader = start_replica()
    shop.wait_serving("shop.example.com")
    standby = start_replica()
    wait_until(lambda: standby.queue()["leader"] == leader.queue()["leader"])
    shop.move("second.example.com")
    shop.wait_serving("second.example.com")
    assert (leader.queue()["state"], standby.queue()["state"]) == ("active", "standby")
    assert standby.sidecar.metric("cachesvc_queue_claims_total") == 0

    os.kill(leader.sidecar.process.pid, ending)
    leader.sidecar.stop()
    shop.move("third.example.com")

    shop.wait_serving("third.example.com")
    assert standby.queue()["state"] == "active"


@pytest.mark.parametrize(
    ("example", "worker", "logic"),
    [
        (SITES, "worker.py", 'def reconcile(claim, api): return {"childs": []}'),
        (SITES_IN_NODE, "worker.mjs", "export const reconcile = async () => ({ childs: [] });"),
    ],
    ids=["python", "node"],
)
def test_body_that_is_refused_becomes_the_keys_error(
    shop, tmp_path, cluster, namespace, example, worker, logic
):
    example.build()
    copy = Path(shutil.copy(SITES.folder / worker, tmp_path))
    copy.with_stem("sites").write_text(logic)
    with contextlib.closing(Pod(tmp_path / "pod", cluster, namespace, SITES.config)) as pod:
        pod.start_sidecar()
        pod.start_controller(example.running(*example.command[:-1], str(copy)))
        wait_until(lambda: "unknown field `childs`" in str(pod.queue()["failing"]))
