"""A seeded cluster, and the servers that can be put in front of it."""

import contextlib
import re
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from benchmarks.builds import Build
from benchmarks.data.dataset import PODS, Dataset
from benchmarks.data.widgets import API_VERSION
from benchmarks.jobs import Driver, Endpoint
from benchmarks.launch import PodSidecar
from benchmarks.report import BenchmarkError
from cachesvc.localcluster.cluster import LocalCluster
from cachesvc.localcluster.process import Process
from tests.support.client import Client
from tests.support.sidecar import Sidecar, isolated_env
from tests.support.waiting import wait_until

POD_RESOURCE = "v1/pods"
WIDGET_RESOURCE = f"{API_VERSION}/widgets"


@dataclass(frozen=True)
class Proxy:
    endpoint: Endpoint
    pid: int


@dataclass(frozen=True)
class Stage:
    cluster: LocalCluster
    data: Dataset
    driver: Driver
    rounds: int
    build: Build = field(default_factory=Build)
    earlier: tuple[Build, ...] = ()

    @property
    def api(self) -> Client:
        return Client.admin_of(self.cluster)

    @property
    def apiserver(self) -> Endpoint:
        return Endpoint(self.cluster.url, self.cluster.token, str(self.cluster.ca_file))

    def version(self) -> int:
        """The cluster's resourceVersion now."""
        return self.api.get(f"{PODS}?limit=1").ok().version

    def each_build(self) -> dict[str, "Stage"]:
        """This stage, and the same one with each earlier commit as its sidecar."""
        return {build.name: replace(self, build=build) for build in (self.build, *self.earlier)}

    @contextlib.contextmanager
    def sidecars(self, *resources: str | dict, informers: bool = True) -> Iterator[dict[str, PodSidecar]]:
        """A ready sidecar of each build."""
        with contextlib.ExitStack() as stack:
            yield {
                name: stack.enter_context(stage.sidecar(*resources, informers=informers))
                for name, stage in self.each_build().items()
            }

    @contextlib.contextmanager
    def sidecar(
        self,
        *resources: str | dict,
        informers: bool = True,
        **options: Any,
    ) -> Iterator[PodSidecar]:
        """A ready sidecar on `resources`, or on pods. The options are `PodSidecar`'s."""
        config = {"resources": list(resources or [POD_RESOURCE]) if informers else []}
        folder = Path(tempfile.mkdtemp(prefix="sidecar-", dir=self.cluster.folder))
        with PodSidecar(self.build, self.cluster, folder, config, **options) as sidecar:
            try:
                yield sidecar.wait_ready()
            except (AssertionError, BenchmarkError, OSError) as error:
                raise BenchmarkError(
                    f"{error}\nThe log of {self.build.name} ends:\n{sidecar.process.log_tail()}"
                ) from error

    @contextlib.contextmanager
    def kubectl_proxy(self) -> Iterator[Proxy]:
        kubectl, log = self.cluster.binaries / "kubectl", self.cluster.folder / "proxy.log"
        if not kubectl.exists():
            raise BenchmarkError(f"The benchmark needs kubectl beside kube-apiserver, in {kubectl.parent}.")
        log.unlink(missing_ok=True)
        command = [kubectl, "proxy", "--port=0", "--kubeconfig", self.cluster.kubeconfig]
        proxy = Process(command, log, isolated_env(self.cluster.folder))
        try:
            address = wait_until(lambda: re.search(r"serve on (\S+)\n", log.read_text()))
            yield Proxy(Endpoint(f"http://{address[1]}"), proxy.pid)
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


def cpu_seconds(pid: int) -> float:
    """Of all its threads, by the clock that clock_getcpuclockid(3) names."""
    return time.clock_gettime(~pid << 3 | 2)


def reset_peak_memory(pid: int) -> None:
    Path(f"/proc/{pid}/clear_refs").write_text("5")
