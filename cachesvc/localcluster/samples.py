"""The demo's objects."""

import time

from cachesvc.localcluster.binaries import ClusterError
from cachesvc.localcluster.cluster import LocalCluster

PODS = "/api/v1/namespaces/default/pods"
WIDGETS = "/apis/example.com/v1/namespaces/default/widgets"
RESOURCES = ("v1/pods", "v1/configmaps", "example.com/v1/widgets")

_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "widgets.example.com"},
    "spec": {
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"plural": "widgets", "singular": "widget", "kind": "Widget"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
                },
            }
        ],
    },
}
_CRD_TIMEOUT = 30.0


def create_samples(cluster: LocalCluster) -> None:
    _create(cluster, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", _CRD)
    for number, app in enumerate(["web", "web", "db"], 1):
        spec = {"nodeName": f"node-{number}", "containers": [{"name": app, "image": f"{app}:1"}]}
        _create(
            cluster, PODS, {"metadata": {"name": f"{app}-{number}", "labels": {"app": app}}, "spec": spec}
        )
    deadline = time.monotonic() + _CRD_TIMEOUT
    while cluster.request("GET", WIDGETS)[0] != 200 and time.monotonic() < deadline:
        time.sleep(0.1)
    for name in ("steady", "ticker"):
        widget = {
            "apiVersion": "example.com/v1",
            "kind": "Widget",
            "metadata": {"name": name},
            "spec": {"ticks": 0},
        }
        _create(cluster, WIDGETS, widget)


def tick(cluster: LocalCluster, count: int) -> None:
    """Changes one widget, so that a watch has something to show."""
    cluster.request("PATCH", f"{WIDGETS}/ticker", {"spec": {"ticks": count}}, "application/merge-patch+json")


def _create(cluster: LocalCluster, path: str, body: object) -> None:
    code, answer = cluster.request("POST", path, body)
    if code != 201:
        raise ClusterError(
            f"The apiserver refused a sample object with {code}: {answer[:500].decode(errors='replace')}"
        )
