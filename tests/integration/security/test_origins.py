"""Who can reach the sidecar: its listeners, and the guards against web pages."""

import http.client
import socket
import stat
import subprocess

import pytest

from tests.support.by_hand import WEBSOCKET, ask, head, refusal
from tests.support.objects import configmap
from tests.support.sidecar import CACHESVC, isolated_env

FOREIGN = [
    {"Host": "rebound.test:8080"},
    {"Host": "localhost.rebound.test"},
    {"Host": "127.0.0.1.rebound.test"},
    {"Host": "localhost:80@rebound.test"},
    {"Host": "0.0.0.0:8080"},
    {"Host": "[::]:8080"},
    {"Host": ""},
    {"Host": "localhost", "host": "rebound.test"},
    {"Host": "rebound.test", "X-Forwarded-Host": "localhost"},
    {"Host": "rebound.test", "Origin": "http://rebound.test"},
    {"Origin": "https://page.test"},
    {"Origin": "http://localhost.page.test"},
    {"Origin": "http://page.test/localhost"},
    {"Origin": "null"},
    {"Origin": "file://localhost"},
    {"Sec-Fetch-Site": "cross-site"},
    {"Sec-Fetch-Site": "same-site"},
    {"Origin": "http://localhost:3000", "User-Agent": "Mozilla/5.0"},
    {"Origin": "http://localhost:3000", "Sec-Fetch-Site": "same-site"},
]
LOCAL = [
    {"Host": "127.0.0.1:8080"},
    {"Host": "127.0.0.2"},
    {"Host": "LOCALHOST.:8080"},
    {"Host": "[::1]:8080"},
    {"Origin": "http://localhost:3000"},
    {"Origin": "ws://[::1]:8080"},
    {"Sec-Fetch-Site": "none"},
]


@pytest.mark.parametrize("headers", FOREIGN, ids=str)
def test_web_page_is_refused_on_every_route(sidecar, configmaps, forwarded, headers):
    for path in (configmaps, f"/cachesvc/live{configmaps}", "/version", "/cachesvc/v1/informers", "/metrics"):
        for method in ("GET", "POST", "OPTIONS"):
            assert refusal(ask(sidecar, head(method, path, headers))) == 403, (method, path)
    assert refusal(ask(sidecar, head("GET", f"{configmaps}?watch=1", WEBSOCKET | headers))) == 403
    assert forwarded() == []


@pytest.mark.parametrize("headers", LOCAL, ids=str)
def test_local_client_is_served(sidecar, configmaps, headers):
    response = sidecar.get(configmaps, headers).ok()
    assert response.outcome == "hit"
    assert "Access-Control-Allow-Origin" not in response.headers
    assert ask(sidecar, head("GET", f"{configmaps}?watch=1", WEBSOCKET | headers)).status == 101


def test_metrics_listener_serves_probes_and_metrics_under_any_name(metrics_listener):
    for path in ("/livez", "/healthz", "/readyz", "/metrics"):
        assert metrics_listener.get(path, {"Host": "pod.test:9090"}).status == 200


def test_metrics_listener_serves_nothing_else(metrics_listener, configmaps, forwarded):
    own = [
        "/cachesvc/v1/informers",
        "/cachesvc/v1/misses",
        "/cachesvc/v1/openapi.json",
        "/openapi.json",
        "/docs",
    ]
    for path in [
        *own,
        "/",
        "/version",
        configmaps,
        f"/cachesvc/live{configmaps}",
        f"/metrics/..{configmaps}",
    ]:
        assert refusal(metrics_listener.get(path)) == 404, path
        assert refusal(metrics_listener.post(path, configmap("a"))) == 404, path
    assert refusal(metrics_listener.get(f"{configmaps}?watch=1", WEBSOCKET)) == 404
    assert forwarded() == []


def test_listening_beyond_loopback_needs_allow_remote(cluster, tmp_path):
    command = [*CACHESVC, "serve", "--kubeconfig", cluster.kubeconfig, "--listen", ":0"]
    done = subprocess.run(command, env=isolated_env(tmp_path), capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    assert "--allow-remote" in done.stderr


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="needs IPv6")
def test_allow_remote_on_ipv6_admits_any_host_but_no_other_sites_page(start_sidecar, entry, configmaps):
    sidecar = start_sidecar(entry, listen="[::1]:0", args=["--allow-remote"])
    assert sidecar.url.startswith("http://[::1]:")
    assert sidecar.get(configmaps, {"Host": "cachesvc.test"}).ok().outcome == "hit"
    assert refusal(sidecar.get(configmaps, {"Host": "cachesvc.test", "Origin": "http://page.test"})) == 403


def test_unix_socket_replaces_a_dead_one_and_is_closed_to_other_users(
    start_sidecar, entry, configmaps, tmp_path_factory
):
    path = tmp_path_factory.mktemp("s") / "s"
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(path))
    sidecar = start_sidecar(entry, listen=f"unix:{path}", wait=False)

    def connect():
        connection = http.client.HTTPConnection("made-up-name")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(str(path))
        return connection

    sidecar.connect = connect
    assert sidecar.wait_ready().get(configmaps).ok().outcome == "hit"
    assert refusal(sidecar.get(configmaps, {"Origin": "http://page.test"})) == 403
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert sidecar.stop() == 0
    assert not path.exists()
