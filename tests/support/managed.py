"""A sidecar behind a hop that many tests use in turn, each adding the informers that it needs."""

import contextlib

from tests.support.hop import Hop, informer_watch
from tests.support.sidecar import Sidecar
from tests.support.waiting import wait_until

INFORMERS = "/cachesvc/v1/informers"
CACHED_ONLY = {"Cache-Control": "only-if-cached"}
LIVE = {"Cache-Control": "no-cache"}


class ManagedSidecar(Sidecar):
    def __init__(self, folder, hop, config, token=None):
        self.hop = hop
        super().__init__(folder, hop.kubeconfig(folder / "kubeconfig", token), config)

    def add(self, resource, *namespaces, **entry):
        """Adds an informer for each namespace, waits for their sync, and returns the first one's id."""
        entry |= {"resource": resource} | ({"namespaces": namespaces} if namespaces else {})
        response = self.post(f"{INFORMERS}?wait=60s", entry)
        assert response.status == 200, response.body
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

    def tap(self, containing):
        """A rule that can hold or lag the informers' watches that open from now on under such a path."""
        return self.hop.on(lambda seen: informer_watch(seen) and containing in seen.path)

    def reset(self):
        for informer in self.informers():
            self.remove(informer["id"])
        self.hop.rules.clear()
        self.hop.requests.clear()


@contextlib.contextmanager
def managed_sidecar(cluster, folder, **config):
    with Hop(cluster) as hop, ManagedSidecar(folder, hop, config) as sidecar:
        yield sidecar.wait_ready()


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
