"""Runs a Deployment's pod as local processes, changing nothing but paths and ports."""

import json
import re
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

from cachesvc.localcluster.process import Process, free_ports
from tests.support.client import Client
from tests.support.sidecar import isolated_env
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[3]
MANIFESTS = ROOT / "manifests"
ENTRYPOINT = json.loads(re.search(r"^ENTRYPOINT (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[1])


def kubectl(cluster, home, *args):
    command = [cluster.binaries / "kubectl", f"--kubeconfig={cluster.kubeconfig}", *args]
    done = subprocess.run(command, env=isolated_env(home), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "PodSecurity" not in done.stderr
    return done.stdout


class Pod:
    """The apiserver must admit the pod. Its containers start in the order that a kubelet uses."""

    def __init__(self, cluster, folder, namespace, deployment):
        self._api = Client.admin_of(cluster)
        self._cluster, self._folder = cluster, folder
        self._core = f"/api/v1/namespaces/{namespace}"
        self._ports = dict(zip((8080, 9090), free_ports(2), strict=True))
        self.processes = {}

        found = self._api.get(f"/apis/apps/v1/namespaces/{namespace}/deployments/{deployment}").ok().json
        template = found["spec"]["template"]
        template["metadata"]["name"] = f"{deployment}-{uuid.uuid4().hex[:5]}"
        created = self._api.post(f"{self._core}/pods", template).ok().json
        self.metadata, self.spec = created["metadata"], created["spec"]
        in_order = [*self.spec.get("initContainers", ()), *self.spec["containers"]]
        self.containers = {container["name"]: container for container in in_order}
        for volume in self.spec["volumes"]:
            self._write_volume(volume)
        self._write_service_account()

    def start(self):
        for name, container in self.containers.items():
            program, *args = [*container.get("command", ENTRYPOINT), *container.get("args", ())]
            env = self._env(container)
            command = [shutil.which(program, path=env["PATH"]), *(self._remap(a, container) for a in args)]
            self.processes[name] = Process(command, self._folder / f"{name}.log", env)
            if hook := container.get("lifecycle", {}).get("postStart"):
                command = [self._remap(arg, container) for arg in hook["exec"]["command"]]
                subprocess.run(command, env=env, check=True, timeout=120)
            if "startupProbe" in container:
                wait_until(lambda name=name: self.probe(name, "startupProbe") == 200, timeout=60)

    def probe(self, name, kind):
        """The status code, or None if nothing listens."""
        request = self.containers[name][kind]["httpGet"]
        ports = {port["name"]: port["containerPort"] for port in self.containers[name]["ports"]}
        try:
            # A kubelet's probe names the pod's address.
            return self.client(ports[request["port"]]).get(request["path"], {"Host": "10.1.2.3:9090"}).status
        except ConnectionRefusedError:
            return None

    def client(self, port):
        return Client(f"http://127.0.0.1:{self._ports[port]}")

    def log(self, name):
        return self.processes[name].log.read_text()

    def stop(self):
        """Each container's exit status."""
        return {name: process.stop(grace=30) for name, process in reversed(self.processes.items())}

    def _write_volume(self, volume):
        folder = self._folder / "volumes" / volume["name"]
        folder.mkdir(parents=True)
        if "configMap" in volume:
            files = self._api.get(f"{self._core}/configmaps/{volume['configMap']['name']}").ok().json["data"]
            for name, content in files.items():
                (folder / name).write_text(self._remap_ports(content))

    def _write_service_account(self):
        bound = {"apiVersion": "v1", "kind": "Pod", "name": self.metadata["name"]}
        path = f"{self._core}/serviceaccounts/{self.spec['serviceAccountName']}/token"
        token = self._api.post(path, {"spec": {"boundObjectRef": bound}}).ok().json["status"]["token"]
        folder = self._folder / "serviceaccount"
        folder.mkdir()
        (folder / "token").write_text(token)
        (folder / "namespace").write_text(self.metadata["namespace"])
        shutil.copy(self._cluster.ca_file, folder / "ca.crt")

    def _env(self, container):
        env = isolated_env(
            "/nonexistent",
            KUBERNETES_SERVICE_HOST="127.0.0.1",
            KUBERNETES_SERVICE_PORT=str(self._cluster.port),
            CACHESVC_SERVICE_ACCOUNT_DIR=str(self._folder / "serviceaccount"),
            CACHESVC_LISTEN=self._remap_ports("127.0.0.1:8080"),
            TMPDIR=self._remap("/tmp", container),
        )
        env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
        for variable in container.get("env", ()):
            if field := variable.get("valueFrom", {}).get("fieldRef"):
                env[variable["name"]] = self.metadata[field["fieldPath"].removeprefix("metadata.")]
            else:
                env[variable["name"]] = self._remap(variable["value"], container)
        return env

    def _remap(self, text, container):
        mounts = {mount["mountPath"]: mount["name"] for mount in container.get("volumeMounts", ())}
        if mounts:
            pattern = rf"(?<![\w/])({'|'.join(map(re.escape, mounts))})(?=/|$)"
            text = re.sub(pattern, lambda path: str(self._folder / "volumes" / mounts[path[1]]), text)
        return self._remap_ports(text)

    def _remap_ports(self, text):
        pattern = r"(?:127\.0\.0\.1)?:(8080|9090)\b"
        return re.sub(pattern, lambda address: f"127.0.0.1:{self._ports[int(address[1])]}", text)
