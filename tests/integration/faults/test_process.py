"""Starting on a port that is taken, and stopping."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.exceptions import ConnectionClosedOK
from websockets.sync.client import connect

from cachesvc.localcluster.process import Process
from tests.integration.faults.cases import ask_without_reading
from tests.support.faults import list_page, streaming_list
from tests.support.sidecar import CACHESVC, isolated_env
from tests.support.waiting import wait_until

# Shutdown takes 5 s at most. The rest is for a loaded machine: what it must not wait for never ends.
GRACE = 10


@pytest.mark.parametrize("flag", ["--listen", "--metrics-listen"])
def test_a_port_that_is_taken_is_named_with_its_likely_cause(flag, cluster, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        flags = {"--listen": "127.0.0.1:0", "--kubeconfig": cluster.kubeconfig} | {flag: address}
        command = [*CACHESVC, "serve", *(f"{name}={value}" for name, value in flags.items())]
        result = subprocess.run(
            command, env=isolated_env(tmp_path), capture_output=True, text=True, timeout=60
        )
    assert result.returncode == 2
    assert f"{address} is already in use" in result.stderr
    assert "controller-runtime" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=lambda stop: stop.name)
def test_shutdown_ends_watches_cleanly_and_finishes_requests_in_flight(own_case, stop):
    case = own_case(allowWrites=True).start()
    sidecar, version = case.sidecar, case.cached().version
    query = f"?watch=1&resourceVersion={version}"
    watches = [case.watch(), case.enter_context(sidecar.watch(f"/cachesvc/live{case.path}{query}"))]
    idle = case.enter_context(contextlib.closing(sidecar.connect()))
    idle.request("GET", "/livez")
    idle.getresponse().read()
    slow = case.on(lambda seen: not seen.from_sidecar and not seen.is_watch, held=True)

    url = sidecar.url.replace("http", "ws") + case.path + query
    with ThreadPoolExecutor() as pool, connect(url, proxy=None) as websocket:
        write = pool.submit(sidecar.post, case.path, {"metadata": {"name": "a"}})
        for watch in watches:
            watch.wait_for(1)
        assert json.loads(websocket.recv(30))["type"] == "ADDED"
        read = pool.submit(sidecar.get, f"/cachesvc/live{case.path}")
        wait_until(lambda: len(case.seen(slow.when)) == 2)

        os.kill(sidecar.process.pid, stop)
        assert [watch.wait_for_end() for watch in watches] == ["clean", "clean"]
        slow.held = False
        assert write.result().status == 201
        assert read.result().names == ["a"]
        with pytest.raises(ConnectionClosedOK):
            websocket.recv(30)
    wait_until(lambda: not sidecar.process.running, GRACE)
    assert sidecar.stop() == 0
    assert all(watch.summary == [("ADDED", "a")] for watch in watches)


def test_shutdown_in_the_middle_of_a_sync_ends_waiting_watches_cleanly(own_case):
    case = own_case()
    case.on(lambda seen: seen.is_watch or list_page(seen), held=True)
    case.add()
    wait_until(lambda: case.seen(streaming_list))
    waiting = case.enter_context(case.sidecar.watch(f"{case.path}?watch=1"))
    assert case.sidecar.process.stop(GRACE) == 0
    assert (waiting.status, waiting.wait_for_end(), waiting.events) == (200, "clean", [])


def test_shutdown_does_not_wait_for_a_stuck_watcher_or_a_request_that_hangs(own_case):
    case = own_case()
    for number in range(6):
        case.create(f"large-{number}", data={"text": "x" * 1_000_000})
    reading = case.start().watch()
    hanging = case.on(lambda seen: not seen.from_sidecar, delay=600)
    for path in (f"{case.path}?watch=1", case.path):
        assert case.enter_context(ask_without_reading(case.sidecar, path)).recv(12) == b"HTTP/1.1 200"
    case.enter_context(ask_without_reading(case.sidecar, f"/cachesvc/live{case.path}"))
    wait_until(lambda: case.seen(hanging.when))
    assert case.sidecar.process.stop(GRACE) == 0
    assert reading.wait_for_end() == "clean"
    case.api.delete(case.path).ok()


def test_shutdown_while_credentials_are_still_loading_exits_0(cluster, tmp_path):
    started = tmp_path / "started"
    # The plugin lives only as long as the sidecar does.
    script = (
        f"import os,time; p=os.getppid(); open({str(started)!r},'w')\nwhile os.getppid()==p: time.sleep(.1)"
    )
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never"}
    user = {"exec": plugin | {"command": sys.executable, "args": ["-c", script]}}
    kubeconfig = cluster.write_kubeconfig(tmp_path / "kubeconfig", cluster.url, user)
    command = [*CACHESVC, "serve", "--listen=127.0.0.1:0", f"--kubeconfig={kubeconfig}", "--resource=v1/pods"]
    process = Process(command, tmp_path / "sidecar.log", isolated_env(tmp_path))
    try:
        wait_until(started.exists, timeout=60)
    finally:
        status = process.stop(GRACE)
    assert status == 0
