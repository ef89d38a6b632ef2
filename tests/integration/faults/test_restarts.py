"""A real apiserver restarts, and a real etcd goes back to a snapshot."""

import contextlib
import shutil
import subprocess
import uuid

import pytest

from cachesvc.localcluster.cluster import LocalCluster
from tests.integration.faults.cases import Case
from tests.support.client import Client
from tests.support.faults import refusal
from tests.support.hop import Hop
from tests.support.sidecar import Sidecar
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def own_cluster(tmp_path_factory):
    """After a restart, it resumes old watches of ConfigMaps from etcd, and tells those of Secrets 410."""
    with LocalCluster(tmp_path_factory.mktemp("restarts"), ["--watch-cache-sizes=configmaps#0"]) as cluster:
        yield cluster


@pytest.fixture
def new_case(own_cluster, tmp_path):
    api = Client.admin_of(own_cluster)
    with contextlib.ExitStack() as stack:
        hop = stack.enter_context(Hop(own_cluster))
        sidecar = stack.enter_context(Sidecar(tmp_path, hop.kubeconfig(tmp_path / "kubeconfig"), {}))

        def new(resource):
            namespace = f"test-{uuid.uuid4().hex[:8]}"
            api.post("/api/v1/namespaces", {"metadata": {"name": namespace}}).ok()
            return stack.enter_context(Case(sidecar, hop, api, namespace, resource))

        yield new
    print(sidecar.log)
    assert "Traceback" not in sidecar.log


def run(cluster, program, *args):
    env = {"ETCDCTL_API": "3", "ETCDCTL_ENDPOINTS": cluster.etcd_url}
    subprocess.run([cluster.binaries / program, *args], check=True, capture_output=True, env=env)


def restore(cluster, snapshot):
    cluster.stop_apiserver()
    cluster.stop_etcd()
    shutil.rmtree(cluster.folder / "etcd")
    # Restoring moved to etcdutl in etcd 3.5.
    program = "etcdutl" if (cluster.binaries / "etcdutl").exists() else "etcdctl"
    run(cluster, program, "snapshot", "restore", snapshot, f"--data-dir={cluster.folder / 'etcd'}")
    cluster.start_etcd()
    cluster.start_apiserver()


def keep_away(case):
    """The hop turns the informer away until the returned function is called."""
    rule = case.on(lambda seen: seen.from_sidecar, answer=refusal(503, retry_after=1))

    def let_in():
        rule.times = 0

    return let_in


def wait_for_recovery(*cases):
    def recovered():
        # A forwarded request that succeeds cuts an informer's wait short.
        cases[0].sidecar.get("/version")
        return all(case.informer["state"] == "synced" for case in cases)

    wait_until(recovered, timeout=90, interval=0.1)


def test_one_watch_lives_through_a_restart_and_every_other_trouble(own_cluster, new_case):
    resumed, relisted = cases = new_case("v1/configmaps"), new_case("v1/secrets")
    for case in cases:
        case.create("kept", "deleted", "recreated")
    watches = [case.start().watch() for case in cases]

    for case in cases:
        case.silence()
        case.delete("deleted")
        case.delete("recreated")
        case.create("recreated")
    own_cluster.stop_apiserver()
    resumed.hop.cut()
    assert resumed.cached().names == ["deleted", "kept", "recreated"]
    own_cluster.start_apiserver()
    wait_for_recovery(*cases)
    resumed.assert_missed_nothing(watches[0])
    relisted.assert_converges(watches[1])
    assert relisted.metric("relists_total") == 1

    # Only a watch that lasts a second resets the backoff, which the restart has made long.
    wait_until(lambda: all(case.informer["ageSeconds"] > 1 for case in cases))
    for code, case in ((403, resumed), (404, relisted)):
        case.on(lambda seen: seen.from_sidecar, times=1, answer=refusal(code))
        case.silence()
        case.churn("refused")
        case.end()
    for case, watch in zip(cases, watches, strict=True):
        case.assert_converges(watch)
        case.wait_for_upstream_watch()
        with case.gap():
            case.churn("expired")
    for case, watch in zip(cases, watches, strict=True):
        case.assert_converges(watch)
        assert ("DELETED", "kept") not in watch.summary


def test_an_etcd_restore_ends_watches_with_410_and_reloads(own_cluster, new_case, tmp_path, subtests):
    below = {"streamed": new_case("v1/configmaps"), "paged": new_case("v1/secrets")}
    passed = {"streamed": new_case("v1/configmaps"), "paged": new_case("v1/secrets")}
    cases = [*below.values(), *passed.values()]
    for case in cases:
        case.create("reverted", "revived")
    run(own_cluster, "etcdctl", "snapshot", "save", tmp_path / "snapshot")
    for case in cases:
        case.create("lost")
        case.delete("revived")
        for _ in range(10):
            case.modify("reverted")
    watches = {case: case.start().watch() for case in cases}
    reached = max(int(case.informer["resourceVersion"]) for case in cases)
    gates = [keep_away(case) for case in passed.values()]

    restore(own_cluster, tmp_path / "snapshot")

    def check(case, names):
        watch = watches[case]
        assert watch.wait_for_end(20) == "clean"
        assert [(event["type"], event["object"]["code"]) for event in watch.events] == [("ERROR", 410)]
        case.assert_converges()
        assert case.cached().names == names
        again = case.watch()
        case.create("after")
        case.assert_converges(again)

    for name, case in below.items():
        with subtests.test(f"the cluster is still below the informer's version, {name}"):
            wait_until(lambda c=case: c.sidecar.get("/version") and watches[c].ended, 90, interval=0.1)
            check(case, ["reverted", "revived"])
            late = case.watch_from(reached)
            assert late.wait_for_end() == "clean"
            assert [event["object"]["code"] for event in late.events] == [410]

    for case in passed.values():
        case.create("new")
    while below["streamed"].modify("after") <= reached:
        pass
    for let_in in gates:
        let_in()
    wait_for_recovery(*passed.values())
    for name, case in passed.items():
        with subtests.test(f"the cluster has been written past the informer's version, {name}"):
            check(case, ["new", "reverted", "revived"])
