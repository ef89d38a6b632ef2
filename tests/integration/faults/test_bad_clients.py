"""Clients that stop reading, vanish, or hear of their writes late."""

import base64
import contextlib
import os
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.integration.faults.cases import Case, ask_without_reading
from tests.support.by_hand import WEBSOCKET
from tests.support.hop import informer_watch
from tests.support.managed import CACHED_ONLY
from tests.support.versions import version_of
from tests.support.waiting import wait_until


def noise(size):
    return base64.b64encode(os.urandom(size * 3 // 4)).decode()


def test_a_watcher_that_never_reads_is_dropped_alone_and_memory_stays_bounded(start_sidecar, api, namespace):
    sidecar = start_sidecar()
    with Case(sidecar, None, api, namespace) as case:
        case.create("large")
        case.add().wait_for_state("synced")
        reading, versions = case.watch(), []
        path = f"{case.path}?watch=1&resourceVersion={version_of(reading.listed)}"
        stuck = [case.enter_context(ask_without_reading(sidecar, path, how)) for how in ({}, WEBSOCKET)]
        wait_until(lambda: case.informer["watchers"] == 3)
        peak = before = sidecar.metric("process_resident_memory_bytes")

        received, quiet = [], {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}
        for _ in range(18):
            for _ in range(10):
                body = {"metadata": {"name": "large"}, "data": {"noise": noise(1_000_000)}}
                versions.append(api.put(f"{case.path}/large", body, quiet).ok().version)
            events = reading.wait_for(10, timeout=60)
            reading.events.clear()
            assert events[-1]["object"]["data"] == body["data"]
            received += [version_of(event["object"]) for event in events]
            peak = max(peak, sidecar.metric("process_resident_memory_bytes"))

        print(f"memory grew by {(peak - before) / 2**20:.0f} MiB")
        assert peak - before < 150 * 2**20
        assert received == versions
        assert not reading.ended
        assert (case.metric("dropped_watchers_total"), case.informer["watchers"]) == (2, 1)
        for client in stuck:
            with contextlib.suppress(ConnectionResetError):
                while client.recv(1 << 20):
                    pass
        case.delete("large")


def vanish(client, abruptly):
    if abruptly:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.close()


def test_a_thousand_clients_that_vanish_leave_nothing_behind(new_case):
    case, syncing = new_case(), new_case()
    sidecar, hop = case.sidecar, case.hop
    # More than a socket takes in, so that the sidecar is still sending when its client goes.
    for number in range(6):
        case.create(f"large-{number}", data={"text": "x" * 1_000_000})
    version = case.start().cached().version
    syncing.on(lambda seen: seen.from_sidecar, delay=600)
    syncing.add()
    case.on(lambda seen: seen.path.endswith("/unanswered") or "unanswered" in str(seen.query), delay=600)
    case.on(lambda seen: not seen.from_sidecar and not seen.is_watch, held=True)
    wait_until(lambda: syncing.seen(bool))

    def usage():
        return {name: sidecar.metric(name) for name in ("cachesvc_tasks", "process_open_fds")}

    before, live = usage(), f"/cachesvc/live{case.path}"
    resumed = f"{case.path}?watch=1&resourceVersion={version}"
    answered = [
        *[(case.path, {})] * 5,
        *[(f"{case.path}?watch=1", {})] * 3,
        *[(f"{case.path}?watch=1", WEBSOCKET)] * 2,
        *[(f"{resumed}&allowWatchBookmarks=true&timeoutSeconds=600", {})] * 40,
        *[(resumed, WEBSOCKET)] * 20,
        *[(f"{syncing.path}?watch=1", {})] * 20,
        *[(f"{live}?watch=1&resourceVersion={version}", {})] * 3,
    ]
    unanswered = [(f"{path}/unanswered", {}) for path in (live, case.path)]
    # A forwarded list is not answered until its version has come.
    unanswered += [(f"{live}?labelSelector=none", {})] * 3
    unanswered += [(case.path, {"Half": "a head"}, False)] * 2
    for batch in range(10):
        clients = [ask_without_reading(sidecar, *request) for request in answered + unanswered]
        for client in clients[: len(answered)]:
            assert client.recv(12) in (b"HTTP/1.1 200", b"HTTP/1.1 101")
        for client in clients:
            vanish(client, abruptly=batch % 2)

    def nothing_is_left():
        assert (case.informer["watchers"], syncing.informer["watchers"], case.metric("snapshots")) == (
            0,
            0,
            0,
        )
        assert [
            (seen.path, seen.query) for seen in case.seen(lambda s: s.open and not informer_watch(s))
        ] == []
        assert not case.seen(lambda seen: seen.open and not seen.from_sidecar)
        now = usage()
        assert all(now[name] <= before[name] for name in before), (before, now)
        return True

    wait_until(nothing_is_left, interval=0.1)
    assert len(hop.requests) > 60
    case.api.delete(case.path).ok()


def test_connections_that_are_reset_after_a_response_are_freed(start_sidecar):
    sidecar = start_sidecar("v1/namespaces")

    def memory_after(count):
        for _ in range(count):
            connection = sidecar.connect()
            connection.request("GET", "/api/v1/namespaces/default")
            assert connection.getresponse().read()
            vanish(connection.sock, abruptly=True)
        return sidecar.metric("process_resident_memory_bytes")

    warm = memory_after(100)
    # Were they kept, they would take 15 MiB.
    assert memory_after(2000) - warm < 5 * 2**20


@pytest.mark.parametrize("write", ["create", "patch"])
@pytest.mark.parametrize("recreated", [False, True], ids=["deleted", "recreated"])
def test_a_write_whose_response_comes_after_the_deletion_does_not_revive_the_object(case, write, recreated):
    if write == "patch":
        case.create("a")
    watch = case.start().watch()
    late = case.on(lambda seen: seen.method != "GET", held=True)
    body = {"metadata": {"name": "a", "labels": {"from": "the-late-write"}}}
    with ThreadPoolExecutor() as pool:
        if write == "create":
            response = pool.submit(case.sidecar.post, case.path, body)
        else:
            response = pool.submit(case.sidecar.patch, f"{case.path}/a", body)
        watch.wait_for(1)
        case.delete("a")
        if recreated:
            case.create("a")
        events = watch.wait_for(2 + recreated)
        assert not response.done()
        late.held = False
        assert response.result().ok().json["metadata"]["labels"] == body["metadata"]["labels"]

    got, direct = case.sidecar.get(f"{case.path}/a"), case.api.get(f"{case.path}/a")
    assert (got.status, got.json) == (direct.status, direct.json)
    assert (
        case.sidecar.get(case.path, CACHED_ONLY).ok().json["items"] == case.api.get(case.path).json["items"]
    )
    case.create("last")
    case.assert_converges(watch)
    assert watch.events[:-1] == events
