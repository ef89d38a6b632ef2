"""Hundreds of clients are owed a large object in the same instant, and none reads it."""

import contextlib
import os
import re
import signal
import socket
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.by_hand import WEBSOCKET, head
from tests.support.objects import configmap
from tests.support.sidecar import Sidecar

CROWD, BUDGET_MIB = 200, 140


@pytest.fixture(scope="module")
def configmaps(api, new_namespace):
    path = f"/api/v1/namespaces/{new_namespace()}/configmaps"
    api.post(path, configmap("first", data={"text": "x" * 100_000})).ok()
    api.post(path, configmap("large", data={"text": "x" * 900_000})).ok()
    return path


def with_small_buffer(client):
    """The kernel would otherwise take the whole object."""
    url, plain = urlsplit(client.url), socket.socket()
    plain.settimeout(60)
    plain.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
    plain.connect((url.hostname, url.port))
    return client.tls.wrap_socket(plain, server_hostname=url.hostname)


@pytest.mark.parametrize("verb", ["get", "watch", "watch with state", "websocket"])
def test_peak_stays_within_the_budget(api, cluster, configmaps, tmp_path, verb):
    entry = {"resource": "v1/configmaps", "namespaces": [configmaps.split("/")[4]]}
    config = {"resources": [entry], "maxMemory": f"{BUDGET_MIB}Mi"}
    args = ["--tls-listen", "127.0.0.1:0", "--client-dir", tmp_path / "client", "--tls-dir", tmp_path / "tls"]
    with Sidecar(tmp_path, cluster.kubeconfig, config, args) as sidecar, contextlib.ExitStack() as stack:
        secure = sidecar.wait_ready().in_cluster_client(tmp_path / "client")
        version = sidecar.get(configmaps).ok().version if verb == "watch" else ""
        target = configmaps + ("/large" if verb == "get" else f"?watch=1&resourceVersion={version}")
        crowd = [stack.enter_context(with_small_buffer(secure)) for _ in range(CROWD)]
        headers = {"Authorization": f"Bearer {cluster.token}"} | (WEBSOCKET if verb == "websocket" else {})
        # Otherwise, on a busy machine, the last could come once memory is full, and would rightly get 429.
        os.kill(sidecar.process.pid, signal.SIGSTOP)
        try:
            for each in crowd:
                each.sendall(head("GET", target, headers))
        finally:
            os.kill(sidecar.process.pid, signal.SIGCONT)
        if verb != "get":
            assert all(each.recv(9999).startswith((b"HTTP/1.1 200", b"HTTP/1.1 101")) for each in crowd)
        if verb == "watch":
            api.patch(f"{configmaps}/large", {"metadata": {"labels": {"changed": "yes"}}}).ok()
        for each in crowd:
            # Until it has been written to, or cut off.
            with contextlib.suppress(ConnectionError):
                each.recv(1)
        status = Path(f"/proc/{sidecar.process.pid}/status").read_text()
        assert int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) >> 10 < BUDGET_MIB
        assert sidecar.get(f"{configmaps}/large").ok().outcome == "hit"
