import pytest

from tests.support.managed import configmaps_in, managed_sidecar, turn_with


@pytest.fixture(scope="session")
def empty_sidecar(cluster, tmp_path_factory):
    with managed_sidecar(cluster, tmp_path_factory.mktemp("informers")) as sidecar:
        yield sidecar


@pytest.fixture
def sidecar(empty_sidecar):
    with turn_with(empty_sidecar):
        yield empty_sidecar


@pytest.fixture
def maps(namespace):
    return configmaps_in(namespace)


@pytest.fixture
def upstream_watches(audit, namespace):
    """The informers' open watches that name this test's namespace, as the apiserver logged them."""
    return lambda: [e for e in audit.open_watches(namespace) if e["userAgent"].startswith("cachesvc/")]
