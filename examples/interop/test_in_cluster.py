"""Five libraries and Prometheus, each on its in-cluster configuration, side by side in one pod.

They share one scenario because it is mostly waiting. For a watch to move to the cache, and for a library to
read its token again, takes about a minute each.
"""

import contextlib

import pytest

from examples.interop.in_cluster_clients import LIBRARIES, Library, Prometheus
from examples.interop.in_cluster_pod import InClusterPod, can_mount
from tests.support.audit import Audit
from tests.support.identities import bearer
from tests.support.waiting import wait_until

# A minute until the token is read again, and up to another of client-go's backoff.
TIMEOUT = 180


@pytest.fixture
def pod(tmp_path, cluster, namespace):
    if not can_mount(tmp_path):
        pytest.skip("this needs a mount namespace: `unshare --map-root-user --mount` fails here")
    with contextlib.closing(InClusterPod(tmp_path, cluster, namespace)) as pod:
        yield pod
    assert not any("Traceback" in sidecar.log for sidecar in pod.sidecars)


@pytest.fixture
def clients(pod, api):
    libraries = [name for name, example in LIBRARIES.items() if not example.missing_tools()]
    for name in libraries:
        LIBRARIES[name].build()
    pod.start_sidecar()
    started = [Library(name, api, pod) for name in libraries]
    return [*started, Prometheus(api, pod)] if Prometheus.is_installed() else started


def wait_for_all(clients, condition, what):
    def none_is_behind():
        if ended := [client.name for client in clients if not client.process.running]:
            pytest.fail(f"{ended} exited")
        behind = [client.name for client in clients if not condition(client)]
        assert not behind, f"{behind} did not {what}"
        return True

    wait_until(none_is_behind, TIMEOUT, 0.5)


def write(clients, message):
    for client in clients:
        client.write(message)


def wait_seen(clients, message):
    wait_for_all(clients, lambda client: client.has_seen(message), f"see {message!r}")


def reads(pod, *results):
    return sum(pod.sidecar.metric("cachesvc_reads_total", result=result) for result in results)


def assert_served_from_the_cache(clients, pod, cluster, message):
    def watches_the_cache(client):
        watchers = pod.sidecar.get("/cachesvc/v1/watchers").ok().json["items"]
        return {watcher["cached"] for watcher in watchers if client.opened(watcher)} == {True}

    wait_for_all(clients, watches_the_cache, "watch the cache")
    audit = Audit(cluster)
    hits, forwarded = reads(pod, "hit"), reads(pod, "miss", "bypass")

    write(clients, message)
    wait_seen(clients, message)

    assert reads(pod, "hit") >= hits + sum(isinstance(client, Library) for client in clients)
    assert reads(pod, "miss", "bypass") == forwarded
    # The informers may list, to measure their lag.
    reached = [each for each in audit.requests() if each["user"].get("username") == pod.user]
    assert [each["requestURI"] for each in reached if each["verb"] in ("get", "watch")] == []
    assert all(map(watches_the_cache, clients))


def test_get_hits_through_a_rotation_of_the_token_and_a_restart_of_the_sidecar(clients, pod, cluster):
    write(clients, "started")
    wait_seen(clients, "started")
    assert_served_from_the_cache(clients, pod, cluster, "first-token")

    revoked = pod.rotate_token()
    assert_served_from_the_cache(clients, pod, cluster, "rotated")

    pod.kill_sidecar()
    write(clients, "outage")
    pod.start_sidecar()
    wait_seen(clients, "outage")
    # A forwarded watch moves to the cache at its next event.
    write(clients, "back")
    wait_seen(clients, "back")
    assert_served_from_the_cache(clients, pod, cluster, "restarted")

    # So far the old token has counted as the sidecar's own. From here on, only the new one gets an answer.
    pod.kill_sidecar()
    pod.forget_former_tokens()
    write(clients, "new-token")
    pod.start_sidecar()
    assert pod.sidecar.get(f"/api/v1/namespaces/{pod.namespace}/configmaps", bearer(revoked)).status == 401
    wait_seen(clients, "new-token")

    if left_out := {*LIBRARIES, Prometheus.name} - {client.name for client in clients}:
        pytest.skip(f"the others passed, but a program is missing for {', '.join(sorted(left_out))}")
