"""What starting costs, by the apiserver's audit log."""

import os
from collections import Counter

import pytest

from cachesvc.localcluster.process import Process
from tests.support.loading import streams_every_list
from tests.support.objects import CRDS, crd, install_crd
from tests.support.sidecar import isolated_env
from tests.support.tenants import Operator, Tenancy
from tests.support.waiting import wait_until

# For discovery, the server's version, and finding out that lists cannot be streamed.
SHARED = 5
TENANTS = int(os.environ.get("CACHESVC_TEST_TENANTS", "8"))
MANY = [
    *("pods", "services", "secrets", "configmaps", "serviceaccounts", "deploy", "sts", "v1/limitranges"),
    *("apps/v1/daemonsets", "batch/v1/jobs", "cronjobs.batch", "policy/v1/poddisruptionbudgets"),
    *(
        "networking.k8s.io/v1/ingresses",
        "rbac.authorization.k8s.io/v1/roles",
        "discovery.k8s.io/v1/endpointslices",
    ),
    *("networkpolicies.networking.k8s.io", "rolebindings", "hpa", "pvc", "resourcequotas"),
]


@pytest.fixture
def operator(api):
    """An account of its own, by which the log tells this test's requests from others'."""
    return Operator(api)


@pytest.fixture
def start(start_sidecar, cluster, operator, tmp_path):
    kubeconfig = cluster.write_kubeconfig(tmp_path / "operator", cluster.url, {"token": operator.token})
    return lambda *resources, **config: start_sidecar(*resources, kubeconfig=kubeconfig, **config)


@pytest.fixture
def requests(audit, operator):
    def by_verb():
        made = (each for each in audit.requests() if each["user"]["username"] == operator.user)
        return Counter(each["verb"] for each in made if "impersonatedUser" not in each)

    return by_verb


def allowance(api, informers):
    return informers * (1 if streams_every_list(api) else 2) + SHARED


def test_many_resources_start_with_a_request_for_each_and_lists_wait_for_them(
    api, start, operator, namespace, requests
):
    operator.grant(namespace)
    sidecar = start(*MANY, defaults={"namespaces": [namespace]}, wait=False)
    for path in (f"/api/v1/namespaces/{namespace}/pods", f"/apis/batch/v1/namespaces/{namespace}/cronjobs"):
        assert sidecar.get(path).ok().outcome == "hit"
    sidecar.wait_ready()
    made = requests()
    assert made["watch"] >= len(MANY)
    assert made.total() <= allowance(api, len(MANY)), made


def test_tenants_start_with_a_request_for_each_member(api, start, operator, requests):
    tenancy = Tenancy(api, operator)
    for number in range(TENANTS):
        tenancy.create(number)
    defaults = {"namespaceSelector": tenancy.selector, "allNamespaces": "merge"}
    sidecar = start("v1/configmaps", "v1/services", "apps/v1/deployments", defaults=defaults, wait=False)
    assert sidecar.get("/api/v1/services").ok().outcome == "hit"
    assert len(sidecar.wait_ready().informers()) == 3 * TENANTS + 1
    made = requests()
    print(made)
    # A list of Namespaces comes in pages, if it is not streamed.
    pages = 0 if streams_every_list(api) else 3
    assert made["watch"] > 3 * TENANTS
    assert made.total() <= allowance(api, 3 * TENANTS + 1) + pages, made


def test_custom_resources_start_as_cheaply_and_their_lists_have_their_own_kind(
    api, start, operator, new_namespace, group, requests
):
    kinds = ("Alpha", "Beta", "Gamma", "Delta")
    for kind in kinds:
        definition = crd(group, kind)
        definition["spec"]["names"]["listKind"] = f"{kind}Collection"
        install_crd(api, definition)
    for namespace in (namespaces := [new_namespace() for _ in range(2)]):
        operator.grant(namespace)
    defaults = {"namespaces": namespaces, "allNamespaces": "merge"}
    sidecar = start(*(f"{group}/v1/{kind.lower()}s" for kind in kinds), defaults=defaults)
    assert (made := requests()).total() <= allowance(api, len(kinds) * len(namespaces)), made
    for kind, path in (("Alpha", "alphas"), ("Beta", f"namespaces/{namespaces[1]}/betas"), ("Beta", "betas")):
        listed = sidecar.get(f"/apis/{group}/v1/{path}").ok()
        assert (listed.outcome, listed.json["kind"]) == ("hit", f"{kind}Collection")
    assert (requests() - made).total() == (2 if streams_every_list(api) else 0)


def test_a_crd_that_was_made_again_since_discovery_has_its_new_kind(api, start_sidecar, namespace, group):
    install_crd(api, definition := crd(group))
    install_crd(api, crd(group, "Gadget"))
    sidecar = start_sidecar(f"{group}/v1/gadgets")
    api.delete(path := f"{CRDS}/widgets.{group}").ok()
    wait_until(lambda: api.get(path).status == 404)
    definition["spec"]["names"]["kind"] = "Other"
    install_crd(api, definition)
    widgets = f"/apis/{group}/v1/namespaces/{namespace}/widgets"
    api.post(widgets, {"apiVersion": f"{group}/v1", "kind": "Other", "metadata": {"name": "a"}}).ok()
    # Unlike the admin API, a reload takes a recent answer of discovery.
    sidecar.write_config({"resources": [f"{group}/v1/gadgets", f"{group}/v1/widgets"]})
    wait_until(lambda: sidecar.get(widgets).outcome == "hit")
    initial = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"
    with sidecar.watch(f"{widgets}?watch=1&{initial}") as watch:
        assert [each["object"]["kind"] for each in watch.wait_for(2)[:2]] == ["Other", "Other"]


def test_a_controller_restarts_beside_a_warm_sidecar_with_no_list_or_watch(
    start_sidecar, cluster, audit, tmp_path
):
    # The sidecar refuses writes, so these controllers leave other tests' objects alone.
    sidecar = start_sidecar("v1/pods", "apps/v1/deployments", "apps/v1/replicasets")
    kubeconfig = cluster.write_kubeconfig(tmp_path / "through-sidecar", sidecar.url, {})
    flags = ["--controllers=deployment,replicaset", "--secure-port=0", "--leader-elect=false"]
    command = [cluster.binaries / "kube-controller-manager", f"--kubeconfig={kubeconfig}", *flags]

    def own_requests():
        return sidecar.metric("cachesvc_upstream_requests_total", purpose="informer")

    before = own_requests()
    for _ in ("start", "restart"):
        manager = Process(command, tmp_path / "manager.log", isolated_env(tmp_path))
        try:
            wait_until(lambda: all(each["watchers"] for each in sidecar.informers()), timeout=60)
        finally:
            manager.stop()
        wait_until(lambda: not any(each["watchers"] for each in sidecar.informers()))
    control = "/api/v1/namespaces/default/limitranges"
    sidecar.get(control, {"User-Agent": "kube-controller-manager"}).ok()
    theirs = [each for each in audit.requests() if "kube-controller-manager" in each["userAgent"]]
    assert [each["requestURI"] for each in theirs if each["verb"] in ("list", "watch")] == [control]
    assert own_requests() == before
