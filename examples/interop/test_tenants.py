"""Each framework watches all namespaces with its own informers, on Roles in its tenants alone."""

import contextlib
from types import SimpleNamespace

import pytest
import yaml

from examples.interop import controllers
from examples.interop.greetings import TIMEOUT, Greetings
from examples.interop.pod import Pod
from tests.support.objects import configmap
from tests.support.operating import holds_writes, namespaces_in, requests_of, writes_of
from tests.support.sidecar import LIVE
from tests.support.waiting import wait_until

GREETINGS = "/apis/example.com/v1/greetings"


@pytest.fixture(scope="session", params=controllers.WITH_WATCHES, ids=lambda example: example.name)
def example(request):
    request.param.build()
    return request.param


@pytest.fixture
def pod(cluster, operator, tenancy, tmp_path, namespace):
    operator.grant(namespace)  # For its Lease.
    user = {"token": operator.token}
    as_operator = SimpleNamespace(
        kubeconfig=cluster.write_kubeconfig(tmp_path / "operator", cluster.url, user)
    )
    defaults = {"namespaceSelector": tenancy.selector, "allNamespaces": "merge"}
    config = yaml.safe_load((controllers.EXAMPLES / "cachesvc.yaml").read_text())
    (path := tmp_path / "cachesvc.yaml").write_text(
        yaml.safe_dump(config | {"defaults": config["defaults"] | defaults})
    )
    with contextlib.closing(Pod(tmp_path, as_operator, namespace, path)) as pod:
        pod.env["OWN_CACHE"] = "true"
        yield pod
    assert not any("Traceback" in sidecar.log for sidecar in pod.sidecars)


@pytest.fixture
def greetings(crd, api, new_namespace):
    """By namespace. In each, `kept` never changes."""
    found = {namespace: Greetings(api, namespace) for namespace in [new_namespace() for _ in range(5)]}
    for each in found.values():
        each.create("kept", "hello")
        each.create("edited", "hello")
    yield found
    for each in found.values():
        each.clear()


def leave_reconciled(api, namespace):
    """The ConfigMap that another operator would have made."""
    owner = api.get(f"/apis/example.com/v1/namespaces/{namespace}/greetings/kept").ok().json
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": "kept"}
    reference |= {"uid": owner["metadata"]["uid"], "controller": True, "blockOwnerDeletion": True}
    made = configmap("kept", labels={"app.kubernetes.io/managed-by": "greeter"}, ownerReferences=[reference])
    api.post(f"/api/v1/namespaces/{namespace}/configmaps", made | {"data": owner["spec"]}).ok()


def settle(*tenants):
    for tenant in tenants:
        tenant.wait_reconciled("kept")
        tenant.wait_reconciled("edited")


def test_follows_its_tenants_and_acts_nowhere_else(example, api, audit, operator, tenancy, pod, greetings):
    steady, leaving, flapping, late, outsider = greetings
    leave_reconciled(api, late)
    for namespace in (steady, leaving, flapping):
        operator.grant(namespace)
        tenancy.join(namespace)
    pod.start_sidecar()
    assert pod.sidecar.get("/apis/example.com/v1/namespaces/default/greetings", LIVE).status == 403
    pod.start_controller(example)
    settle(greetings[steady], greetings[leaving], greetings[flapping])
    kept = {each: greetings[each].configmap("kept").ok().version for each in (leaving, flapping, late)}

    # The RoleBindings stay, so that RBAC hides no write.
    for namespace in (leaving, flapping):
        tenancy.leave(namespace)
    wait_until(lambda: namespaces_in(pod.sidecar, GREETINGS) == {steady})
    assert holds_writes(pod.sidecar, leaving)
    for namespace in (leaving, flapping):
        greetings[namespace].edit("edited", "while it was away")
    tenancy.join(flapping)

    operator.grant(late)
    tenancy.join(late)
    settle(greetings[late])

    # From here on, only what the controller believes keeps it out of the tenant that left.
    written = writes_of(operator, audit, leaving)
    wait_until(lambda: not holds_writes(pod.sidecar, leaving), TIMEOUT, 0.2)
    greetings[leaving].edit("edited", "after the hold")
    settle(greetings[flapping])
    for namespace in (steady, flapping, late):
        greetings[namespace].delete_configmap("edited")
        settle(greetings[namespace])
    assert writes_of(operator, audit, leaving) == written
    assert greetings[leaving].configmap("edited").ok().json["data"] == {"message": "hello"}

    tenancy.join(leaving)
    settle(greetings[leaving])

    assert {each: greetings[each].configmap("kept").ok().version for each in kept} == kept
    assert requests_of(operator, audit, outsider) == []
    assert pod.controller.running
    # The Greetings came from its own informer.
    assert pod.reads(resource="greetings", verb="watch", result="hit")
    assert not pod.reads(resource="greetings", verb="get", result="hit")
