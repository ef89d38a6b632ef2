"""What a soak runs on: a cluster, the hop, the sidecar, and their clients."""

import time
from collections import Counter

from cachesvc.localcluster.cluster import LocalCluster
from tests.soak.expiry import EVENT_TTL, Witness
from tests.soak.faults import Faults
from tests.soak.kinds import Collection
from tests.soak.relists import Relists
from tests.soak.schemas import Schema
from tests.soak.scopes import Scope, Scopes, scopes_of
from tests.soak.taps import Taps
from tests.soak.writes import Writer
from tests.support.client import Client
from tests.support.hop import Hop
from tests.support.objects import install_crd
from tests.support.sidecar import Sidecar
from tests.support.waiting import wait_until

IDLE_TIMEOUT = 3
# Longer than two of the sidecar's longest retry delays.
TIMEOUT = 90
_NAMESPACE, _GROUP = "soak", "soak.example.com"


def soak_cluster(folder):
    """On etcd 3.4, ConfigMaps and Events load by streaming list here, and Widgets by pages."""
    return LocalCluster(folder / "cluster", ["--watch-cache-sizes=configmaps#0", f"--event-ttl={EVENT_TTL}"])


class Stage:
    def __init__(self, cluster, folder, stack):
        self.cluster, self.api = cluster, Client.admin_of(cluster)
        self.counts = Counter()
        self.watchers = {}
        self._steps = stack.enter_context((folder / "steps.log").open("w", buffering=1))

        self.api.post("/api/v1/namespaces", {"metadata": {"name": _NAMESPACE}}).ok()
        install_crd(self.api, Schema().crd(_GROUP))
        self.widgets = Collection(f"{_GROUP}/v1", "Widget", _NAMESPACE, may_repeat=("MODIFIED",))
        self.events = Collection("v1", "Event", _NAMESPACE, may_repeat=("DELETED",))
        # Events take no random writes: one could expire between a write and the read that checks it.
        self.written = [Collection("v1", "ConfigMap", _NAMESPACE), self.widgets]
        self.collections = [*self.written, self.events]
        self.witness = Witness(self.api, self.events)
        stack.callback(self.witness.close)

        self.hop = stack.enter_context(Hop(cluster))
        every_scope = [scope for each in self.collections for scope in scopes_of(each)]
        self.faults = Faults(self.hop)
        self.taps = Taps(self.hop, every_scope, self.counts)
        self.relists = Relists(self.hop, every_scope, self.counts)

        config = {"resources": [], "allowWrites": True, "watchIdleTimeout": f"{IDLE_TIMEOUT}s"}
        kubeconfig = self.hop.kubeconfig(folder / "hop.kubeconfig")
        self.sidecar = stack.enter_context(Sidecar(folder, kubeconfig, config)).wait_ready()
        stack.callback(lambda: [watcher.stop() for watcher in self.watchers.values()])
        self.writer = Writer(self.api, self.sidecar, self.counts, self.note)
        self.scopes = Scopes(self)
        for collection in self.collections:
            self.scopes.add(Scope(collection))
        wait_until(self.assert_synced, TIMEOUT)

    def assert_synced(self):
        # A forwarded request that succeeds cuts the informer's wait short.
        self.sidecar.get("/version")
        unsynced = [each for each in self.sidecar.informers() if each["state"] != "synced"]
        assert not unsynced, f"not synced: {unsynced}"
        return True

    def restart_apiserver(self):
        self.note("the apiserver restarts")
        self.cluster.stop_apiserver()
        self.cluster.start_apiserver()
        for collection in self.collections:
            wait_until(lambda path=collection.path: self.api.get(path).ok())
        self.counts["apiserver restarts"] += 1

    def note(self, step):
        now = time.time()
        self._steps.write(
            f"{time.strftime('%H:%M:%S', time.localtime(now))}.{int(now % 1 * 1000):03} {step}\n"
        )
