"""A module's tests share one sidecar, behind a hop that shows what went upstream."""

import re

import pytest

from tests.support.client import Client
from tests.support.managed import managed_sidecar
from tests.support.objects import configmap


@pytest.fixture(scope="module")
def namespace(new_namespace):
    return new_namespace()


@pytest.fixture(scope="module")
def configmaps(api, namespace):
    path = f"/api/v1/namespaces/{namespace}/configmaps"
    api.post(path, configmap("sample")).ok()
    return path


@pytest.fixture(scope="module")
def entry(namespace, configmaps):
    return {"resource": "v1/configmaps", "namespaces": [namespace]}


@pytest.fixture(scope="module")
def shared(cluster, entry, tmp_path_factory):
    config = {"resources": [entry], "allowWrites": True, "metricsListen": "127.0.0.1:0"}
    with managed_sidecar(cluster, tmp_path_factory.mktemp("security"), **config) as sidecar:
        yield sidecar


@pytest.fixture(scope="module")
def upstream(shared):
    return shared.hop


@pytest.fixture
def sidecar(shared, upstream, configmaps):
    """Whatever a test sends, the sidecar must go on serving, and log no error."""
    start = len(shared.log)
    yield shared
    upstream.rules.clear()
    assert shared.get(f"{configmaps}/sample?resourceVersion=0").ok().outcome == "hit"
    assert not re.search("Traceback|ERROR", shared.log[start:]), shared.log[start:][-3000:]


@pytest.fixture
def metrics_listener(sidecar):
    return Client(re.search(r"metrics and probes on (\S+)", sidecar.log)[1])


@pytest.fixture
def forwarded(upstream):
    """The clients' requests that have gone upstream during this test."""
    start = len(upstream.requests)
    return lambda: [seen for seen in upstream.requests[start:] if not seen.from_sidecar]
