import pytest

from tests.support.managed import managed_sidecar


@pytest.fixture(scope="module")
def sidecar(cluster, tmp_path_factory):
    """One for a whole module, whose tests add the informers that they need."""
    with managed_sidecar(cluster, tmp_path_factory.mktemp("sidecar"), behind_hop=False) as sidecar:
        yield sidecar
