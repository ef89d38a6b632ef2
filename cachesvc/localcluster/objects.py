"""Fills the demo's cluster: with a user's manifests, or with samples."""

import json
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from cachesvc.localcluster.binaries import ClusterError
from cachesvc.localcluster.cluster import LocalCluster

_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_CRD_TIMEOUT = 30.0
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


def apply_manifests(cluster: LocalCluster, paths: Sequence[Path]) -> None:
    """In any order: what needs a CRD or a namespace from among them goes in on a second pass."""
    errors = _apply(cluster, paths)
    _wait_for_crds(cluster)
    if errors and (errors := _apply(cluster, paths)):
        raise ClusterError(f"--apply failed:\n{errors}")


def _wait_for_crds(cluster: LocalCluster) -> None:
    """Until discovery shows each, which is how clients find them."""
    deadline = time.monotonic() + _CRD_TIMEOUT
    for crd in json.loads(cluster.request("GET", _CRDS)[1])["items"]:
        group, plural = crd["spec"]["group"], crd["spec"]["names"]["plural"]
        for version in (each["name"] for each in crd["spec"]["versions"] if each["served"]):
            while not _is_served(cluster, f"/apis/{group}/{version}", plural):
                if time.monotonic() > deadline:
                    raise ClusterError(f"The apiserver does not serve {plural}.{group}. Do its names clash?")
                time.sleep(0.05)


def _is_served(cluster: LocalCluster, path: str, plural: str) -> bool:
    code, body = cluster.request("GET", path)
    return code == 200 and any(each["name"] == plural for each in json.loads(body)["resources"])


def _apply(cluster: LocalCluster, paths: Sequence[Path]) -> str:
    """kubectl's errors, or nothing."""
    command = [str(cluster.binaries / "kubectl"), "apply", "--server-side"]
    command += [f"--kubeconfig={cluster.kubeconfig}", f"--cache-dir={cluster.folder / 'kubectl'}"]
    command += [f"--filename={path.absolute()}" for path in paths]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    except OSError as error:
        raise ClusterError(f"--apply needs {command[0]}: {error.strerror}.") from error
    return (done.stderr.strip() or f"kubectl exited with {done.returncode}") if done.returncode else ""


def create_samples(cluster: LocalCluster) -> None:
    for kind in ("Widget", "Greeting"):
        _create(cluster, _CRDS, _crd(kind))
    for number, app in enumerate(["web", "web", "db"], 1):
        spec = {"nodeName": f"node-{number}", "containers": [{"name": app, "image": f"{app}:1"}]}
        _create(
            cluster, PODS, {"metadata": {"name": f"{app}-{number}", "labels": {"app": app}}, "spec": spec}
        )
    _wait_for_crds(cluster)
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
