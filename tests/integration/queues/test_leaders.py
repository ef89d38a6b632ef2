"""Sidecars that share Leases with each other, and with client-go's elector."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

from cachesvc.localcluster.process import Process
from tests.support.objects import configmap, custom
from tests.support.sidecar import isolated_env
from tests.support.waiting import wait_until
from tests.support.workers import QueueClient, owned_by

GO_LEASE_SECONDS = 6


def leases_in(namespace):
    return f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"


def test_sigterm_hands_over_and_the_new_leader_sees_what_the_old_one_wrote(
    api, stage, start_sidecar, here, kinds, namespace, widgets, maps
):
    api.post(widgets, custom(kinds, "a")).ok()
    parents, children = stage.tap(widgets), stage.tap(maps)
    new = stage.queue(here("widgets"), state="standby", owns=[here("configmaps")], lease=f"{namespace}/lock")
    old = QueueClient(start_sidecar(queues=[new.spec], allowWrites=True), new.name)
    claim = old.next()
    new.assert_empty()
    new.wait_for(state="standby", leader=old.status["leader"])
    assert new.trigger(namespace, "a").status == 503
    assert [each.sidecar.metric("cachesvc_queue_leader") for each in (old, new)] == [1, 0]

    parents.held = children.held = True
    old.sidecar.post(maps, configmap("child", ownerReferences=owned_by(claim["object"]))).ok()
    written = old.patch(claim, f"{widgets}/a/status", {"status": {"children": 1}}).ok().json
    began = time.monotonic()
    assert old.sidecar.stop() == 0
    new.wait_for(state="active")
    assert time.monotonic() - began < 5
    assert new.sidecar.get(maps).names == ["child"]
    new.assert_empty()
    parents.held = False
    claim = new.next()
    assert claim["object"] == written

    api.patch(f"{leases_in(namespace)}/lock", {"spec": {"holderIdentity": "usurper"}}).ok()
    new.wait_for(state="standby", leader="usurper", claimed=0)
    assert [new.patch(claim, f"{widgets}/a", {"spec": {"late": True}}).status, new.done(claim).status] == [
        410
    ] * 2


def test_sigterm_keeps_the_lease_until_a_write_with_no_claim_is_over(
    api, hop, start_behind_hop, here, namespace, maps
):
    def record():
        return api.get(f"{leases_in(namespace)}/lock").ok().json

    api.post(maps, configmap("a")).ok()
    spec = {"name": "q", "for": here("configmaps"), "lease": f"{namespace}/lock"}
    sidecar = start_behind_hop(queues=[spec], allowWrites=True)
    QueueClient(sidecar, "q").next()
    slow = hop.on(lambda seen: (seen.method, seen.path) == ("POST", maps), delay=0.7)
    with ThreadPoolExecutor() as pool:
        write = pool.submit(sidecar.post, maps, configmap("child"))
        wait_until(lambda: any(map(slow.when, hop.requests)))
        assert sidecar.stop() == 0
    assert not record()["spec"]["holderIdentity"]
    assert int(record()["metadata"]["resourceVersion"]) > int(write.result().ok().version)


def test_lease_passes_on_from_the_dead_and_is_contended_with_client_go(
    cluster, api, stage, start_sidecar, here, namespace, maps, tmp_path
):
    """Three stories at once, because each must wait a Lease out."""
    api.post(maps, configmap("a")).ok()
    specs = {
        name: {"name": name, "for": here("configmaps"), "lease": f"{namespace}/{name}"}
        for name in ("killed", "idle", "go")
    }
    stage.configure(specs["killed"], specs["idle"])
    doomed = start_sidecar(queues=[specs["killed"]], wait=False)
    other = start_sidecar(queues=[specs["idle"], specs["go"]])
    QueueClient(doomed, "killed").next()
    os.kill(doomed.process.pid, signal.SIGKILL)
    QueueClient(other, "idle").finish()

    def seconds_until_takeover(name):
        began = time.monotonic()
        QueueClient(stage.sidecar, name).next("35s")
        return time.monotonic() - began

    with ThreadPoolExecutor() as pool:
        takeovers = pool.map(seconds_until_takeover, ("killed", "idle"))
        contend_with_client_go(cluster, api, namespace, QueueClient(other, "go"), specs, tmp_path)
        assert [10 < seconds < 35 for seconds in takeovers] == [True, True]
    assert QueueClient(other, "idle").status["state"] == "standby"


def contend_with_client_go(cluster, api, namespace, queue, specs, tmp_path):
    def record():
        return api.get(f"{leases_in(namespace)}/go").ok().json["spec"]

    def assert_renewed_by(holder, times):
        renewals = set()
        while len(renewals) <= times:
            spec = wait_until(lambda: (it := record())["renewTime"] not in renewals and it, interval=0.1)
            assert spec["holderIdentity"] == holder
            renewals.add(spec["renewTime"])

    queue.next()
    flags = {"resource-namespace": namespace, "resource-name": "go", "retry-period": "1s"}
    flags |= {"lease-duration": f"{GO_LEASE_SECONDS}s", "renew-deadline": f"{GO_LEASE_SECONDS - 1}s"}
    command = [cluster.binaries / "kube-controller-manager", f"--kubeconfig={cluster.kubeconfig}"]
    command += [
        "--secure-port=0",
        "--controllers=-ttl",
        *(f"--leader-elect-{k}={v}" for k, v in flags.items()),
    ]
    manager = Process(command, tmp_path / "manager.log", isolated_env(tmp_path))
    try:
        wait_until(lambda: "attempting to acquire" in manager.log.read_text().lower())
        assert_renewed_by(ours := queue.status["leader"], times=2)
        queue.sidecar.write_config({"queues": [specs["idle"]]})
        theirs = wait_until(lambda: (holder := record()["holderIdentity"]) != ours and holder)
        queue.sidecar.write_config({"queues": [specs["idle"], specs["go"]]})
        queue.wait_for(state="standby")
        queue.assert_empty()
        assert_renewed_by(theirs, times=GO_LEASE_SECONDS + 2)
        assert (queue.status["state"], manager.running) == ("standby", True), manager.log_tail()
    finally:
        manager.stop()
    assert queue.next()["name"] == "a"
    assert (record()["holderIdentity"], record()["leaseTransitions"]) == (ours, 2)
