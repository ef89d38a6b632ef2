import contextlib

import pytest

from tests.integration.faults.cases import Case
from tests.support.managed import managed_sidecar, turn_with


@pytest.fixture(scope="session")
def troubled_sidecar(cluster, tmp_path_factory):
    with managed_sidecar(cluster, tmp_path_factory.mktemp("faults"), allowWrites=True) as sidecar:
        yield sidecar


@pytest.fixture
def rig(troubled_sidecar):
    """The first two arguments of a Case."""
    with turn_with(troubled_sidecar) as sidecar:
        yield sidecar, sidecar.hop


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
