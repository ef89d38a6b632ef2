"""Programs on their in-cluster configuration. Each follows one object, into which a test writes a message."""

import contextlib
import json
import shutil
import sys
from pathlib import Path

from cachesvc.localcluster.process import free_ports
from examples.interop.controllers import EXAMPLES, named
from tests.support.client import Client
from tests.support.objects import configmap, pod

LIBRARIES = {
    "client-go": named("go").running("./bin/incluster"),
    "fabric8": named("java").running(
        "java", "--class-path", f"{EXAMPLES}/java/target/dependency/*", "./InCluster.java"
    ),
    "kube-rs": named("rust").running("./target/debug/examples/in_cluster"),
    "client-node": named("node").running("node", "./in-cluster.js"),
    "python": named("python").running(sys.executable, "./in_cluster.py"),
}


class Library:
    """Prints `watched MESSAGE` for each change of its ConfigMap, and `read MESSAGE` for each GET of it."""

    def __init__(self, name, api, in_pod):
        self.name, self._api = name, api
        self._collection = f"/api/v1/namespaces/{in_pod.namespace}/configmaps"
        api.post(self._collection, configmap(name, data={"message": "none"})).ok()
        self.process = in_pod.start_container(name, [*LIBRARIES[name].absolute_command(), name])

    def write(self, message):
        self._api.patch(f"{self._collection}/{self.name}", {"data": {"message": message}}).ok()

    def has_seen(self, message):
        return {f"watched {message}", f"read {message}"} <= set(self.process.log.read_text().splitlines())

    def opened(self, watcher):
        return watcher["fieldSelector"] == f"metadata.name={self.name}"


class Prometheus:
    """Discovers one pod, whose address is Prometheus's own, so it scrapes nothing but itself."""

    name = "prometheus"

    @staticmethod
    def is_installed():
        """Debian's build leaves out the discovery for Kubernetes."""
        program = shutil.which("prometheus")
        return bool(program) and b"__meta_kubernetes_pod_ip" in Path(program).read_bytes()

    def __init__(self, api, in_pod):
        (port,) = free_ports(1)
        self._api, self._web = api, Client(f"http://127.0.0.1:{port}")
        self._collection = f"/api/v1/namespaces/{in_pod.namespace}/pods"
        container = {"name": "app", "image": "app:1", "ports": [{"containerPort": port}]}
        api.post(self._collection, pod("target", containers=[container])).ok()
        api.patch(f"{self._collection}/target/status", {"status": {"podIP": "127.0.0.1"}}).ok()

        job = {
            "job_name": "pods",
            "scrape_interval": "1s",
            "kubernetes_sd_configs": [{"role": "pod", "namespaces": {"own_namespace": True}}],
            "relabel_configs": [{"action": "labelmap", "regex": "__meta_kubernetes_pod_label_(message)"}],
        }
        (config := in_pod.folder / "prometheus.yaml").write_text(json.dumps({"scrape_configs": [job]}))
        flags = [f"--config.file={config}", f"--storage.tsdb.path={in_pod.folder / 'tsdb'}"]
        flags.append(f"--web.listen-address=127.0.0.1:{port}")
        self.process = in_pod.start_container(self.name, ["prometheus", *flags])

    def write(self, message):
        self._api.patch(f"{self._collection}/target", {"metadata": {"labels": {"message": message}}}).ok()

    def has_seen(self, message):
        with contextlib.suppress(ConnectionError):  # It is still starting.
            targets = self._web.get("/api/v1/targets").ok().json["data"]["activeTargets"]
            return [(each["labels"].get("message"), each["health"]) for each in targets] == [(message, "up")]
        return False

    def opened(self, watcher):
        return watcher["userAgent"].startswith("Prometheus")
