"""The operator in examples/sites, as two replicas."""

import base64
import contextlib
import os
import signal

import pytest
import yaml

from examples.interop.controllers import SITES
from examples.interop.pod import Pod
from tests.support.objects import install_crd
from tests.support.waiting import wait_until

HANDOVER = 60


class Shop:
    """The Site of site.yaml and all that belongs to it, straight on the apiserver."""

    def __init__(self, api, namespace, operators_namespace):
        self.api = api
        sites = f"/apis/example.com/v1/namespaces/{namespace}/sites"
        uid = (
            api.post(sites, yaml.safe_load((SITES.folder / "site.yaml").read_text()))
            .ok()
            .json["metadata"]["uid"]
        )
        self.site = f"{sites}/shop"
        self.route = f"/apis/example.com/v1/namespaces/{namespace}/routes/shop"
        self.secret = f"/api/v1/namespaces/{namespace}/secrets/shop-tls"
        self.record = f"/api/v1/namespaces/{operators_namespace}/configmaps/site-{uid}"

    def read(self, path):
        return self.api.get(path).ok().json

    def set_certificate(self, text):
        body = {"apiVersion": "v1", "kind": "Secret", "data": {"tls.crt": base64.b64encode(text).decode()}}
        body["metadata"] = {"name": "shop-tls"}
        self.api.patch(f"{self.secret}?fieldManager=tests", body, "application/apply-patch+yaml").ok()

    def wait_serving(self, host):
        wait_until(
            lambda: self.read(self.site).get("status", {}).get("message") == f"Serving {host}", HANDOVER
        )
        assert self.read(self.route)["spec"]["host"] == self.read(self.record)["data"]["host"] == host

    def move(self, host):
        self.api.patch(self.site, {"spec": {"host": host}}).ok()


@pytest.fixture(scope="session")
def crds(api):
    for definition in yaml.safe_load_all((SITES.folder / "crds.yaml").read_text()):
        install_crd(api, definition)


@pytest.fixture
def shop(crds, api, namespace, new_namespace):
    shop = Shop(api, new_namespace(), namespace)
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


def test_follows_its_secret_and_repairs_its_child(shop, start_replica):
    pod = start_replica()
    wait_until(lambda: shop.read(shop.site).get("status", {}).get("ready") is False)
    shop.set_certificate(b"first")
    shop.wait_serving("shop.example.com")

    first = shop.read(shop.route)["spec"]
    shop.set_certificate(b"second")
    wait_until(lambda: shop.read(shop.route)["spec"] != first)
    shop.api.delete(shop.route).ok()
    wait_until(lambda: shop.read(shop.route))

    pod.wait_idle()
    # It sends a version with each write of a Site, and none of them met a conflict.
    assert pod.sidecar.metric("cachesvc_queue_claims_total", outcome="error") == 0


def test_cleans_up_a_site_that_was_deleted_while_it_was_down(shop, start_replica):
    shop.set_certificate(b"first")
    pod = start_replica()
    shop.wait_serving("shop.example.com")
    assert pod.controller.stop(grace=30) == 0
    pod.sidecar.stop()

    shop.api.delete(shop.site).ok()
    assert shop.read(shop.site)["metadata"]["finalizers"] == ["example.com/record"]
    start_replica()

    wait_until(lambda: shop.api.get(shop.site).status == 404, HANDOVER)
    assert shop.api.get(shop.record).status == 404


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_one_replica_works_and_the_other_takes_over(shop, start_replica, ending):
    shop.set_certificate(b"first")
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
