"""A sidecar that many tests use in turn, each adding the informers that it needs."""

import contextlib

from tests.support.hop import Hop, informer_watch
from tests.support.loading import stream_configmaps
from tests.support.sidecar import CACHED_ONLY, INFORMERS, LIVE, Sidecar

__all__ = [
    "CACHED_ONLY",
    "INFORMERS",
    "LIVE",
    "ManagedSidecar",
    "configmaps_in",
    "managed_sidecar",
    "turn_with",
]


class ManagedSidecar(Sidecar):
    def __init__(self, folder, hop, config, token=None):
        self.hop = hop
        super().__init__(folder, hop.kubeconfig(folder / "kubeconfig", token), config)

    def tap(self, containing):
        """A rule that can hold or lag the informers' watches that open from now on under such a path."""
        return self.hop.on(lambda seen: informer_watch(seen) and containing in seen.path)

    def reset(self):
        for informer in self.informers():
            self.remove(informer["id"])
        self.hop.rules.clear()
        self.hop.requests.clear()


@contextlib.contextmanager
def managed_sidecar(cluster, folder, behind_hop=True, **config):
    """For fixtures that outlive one test. WebSockets and protobuf watches cannot pass through a hop."""
    with contextlib.ExitStack() as stack:
        if behind_hop:
            sidecar = ManagedSidecar(folder, stack.enter_context(Hop(cluster)), config)
        else:
            sidecar = Sidecar(folder, cluster.kubeconfig, config)
        stack.enter_context(sidecar).wait_ready()
        if behind_hop and not config.get("resources"):
            stream_configmaps(sidecar, "default")
            sidecar.hop.requests.clear()
        yield sidecar
    assert "Traceback" not in sidecar.log, sidecar.log


@contextlib.contextmanager
def turn_with(sidecar):
    """Leaves the sidecar with no informers and the hop with no rules."""
    logged_before = len(sidecar.log)
    yield sidecar
    sidecar.reset()
    log = sidecar.log[logged_before:]
    print(log)
    assert "Traceback" not in log


def configmaps_in(namespace):
    return f"/api/v1/namespaces/{namespace}/configmaps"
