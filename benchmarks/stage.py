"""A seeded cluster, and the servers that can be put in front of it."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.data.dataset import PODS, Dataset
from benchmarks.data.widgets import API_VERSION
from benchmarks.jobs import Driver, Endpoint
from benchmarks.report import BenchmarkError
from cachesvc.localcluster.cluster import LocalCluster
from cachesvc.localcluster.process import Process
from tests.support.client import Client
from tests.support.sidecar import Sidecar, isolated_env
from tests.support.waiting import wait_until

POD_RESOURCE = "v1/pods"
WIDGET_RESOURCE = f"{API_VERSION}/widgets"


@dataclass(frozen=True)
class Stage:
    cluster: LocalCluster
    data: Dataset
    driver: Driver
    rounds: int

    @property
    def api(self) -> Client:
        return Client.admin_of(self.cluster)

    @property
    def apiserver(self) -> Endpoint:
        return Endpoint(self.cluster.url, self.cluster.token, str(self.cluster.ca_file))

    def version(self) -> int:
        """The cluster's resourceVersion now."""
        return self.api.get(f"{PODS}?limit=1").ok().version

    @contextlib.contextmanager
    def sidecar(self, *resources: str | dict, server: str | None = None) -> Iterator[Sidecar]:
        """A ready sidecar on `resources`, or on pods. `server` stands between it and the apiserver."""
        folder, kubeconfig = self.cluster.folder, self.cluster.kubeconfig
        if server:
            kubeconfig = self.cluster.write_kubeconfig(
                folder / "hop.kubeconfig", server, {"token": self.cluster.token}
            )
        config = {"resources": list(resources or [POD_RESOURCE])}
        with Sidecar(folder / "sidecar", kubeconfig, config, ["--allow-writes"]) as sidecar:
            try:
                yield sidecar.wait_ready(timeout=180)
            except (AssertionError, BenchmarkError, OSError) as error:
                raise BenchmarkError(
                    f"{error}\nThe sidecar's log ends:\n{sidecar.process.log_tail()}"
                ) from error

    @contextlib.contextmanager
    def kubectl_proxy(self) -> Iterator[Endpoint]:
        kubectl, log = self.cluster.binaries / "kubectl", self.cluster.folder / "proxy.log"
        if not kubectl.exists():
            raise BenchmarkError(f"The benchmark needs kubectl beside kube-apiserver, in {kubectl.parent}.")
        log.unlink(missing_ok=True)
        command = [kubectl, "proxy", "--port=0", "--kubeconfig", self.cluster.kubeconfig]
        proxy = Process(command, log, isolated_env(self.cluster.folder))
        try:
            address = wait_until(lambda: re.search(r"serve on (\S+)\n", log.read_text()))
            yield Endpoint(f"http://{address[1]}")
        finally:
            proxy.stop()


def cached(sidecar: Sidecar) -> Endpoint:
    return Endpoint(sidecar.url, cached=True)


def with_query(path: str, query: str) -> str:
    return f"{path}{'&' if '?' in path else '?'}{query}"


def peak_memory(pid: int) -> int:
    """The most resident memory that the process has had, in bytes."""
    return _status_bytes(pid, "VmHWM")


def resident_memory(pid: int) -> int:
    return _status_bytes(pid, "VmRSS")


def _status_bytes(pid: int, name: str) -> int:
    return int(re.search(rf"{name}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


def reset_peak_memory(pid: int) -> None:
    Path(f"/proc/{pid}/clear_refs").write_text("5")
