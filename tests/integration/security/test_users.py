"""Outside a pod, `listen` serves only the sidecar's own user, root, and those that are named."""

import contextlib
import os
import socket
import sys
import tempfile
from pathlib import Path
from unittest.mock import Mock

import pytest

from cachesvc.config.errors import ConfigError
from cachesvc.config.schema import Config
from cachesvc.server.http import peers
from cachesvc.server.http.admission import Users
from tests.support.by_hand import WEBSOCKET, Wire, head, refusal
from tests.support.client import Client

STRANGER, GUEST = 54321, 54322
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux names a peer")


@contextlib.contextmanager
def being(uid):
    """A socket belongs to whoever made it."""
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)


def ask_as(uid, client, request):
    with being(uid):
        wire = Wire(client)
    with wire:
        return wire.send(request).response()


@as_root
def test_another_user_gets_the_probes_and_nothing_else(sidecar, configmaps, forwarded):
    assert sidecar.get(f"{configmaps}/sample?resourceVersion=0").outcome == "hit"
    for request in (
        head("GET", f"{configmaps}/sample"),
        head("GET", "/api/v1/secrets"),
        head("GET", f"{configmaps}?watch=1", WEBSOCKET),
        head("DELETE", f"{configmaps}/sample"),
        head("GET", "/cachesvc/v1/informers"),
        head("GET", "/cachesvc/live/metrics"),
        head("GET", "/readyz/../api/v1/secrets"),
    ):
        response = ask_as(STRANGER, sidecar, request)
        assert (refusal(response), f"--allow-users {STRANGER}" in response.json["message"]) == (403, True)
    for path in ("/livez", "/healthz", "/readyz", "/metrics"):
        assert ask_as(STRANGER, sidecar, head("GET", path)).status == 200
    assert not forwarded()


@as_root
@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]"])
def test_named_user_is_served(start_sidecar, host):
    if ":" in host and not socket.has_dualstack_ipv6():
        pytest.skip("no IPv6")
    sidecar = start_sidecar(listen=f"{host}:0", args=["--allow-users", str(GUEST)])
    codes = [ask_as(uid, Client(sidecar.url), head("GET", "/version")).status for uid in (GUEST, STRANGER)]
    assert codes == [200, 403]


@as_root
def test_unix_socket_serves_the_named_user_alone(start_sidecar):
    def status_line(uid):
        with being(uid), socket.socket(socket.AF_UNIX) as client:
            client.connect(str(path))
            client.sendall(head("GET", "/version"))
            return client.recv(12)

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        start_sidecar(listen=f"unix:{(path := Path(folder, 's'))}", allowUsers=[GUEST], wait=False)
        assert [status_line(GUEST), status_line(STRANGER)] == [b"HTTP/1.1 200", b"HTTP/1.1 403"]


def test_peer_that_has_closed_is_nobody_though_the_kernel_may_call_it_root():
    with socket.create_server(("127.0.0.1", 0)) as server:
        with socket.create_connection(server.getsockname()) as client:
            ends = {"peername": client.getsockname(), "sockname": server.getsockname()}
            transport, users = Mock(get_extra_info=ends.get), Users.of(Config(), in_pod=False)
            client.shutdown(socket.SHUT_WR)
            assert users.refusal_of(transport) is None
        assert users.refusal_of(transport).code == 403


def test_peer_that_is_bound_to_the_loopback_device_is_known():
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        client.connect(server.getsockname())
        assert peers.owner_of(client.getsockname(), server.getsockname()) == os.geteuid()


def test_listener_on_a_peers_port_is_not_taken_for_it():
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert peers.owner_of(server.getsockname(), ("127.0.0.1", 1)) is None


@pytest.mark.parametrize(
    ("config", "in_pod", "mode"),
    [
        ({}, True, 0o660),
        ({"allowRemote": True}, False, 0o660),
        ({"allowUsers": "any"}, False, 0o666),
        ({"listen": "unix:/s"}, False, 0o600),
    ],
)
def test_system_that_cannot_name_a_peer_starts_only_where_that_is_needless(monkeypatch, config, in_pod, mode):
    monkeypatch.setattr(peers, "can_tell", lambda: False)
    assert Users.of(Config(**config), in_pod) == Users(None, mode)
    with pytest.raises(ConfigError, match=r"cannot tell which user.*--allow-users any"):
        Users.of(Config(), in_pod=False)
