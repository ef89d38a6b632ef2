"""The recipes in docs/clients.md that are not controllers."""

import json
import re
import sys

import pytest

from examples.interop.controllers import EXAMPLES
from tests.support.objects import configmap
from tests.support.waiting import wait_until


@pytest.mark.parametrize(
    ("args", "reason"),
    [(["-o", "json"], "fresh"), ([], "format"), (["-o", "json", "--context", "live"], "live")],
    ids=["json", "table", "live"],
)
def test_kubectl_get(pod, cluster, greetings, namespace, args, reason):
    kubectl = cluster.binaries / "kubectl"
    if not kubectl.exists():
        pytest.skip(f"there is no kubectl in {cluster.binaries}")
    greetings.create("first", "hello")

    wait_until(lambda: "first" in pod.run(kubectl, "get", "greetings", "--namespace", namespace, *args))

    assert pod.reads(resource="greetings", reason=reason) == pod.reads(resource="greetings") > 0


def test_official_python_client_recipe(pod):
    page = (EXAMPLES.parent / "docs" / "clients.md").read_text()
    (recipe,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)

    pod.run(sys.executable, "-c", recipe)

    assert pod.reads(resource="configmaps", verb="list", result="hit") == 1
    assert pod.reads(resource="configmaps", verb="list", reason="live") == 1


@pytest.mark.parametrize("config", ["queue.yaml"])
def test_kubectl_writes_only_while_its_claim_is_open(pod, cluster, greetings, namespace, tmp_path):
    kubectl = cluster.binaries / "kubectl"
    if not kubectl.exists():
        pytest.skip(f"there is no kubectl in {cluster.binaries}")
    greetings.create("first", "hello")
    claim = pod.sidecar.post("/cachesvc/v1/queues/greetings/next", None).ok().json["id"]

    def apply(name):
        (manifest := tmp_path / "child.json").write_text(json.dumps(configmap(name, namespace=namespace)))
        pod.run(kubectl, "--server", f"{pod.sidecar.url}/cachesvc/claimed/{claim}", "apply", "-f", manifest)

    apply("in-time")
    pod.sidecar.post(f"/cachesvc/v1/claims/{claim}/done", None).ok()
    with pytest.raises(AssertionError, match="this claim has ended"):
        apply("late")

    assert [greetings.configmap(name).status for name in ("in-time", "late")] == [200, 404]
