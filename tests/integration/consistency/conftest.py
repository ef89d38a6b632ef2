import uuid

import pytest

from tests.support.cached import CachedCollection
from tests.support.managed import configmaps_in, managed_sidecar, turn_with
from tests.support.objects import crd, install_crd


@pytest.fixture(scope="session")
def writable_sidecar(cluster, tmp_path_factory):
    with managed_sidecar(cluster, tmp_path_factory.mktemp("consistency"), allowWrites=True) as sidecar:
        yield sidecar


@pytest.fixture
def sidecar(writable_sidecar):
    with turn_with(writable_sidecar):
        yield writable_sidecar


@pytest.fixture(scope="session")
def widget_group(api):
    group = f"g{uuid.uuid4().hex[:8]}.example.com"
    install_crd(api, crd(group, versions=("v1", "v2")))
    return group


@pytest.fixture
def cache(api, sidecar, namespace):
    """Creates `objects` in this test's namespace, then an informer that holds them."""

    def start(resource, path, objects, **entry):
        for each in objects:
            api.post(path, each).ok()
        stream = sidecar.tap(path)
        sidecar.add(resource, namespace, **entry)
        return CachedCollection(api, sidecar, path, stream, entry)

    return start


@pytest.fixture
def cache_configmaps(cache, namespace):
    return lambda *objects, **entry: cache("v1/configmaps", configmaps_in(namespace), objects, **entry)


@pytest.fixture
def cache_pods(cache, namespace):
    return lambda *objects, **entry: cache(
        "v1/pods", f"/api/v1/namespaces/{namespace}/pods", objects, **entry
    )


@pytest.fixture
def cache_widgets(cache, namespace, widget_group):
    path = f"/apis/{widget_group}/v1/namespaces/{namespace}/widgets"
    return lambda *objects, **entry: cache(f"{widget_group}/v1/widgets", path, objects, **entry)
