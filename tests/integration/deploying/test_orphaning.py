"""`make interop` has the other watches and lags, and the garbage collector inside the sidecar."""

import pytest

from cachesvc.localcluster.cluster import LocalCluster
from tests.integration.deploying.orphaning import REPLICAS, Stage


@pytest.mark.timeout(420)
def test_orphaning_delete_keeps_its_pods_on_the_suggested_config_and_not_with_cached_plain_reads(tmp_path):
    with LocalCluster(tmp_path) as cluster, Stage(cluster, tmp_path) as stage:
        stage.start(collector_is_inside=False)
        assert stage.orphan("replicasets", lag=0.5) == {"replicasets": REPLICAS, "deployments": REPLICAS}
        with stage.with_cached_plain_reads():
            assert stage.orphan("replicasets", held_until=stage.has_no_pods)["replicasets"] == 0
