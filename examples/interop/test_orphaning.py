"""Whichever watch is late, and wherever the garbage collector runs, an orphaning delete keeps its pods."""

import pytest

from cachesvc.localcluster.cluster import LocalCluster
from tests.integration.deploying.orphaning import REPLICAS, Stage


@pytest.fixture(scope="module", params=["inside", "outside"])
def collector(request):
    return request.param


@pytest.fixture(scope="module")
def stage(collector, tmp_path_factory):
    folder = tmp_path_factory.mktemp("orphaning")
    with LocalCluster(folder) as cluster, Stage(cluster, folder) as stage:
        yield stage.start(collector_is_inside=collector == "inside")


@pytest.mark.parametrize("lag", [0.5, 4])
@pytest.mark.parametrize("late", ["replicasets", "deployments", "pods", "all others"])
def test_pods_survive(stage, late, lag):
    assert stage.orphan(late, lag) == {"replicasets": REPLICAS, "deployments": REPLICAS}


@pytest.mark.parametrize("owner", ["replicasets", "deployments"])
def test_cached_plain_reads_lose_the_pods_unless_the_collector_is_late_too(stage, collector, owner):
    """Inside the sidecar, the collector hears of the deletion no sooner than the other controllers."""
    with stage.with_cached_plain_reads():
        assert stage.orphan(owner, lag=4)[owner] == (REPLICAS if collector == "inside" else 0)
