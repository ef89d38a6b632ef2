import contextlib

import pytest

from tests.integration.faults.cases import Case
from tests.support.hop import Hop
from tests.support.sidecar import Sidecar


@pytest.fixture(scope="session")
def shared_rig(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    with (
        Hop(cluster) as hop,
        Sidecar(folder, hop.kubeconfig(folder / "hop.kubeconfig"), {"allowWrites": True}) as sidecar,
    ):
        yield sidecar.wait_ready(), hop


@pytest.fixture
def rig(shared_rig):
    """A sidecar behind a hop, with no informer, rule or request left from another test."""
    sidecar, hop = shared_rig
    logged = len(sidecar.log)
    yield shared_rig
    for informer in sidecar.informers():
        sidecar.delete(f"/cachesvc/v1/informers/{informer['id']}").ok()
    hop.rules.clear()
    hop.requests.clear()
    print(sidecar.log[logged:])
    assert "Traceback" not in sidecar.log[logged:]


@pytest.fixture
def new_case(rig, api, new_namespace):
    with contextlib.ExitStack() as stack:
        yield lambda resource="v1/configmaps": stack.enter_context(Case(*rig, api, new_namespace(), resource))


@pytest.fixture
def case(new_case):
    return new_case()


@pytest.fixture(params=["v1/configmaps", "v1/secrets"], ids=["streamed", "paged"])
def each_load(new_case, request):
    """A case for each way in which an informer loads."""
    return new_case(request.param)


@pytest.fixture
def own_case(start_behind_hop, hop, api, new_namespace):
    """A case with a sidecar of its own. Keywords are config keys."""
    with contextlib.ExitStack() as stack:
        yield lambda **config: stack.enter_context(
            Case(start_behind_hop(**config), hop, api, new_namespace())
        )
