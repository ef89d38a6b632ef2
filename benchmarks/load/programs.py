"""How each program is started, given work, and seen to have done it."""

import itertools
import json
import os
import shutil
import signal
import subprocess
from collections.abc import Callable
from pathlib import Path

import yaml

from benchmarks.checks import require
from benchmarks.controllers import programs as controllers
from benchmarks.load.meter import Meter
from benchmarks.report import BenchmarkError
from cachesvc.localcluster.process import Process, free_ports
from examples.interop.third_party import publish_ingress, traefik_flags, write_chart
from tests.support.objects import configmap, custom, install_crd, pod
from tests.support.sidecar import isolated_env
from tests.support.waiting import wait_until

NAMESPACE = "shop"
_CORE, _APPS = f"/api/v1/namespaces/{NAMESPACE}", f"/apis/apps/v1/namespaces/{NAMESPACE}"
_GREETINGS = f"/apis/example.com/v1/namespaces/{NAMESPACE}/greetings"
_TASKS = 20
_PATIENCE = 900
# Renewals come by the clock, so they would make two runs' counts differ.
_COMPONENT_FLAGS = ("--secure-port=0", "--leader-elect=false")


class Program:
    """`kubeconfig` leads to the sidecar, or straight to the apiserver."""

    needs_on_path = ""

    def __init__(self, meter: Meter, kubeconfig: Path, parents: int) -> None:
        self.meter, self.api, self.kubeconfig, self.parents = meter, meter.api, kubeconfig, parents
        self.home = meter.folder / "home"
        self.home.mkdir()
        self.env = isolated_env(self.home, KUBECONFIG=str(kubeconfig), NAMESPACE=NAMESPACE, WORKERS="8")
        self._numbers = itertools.count()
        self.api.post("/api/v1/namespaces", {"metadata": {"name": NAMESPACE}}).ok()
        self.prepare()

    def prepare(self) -> None:
        """What the cluster has beforehand."""

    def new_name(self) -> str:
        return f"task-{next(self._numbers)}"

    def start(self) -> None:
        raise NotImplementedError

    def work(self) -> None:
        raise NotImplementedError

    def carry_on(self) -> None:
        """Shows that it still works."""
        raise NotImplementedError

    def stop(self) -> None:
        """It may be started again."""


class Controller(Program):
    """It runs until it is stopped, on informers of its own."""

    process: Process | None = None

    def command(self) -> list[str | Path]:
        raise NotImplementedError

    def one_task(self, name: str) -> None:
        """Returns when it is done."""
        raise NotImplementedError

    def start(self) -> None:
        self.process = Process(self.command(), self.home / "program.log", self.env)
        self.carry_on()

    def work(self) -> None:
        for _ in range(_TASKS):
            self.one_task(self.new_name())

    def carry_on(self) -> None:
        self.one_task(self.new_name())

    def stop(self) -> None:
        if self.process:
            self.process.stop(grace=30)

    def wait_for(self, condition: Callable[[], object]) -> None:
        def holds() -> object:
            require(self.process.running, f"The program exited. Its log ends:\n{self.process.log_tail()}")
            return condition()

        try:
            wait_until(holds, _PATIENCE, interval=0.25)
        except AssertionError as error:
            raise BenchmarkError(f"{error}\nThe program's log ends:\n{self.process.log_tail()}") from None


class ControllerManager(Controller):
    """With all its default controllers."""

    def command(self) -> list[str | Path]:
        cluster = self.meter.cluster
        # It publishes this file as a trust bundle, which may hold no serving certificate.
        chain, authority = cluster.ca_file.read_text(), self.home / "ca.crt"
        authority.write_text(chain[chain.rindex("-----BEGIN") :])
        files = (f"--kubeconfig={self.kubeconfig}", f"--root-ca-file={authority}")
        plugins = f"--flex-volume-plugin-dir={self.home}"
        return [cluster.binaries / "kube-controller-manager", *files, plugins, *_COMPONENT_FLAGS]

    def carry_on(self) -> None:
        """The garbage collector starts last, once it has listed every resource."""
        name = self.new_name()
        owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "absent", "uid": name}
        self.api.post(f"{_CORE}/configmaps", configmap(name, ownerReferences=[owner])).ok()
        self.wait_for(lambda: self.api.get(f"{_CORE}/configmaps/{name}").status == 404)

    def one_task(self, name: str) -> None:
        def pods() -> int:
            return len(self.api.get(f"{_CORE}/pods?labelSelector=app={name}").ok().names)

        self.api.post(f"{_APPS}/deployments", _deployment(name)).ok()
        self.wait_for(lambda: pods() == 1)


class Scheduler(Controller):
    def prepare(self) -> None:
        room = {"pods": "100", "cpu": "4", "memory": "4Gi"}
        self.api.post("/api/v1/nodes", {"metadata": {"name": "only"}, "status": {"allocatable": room}}).ok()

    def command(self) -> list[str | Path]:
        program = self.meter.cluster.binaries / "kube-scheduler"
        return [program, f"--kubeconfig={self.kubeconfig}", *_COMPONENT_FLAGS]

    def one_task(self, name: str) -> None:
        self.api.post(f"{_CORE}/pods", pod(name, tolerations=[{"operator": "Exists"}])).ok()
        self.wait_for(lambda: "nodeName" in self.api.get(f"{_CORE}/pods/{name}").ok().json["spec"])


class Traefik(Controller):
    needs_on_path = "traefik"

    def command(self) -> list[str | Path]:
        return [shutil.which("traefik"), *traefik_flags(free_ports(1)[0])]

    def one_task(self, name: str) -> None:
        path = publish_ingress(self.api, NAMESPACE, name)
        self.wait_for(lambda: self.api.get(path).ok().json["status"]["loadBalancer"])


class _Greeter(Controller):
    def prepare(self) -> None:
        install_crd(self.api, yaml.safe_load((controllers.EXAMPLES / "crd.yaml").read_text()))

    def greet(self, name: str) -> None:
        self.api.post(_GREETINGS, custom("example.com", name, kind="Greeting", message="Hello")).ok()

    def one_task(self, name: str) -> None:
        self.greet(name)
        self.wait_for(lambda: "status" in self.api.get(f"{_GREETINGS}/{name}").ok().json)


class Kopf(_Greeter):
    def command(self) -> list[str | Path]:
        return [*controllers.on_kopf().command, "--namespace", NAMESPACE]


class ApplyingOperator(_Greeter):
    """Its parents have converged before it is measured."""

    def prepare(self) -> None:
        super().prepare()
        for number in range(self.parents):
            self.greet(f"parent-{number}")
        measured = self.env
        self.env = measured | {"KUBECONFIG": str(self.meter.cluster.kubeconfig)}
        try:
            self.start()
        finally:
            self.stop()
        self.env = measured

    def command(self) -> list[str | Path]:
        return [controllers.in_go("applying")]

    def start(self) -> None:
        self._pass_over_all(self._launch)

    def carry_on(self) -> None:
        """A resync."""
        self._pass_over_all(lambda: os.kill(self.process.pid, signal.SIGHUP))

    def _launch(self) -> None:
        self.process = Process(self.command(), self.home / "program.log", self.env)

    def _pass_over_all(self, cause: Callable[[], None]) -> None:
        log, parents = self.home / "program.log", self.api.get(_GREETINGS).ok().names
        log.touch()
        before, wanted = log.stat().st_size, {f"reconciled {name}".encode() for name in parents}
        cause()
        self.wait_for(lambda: wanted <= set(log.read_bytes()[before:].splitlines()))


class Command(Program):
    """It ends by itself. What it installs is there already, and its work is to change that."""

    def command(self, revision: int) -> list[str | Path]:
        raise NotImplementedError

    def prepare(self) -> None:
        self._revision = 0
        # From another home, which keeps the discovery that this run caches.
        self._run(isolated_env(self.meter.folder, KUBECONFIG=str(self.meter.cluster.kubeconfig)))

    def start(self) -> None:
        self._run(self.env)

    def work(self) -> None:
        self._revision += 1
        self.start()

    def carry_on(self) -> None:
        self.start()

    def _run(self, env: dict[str, str]) -> None:
        command = [*self.command(self._revision), "--namespace", NAMESPACE]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=_PATIENCE)
        require(done.returncode == 0, f"{command[0]} failed:\n{done.stderr[-2000:]}")


class Helm(Command):
    needs_on_path = "helm"

    def prepare(self) -> None:
        self._chart = write_chart(self.meter.folder / "chart")
        super().prepare()

    def command(self, revision: int) -> list[str | Path]:
        return ["helm", "upgrade", "--install", "shop", self._chart, f"--set=replicaCount={revision + 1}"]


class KubectlApply(Command):
    """Of 90 objects, of which its work changes a third."""

    def command(self, revision: int) -> list[str | Path]:
        items = [
            each
            for name in (f"app-{number}" for number in range(30))
            for each in (configmap(name, data={"revision": str(revision)}), _service(name), _deployment(name))
        ]
        manifests = self.meter.folder / "manifests.json"
        manifests.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        return [self.meter.cluster.binaries / "kubectl", "apply", "--filename", manifests]


def _service(name: str) -> dict:
    spec = {"selector": {"app": name}, "ports": [{"port": 80}]}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}


def _deployment(name: str) -> dict:
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod(name)["spec"]}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


PROGRAMS: dict[str, type[Program]] = {
    "kube-controller-manager": ControllerManager,
    "kube-scheduler": Scheduler,
    "traefik": Traefik,
    "kopf": Kopf,
    "helm": Helm,
    "kubectl": KubectlApply,
    "applying": ApplyingOperator,
}
