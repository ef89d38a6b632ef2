"""What a pod would hold: the sidecar, with the examples' own config, and a controller beside it."""

import contextlib
import json
import os
import shutil
import signal
import subprocess

import yaml

from cachesvc.localcluster.process import Process, free_ports
from examples.interop.controllers import EXAMPLES
from tests.support.sidecar import CACHESVC, Sidecar, isolated_env


class Pod:
    def __init__(self, folder, cluster, namespace, config="cachesvc.yaml"):
        folder.mkdir(exist_ok=True)
        self._config = yaml.safe_load((EXAMPLES / config).read_text())
        self._namespace = namespace
        self._folder = folder
        self._cluster = cluster
        self._address = f"127.0.0.1:{free_ports(1)[0]}"
        self.sidecars = []
        self.controller = None

        # Controllers get no credentials, so whatever they achieve has gone through the sidecar.
        url = f"http://{self._address}"
        kubeconfig = folder / "kubeconfig"
        self.env = isolated_env(folder, KUBECONFIG=str(kubeconfig), CACHESVC_URL=url)
        self.env |= {"LEASE_NAMESPACE": namespace, "POD_NAMESPACE": namespace}
        kubeconfig.write_text(self.run(*CACHESVC, "kubeconfig", "--url", url))

    @property
    def sidecar(self):
        return self.sidecars[-1]

    def run(self, *command):
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=120, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def start_sidecar(self):
        config = self._config | {"listen": self._address}
        folder = self._folder / f"sidecar-{len(self.sidecars)}"
        self.sidecars.append(Sidecar(folder, self._kubeconfig_in_namespace(), config))
        self.sidecar.wait_ready()

    def _kubeconfig_in_namespace(self):
        """A pod's own namespace is where a Lease with a bare name goes."""
        kubeconfig = json.loads(self._cluster.kubeconfig.read_text())
        kubeconfig["contexts"][0]["context"]["namespace"] = self._namespace
        (path := self._folder / "sidecar.kubeconfig").write_text(json.dumps(kubeconfig))
        return path

    def kill_sidecar(self):
        os.kill(self.sidecar.process.pid, signal.SIGKILL)
        self.sidecar.stop()

    def start_controller(self, example):
        program, *args = example.absolute_command()
        self.controller = Process([shutil.which(program), *args], self._folder / "controller.log", self.env)

    def reads(self, **labels):
        return self.sidecar.metric("cachesvc_reads_total", **labels)

    def queue(self):
        (queue,) = self.sidecar.get("/cachesvc/v1/queues").ok().json["items"]
        return queue

    def wait_idle(self):
        self.run(*CACHESVC, "wait", "--idle", self.queue()["name"])

    def miss_reasons(self, resource):
        misses = {"resource": resource, "result": "miss"}.items()
        samples = [s for s in self.sidecar.samples() if s.name == "cachesvc_reads_total" and s.value]
        return {s.labels["reason"] for s in samples if misses <= s.labels.items()}

    def close(self):
        if self.controller:
            # The shell example is a pipeline, so its whole process group has to go.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.controller.pid, signal.SIGKILL)
            self.controller.stop()
            print(self.controller.log.read_text(errors="replace"))
        for sidecar in self.sidecars:
            sidecar.stop()
            print(sidecar.log)
