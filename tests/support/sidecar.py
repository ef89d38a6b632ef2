"""Runs `cachesvc serve` as a user would."""

import json
import os
import re
import sys

from prometheus_client.parser import text_string_to_metric_families

from cachesvc.localcluster.process import Process
from tests.support.client import Client
from tests.support.waiting import wait_until

CACHESVC = [sys.executable, "-m", "cachesvc"]
INFORMERS = "/cachesvc/v1/informers"
CACHED_ONLY = {"Cache-Control": "only-if-cached"}
LIVE = {"Cache-Control": "no-cache"}


def isolated_env(home, **extra):
    """An environment from which no real cluster or proxy can be found."""
    kept = {name: os.environ[name] for name in ("PATH", "LANG", "TMPDIR") if name in os.environ}
    return kept | {"HOME": str(home)} | extra


class Sidecar(Client):
    """`config` is the config file's content. It listens on a free port unless `config` says otherwise."""

    def __init__(self, folder, kubeconfig, config, args=(), env=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.config_file = folder / "config.yaml"
        self.write_config(config)
        command = [*CACHESVC, "serve", "--config", self.config_file, *args]
        if kubeconfig:
            command += ["--kubeconfig", kubeconfig]
        (folder / "sidecar.log").unlink(missing_ok=True)
        self.process = Process(command, folder / "sidecar.log", isolated_env(folder, **(env or {})))
        wait_until(lambda: "serving on" in self.log or not self.process.running, timeout=60)
        address = re.search(r"serving on ([^\s\"]+)", self.log)
        assert address, self.log
        super().__init__(address[1])

    @property
    def log(self):
        return self.process.log.read_text()

    @property
    def tls_url(self):
        return re.search(r"serving TLS on ([^\s\"]+)", self.log)[1]

    def in_cluster_client(self, client_dir):
        """A client of the TLS listener, with the CA and the token that the client folder holds now."""
        return Client(self.tls_url, (client_dir / "token").read_text(), client_dir / "ca.crt")

    def write_config(self, config):
        draft = self.config_file.with_suffix(".new")
        draft.write_text(json.dumps({"listen": "127.0.0.1:0"} | config))
        draft.replace(self.config_file)

    def wait_ready(self, timeout=60):
        wait_until(lambda: self.get("/readyz").ok(), timeout)
        return self

    def informers(self):
        return self.get(INFORMERS).ok().json["items"]

    def add(self, resource, *namespaces, wait=True, **entry):
        """Adds an informer for each namespace, waits for their sync, and returns the first one's id."""
        entry |= {"resource": resource} | ({"namespaces": namespaces} if namespaces else {})
        response = self.post(f"{INFORMERS}?wait=60s" if wait else INFORMERS, entry).ok()
        assert response.status == 200 or not wait, response.body
        return response.json["items"][0]["id"]

    def remove(self, informer_id):
        assert self.delete(f"{INFORMERS}/{informer_id}").status == 204

    def informer(self, informer_id):
        return self.get(f"{INFORMERS}/{informer_id}").ok().json

    def wait_for(self, informer_id, **fields):
        def informer_with_fields():
            informer = self.informer(informer_id)
            assert {name: informer[name] for name in fields} == fields, informer
            return informer

        return wait_until(informer_with_fields)

    def catch_up(self, path, version):
        """Waits until the cache answers the collection `path` at `version` or later."""
        query = f"resourceVersion={version}&resourceVersionMatch=NotOlderThan"
        path = f"{path}{'&' if '?' in path else '?'}{query}"
        wait_until(lambda: self.get(path, CACHED_ONLY).ok())

    def samples(self):
        families = text_string_to_metric_families(self.get("/metrics").ok().body.decode())
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        return sum(s.value for s in self.samples() if s.name == name and labels.items() <= s.labels.items())

    def stop(self):
        return self.process.stop(grace=10)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
