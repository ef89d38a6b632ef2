"""The demo's objects."""

from cachesvc.localcluster.binaries import ClusterError
from cachesvc.localcluster.cluster import LocalCluster
from cachesvc.localcluster.manifests import CRDS, wait_for_crds

PODS = "/api/v1/namespaces/default/pods"
WIDGETS = "/apis/example.com/v1/namespaces/default/widgets"
GREETINGS = "/apis/example.com/v1/namespaces/default/greetings"
QUEUE = "greetings"
CONFIG = {
    "allowWrites": True,
    "resources": ["v1/pods", "v1/configmaps", "example.com/v1/widgets"],
    "queues": [
        {
            "name": QUEUE,
            "for": {"resource": "example.com/v1/greetings", "predicate": "generation"},
            "children": ["v1/configmaps"],
        }
    ],
}


def create_samples(cluster: LocalCluster) -> None:
    for kind in ("Widget", "Greeting"):
        _create(cluster, CRDS, _crd(kind))
    for number, app in enumerate(["web", "web", "db"], 1):
        spec = {"nodeName": f"node-{number}", "containers": [{"name": app, "image": f"{app}:1"}]}
        _create(
            cluster, PODS, {"metadata": {"name": f"{app}-{number}", "labels": {"app": app}}, "spec": spec}
        )
    wait_for_crds(cluster)
    for name in ("steady", "ticker"):
        _create(cluster, WIDGETS, _custom("Widget", name, ticks=0))
    _create(cluster, GREETINGS, _custom("Greeting", "hello", message="Hello, world"))


def tick(cluster: LocalCluster, count: int) -> None:
    """Changes one widget, so that a watch has something to show."""
    cluster.request("PATCH", f"{WIDGETS}/ticker", {"spec": {"ticks": count}}, "application/merge-patch+json")


def _crd(kind: str) -> object:
    plural = f"{kind.lower()}s"
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.example.com"},
        "spec": {
            "group": "example.com",
            "scope": "Namespaced",
            "names": {"plural": plural, "singular": kind.lower(), "kind": kind},
            "versions": [version],
        },
    }


def _custom(kind: str, name: str, **spec: object) -> object:
    return {"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def _create(cluster: LocalCluster, path: str, body: object) -> None:
    code, answer = cluster.request("POST", path, body)
    if code != 201:
        raise ClusterError(
            f"The apiserver refused a sample object with {code}: {answer[:500].decode(errors='replace')}"
        )
