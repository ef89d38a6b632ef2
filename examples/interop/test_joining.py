"""A join or a leave causes no duplicate child and no lost write, though one of a client's watches is late."""

import contextlib
import shutil
import time
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import yaml

from cachesvc.localcluster.process import Process, free_ports
from examples.interop.controllers import EXAMPLES, named
from examples.interop.greetings import TIMEOUT, Greetings
from examples.interop.pod import Pod
from examples.interop.relay import Relay
from examples.interop.third_party import ingresses, publish_ingress, traefik_flags
from tests.support.client import Client
from tests.support.sidecar import CACHESVC
from tests.support.waiting import wait_until

ONE_CHILD = {
    "controller-runtime": named("go").running("./bin/onechild"),
    "fabric8": named("java").running(
        "java", "--class-path", f"{EXAMPLES}/java/target/greeter.jar", "./OneChild.java"
    ),
    "kube-rs": named("rust").running("./target/debug/examples/one_child"),
}
# A library that repeats a refused write by itself has done so by then.
_REPEATS = 4


@pytest.fixture
def start_pod(cluster, operator, tenancy, tmp_path, namespace):
    """Its sidecar merges these resources, and has rights in its tenants alone."""
    with contextlib.ExitStack() as stack:

        def start(*resources):
            kubeconfig = cluster.write_kubeconfig(
                tmp_path / "operator", cluster.url, {"token": operator.token}
            )
            config = {"allowWrites": True, "resources": list(resources)}
            config["defaults"] = {"namespaceSelector": tenancy.selector, "allNamespaces": "merge"}
            (path := tmp_path / "cachesvc.yaml").write_text(yaml.safe_dump(config))
            pod = Pod(tmp_path, SimpleNamespace(kubeconfig=kubeconfig), namespace, path)
            stack.callback(lambda: assert_no_traceback(pod))
            stack.callback(pod.close)
            pod.start_sidecar()
            return pod

        yield start


def assert_no_traceback(pod):
    assert "Traceback" not in pod.sidecar.log


class Owners(Greetings):
    def __init__(self, api, namespace):
        super().__init__(api, namespace)
        self.namespace = namespace

    def children_of(self, name):
        return self._api.get(f"{self._configmaps}?labelSelector=owner%3D{name}").ok().names

    def create_with_child(self, name):
        self.create(name, "hello")
        uid = self._api.get(f"{self._greetings}/{name}").ok().json["metadata"]["uid"]
        owner = {"apiVersion": "example.com/v1", "kind": "Greeting", "name": name, "uid": uid}
        metadata = {"name": f"{name}-earlier", "labels": {"owner": name}}
        metadata["ownerReferences"] = [owner | {"controller": True}]
        self._api.post(self._configmaps, {"metadata": metadata}).ok()

    def settle(self, *names):
        def is_settled(name):
            owner = self._api.get(f"{self._greetings}/{name}").ok().json
            observed = owner.get("status", {}).get("observedGeneration")
            return observed == owner["metadata"]["generation"] and self.children_of(name)

        wait_until(lambda: all(map(is_settled, names)), TIMEOUT, 0.2)


@pytest.mark.parametrize("library", ONE_CHILD)
def test_a_controller_makes_each_child_once(library, crd, api, tenancy, start_pod, tmp_path, request):
    ONE_CHILD[library].build()
    steady, late = Owners(api, tenancy.create("steady")), Owners(api, tenancy.create("late", joined=False))
    request.addfinalizer(steady.clear)
    request.addfinalizer(late.clear)
    late.create_with_child("old")
    late.create("new", "hello")
    pod = start_pod("example.com/v1/greetings", "v1/configmaps")
    with Relay(("127.0.0.1", urlsplit(pod.sidecar.url).port)) as relay:
        (tmp_path / "kubeconfig").write_text(pod.run(*CACHESVC, "kubeconfig", "--url", relay.url))
        pod.start_controller(ONE_CHILD[library])
        # A cold JVM would be too slow to act on half of a join.
        for number in range(10):
            steady.create(f"warm-{number}", "hello")
            steady.settle(f"warm-{number}")

        relay.late_plural = "configmaps"
        tenancy.join(late.namespace)
        late.settle("old", "new")
        time.sleep(_REPEATS)
        made = late.children_of("new")
        assert (late.children_of("old"), len(made)) == (["old-earlier"], 1)
        at_join = relay.refusals
        assert at_join > 0

        relay.late_plural = "greetings"
        tenancy.leave(late.namespace)
        wait_until(lambda: relay.refusals > at_join)
        late.edit("old", "while it was away")
        late.create("newer", "hello")
        relay.late_plural = "configmaps"
        tenancy.join(late.namespace)
        late.settle("old", "new", "newer")
        time.sleep(_REPEATS)
        assert [late.children_of("old"), late.children_of("new")] == [["old-earlier"], made]
        assert len(late.children_of("newer")) == 1


def test_traefik_gives_each_tenants_ingress_its_address(api, tenancy, start_pod, tmp_path):
    if not (traefik := shutil.which("traefik")):
        pytest.skip("this needs traefik")
    steady, late = tenancy.create("steady"), tenancy.create("late", joined=False)
    resources = ["networking.k8s.io/v1/ingresses", "discovery.k8s.io/v1/endpointslices"]
    pod = start_pod(*resources, "v1/services", "v1/secrets", "v1/configmaps")
    (port,) = free_ports(1)
    web = Client(f"http://127.0.0.1:{port}")

    def addresses(namespace, name):
        return api.get(f"{ingresses(namespace)}/{name}").ok().json["status"]["loadBalancer"].get("ingress")

    def routed():
        routers = web.get("/api/http/routers").ok().json
        return sorted(
            it["rule"].split('"' if '"' in it["rule"] else "`")[1] for it in routers if ".test" in it["rule"]
        )

    publish_ingress(api, steady, "first")
    publish_ingress(api, late, "second")
    pod.controller = Process([traefik, *traefik_flags(port)], tmp_path / "controller.log", pod.env)
    address = [{"hostname": "edge.test"}]
    wait_until(lambda: addresses(steady, "first") == address, TIMEOUT)

    tenancy.join(late)
    wait_until(lambda: addresses(late, "second") == address)
    wait_until(lambda: routed() == ["first.test", "second.test"])

    tenancy.leave(late)
    wait_until(lambda: routed() == ["first.test"])
    publish_ingress(api, late, "third")
    tenancy.join(late)
    wait_until(lambda: addresses(late, "third") == address)
    wait_until(lambda: routed() == ["first.test", "second.test", "third.test"])
