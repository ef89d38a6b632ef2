"""One sidecar behind a hop, to which each test adds a queue by a reload."""

import os
import signal
import uuid

import pytest

from tests.support.hop import Hop, informer_watch
from tests.support.objects import crd, install_crd
from tests.support.sidecar import Sidecar
from tests.support.workers import QueueClient


@pytest.fixture(scope="package")
def kinds(api):
    """The group of Widgets, and of Regions, which are cluster-scoped."""
    group = f"q{uuid.uuid4().hex[:8]}.example.com"
    install_crd(api, crd(group))
    install_crd(api, crd(group, "Region", "Cluster"))
    return group


@pytest.fixture(scope="package")
def shared(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("queues")
    with Hop(cluster) as hop, Sidecar(folder, hop.kubeconfig(folder / "kubeconfig"), {}) as sidecar:
        yield Stage(sidecar.wait_ready(), hop)


class Stage:
    def __init__(self, sidecar, hop):
        self.sidecar = sidecar
        self.hop = hop

    def configure(self, *queues, **config):
        self.sidecar.write_config({"allowWrites": True, "queues": queues, **config})
        os.kill(self.sidecar.process.pid, signal.SIGHUP)

    def queue(self, source, config=None, state="active", **keys):
        spec = {"name": f"q-{uuid.uuid4().hex[:8]}", "for": source, **keys}
        self.configure(spec, **(config or {}))
        client = QueueClient(self.sidecar, spec["name"]).wait_for(state=state)
        client.spec = spec
        return client

    def tap(self, path):
        """A rule that can hold the watches of this collection that open from now on."""
        return self.hop.on(lambda seen: informer_watch(seen) and seen.path == path)


@pytest.fixture
def stage(shared):
    logged_before = len(shared.sidecar.log)
    yield shared
    for rule in shared.hop.rules:
        rule.held = False
    shared.hop.rules.clear()
    shared.hop.requests[:] = [seen for seen in shared.hop.requests if seen.open]
    log = shared.sidecar.log[logged_before:]
    print(log)
    assert "Traceback" not in log


@pytest.fixture
def maps(namespace):
    return f"/api/v1/namespaces/{namespace}/configmaps"


@pytest.fixture
def widgets(kinds, namespace):
    return f"/apis/{kinds}/v1/namespaces/{namespace}/widgets"


@pytest.fixture
def here(namespace, kinds):
    """Makes a source in the test's namespace."""

    def source(plural, **keys):
        version = f"{kinds}/v1" if plural == "widgets" else "v1"
        return {"resource": f"{version}/{plural}", "namespaces": [namespace], **keys}

    return source
