"""Orphaning deletes, with kube-controller-manager behind a sidecar whose watches can be made late.

Before a controller adopts an orphan, it GETs the owner to see that it is not being deleted. A stale answer
makes it adopt, and the garbage collector then destroys what should have survived.
"""

import contextlib
import itertools

import yaml

from cachesvc.cli.commands.kubeconfig import kubeconfig_for
from cachesvc.localcluster.process import Process
from tests.support.client import Client
from tests.support.hop import Hop, informer_watch
from tests.support.objects import configmap, pod
from tests.support.sidecar import CACHED_ONLY, Sidecar, isolated_env
from tests.support.waiting import wait_until

REPLICAS = 3
_FLAGS = ["--secure-port=0", "--leader-elect=false", "--kube-api-qps=200", "--kube-api-burst=400"]
_KINDS = {"replicasets": "ReplicaSet", "deployments": "Deployment"}
_CHILDREN = {"replicasets": "pods", "deployments": "replicasets"}
_numbers = itertools.count()


def path_of(plural, namespace):
    return f"{'/apis/apps/v1' if plural in _KINDS else '/api/v1'}/namespaces/{namespace}/{plural}"


class Stage(contextlib.ExitStack):
    """The cluster must be its own, since these controllers would act on other tests' objects."""

    def __init__(self, cluster, folder):
        super().__init__()
        self.api, self._cluster, self._folder = Client.admin_of(cluster), cluster, folder
        self._watches = {}

    def start(self, collector_is_inside):
        """Runs the controllers once for a suggestion, and then again on that."""
        self._hop = self.enter_context(Hop(self._cluster))
        for plural in ("pods", *_KINDS):
            self._watches[plural] = self._hop.on(
                lambda seen, plural=plural: informer_watch(seen) and seen.path.endswith(f"/{plural}")
            )
        self._watches["all others"] = self._hop.on(informer_watch)
        controllers = "deployment,replicaset"
        if collector_is_inside:
            controllers += ",garbagecollector"
        else:
            self.enter_context(self._manager("garbagecollector", self._cluster.kubeconfig))
        # Not through the hop, which passes watches on by the line: these are forwarded, as protobuf.
        with self._through_a_sidecar(controllers, self._cluster.kubeconfig, {"allowWrites": True}):
            assert self.orphan() == {"replicasets": REPLICAS, "deployments": REPLICAS}
            self.suggestion = self.sidecar.get("/cachesvc/v1/suggestion").ok().json["config"]
        upstream = self._hop.kubeconfig(self._folder / "through-hop")
        self.enter_context(self._through_a_sidecar(controllers, upstream, yaml.safe_load(self.suggestion)))
        return self

    @contextlib.contextmanager
    def with_cached_plain_reads(self):
        self._reload({"defaults": {"plainReads": "cached"}})
        yield
        self._reload({})

    def _reload(self, keys):
        reloads = self.sidecar.log.count("reloaded ")
        self.sidecar.write_config(yaml.safe_load(self.suggestion) | keys)
        self._wait(lambda: self.sidecar.log.count("reloaded ") > reloads)

    def orphan(self, late="pods", lag=0, held_until=None):
        """Deletes a ReplicaSet and a Deployment, and returns how many of each one's pods survive.

        With `held_until`, the watch is late until that is true of the ReplicaSet's namespace.
        """
        namespaces = {plural: self._create(plural) for plural in _KINDS}
        for namespace in namespaces.values():
            self._wait(lambda namespace=namespace: self._has_settled(namespace))
        self._await_the_collector()

        rule = self._watches[late]
        rule.lag, rule.held = lag, held_until is not None
        for plural, namespace in namespaces.items():
            self.api.delete(f"{path_of(plural, namespace)}/web", {"propagationPolicy": "Orphan"}).ok()
        if held_until:
            self._wait(lambda: held_until(namespaces["replicasets"]))
            rule.held = False
        for plural, namespace in namespaces.items():
            self._wait(lambda plural=plural, namespace=namespace: self._is_over(plural, namespace))
        rule.lag = 0
        return {plural: len(self._items("pods", namespace)) for plural, namespace in namespaces.items()}

    def has_no_pods(self, namespace):
        return not self._items("pods", namespace)

    def _is_over(self, owner, namespace):
        """The controllers have heard of the deletion, and no child waits to be collected."""
        children = self._items(_CHILDREN[owner], namespace)
        is_gone = not self._items(owner, namespace) and self._is_cached(namespace)
        return is_gone and not any("ownerReferences" in each["metadata"] for each in children)

    def _has_settled(self, namespace):
        counts = [each["status"]["replicas"] for each in self._items("replicasets", namespace)]
        return counts == [REPLICAS] and self._is_cached(namespace)

    def _is_cached(self, namespace):
        def versions(client, plural, headers=None):
            answer = client.get(path_of(plural, namespace), headers)
            return [each["metadata"]["resourceVersion"] for each in answer.ok().json["items"]]

        return not self.sidecar.informers() or all(
            versions(self.sidecar, plural, CACHED_ONLY) == versions(self.api, plural)
            for plural in ("pods", *_KINDS)
        )

    def _await_the_collector(self):
        """It starts last, once it has listed every resource."""
        uid = f"00000000-0000-0000-0000-{next(_numbers):012}"
        owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "absent", "uid": uid}
        configmaps = path_of("configmaps", "default")
        self.api.post(configmaps, configmap("garbage", ownerReferences=[owner])).ok()
        self._wait(lambda: self.api.get(f"{configmaps}/garbage").status == 404)

    def _create(self, plural):
        namespace, labels = f"orphans-{next(_numbers)}", {"app": "web"}
        self.api.post("/api/v1/namespaces", {"metadata": {"name": namespace}}).ok()
        template = {"metadata": {"labels": labels}, "spec": pod("web")["spec"]}
        spec = {"replicas": REPLICAS, "selector": {"matchLabels": labels}, "template": template}
        owner = {"apiVersion": "apps/v1", "kind": _KINDS[plural], "metadata": {"name": "web"}, "spec": spec}
        self.api.post(path_of(plural, namespace), owner).ok()
        return namespace

    def _items(self, plural, namespace):
        return self.api.get(path_of(plural, namespace)).ok().json["items"]

    def _wait(self, condition):
        wait_until(condition, timeout=120, interval=0.1)

    @contextlib.contextmanager
    def _through_a_sidecar(self, controllers, upstream, config):
        with Sidecar(self._folder / "sidecar", upstream, config) as self.sidecar:
            self.sidecar.wait_ready(120)
            kubeconfig = self._folder / "through-sidecar"
            kubeconfig.write_text(kubeconfig_for(self.sidecar.url))
            with self._manager(controllers, kubeconfig):
                yield

    @contextlib.contextmanager
    def _manager(self, controllers, kubeconfig):
        program = self._cluster.binaries / "kube-controller-manager"
        command = [program, f"--kubeconfig={kubeconfig}", f"--controllers={controllers}", *_FLAGS]
        manager = Process(command, self._folder / f"{controllers}.log", isolated_env(self._folder))
        try:
            yield
        finally:
            manager.stop()
