import uuid

import pytest

from tests.support.objects import configmap


@pytest.fixture
def configmaps(namespace):
    return f"/api/v1/namespaces/{namespace}/configmaps"


@pytest.fixture
def start(start_sidecar, namespace):
    """Caches this test's ConfigMaps. Writes are allowed, so that a test can ask who it is."""
    entry = {"resource": "v1/configmaps", "namespaces": [namespace]}
    return lambda kubeconfig, **options: start_sidecar(
        entry, kubeconfig=kubeconfig, allowWrites=True, **options
    )


@pytest.fixture
def assert_follows(api, configmaps):
    """Checks that the sidecar's informer is receiving events."""

    def check(sidecar):
        name = f"probe-{uuid.uuid4().hex[:8]}"
        sidecar.catch_up(configmaps, api.post(configmaps, configmap(name)).ok().version)
        assert sidecar.get(f"{configmaps}/{name}").ok().outcome == "hit"

    return check
