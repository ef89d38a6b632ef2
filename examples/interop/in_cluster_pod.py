"""A pod as `cachesvc inject` sets it up, made of local processes. This file plays the kubelet."""

import os
import shutil
import signal
import subprocess

from cachesvc.localcluster.process import Process, free_ports
from tests.support.client import Client
from tests.support.identities import bearer, replace
from tests.support.sidecar import Sidecar, isolated_env
from tests.support.waiting import wait_until

RESOURCES = ("configmaps", "pods")

_UNSHARE = ("unshare", "--map-root-user", "--mount", "--propagation", "private")
# Most libraries have this path built in. Only the new mount namespace sees these mounts.
_MOUNT_AND_RUN = """
set -e
folder=/var/run/secrets/kubernetes.io/serviceaccount
mount --no-mtab --types tmpfs tmpfs /var/run
mkdir -p $folder
mount --no-mtab --bind --read-only "$0" $folder
exec "$@"
"""


def with_service_account_folder(folder, *command):
    return [shutil.which(_UNSHARE[0]), *_UNSHARE[1:], "sh", "-c", _MOUNT_AND_RUN, folder, *command]


def can_mount(folder):
    if not shutil.which(_UNSHARE[0]):
        return False
    return subprocess.run(with_service_account_folder(folder, "true"), check=False).returncode == 0


class InClusterPod:
    def __init__(self, folder, cluster, namespace):
        self.folder, self.namespace = folder, namespace
        self.user = f"system:serviceaccount:{namespace}:controller"
        self.client_dir = folder / "client"
        self.sidecars, self.containers = [], {}
        self._cluster, self._api = cluster, Client.admin_of(cluster)
        self._core = f"/api/v1/namespaces/{namespace}"
        self._projected = folder / "projected"
        self._tokens = []
        (self.tls_port,) = free_ports(1)

        self._create_account()
        for volume in (self._projected, self.client_dir):
            volume.mkdir()
        shutil.copy(cluster.ca_file, self._projected / "ca.crt")
        (self._projected / "namespace").write_text(namespace)
        self._project_token()

    @property
    def sidecar(self):
        return self.sidecars[-1]

    def _create_account(self):
        named = {"metadata": {"name": "controller"}}
        rbac = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{self.namespace}"
        rule = {"apiGroups": [""], "resources": RESOURCES, "verbs": ["get", "list", "watch"]}
        binding = {
            "roleRef": {"kind": "Role", "name": "controller"},
            "subjects": [{"kind": "User", "name": self.user}],
        }
        self._api.post(f"{self._core}/serviceaccounts", named).ok()
        self._api.post(f"{rbac}/roles", named | {"rules": [rule]}).ok()
        self._api.post(f"{rbac}/rolebindings", named | binding).ok()

    def _project_token(self):
        """Each token is bound to a Secret of its own, and is valid only while that exists."""
        secret = f"token-{len(self._tokens)}"
        self._api.post(f"{self._core}/secrets", {"metadata": {"name": secret}}).ok()
        request = {"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Secret", "name": secret}}}
        issued = self._api.post(f"{self._core}/serviceaccounts/controller/token", request).ok()
        token = issued.json["status"]["token"]
        wait_until(lambda: self._status_for(token) == 200)
        replace(self._projected / "token", token)
        self._tokens.append((secret, token))
        return token

    def _status_for(self, token):
        return self._api.get(f"{self._core}/pods", bearer(token)).status

    def rotate_token(self):
        """Returns once the containers' folder has a new token, and the apiserver refuses the old one."""
        secret, old = self._tokens[-1]
        new = self._project_token()
        wait_until(lambda: (self.client_dir / "token").read_text() == new)
        self._api.delete(f"{self._core}/secrets/{secret}").ok()
        wait_until(lambda: self._status_for(old) == 401, interval=0.5)
        return old

    def forget_former_tokens(self):
        """The next sidecar then treats them as it would once they expire, which takes ten minutes or more."""
        (record,) = (self.folder / "tls").glob("cachesvc-tokens-*")
        record.unlink()

    def start_sidecar(self):
        config = {"resources": [{"resource": f"v1/{r}", "namespaces": [self.namespace]} for r in RESOURCES]}
        # These clients GET what they also watch.
        config["defaults"] = {"plainReads": "cached"}
        args = ["--tls-listen", f"127.0.0.1:{self.tls_port}"]
        args += ["--client-dir", self.client_dir, "--tls-dir", self.folder / "tls"]
        env = _service_env(self._cluster.port) | {"CACHESVC_SERVICE_ACCOUNT_DIR": str(self._projected)}
        self.sidecars.append(Sidecar(self.folder / f"sidecar-{len(self.sidecars)}", None, config, args, env))
        self.sidecar.wait_ready()

    def kill_sidecar(self):
        os.kill(self.sidecar.process.pid, signal.SIGKILL)
        self.sidecar.stop()

    def start_container(self, name, command):
        """It gets the mount and two variables, and nothing else that leads to a cluster."""
        (home := self.folder / name).mkdir()
        command = with_service_account_folder(self.client_dir, *command)
        env = isolated_env(home, **_service_env(self.tls_port))
        self.containers[name] = Process(command, home / "output.log", env)
        return self.containers[name]

    def close(self):
        for name, container in self.containers.items():
            container.stop()
            print(f"--- {name}\n{container.log_tail()}")
        for sidecar in self.sidecars:
            sidecar.stop()
            print(f"--- sidecar\n{sidecar.process.log_tail()}")


def _service_env(port):
    return {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(port)}
