"""How the sidecar reaches the apiserver: trust, names, prefixes and proxies."""

import socket

import pytest

from tests.support.hop import Hop
from tests.support.identities import replace, whoami, write_kubeconfig
from tests.support.pki import Authority
from tests.support.tunnel import Tunnel
from tests.support.waiting import wait_until

CA = Authority()
# Linux connects this address to loopback, but the proxy rules do not exempt it.
THIS_HOST = "0.0.0.0"


@pytest.fixture
def kubeconfig_for(cluster, tmp_path):
    replace(tmp_path / "ca.crt", CA.pem)

    def write(server, **fields):
        entry = {"server": server, "certificate-authority": "ca.crt"}
        entry |= {key.replace("_", "-"): str(value) for key, value in fields.items()}
        return write_kubeconfig(tmp_path / "config", entry, {"token": cluster.token})

    return write


@pytest.fixture
def tunnel(cluster):
    with Tunnel(cluster.port) as tunnel:
        yield tunnel


def test_rotated_ca_is_picked_up(start, cluster, kubeconfig_for, tmp_path, assert_follows):
    tls, successor = CA.server("127.0.0.1").serve(tmp_path), Authority()
    with Hop(cluster, tls=tls) as hop:
        sidecar = start(kubeconfig_for(hop.url))
        hop.go_down()
        successor.server("127.0.0.1").serve(tmp_path, tls)
        before = len(hop.requests)
        hop.come_up()

        refusal = sidecar.get("/version")
        assert refusal.status == 503
        assert "certificate verify failed" in refusal.json["message"]
        assert len(hop.requests) == before

        replace(tmp_path / "ca.crt", successor.pem)
        wait_until(lambda: sidecar.get("/version").ok())
        assert_follows(sidecar)


def test_certificate_for_another_name_needs_tls_server_name(start, cluster, kubeconfig_for, tmp_path):
    with Hop(cluster, tls=CA.server("cluster.test").serve(tmp_path)) as hop:
        sidecar = start(kubeconfig_for(hop.url), wait=False)
        wait_until(lambda: b"mismatch" in sidecar.get("/readyz").body)
        assert hop.requests == []

        kubeconfig_for(hop.url, tls_server_name="cluster.test")
        assert whoami(sidecar.wait_ready()) == "admin"


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="needs IPv6")
def test_ipv6_server_with_a_path_prefix(start, cluster, kubeconfig_for, tmp_path, assert_follows):
    with Hop(cluster, "::1", tls=CA.server("::1").serve(tmp_path), prefix="/clusters/a") as hop:
        sidecar = start(kubeconfig_for(f"{hop.url}/"))
        assert_follows(sidecar)
        assert whoami(sidecar) == "admin"

        for path in ("/../b/version", "/api/%2e%2e/%2E%2E/b/version", "/%252e%252e/b", "/..;/b", "/..%5Cb"):
            assert sidecar.get(path).status == 400, path
        assert [seen.path for seen in hop.requests if "/b" in seen.path] == []


def test_proxy_url_carries_everything_and_sees_no_token(
    start, cluster, kubeconfig_for, tunnel, assert_follows
):
    proxy = f"http://user:s3cret@{tunnel.address}"
    sidecar = start(kubeconfig_for(cluster.url, certificate_authority=cluster.ca_file, proxy_url=proxy))
    assert_follows(sidecar)
    assert whoami(sidecar) == "admin"

    assert len(tunnel.requests) >= 2
    for target, headers in tunnel.requests:
        assert target == f"127.0.0.1:{cluster.port}"
        assert headers["Proxy-Authorization"] == "Basic dXNlcjpzM2NyZXQ="
        assert cluster.token not in str(headers)
    assert "s3cret" not in sidecar.log


@pytest.mark.parametrize(("no_proxy", "proxied"), [("127.0.0.0/8", True), (f"a.test,{THIS_HOST}/8", False)])
def test_https_proxy_applies_unless_a_no_proxy_range_holds_the_server(
    start, cluster, kubeconfig_for, tunnel, no_proxy, proxied
):
    kubeconfig = kubeconfig_for(
        f"https://{THIS_HOST}:{cluster.port}",
        certificate_authority=cluster.ca_file,
        tls_server_name="kubernetes",
    )
    sidecar = start(kubeconfig, env={"HTTPS_PROXY": tunnel.address, "NO_PROXY": no_proxy})
    assert whoami(sidecar) == "admin"
    assert bool(tunnel.requests) == proxied
