import subprocess

import pytest

from cachesvc.config.pod import HOST_IP, POD_IP
from cachesvc.localcluster.process import Process, free_ports
from tests.support.client import Client
from tests.support.sidecar import CACHESVC, isolated_env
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


def test_token_that_comes_late_ends_the_wait(sidecar, tmp_path):
    (tmp_path / "token").write_text("late")
    wait_until(lambda: not sidecar.running)
    assert "the token has come" in sidecar.log_tail()


def test_sidecar_that_was_not_injected_fails_with_no_token(env):
    done = subprocess.run([*CACHESVC, "serve"], env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2 and CAUSE in done.stderr
