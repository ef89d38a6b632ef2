import asyncio
import socket
import subprocess

import pytest

from cachesvc.cli import tokenless
from cachesvc.config.pod import HOST_IP, POD_IP
from cachesvc.localcluster.process import Process, free_ports
from tests.support.client import Client
from tests.support.scripted import on_uvloop
from tests.support.sidecar import CACHESVC, isolated_env
from tests.support.tunnel import Tunnel
from tests.support.waiting import wait_until

CAUSE = "no service account token"


@pytest.fixture
def env(tmp_path, cluster):
    return isolated_env(
        tmp_path,
        TMPDIR=str(tmp_path),
        KUBERNETES_SERVICE_HOST="127.0.0.1",
        KUBERNETES_SERVICE_PORT=str(cluster.port),
        CACHESVC_SERVICE_ACCOUNT_DIR=str(tmp_path),
    )


@pytest.fixture
def sidecar(tmp_path, env):
    ports = dict(zip(("listen", "metrics-listen", "tls-listen"), free_ports(3), strict=True))
    flags = [f"--{name}=127.0.0.1:{port}" for name, port in ports.items()]
    (tmp_path / "client").mkdir()
    folders = [f"--client-dir={tmp_path}/client", f"--tls-dir={tmp_path}/tls"]
    injected = env | {POD_IP: "127.0.0.3", HOST_IP: "127.0.0.2"}
    process = Process(
        [*CACHESVC, "serve", "--resource=v1/pods", *flags, *folders], tmp_path / "log", injected
    )
    try:
        wait_until(lambda: CAUSE in process.log_tail())
        process.plain, process.probes = (Client(f"http://127.0.0.1:{it}") for it in list(ports.values())[:2])
        process.secure_url = f"https://127.0.0.1:{ports['tls-listen']}"
        yield process
    finally:
        process.stop()


def test_injected_sidecar_with_no_token_lets_its_pod_run_and_lends_it_nothing(sidecar, tmp_path):
    assert sidecar.probes.get("/livez").status == 200
    # With a token there, a client would prefer the sidecar to its own kubeconfig.
    assert list((tmp_path / "client").iterdir()) == []
    for answer in (
        sidecar.probes.get("/readyz"),
        sidecar.plain.get("/cachesvc/v1/informers"),
        sidecar.plain.post("/api/v1/namespaces", {}),
    ):
        assert answer.status == 503 and CAUSE in answer.json["message"]
    assert sidecar.stop(grace=30) == 0


def test_client_with_credentials_of_its_own_reaches_the_apiserver_as_before(sidecar, cluster):
    for token, status in ((cluster.token, 200), ("made-up", 401), (None, 403)):
        assert Client(sidecar.secure_url, token, cluster.ca_file).get("/api/v1/namespaces").status == status


@pytest.fixture
def tunnel(cluster, env):
    with Tunnel(cluster.port) as tunnel:
        env |= {"KUBERNETES_SERVICE_HOST": "cluster.test", "HTTPS_PROXY": tunnel.address}
        yield tunnel


def test_relay_goes_through_the_controllers_proxy(tunnel, sidecar, cluster):
    assert Client(sidecar.secure_url, cluster.token, cluster.ca_file).get("/api/v1/namespaces").status == 200
    assert [target for target, _ in tunnel.requests] == [f"cluster.test:{cluster.port}"]


@pytest.fixture
def dialled(monkeypatch):
    """The relay's own connections."""
    writers, connect = [], asyncio.open_connection

    async def recording(*args, **options):
        reader, writer = await connect(*args, **options)
        writers.append(writer)
        return reader, writer

    monkeypatch.setattr(asyncio, "open_connection", recording)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    return writers


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("host", ["127.0.0.1", *["::ffff:127.0.0.1"] * socket.has_dualstack_ipv6()])
@on_uvloop
async def test_relay_that_is_its_own_apiserver_gives_up(host, dialled, monkeypatch):
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as listening:
        listening.bind((host, 0))
        listening.listen()
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(port := listening.getsockname()[1]))
        relay, idle = asyncio.create_task(tokenless._relay(listening)), asyncio.all_tasks()
        with socket.create_connection(("127.0.0.1", port)) as client:
            client.sendall(b"hello")
            await until(lambda: len(dialled) > 10 or (dialled and asyncio.all_tasks() == idle))
        relay.cancel()
    assert len(dialled) == 1


@on_uvloop
async def test_relay_notices_a_vanished_apiserver_and_closes_behind_its_client(dialled, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listening, socket.create_server(("127.0.0.1", 0)) as far:
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(far.getsockname()[1]))
        relay, idle = asyncio.create_task(tokenless._relay(listening)), asyncio.all_tasks()
        with socket.create_connection(listening.getsockname()) as client:
            client.sendall(b"hello")
            await until(lambda: dialled)
            assert dialled[0].get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        await until(lambda: dialled[0].is_closing() and asyncio.all_tasks() == idle)
        relay.cancel()


def test_token_that_comes_late_ends_the_wait(sidecar, tmp_path):
    (tmp_path / "token").write_text("late")
    wait_until(lambda: not sidecar.running)
    assert "the token has come" in sidecar.log_tail()


def test_sidecar_that_was_not_injected_fails_with_no_token(env):
    done = subprocess.run([*CACHESVC, "serve"], env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2 and CAUSE in done.stderr
