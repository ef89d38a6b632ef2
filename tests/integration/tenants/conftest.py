"""One sidecar on per-namespace RBAC, behind a hop, which each test configures by a reload."""

import os
import signal

import pytest

from tests.support.hop import Hop, informer_watch
from tests.support.loading import stream_configmaps
from tests.support.sidecar import Sidecar
from tests.support.tenants import selectors_of
from tests.support.waiting import wait_until


@pytest.fixture(scope="package")
def running(cluster, operator, new_namespace, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tenants")
    with (
        Hop(cluster) as hop,
        Sidecar(folder, hop.kubeconfig(folder / "kubeconfig", operator.token), {}) as sidecar,
    ):
        operator.grant(namespace := new_namespace())
        stream_configmaps(sidecar.wait_ready(), namespace)
        yield sidecar, hop


class Stage:
    def __init__(self, sidecar, hop, tenancy):
        self.sidecar, self.hop, self._tenancy = sidecar, hop, tenancy

    def reload(self, **config):
        before = self.sidecar.log.count("reloaded ")
        self.sidecar.write_config({"allowWrites": True, **config})
        os.kill(self.sidecar.process.pid, signal.SIGHUP)
        wait_until(lambda: self.sidecar.log.count("reloaded ") > before)
        return self.sidecar

    def merge(self, *resources, **config):
        defaults = {"namespaceSelector": self._tenancy.selector, "allNamespaces": "merge"}
        return self.reload(defaults=defaults, resources=resources, **config)

    def tap(self, namespace, plural="configmaps"):
        """A rule that can hold the watches of this collection that open from now on."""
        return self.hop.on(lambda seen: informer_watch(seen) and seen.path.endswith(f"/{namespace}/{plural}"))


@pytest.fixture
def stage(running, tenancy):
    sidecar, hop = running
    logged_before = len(sidecar.log)
    yield (stage := Stage(sidecar, hop, tenancy))
    for rule in hop.rules:
        rule.held = False
    hop.rules.clear()
    try:
        stage.reload()
        wait_until(lambda: not selectors_of(sidecar) and not sidecar.informers())
    finally:
        print(log := sidecar.log[logged_before:])
    assert "Traceback" not in log
