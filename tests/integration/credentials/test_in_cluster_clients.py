"""A client on its in-cluster configuration, with the TLS listener for its apiserver."""

import re
import socket
from pathlib import Path

import pytest
from kubernetes import client
from kubernetes.config.incluster_config import InClusterConfigLoader

from tests.support.client import Client
from tests.support.identities import Account, project, whoami
from tests.support.objects import configmap
from tests.support.waiting import wait_until


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "client"


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@pytest.fixture
def flags(folder, port, tmp_path):
    return [f"--tls-listen=127.0.0.1:{port}", f"--client-dir={folder}", f"--tls-dir={tmp_path / 'tls'}"]


@pytest.fixture
def account(api, namespace):
    return Account(api, namespace)


@pytest.fixture
def pod(cluster, account, namespace, tmp_path):
    """The sidecar's environment."""
    project(
        volume := tmp_path / "serviceaccount", "..1", account.token, cluster.ca_file.read_text(), namespace
    )
    return {
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(cluster.port),
        "CACHESVC_SERVICE_ACCOUNT_DIR": str(volume),
    }


def python_client(folder, port):
    """It keeps the token that it read first."""
    settings = client.Configuration()
    environ = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(port)}
    InClusterConfigLoader(str(folder / "token"), str(folder / "ca.crt"), False, environ).load_and_set(
        settings
    )
    return client.CoreV1Api(client.ApiClient(settings))


def test_python_client_gets_hits_through_a_rotation_and_a_restart(
    start, api, cluster, namespace, configmaps, flags, folder, port, account, pod
):
    api.post(configmaps, configmap("settings")).ok()
    sidecar = start(None, env=pod, args=flags)
    early = python_client(folder, port)

    def is_hit(core):
        _, _, headers = core.read_namespaced_config_map_with_http_info(
            "settings", (folder / "namespace").read_text()
        )
        return headers["cache-status"] == "cachesvc; hit"

    assert is_hit(early)
    # The folder serves for the apiserver itself too.
    assert whoami(Client(cluster.url, (folder / "token").read_text(), folder / "ca.crt")) == account.user

    renewed = account.new_token()
    project(Path(pod["CACHESVC_SERVICE_ACCOUNT_DIR"]), "..2", renewed, cluster.ca_file.read_text(), namespace)
    wait_until(lambda: (folder / "token").read_text() == renewed)
    late = python_client(folder, port)
    assert is_hit(early) and is_hit(late)

    trusted = (folder / "ca.crt").read_text()
    sidecar.stop()
    start(None, env=pod, args=flags)
    assert (folder / "ca.crt").read_text() == trusted
    assert is_hit(early) and is_hit(late)


def test_tls_listener_stands_in_for_the_apiserver(start, api, cluster, configmaps, folder, tmp_path):
    for number in range(4):
        api.post(configmaps, configmap(f"large-{number}") | {"data": {"text": "x" * 900_000}}).ok()
    flags = ["--tls-listen=127.0.0.1:0", f"--client-dir={folder}"]
    sidecar = start(cluster.kubeconfig, args=flags, env={"TMPDIR": str(tmp_path)})
    secure = sidecar.in_cluster_client(folder)

    listed = secure.get(configmaps).ok()
    assert (listed.outcome, listed.json["items"]) == ("hit", api.get(configmaps).json["items"])
    with secure.watch(f"{configmaps}?watch=1&resourceVersion={listed.version}") as watch:
        for number in range(3):
            secure.post(configmaps, configmap(f"new-{number}")).ok()
            watch.wait_for(number + 1)
        assert watch.outcome == "hit"
    assert b"etcd" in secure.get("/livez?verbose").ok().body
    assert Client(sidecar.tls_url, None, folder / "ca.crt").get(configmaps).status == 401
    assert Client(sidecar.tls_url, "another", folder / "ca.crt").get(configmaps).status == 401


def test_pods_sidecar_imports_no_heavy_library_until_the_admin_api_is_asked(
    start, pod, flags, folder, configmaps
):
    sidecar = start(None, env=pod | {"PYTHONPROFILEIMPORTTIME": "1"}, args=flags, metricsListen="127.0.0.1:0")
    exposed = Client(re.search(r"metrics and probes on (\S+)", sidecar.log)[1])

    def heavy_imports():
        return set(re.findall(r"\| +(fastapi|kubernetes|cryptography)$", sidecar.log, re.MULTILINE))

    for listener in (sidecar, exposed):
        assert [listener.get(path).status for path in ("/livez", "/healthz", "/readyz", "/metrics")] == [
            200
        ] * 4
        assert listener.request("HEAD", "/readyz").ok().body == b""
        refused = listener.post("/livez", {})
        assert (refused.status, refused.json["kind"], refused.headers["Allow"]) == (
            405,
            "Status",
            "GET, HEAD",
        )
    assert exposed.get("/cachesvc/v1/informers").json["code"] == 404
    for listener in (sidecar, sidecar.in_cluster_client(folder)):
        assert listener.get(configmaps).outcome == "hit"
        listener.get("/version").ok()
    assert heavy_imports() == set()
    assert len(sidecar.informers()) == 1
    assert heavy_imports() == {"fastapi"}
