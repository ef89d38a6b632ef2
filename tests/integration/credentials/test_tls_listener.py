"""How connections to the TLS listener begin and end."""

import socket
import ssl
import struct
from urllib.parse import urlsplit

import pytest

from cachesvc.upstream.http.tls import Tls
from tests.support.by_hand import WEBSOCKET, Wire, ask, head, refusal
from tests.support.client import Client
from tests.support.identities import bearer, replace
from tests.support.objects import configmap
from tests.support.sidecar import Sidecar
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def configmaps(api, new_namespace):
    path = f"/api/v1/namespaces/{new_namespace()}/configmaps"
    api.post(path, configmap("large", data={"text": "x" * 900_000})).ok()
    return path


@pytest.fixture(scope="module")
def serving(cluster, configmaps, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    args = ["--tls-listen", "127.0.0.1:0", "--client-dir", folder / "client", "--tls-dir", folder / "tls"]
    entry = {"resource": "v1/configmaps", "namespaces": [configmaps.split("/")[4]]}
    with Sidecar(folder, cluster.kubeconfig, {"resources": [entry]}, args) as sidecar:
        sidecar.secure = lambda: sidecar.in_cluster_client(folder / "client")
        sidecar.bearer = {"Authorization": f"Bearer {cluster.token}"}
        yield sidecar.wait_ready()


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_last_response_is_whole_and_ends_with_a_close_notify(serving, configmaps, version):
    client = serving.secure()
    client.tls.maximum_version = version
    client.tls.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
    with Wire(client) as wire:
        wire.socket.suppress_ragged_eofs = False
        wire.send(head("GET", f"{configmaps}/large", serving.bearer | {"Connection": "close"}))
        assert (len(wire.response().json["data"]["text"]), wire.rest()) == (900_000, b"")


@pytest.mark.parametrize("headers", [{}, {"Connection": "close"}])
@pytest.mark.parametrize("prefix", ["", "/cachesvc/live"])
def test_read_is_answered_though_its_close_notify_came_with_it(serving, configmaps, headers, prefix):
    url, tls = urlsplit(serving.tls_url), Tls(serving.secure().tls, "127.0.0.1")
    with socket.create_connection((url.hostname, url.port), timeout=30) as plain:
        while not tls.is_established:
            plain.sendall(b"".join(tls.encrypt(())))
            tls.decrypt(plain.recv(65536))
        request = head("GET", f"{prefix}{configmaps}?labelSelector=none", serving.bearer | headers)
        plain.sendall(b"".join([*tls.encrypt([request]), tls.farewell()]))
        assert tls.decrypt(plain.makefile("rb").read()).startswith(b"HTTP/1.1 200")


def test_plain_http_is_told_what_the_port_speaks(serving):
    response = ask(Client(serving.tls_url), head("GET", "/version"))
    assert refusal(response) == 400 and "https://" in response.json["message"]


def test_idle_connection_does_not_keep_the_room_of_its_largest_response(serving, configmaps):
    def resident():
        return serving.metric("process_resident_memory_bytes")

    wires, before = [Wire(serving.secure()) for _ in range(40)], resident()
    for wire in wires:
        wire.send(head("GET", f"{configmaps}/large", serving.bearer)).response().ok()
    growth = resident() - before
    for wire in wires:
        wire.__exit__()
    assert before and growth < len(wires) * 900_000 / 3


def test_client_that_leaves_during_a_websocket_handshake_is_no_error(serving, configmaps):
    for client in (serving, serving.secure()) * 10:
        with Wire(client) as wire:
            wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            wire.send(head("GET", f"{configmaps}?watch=1", serving.bearer | WEBSOCKET))
    wait_until(lambda: not serving.get("/cachesvc/v1/watchers").json["items"])
    assert "ERROR" not in serving.log


@pytest.mark.parametrize("prefix", ["", "/cachesvc/claimed/any"])
def test_own_routes_take_only_the_sidecars_own_token(serving, prefix):
    path, made_up = f"{prefix}/cachesvc/v1/informers", {"Authorization": "Bearer made-up"}
    with Wire(serving.secure()) as wire:
        body = b'{"resource": "v1/secrets"}'
        wire.send(head("POST", path, made_up | {"Content-Length": len(body)}) + body)
        assert refusal(wire.response()) == 401
        for request in (head("GET", path, made_up), head("POST", "/cachesvc/v1/claims/any/done", made_up)):
            assert refusal(wire.send(request).response()) == 401
        assert len(wire.send(head("GET", path, serving.bearer)).response().ok().json["items"]) == 1


@pytest.mark.parametrize(("impersonation", "refusals"), [({}, (401, 401)), ({"as": "admin"}, (405, 403))])
def test_by_default_a_token_that_the_apiserver_would_refuse_neither_writes_nor_tunnels(
    cluster, configmaps, tmp_path, impersonation, refusals
):
    """The client holds a revoked one, or the one that a sidecar which impersonates makes up."""
    token, given = tmp_path / "token", tmp_path / "client" / "token"
    token.write_text("revoked")
    user = {"tokenFile": str(token), "as-groups": ["system:masters"] * len(impersonation), **impersonation}
    kubeconfig = cluster.write_kubeconfig(tmp_path / "kubeconfig", cluster.url, user)
    args = ["--tls-listen", "127.0.0.1:0", "--client-dir", given.parent, "--tls-dir", tmp_path / "tls"]
    with Sidecar(tmp_path, kubeconfig, {}, args) as sidecar:
        client, held = sidecar.in_cluster_client(given.parent), bearer(given.read_text())
        replace(token, cluster.token)
        wait_until(lambda: ask(client, head("GET", f"{configmaps}/absent", held)).status == 404)
        requests = (
            head("DELETE", f"{configmaps}/absent", held),
            head("GET", "/api/v1/namespaces/default/pods/absent/exec", held | WEBSOCKET),
        )
        assert tuple(ask(client, each).status for each in requests) == refusals
