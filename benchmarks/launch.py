"""Starts a build of cachesvc as the manifests do, and times it until it is ready."""

import contextlib
import re
import time
from pathlib import Path
from typing import Self

from benchmarks.builds import Build
from benchmarks.jobs import Endpoint
from benchmarks.report import BenchmarkError
from cachesvc.localcluster.cluster import LocalCluster
from cachesvc.localcluster.process import Process
from tests.support.client import Client
from tests.support.sidecar import Sidecar, isolated_env
from tests.support.waiting import wait_until

_FREE_PORT = "127.0.0.1:0"
_FLAGS = ("--allow-writes", f"--metrics-listen={_FREE_PORT}", "--log-format=json")
# About 1% of the shortest start. Asking more often would slow the load that is being timed.
_POLL = 0.004
_TIME_LIMIT = 180
_AS_PROMETHEUS = {
    "Accept": "application/openmetrics-text;version=1.0.0;q=0.5,text/plain;version=0.0.4;q=0.2",
    "Accept-Encoding": "gzip",
}


class PodSidecar(Sidecar):
    """It has a service account's files, unless it is given a kubeconfig."""

    def __init__(
        self,
        build: Build,
        cluster: LocalCluster,
        folder: Path,
        config: dict,
        kubeconfig: Path | None = None,
        tls: bool = False,
        unix: bool = False,
        flags: tuple[str, ...] = (),
    ) -> None:
        # The base class would start the tests' own interpreter, and polls too coarsely to time a start.
        self.config_file, self._client_dir = folder / "config.yaml", folder / "client"
        self.write_config(config | ({"listen": f"unix:{folder / 'socket'}"} if unix else {}))
        command = [*build.command, "serve", "--config", self.config_file, *_FLAGS, *flags]
        env = isolated_env(folder, TMPDIR=str(folder))
        if kubeconfig:
            command += ["--kubeconfig", kubeconfig]
        else:
            env |= _service_account(cluster, folder / "serviceaccount")
        if tls:
            self._client_dir.mkdir()
            command += ["--tls-listen", _FREE_PORT, "--client-dir", self._client_dir]
        self._launched = time.monotonic()
        self.process = Process(command, folder / "sidecar.log", env)

    def wait_ready(self, timeout: float = _TIME_LIMIT) -> Self:
        Client.__init__(self, self._address(r"serving on (\S+) "))
        self._probes = Client(self._address(r"probes on (http://[\d.:]+)"))
        # One connection, since a new one for each poll would cost the sidecar several times as much.
        with contextlib.closing(self._probes.connect()) as connection:

            def ready() -> bool:
                connection.request("GET", "/readyz")
                with connection.getresponse() as response:
                    response.read()
                    return response.status == 200

            wait_until(ready, timeout, _POLL)
        self.seconds_to_ready = time.monotonic() - self._launched
        return self

    def probe_and_scrape(self) -> None:
        """What the kubelet and Prometheus ask, each time on a new connection."""
        for _ in range(5):
            self._probes.get("/livez").ok()
            self._probes.get("/readyz").ok()
            self._probes.get("/metrics", _AS_PROMETHEUS).ok()

    def over_tls(self) -> Endpoint:
        """The TLS listener, with the files that a controller would mount."""
        token = (self._client_dir / "token").read_text().strip()
        return Endpoint(self.tls_url, token, str(self._client_dir / "ca.crt"), cached=True)

    def _address(self, pattern: str) -> str:
        def logged() -> re.Match | None:
            if not self.process.running:
                raise BenchmarkError("The sidecar exited.")
            return re.search(pattern, self.log)

        return wait_until(logged, 60, _POLL)[1]


def _service_account(cluster: LocalCluster, folder: Path) -> dict[str, str]:
    folder.mkdir()
    (folder / "token").write_text(cluster.token)
    (folder / "ca.crt").write_bytes(cluster.ca_file.read_bytes())
    (folder / "namespace").write_text("default")
    return {
        "CACHESVC_SERVICE_ACCOUNT_DIR": str(folder),
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(cluster.port),
    }
