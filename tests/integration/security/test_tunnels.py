"""exec, attach, portforward and proxy, through the real apiserver to a kubelet that echoes."""

import base64
import random
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.by_hand import WEBSOCKET, Wire, ask, head, refusal
from tests.support.echoing_kubelet import EchoingKubelet
from tests.support.sidecar import Sidecar
from tests.support.waiting import wait_until

SPDY = {"Connection": "Upgrade", "Upgrade": "SPDY/3.1", "Content-Length": 0}
# The apiserver would translate the newest subprotocols to SPDY, and passes this one on.
CHANNELS = "v4.channel.k8s.io"
HANDSHAKES = {"spdy": ("POST", SPDY), "websocket": ("GET", WEBSOCKET | {"Sec-WebSocket-Protocol": CHANNELS})}
COMMAND = "exec?command=cat&stdin=1&stdout=1"


@pytest.fixture(scope="module")
def kubelet(api, tmp_path_factory):
    with EchoingKubelet(tmp_path_factory.mktemp("kubelet")) as kubelet:
        kubelet.node = f"node-{uuid.uuid4().hex[:8]}"
        kubelet.register(api, kubelet.node)
        yield kubelet
        api.delete(f"/api/v1/nodes/{kubelet.node}").ok()


@pytest.fixture(scope="module")
def pod(api, namespace, kubelet):
    pods, spec = f"/api/v1/namespaces/{namespace}/pods", {"containers": [{"name": "c", "image": "i"}]}
    api.post(pods, {"metadata": {"name": "p"}, "spec": spec | {"nodeName": kubelet.node}}).ok()
    return f"{pods}/p"


@pytest.fixture(scope="module")
def tunnelling(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tunnels")
    args = ["--tls-listen", "127.0.0.1:0", "--client-dir", folder / "client", "--tls-dir", folder / "tls"]
    with Sidecar(folder, cluster.kubeconfig, {"allowTunnels": True}, [*args, "--access-log"]) as sidecar:
        sidecar.secure = sidecar.in_cluster_client(folder / "client")
        yield sidecar
    assert "Traceback" not in sidecar.log and "ERROR" not in sidecar.log, sidecar.log


@pytest.fixture(params=["plain", "tls"])
def listener(request, tunnelling):
    return tunnelling if request.param == "plain" else tunnelling.secure


def handshake(cluster, kind, path, **more):
    method, headers = HANDSHAKES[kind]
    return head(method, path, headers | {"Authorization": f"Bearer {cluster.token}"} | more)


@pytest.mark.parametrize("kind", HANDSHAKES)
def test_tunnel_carries_bytes_both_ways_until_the_far_end_closes(cluster, listener, pod, kind):
    data = random.Random(0).randbytes(3 << 20)
    with Wire(listener) as wire:
        response = wire.send(handshake(cluster, kind, f"{pod}/{COMMAND}")).response()
        assert (response.status, response.headers["Upgrade"]) == (101, HANDSHAKES[kind][1]["Upgrade"])
        assert wire.read(5) == b"hello"
        for start in range(0, len(data), 64 << 10):
            piece = data[start : start + (64 << 10)]
            assert wire.send(piece).read(len(piece)) == piece
        # What looks like a request is data too.
        assert wire.send(request := head("GET", "/version")).read(len(request)) == request
        assert wire.send(b"bye").rest() == b"bye"


def test_sender_that_outruns_the_far_end_loses_nothing(cluster, tunnelling, pod):
    data = random.Random(0).randbytes(24 << 20)
    with Wire(tunnelling) as wire, ThreadPoolExecutor() as pool:
        assert wire.send(handshake(cluster, "spdy", f"{pod}/portforward")).response().status == 101
        pool.submit(wire.send, data)
        assert wire.read(5 + len(data)) == b"hello" + data


def test_client_that_leaves_closes_the_far_end(cluster, listener, tunnelling, pod, kubelet):
    with Wire(listener) as wire:
        assert (
            wire.send(handshake(cluster, "spdy", f"/cachesvc/live{pod}/attach?stdout=1")).response().status
            == 101
        )
        assert kubelet.open_tunnels
    wait_until(lambda: not kubelet.open_tunnels)
    assert 'attach?stdout=1" code=101' in tunnelling.log


@pytest.mark.parametrize("kind", HANDSHAKES)
def test_refused_handshake_gets_the_apiservers_answer_and_ends_the_connection(
    cluster, api, listener, pod, kind
):
    request = handshake(cluster, kind, f"{pod}-absent/{COMMAND}")
    with Wire(listener) as wire:
        response = wire.send(request + head("GET", "/version")).response()
        assert (refusal(response), response.json) == (404, ask(api, request).json)
        assert wire.rest() == b""


def test_another_identity_gets_no_tunnel_on_the_sidecars_credentials(cluster, listener, pod):
    request = handshake(cluster, "spdy", f"{pod}/{COMMAND}", Authorization="Bearer stranger")
    assert refusal(ask(listener, request)) == 401


def test_only_if_cached_opens_no_tunnel(cluster, tunnelling, pod, kubelet):
    only_cached, seen = {"Cache-Control": "only-if-cached"}, len(kubelet.headers_seen)
    upgrade = handshake(cluster, "websocket", f"{pod}/{COMMAND}", **only_cached)
    stats = f"/api/v1/nodes/{kubelet.node}/proxy/stats"
    plain = head("GET", stats, only_cached)
    assert [refusal(ask(tunnelling, each)) for each in (upgrade, plain)] == [504, 504]
    assert tunnelling.request("HEAD", stats, headers=only_cached).status == 504
    assert len(kubelet.headers_seen) == seen


def test_worker_whose_claim_has_ended_gets_no_tunnel(cluster, tunnelling, pod):
    request = handshake(cluster, "spdy", f"/cachesvc/claimed/ended-1{pod}/{COMMAND}")
    assert refusal(ask(tunnelling, request)) == 410


def test_token_in_a_subprotocol_is_used_and_not_shown_to_the_pod(cluster, listener, pod, kubelet):
    def offering(token):
        spelt = base64.urlsafe_b64encode(token.encode()).decode().rstrip("=")
        protocols = f"base64url.bearer.authorization.k8s.io.{spelt}, {CHANNELS}"
        return head("GET", f"{pod}/{COMMAND}", WEBSOCKET | {"Sec-WebSocket-Protocol": protocols})

    assert ask(listener, offering("stranger")).status == 401
    assert ask(listener, offering(cluster.token)).status == 101
    assert kubelet.headers_seen[-1]["Sec-WebSocket-Protocol"] == CHANNELS


def test_proxy_gets_the_apiservers_answer_with_no_allow_writes(api, listener, kubelet):
    path = f"/api/v1/nodes/{kubelet.node}/proxy/a%20b?c=d"
    ours, theirs = (client.post(path, b"body") for client in (listener, api))
    assert (ours.status, ours.body) == (theirs.status, theirs.body)
    assert ours.headers["Cache-Status"] == "cachesvc; fwd=method"


@pytest.mark.parametrize("ending", ["exec/..", "proxy/%2e%2e", "proxy/../../p"])
def test_tunnels_path_cannot_carry_a_write(api, listener, pod, ending):
    assert refusal(listener.delete(f"{pod}/{ending}")) == 403
    assert "deletionTimestamp" not in api.get(pod).json["metadata"]


def test_tunnel_gets_403_on_both_listeners_once_it_is_not_allowed(cluster, tunnelling, pod):
    requests = [handshake(cluster, kind, f"{pod}/{COMMAND}") for kind in HANDSHAKES]
    tunnelling.write_config({"allowTunnels": False})
    try:
        wait_until(lambda: ask(tunnelling, requests[0]).status == 403)
        for client in (tunnelling, tunnelling.secure):
            assert [refusal(ask(client, each)) for each in requests] == [403, 403]
            assert "--allow-tunnels" in client.get(f"{pod}/proxy/").json["message"]
    finally:
        tunnelling.write_config({"allowTunnels": True})
        wait_until(lambda: ask(tunnelling, requests[0]).status == 101)


def test_only_the_tls_listener_forwards_tunnels_and_writes_that_the_config_does_not_mention(
    cluster, tunnelling, pod
):
    request, path = handshake(cluster, next(iter(HANDSHAKES)), f"{pod}/{COMMAND}"), f"{pod}?dryRun=All"
    tunnelling.write_config({"allowWrites": False})
    try:
        wait_until(lambda: ask(tunnelling, request).status == 403)
        assert ask(tunnelling.secure, request).status == 101
        assert tunnelling.secure.patch(path, {}).status == 405
    finally:
        tunnelling.write_config({"allowTunnels": True})
        wait_until(lambda: ask(tunnelling, request).status == 101)
    assert (tunnelling.patch(path, {}).status, tunnelling.secure.patch(path, {}).status) == (405, 200)


def test_request_that_may_have_reached_its_pod_gets_a_status_that_no_client_repeats(
    start_behind_hop, hop, pod
):
    sidecar = start_behind_hop(allowTunnels=True)
    hop.on(lambda seen: seen.method == "POST", lose_response=True)
    lost = sidecar.post(f"{pod}/{COMMAND}", None)
    assert (refusal(lost), "Retry-After" in lost.headers) == (502, False)
