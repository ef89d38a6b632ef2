import pytest

from cachesvc.localcluster.binaries import find_binaries
from cachesvc.localcluster.cluster import LocalCluster
from cachesvc.localcluster.process import Process
from tests.node.guest import NODE, Guest
from tests.support.client import Client
from tests.support.waiting import wait_until

CONTROLLERS = "deployment,replicaset,job,serviceaccount,root-ca-cert-publisher,garbagecollector"


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """In place of the usual one: it mounts tokens, runs workloads, and has a node."""
    guest, folder = Guest(find_binaries()), tmp_path_factory.mktemp("node")
    with LocalCluster(folder, mounts_tokens=True) as cluster, guest.joining(cluster, folder) as qemu:
        shared = [f"--kubeconfig={cluster.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        flags = {
            "kube-controller-manager": [f"--controllers={CONTROLLERS}", f"--root-ca-file={cluster.ca_file}"],
            "kube-scheduler": [],
        }
        programs = [
            Process([cluster.binaries / name, *shared, *own], folder / f"{name}.log")
            for name, own in flags.items()
        ]
        try:
            api, node = Client.admin_of(cluster), f"/api/v1/nodes/{NODE}"
            wait_until(lambda: b"KubeletReady" in api.get(node).body or not qemu.running, 1800, interval=1)
            assert qemu.running, qemu.log_tail()
            # The controller that would remove these would also evict pods whenever the guest is slow.
            api.patch(node, {"spec": {"taints": None}}).ok()
            yield cluster
        finally:
            for each in programs:
                each.stop()
