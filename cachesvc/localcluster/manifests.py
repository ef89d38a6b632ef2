"""Puts a user's manifests into a local cluster."""

import json
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from cachesvc.localcluster.binaries import ClusterError
from cachesvc.localcluster.cluster import LocalCluster

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_CRD_TIMEOUT = 30.0


def apply_manifests(cluster: LocalCluster, paths: Sequence[Path]) -> None:
    """In any order: what needs a CRD or a namespace from among them goes in on a second pass."""
    errors = _apply(cluster, paths)
    wait_for_crds(cluster)
    if errors and (errors := _apply(cluster, paths)):
        raise ClusterError(f"--apply failed:\n{errors}")


def wait_for_crds(cluster: LocalCluster) -> None:
    """Until discovery shows each, which is how clients find them."""
    deadline = time.monotonic() + _CRD_TIMEOUT
    for crd in json.loads(cluster.request("GET", CRDS)[1])["items"]:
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
