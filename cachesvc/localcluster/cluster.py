"""Starts and stops etcd and kube-apiserver."""

import contextlib
import http.client
import json
import secrets
import ssl
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from cachesvc.localcluster.binaries import find_binaries
from cachesvc.localcluster.process import Process, free_ports

CONTEXT = "local"


class LocalCluster:
    """A control plane with no nodes, on loopback, that keeps all its files in `folder`."""

    def __init__(self, folder: Path, flags: Sequence[str] = (), mounts_tokens: bool = False) -> None:
        """With `mounts_tokens`, a pod needs its ServiceAccount, which only a controller manager makes."""
        self.folder = folder
        self.binaries = find_binaries()
        self.flags = [*([] if mounts_tokens else ["--disable-admission-plugins=ServiceAccount"]), *flags]
        self.token = secrets.token_hex(16)
        self.port, self.etcd_port, self._peer_port = free_ports(3)
        self.url = f"https://127.0.0.1:{self.port}"
        self.etcd_url = f"http://127.0.0.1:{self.etcd_port}"
        self.ca_file = folder / "certs" / "apiserver.crt"
        self.kubeconfig = folder / "kubeconfig"
        self.etcd: Process | None = None
        self.apiserver: Process | None = None

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        self.write_kubeconfig(self.kubeconfig, self.url, {"token": self.token})
        try:
            self.start_etcd()
            self.start_apiserver()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        # The apiserver hangs if etcd goes first.
        self.stop_apiserver()
        self.stop_etcd()

    def write_kubeconfig(self, path: Path, server: str, user: dict[str, Any]) -> Path:
        cluster = {"server": server, "certificate-authority": str(self.ca_file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": CONTEXT,
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": "local", "user": user}],
            "contexts": [{"name": CONTEXT, "context": {"cluster": "local", "user": "local"}}],
        }
        path.touch(0o600)
        path.write_text(json.dumps(config))
        return path

    def start_etcd(self) -> None:
        clients, peers = self.etcd_url, f"http://127.0.0.1:{self._peer_port}"
        command = [
            str(self.binaries / "etcd"),
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--unsafe-no-fsync",
        ]
        self.etcd = Process(command, self.folder / "etcd.log")
        self.etcd.wait_until(self._etcd_is_healthy)

    def start_apiserver(self) -> None:
        # The serving key that the apiserver generates signs service account tokens too.
        key = self.folder / "certs" / "apiserver.key"
        command = [
            str(self.binaries / "kube-apiserver"),
            f"--etcd-servers={self.etcd_url}",
            f"--cert-dir={self.folder / 'certs'}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=10.96.0.0/16",
            *self.flags,
        ]
        self.apiserver = Process(command, self.folder / "apiserver.log")
        self.apiserver.wait_until(self._apiserver_is_ready)

    def stop_apiserver(self) -> None:
        if self.apiserver:
            self.apiserver.stop()

    def stop_etcd(self) -> None:
        if self.etcd:
            self.etcd.stop(grace=5)

    def request(
        self, method: str, path: str, body: object = None, content_type: str = "application/json"
    ) -> tuple[int, bytes]:
        """One request as the cluster's administrator."""
        context = ssl.create_default_context(cafile=self.ca_file)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, timeout=30, context=context)
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type}
        with contextlib.closing(connection):
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, response.read()

    def _apiserver_is_ready(self) -> bool:
        return all(self.request("GET", path)[0] == 200 for path in ("/readyz", "/api/v1/namespaces/default"))

    def _etcd_is_healthy(self) -> bool:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.etcd_port, timeout=5)) as etcd:
            etcd.request("GET", "/health")
            return etcd.getresponse().status == 200
