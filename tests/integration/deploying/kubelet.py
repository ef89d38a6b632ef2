"""Runs a workload's pod as local processes, changing nothing but paths and ports."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

from cachesvc.localcluster.process import Process, free_ports
from cachesvc.upstream.auth.kubeconfig import SERVICE_ACCOUNT_DIR
from tests.support.client import Client
from tests.support.sidecar import isolated_env
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[3]
MANIFESTS = ROOT / "manifests"
ENTRYPOINT = json.loads(re.search(r"^ENTRYPOINT (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[1])
# Only ever compared with each other.
NODE_IP, POD_IP = "127.0.0.2", "127.0.0.3"
# $0 is the folder. Only the process's own mount namespace sees the new /var/run.
_MOUNT_ACCOUNT = (
    f"mount -t tmpfs tmpfs /var/run && mkdir -p {SERVICE_ACCOUNT_DIR}"
    f' && mount --bind -o ro "$0" {SERVICE_ACCOUNT_DIR} && exec "$@"'
)


def kubectl(cluster, home, *args, stdin=None):
    command = [cluster.binaries / "kubectl", f"--kubeconfig={cluster.kubeconfig}", *args]
    env = isolated_env(home)
    done = subprocess.run(command, input=stdin, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "PodSecurity" not in done.stderr
    return done.stdout


class Pod:
    """The apiserver must admit the pod. Its containers start in the order that a kubelet uses."""

    def __init__(self, cluster, folder, namespace, workload, plural="deployments"):
        self._api = Client.admin_of(cluster)
        self._cluster, self._folder = cluster, folder
        self._core = f"/api/v1/namespaces/{namespace}"
        self.processes = {}
        # Not under `folder`, which is too long a path for a unix socket.
        self._scratch = tempfile.TemporaryDirectory()
        self._volumes = Path(self._scratch.name)

        found = self._api.get(f"/apis/apps/v1/namespaces/{namespace}/{plural}/{workload}").ok().json
        template = found["spec"]["template"]
        template["metadata"]["name"] = f"{workload}-{uuid.uuid4().hex[:5]}"
        created = self._api.post(f"{self._core}/pods", template).ok().json
        self.metadata, self.spec = created["metadata"], created["spec"]
        in_order = [*self.spec.get("initContainers", ()), *self.spec["containers"]]
        self.containers = {container["name"]: container for container in in_order}
        self.status = {"hostIP": NODE_IP, "podIP": NODE_IP if self.spec.get("hostNetwork") else POD_IP}
        listening = re.findall(r"listen=\S*:(\d+)", " ".join(self.containers["cachesvc"]["args"]))
        ports = {8080, 17080, *map(int, listening)}
        self._ports = dict(zip(ports, free_ports(len(ports)), strict=True))
        for volume in self.spec["volumes"]:
            self._write_volume(volume)
        self._write_service_account(folder / "serviceaccount")

    def start(self, unshare=False):
        """With `unshare`, each container finds its service account's folder at the real path."""
        for name, container in self.containers.items():
            program, *args = [*container.get("command", ENTRYPOINT), *container.get("args", ())]
            env = self._env(container)
            command = [shutil.which(program, path=env["PATH"]), *(self._remap(a, container) for a in args)]
            if unshare and (account := self._account_folder(container)):
                command = [shutil.which("unshare"), "-rm", "sh", "-c", _MOUNT_ACCOUNT, account, *command]
            process = self.processes[name] = Process(command, self._folder / f"{name}.log", env)
            if container in self.spec.get("initContainers", ()) and "restartPolicy" not in container:
                wait_until(lambda process=process: not process.running, timeout=60)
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

    def exec(self, name, *command):
        """As `kubectl exec`."""
        container = self.containers[name]
        command = [self._remap(arg, container) for arg in command]
        return subprocess.run(command, env=self._env(container), capture_output=True, text=True, timeout=120)

    def client(self, port):
        return Client(f"http://127.0.0.1:{self._ports[port]}")

    def in_cluster_client(self, port):
        folder = self.volume("cachesvc-client")
        return Client(
            f"https://127.0.0.1:{self._ports[port]}", (folder / "token").read_text(), folder / "ca.crt"
        )

    def volume(self, name):
        return self._volumes / name

    def log(self, name):
        return self.processes[name].log.read_text()

    def stop(self):
        """Each container's exit status."""
        return {name: process.stop(grace=30) for name, process in reversed(self.processes.items())}

    def _write_volume(self, volume):
        folder = self._volumes / volume["name"]
        folder.mkdir(parents=True)
        if "configMap" in volume:
            files = self._api.get(f"{self._core}/configmaps/{volume['configMap']['name']}").ok().json["data"]
            for name, content in files.items():
                (folder / name).write_text(self._remap_ports(content))
        if any("serviceAccountToken" in each for each in volume.get("projected", {}).get("sources", ())):
            self._write_service_account(folder)

    def _account_folder(self, container):
        for mount in container.get("volumeMounts", ()):
            if mount["mountPath"] == SERVICE_ACCOUNT_DIR:
                return self._volumes / mount["name"]
        return (
            self._folder / "serviceaccount" if self.spec.get("automountServiceAccountToken", True) else None
        )

    def _write_service_account(self, folder):
        bound = {"apiVersion": "v1", "kind": "Pod", "name": self.metadata["name"]}
        path = f"{self._core}/serviceaccounts/{self.spec['serviceAccountName']}/token"
        token = self._api.post(path, {"spec": {"boundObjectRef": bound}}).ok().json["status"]["token"]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "token").write_text(token)
        (folder / "namespace").write_text(self.metadata["namespace"])
        shutil.copy(self._cluster.ca_file, folder / "ca.crt")

    def _env(self, container):
        env = isolated_env(
            "/nonexistent",
            KUBERNETES_SERVICE_HOST="127.0.0.1",
            KUBERNETES_SERVICE_PORT=str(self._cluster.port),
            CACHESVC_SERVICE_ACCOUNT_DIR=str(self._account_folder(container) or "/nonexistent"),
            CACHESVC_LISTEN=self._remap_ports("127.0.0.1:8080"),
            TMPDIR=self._remap("/tmp", container),
        )
        env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
        for variable in container.get("env", ()):
            if field := variable.get("valueFrom", {}).get("fieldRef"):
                part, _, name = field["fieldPath"].partition(".")
                env[variable["name"]] = {"metadata": self.metadata, "status": self.status}[part][name]
            elif variable["name"].startswith("KUBERNETES_SERVICE_PORT"):
                env[variable["name"]] = str(self._ports[int(variable["value"])])
            else:
                env[variable["name"]] = self._remap(variable["value"], container)
        return env

    def _remap(self, text, container):
        mounts = {mount["mountPath"]: mount["name"] for mount in container.get("volumeMounts", ())}
        if mounts:
            pattern = rf"(?<![\w/])({'|'.join(map(re.escape, mounts))})(?=/|$)"
            text = re.sub(pattern, lambda path: str(self._volumes / mounts[path[1]]), text)
        return self._remap_ports(text)

    def _remap_ports(self, text):
        pattern = rf"(?:127\.0\.0\.1)?:({'|'.join(map(str, self._ports))})\b"
        return re.sub(pattern, lambda address: f"127.0.0.1:{self._ports[int(address[1])]}", text)
