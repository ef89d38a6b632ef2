import pytest

from tests.support.parity import shared_sidecar


@pytest.fixture(scope="module")
def sidecar(cluster, tmp_path_factory):
    """One for a whole module, whose tests add the informers that they need."""
    with shared_sidecar(cluster, tmp_path_factory) as sidecar:
        yield sidecar
