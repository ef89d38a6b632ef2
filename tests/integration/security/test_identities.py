"""A request under another identity gets what the apiserver would give that identity."""

import base64
import json

import pytest

from tests.support.by_hand import WEBSOCKET, Wire, ask, head, refusal
from tests.support.identities import Account, bearer, whoami
from tests.support.managed import CACHED_ONLY

REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


@pytest.fixture(scope="module")
def reader(api, namespace):
    return Account(api, namespace)


@pytest.fixture(scope="module")
def stranger(api, namespace):
    return Account(api, namespace, reader=False)


@pytest.fixture
def reads(configmaps):
    return [configmaps, f"{configmaps}/sample", f"{configmaps}/absent", f"{configmaps}?watch=1"]


def by_subprotocol(token):
    encoded = base64.urlsafe_b64encode(token.encode()).decode().rstrip("=")
    protocols = f"base64url.bearer.authorization.k8s.io.{encoded}, base64.binary.k8s.io"
    return WEBSOCKET | {"Sec-WebSocket-Protocol": protocols}


def test_own_token_is_answered_from_the_cache(sidecar, cluster, configmaps):
    assert sidecar.get(configmaps, bearer(cluster.token)).outcome == "hit"
    assert ask(sidecar, head("GET", f"{configmaps}?watch=1", by_subprotocol(cluster.token))).outcome == "hit"


@pytest.mark.parametrize("spelling", ["bearer {}", "BEARER {}", "Bearer   {} "])
def test_own_token_is_recognised_however_its_scheme_is_spelt(sidecar, cluster, configmaps, spelling):
    assert sidecar.get(configmaps, {"Authorization": spelling.format(cluster.token)}).outcome == "hit"
    other = {"Authorization": spelling.format(cluster.token.swapcase())}
    assert sidecar.get(configmaps, other).outcome == "other-identity"


def test_another_token_is_forwarded_alone(sidecar, cluster, reader, configmaps, forwarded):
    response = sidecar.get(configmaps, bearer(reader.token)).ok()
    assert (response.outcome, response.names) == ("other-identity", ["sample"])
    assert whoami(sidecar, bearer(reader.token)) == reader.user
    assert [seen.headers["Authorization"] for seen in forwarded()] == [f"Bearer {reader.token}"] * 2
    assert cluster.token not in str(forwarded())


def test_token_without_rights_gets_the_apiservers_refusal(sidecar, api, stranger, reads):
    for path in reads:
        response, expected = sidecar.get(path, bearer(stranger.token)), api.get(path, bearer(stranger.token))
        assert (response.status, response.json) == (403, expected.json)
    assert sidecar.request("DELETE", reads[1], headers=bearer(stranger.token)).status == 403


@pytest.mark.parametrize("authorization", ["Bearer unknown", "Bearer", "Basic YTpi", "\xff"])
def test_unusable_authorization_never_falls_back_to_the_sidecars(sidecar, reads, authorization):
    for path in reads:
        assert sidecar.get(path, {"Authorization": authorization}).status in (401, 403)


def test_own_token_beside_another_is_not_taken_for_its_own(sidecar, cluster, stranger, configmaps):
    for first, second in [(cluster.token, stranger.token), (stranger.token, cluster.token)]:
        headers = bearer(first) | {"authorization": f"Bearer {second}"}
        assert sidecar.get(configmaps, headers).status == 401


def test_impersonation_is_judged_by_the_apiserver(sidecar, cluster, stranger, reads):
    for headers in ({}, bearer(cluster.token)):
        for path in reads:
            response = sidecar.get(path, headers | {"iMpersonate-user": stranger.user})
            assert (response.status, response.outcome) == (403, "other-identity")


@pytest.mark.parametrize("name", ["Impersonate-Group", "Impersonate-Uid", "Impersonate-Extra-Scope"])
def test_any_impersonation_header_bypasses_the_cache(sidecar, configmaps, name):
    assert sidecar.get(configmaps, {name: "a"}).outcome == "other-identity"


def test_connection_header_cannot_strip_an_identity(sidecar, stranger):
    stripping = {"Connection": "authorization, impersonate-user"}
    assert whoami(sidecar, bearer(stranger.token) | stripping) == stranger.user
    assert whoami(sidecar, {"Impersonate-User": stranger.user} | stripping) == stranger.user


def test_websocket_identity_counts_too(sidecar, reader, stranger, configmaps):
    watch = f"{configmaps}?watch=1"
    for headers in (by_subprotocol(stranger.token), WEBSOCKET | bearer(stranger.token)):
        assert refusal(ask(sidecar, head("GET", watch, headers))) == 403
    assert refusal(ask(sidecar, head("GET", watch, by_subprotocol("\r\n")))) == 401

    accepted = ask(sidecar, head("GET", watch, by_subprotocol(reader.token)))
    assert (accepted.status, accepted.outcome) == (101, "other-identity")
    assert accepted.headers["Sec-WebSocket-Protocol"] == "base64.binary.k8s.io"


def test_features_that_only_the_cache_has_are_closed_to_others(sidecar, api, new_namespace, stranger):
    namespace = new_namespace()
    path, other = f"/api/v1/namespaces/{namespace}/configmaps", bearer(stranger.token)
    for name in "ab":
        api.post(path, {"metadata": {"name": name}}).ok()
    sidecar.add("v1/configmaps", namespace)
    first = sidecar.get(f"{path}?limit=1")
    assert first.outcome == "hit"

    assert refusal(sidecar.get(f"{path}?limit=1&continue={first.json['metadata']['continue']}", other)) == 403
    assert refusal(sidecar.get(f"{path}?fieldSelector=metadata.ownerReferences.uid=a", other)) == 400
    assert refusal(sidecar.get(path, other | CACHED_ONLY)) == 504
    etag = sidecar.get(f"{path}/a").headers["ETag"]
    assert refusal(sidecar.get(f"{path}/a", other | {"If-None-Match": etag})) == 403


def test_front_proxy_headers_are_not_passed_on(sidecar, forwarded):
    sidecar.get("/version", {"X-Remote-User": "someone", "X-Remote-Group": "someone"}).ok()
    [seen] = forwarded()
    assert "someone" not in seen.headers.values()


def test_request_cannot_leave_the_kubeconfigs_impersonation(start_sidecar, cluster, entry, reader, tmp_path):
    user = {"token": cluster.token, "as": reader.user}
    kubeconfig = cluster.write_kubeconfig(tmp_path / "kubeconfig", cluster.url, user)
    sidecar = start_sidecar(entry, kubeconfig=kubeconfig, allowWrites=True)
    assert whoami(sidecar) == reader.user
    assert refusal(sidecar.get("/version", {"Impersonate-User": "someone"})) == 403

    body = json.dumps({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}).encode()
    headers = {"Content-Type": "application/json", "Transfer-Encoding": "chunked", "Expect": "100-continue"}
    with Wire(sidecar) as wire:
        assert wire.send(head("POST", REVIEWS, headers)).response().status == 100
        response = wire.send(
            b"%x\r\n%s\r\n0\r\nImpersonate-User: someone\r\n\r\n" % (len(body), body)
        ).response()
    assert response.ok().json["status"]["userInfo"]["username"] == reader.user
