import contextlib
import functools
import itertools
import os
import uuid

import pytest
from hypothesis import HealthCheck, settings

from cachesvc.localcluster.cluster import LocalCluster
from tests.support.audit import Audit, audit_flags
from tests.support.client import Client
from tests.support.hop import Hop
from tests.support.sidecar import Sidecar
from tests.support.tenants import Operator, Tenancy
from tests.support.versions import FIRST_VERSION, start_versions_at

# `make test-node` names it.
collect_ignore = ["node"]

_SETTINGS = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("seeded", derandomize=True, max_examples=150, **_SETTINGS)
settings.register_profile("fuzz", derandomize=False, max_examples=10_000, **_SETTINGS)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


@pytest.fixture(scope="session", autouse=True)
def no_real_cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", "/nonexistent/kubeconfig")
        patch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
        yield


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Its versions have 19 digits. On etcd 3.4, ConfigMaps load by streaming list and all else in pages."""
    folder = tmp_path_factory.mktemp("cluster")
    cluster = LocalCluster(folder, ["--watch-cache-sizes=configmaps#0", *audit_flags(folder)])
    start_versions_at(cluster, FIRST_VERSION)
    with cluster:
        yield cluster


@pytest.fixture(scope="session")
def api(cluster):
    return Client.admin_of(cluster)


@pytest.fixture
def audit(cluster):
    return Audit(cluster)


@pytest.fixture(scope="session")
def new_namespace(api):
    def create(name=None):
        name = name or f"test-{uuid.uuid4().hex[:8]}"
        api.post("/api/v1/namespaces", {"metadata": {"name": name}}).ok()
        return name

    return create


@pytest.fixture
def namespace(new_namespace):
    return new_namespace()


@pytest.fixture
def group():
    """An API group for this test's own CRDs."""
    return f"g{uuid.uuid4().hex[:8]}.example.com"


@pytest.fixture(scope="session")
def operator(api):
    return Operator(api)


@pytest.fixture
def tenancy(api, operator):
    return Tenancy(api, operator)


@pytest.fixture
def hop(cluster):
    with Hop(cluster) as hop:
        yield hop


@pytest.fixture
def start_behind_hop(hop, start_sidecar, tmp_path):
    return functools.partial(start_sidecar, kubeconfig=hop.kubeconfig(tmp_path / "hop.kubeconfig"))


@pytest.fixture
def start_sidecar(cluster, tmp_path):
    """Starts sidecars for this test. Keywords other than the named ones are config keys."""
    numbers = itertools.count()
    started = []
    with contextlib.ExitStack() as stack:

        def start(*resources, kubeconfig=cluster.kubeconfig, args=(), env=None, wait=True, **config):
            folder = tmp_path / f"sidecar-{next(numbers)}"
            config["resources"] = list(resources)
            sidecar = stack.enter_context(Sidecar(folder, kubeconfig, config, args, env))
            started.append(sidecar)
            return sidecar.wait_ready() if wait else sidecar

        yield start
    for sidecar in started:
        print(sidecar.log)
        assert "Traceback" not in sidecar.log
