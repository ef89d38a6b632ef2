"""What a history runs on: tenants, a sidecar with rights in them alone, and the hop between."""

import os
import signal
import threading
import time
from collections import Counter

from cachesvc.localcluster.process import free_ports
from tests.soak.history.record import CLOCK, Tenant
from tests.soak.kinds import Collection
from tests.support.client import Client
from tests.support.faults import refusal
from tests.support.hop import Hop, informer_watch
from tests.support.sidecar import Sidecar
from tests.support.tenants import RBAC, Operator, Tenancy

NAMESPACES = "/api/v1/namespaces"
_TENANTS, _FIRST_MEMBERS = 5, 3


def secrets_in(namespace):
    return Collection("v1", "Secret", namespace)


def apply(client, namespace, name, text):
    body = secrets_in(namespace).body(name, "red", {"text": text})
    path = f"{secrets_in(namespace).path}/{name}?fieldManager=history"
    return client.patch(path, body, "application/apply-patch+yaml")


class Scene:
    def __init__(self, cluster, folder, stack):
        self.api, self.counts, self.steps = Client.admin_of(cluster), Counter(), []
        # For the tenants' records.
        self.lock = threading.Lock()
        self._folder, self._stack, self._began = folder, stack, time.monotonic()
        self.operator = Operator(self.api)
        self._let_operator_label()
        self.tenancy = Tenancy(self.api, self.operator)
        self.tenants = [self._tenant(number) for number in range(_TENANTS)]

        self.hop = stack.enter_context(Hop(cluster))
        # By path: which of the sidecar's own requests find no way to the apiserver.
        self.blocked = {}
        self.hop.on(self._is_blocked, answer=refusal(503))
        self.taps = {
            path: self.hop.on(lambda seen, path=path: informer_watch(seen) and seen.path == path)
            for path in (NAMESPACES, *(secrets_in(each.name).path for each in self.tenants))
        }

        address = f"127.0.0.1:{free_ports(1)[0]}"
        self._config = {"listen": address, "resources": ["v1/secrets"], "allowWrites": True}
        self._config["defaults"] = {"namespaceSelector": self.tenancy.selector, "allNamespaces": "merge"}
        self._kubeconfig = self.hop.kubeconfig(folder / "history.kubeconfig", self.operator.token)
        self.sidecars = []
        self.sidecar = Client(f"http://{address}")
        self._start_sidecar()

    def note(self, step):
        self.steps.append(f"{time.monotonic() - self._began:7.2f} {step}")

    def restart_sidecar(self):
        os.kill(self.sidecars[-1].process.pid, signal.SIGKILL)
        self.sidecars[-1].stop()
        self._start_sidecar()

    def cut(self, path):
        """Returns when nothing more can arrive on the watches that were open."""
        watches = [seen for seen in list(self.hop.requests) if informer_watch(seen) and seen.path == path]
        self.hop.cut(lambda seen: any(seen is each for each in watches))
        while any(seen.open for seen in watches):
            time.sleep(0.01)

    def _is_blocked(self, seen):
        is_blocked = self.blocked.get(seen.path)
        return is_blocked and is_blocked(seen)

    def _start_sidecar(self):
        folder = self._folder / f"history-{len(self.sidecars)}"
        self.sidecars.append(self._stack.enter_context(Sidecar(folder, self._kubeconfig, self._config)))

    def _tenant(self, number):
        name = self.tenancy.create(number, joined=number < _FIRST_MEMBERS)
        apply(self.api, name, CLOCK, "").ok()
        return Tenant(name, is_labelled=number < _FIRST_MEMBERS, known_since=0)

    def _let_operator_label(self):
        metadata = {"name": f"{self.operator.user}:labels"}
        rule = {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["patch"]}
        self.api.post(f"{RBAC}/clusterroles", {"metadata": metadata, "rules": [rule]}).ok()
        binding = {"metadata": metadata, "roleRef": {"kind": "ClusterRole", **metadata}}
        binding["subjects"] = [{"kind": "User", "name": self.operator.user}]
        self.api.post(f"{RBAC}/clusterrolebindings", binding).ok()
