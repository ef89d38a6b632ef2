"""What the sidecar will not pass on, and where it will not go."""

import pytest

from tests.support.by_hand import WEBSOCKET, ask, head, refusal
from tests.support.hop import Hop
from tests.support.identities import whoami
from tests.support.objects import configmap

POD = "/api/v1/namespaces/default/pods/a"
TUNNELS = [
    *(f"{POD}/{name}" for name in ("exec?command=id", "attach", "portforward", "proxy")),
    "/api/v1/namespaces/default/services/https:a:443/proxy/metrics",
    "/api/v1/nodes/a/proxy/run/default/a/app",
    "/api/v1/proxy/nodes/a",
    "/apis/g.example.com/v1/clusters/a/proxy/api",
    "/api/v1/namespaces/status/pods/a/exec",
    "/api/v1/namespaces/exec/pods/exec/exec",
    "/api/v1/watch/namespaces/default/pods/a/exec",
    f"/cachesvc/live{POD}/exec",
    f"/{POD}/exec",
    f"/version/..{POD}/exec",
    f"http://localhost{POD}/exec",
    *(f"{POD}/exec{ending}" for ending in ("/", "//", "/.", ";a=b", "%20", "?watch=1", "#a")),
    *(f"{POD}{spelling}" for spelling in ("//exec", "/./exec", "/log/../exec", "/log/%2e%2e/exec", "/EXEC")),
    *(f"{POD}{spelling}" for spelling in ("/%65xec", "/%2565xec", "%2Fexec", "%252Fexec", "%5Cexec")),
    f"{POD}/proxy/../log",
    f"{POD}/proxy/../../../../../../../version",
    f"{POD}%5Cb/proxy/c",
    f"{POD}%252Fb/proxy/c",
]


@pytest.mark.parametrize("path", TUNNELS)
def test_tunnel_is_refused_however_it_is_spelt(sidecar, forwarded, path):
    spdy = {"Connection": "Upgrade", "Upgrade": "SPDY/3.1"}
    for method, headers in [
        ("GET", {}),
        ("POST", spdy),
        ("OPTIONS", {}),
        ("PUT", {"Authorization": "Bearer a"}),
    ]:
        assert refusal(ask(sidecar, head(method, path, headers))) == 403, method
    assert refusal(ask(sidecar, head("GET", path, WEBSOCKET))) in (400, 403)
    assert forwarded() == []


@pytest.mark.parametrize("name", ["exec", "attach", "portforward", "proxy"])
def test_object_that_is_merely_named_like_one_works(sidecar, configmaps, name):
    sidecar.catch_up(configmaps, sidecar.post(configmaps, configmap(name)).ok().version)
    assert sidecar.get(f"{configmaps}/{name}").ok().outcome == "hit"
    assert sidecar.get(f"/cachesvc/live{configmaps}/{name}").ok().json["metadata"]["name"] == name
    sidecar.delete(f"{configmaps}/{name}").ok()


def test_namespace_named_proxy_and_other_subresources_work(sidecar, new_namespace):
    new_namespace("proxy")
    for path in ("", "/status", "/configmaps", "/pods?labelSelector=exec"):
        assert sidecar.get(f"/api/v1/namespaces/proxy{path}").status == 200
    assert sidecar.get("/api/v1/namespaces/proxy/pods/exec/log").json["message"] == 'pods "exec" not found'


@pytest.mark.parametrize("code", [301, 302, 303, 307, 308])
def test_redirect_is_returned_and_not_followed(sidecar, cluster, upstream, configmaps, code):
    with Hop(cluster) as elsewhere:
        location = f"{elsewhere.url}/version"
        upstream.on(
            lambda seen: not (seen.from_sidecar and seen.is_watch), answer=(code, {"Location": location}, b"")
        )
        responses = [
            sidecar.get("/apis/metrics.k8s.io/v1beta1/nodes"),
            sidecar.get("/apis/metrics.k8s.io/v1beta1/nodes?watch=1"),
            sidecar.get(f"{configmaps}/absent"),
            sidecar.post("/apis/metrics.k8s.io/v1beta1/nodes", {}),
        ]
        assert [(each.status, each.headers["Location"]) for each in responses] == [(code, location)] * 4
        assert elsewhere.requests == []


def test_request_cannot_name_another_server(sidecar, cluster):
    with Hop(cluster) as elsewhere:
        address = elsewhere.url.removeprefix("http://")
        assert refusal(ask(sidecar, head("CONNECT", address))) == 405
        for target in (
            f"http://{address}/version",
            f"//{address}/version",
            f"@{address}/version",
            f"/@{address}/",
        ):
            for headers in ({"Host": address}, WEBSOCKET):
                assert ask(sidecar, head("GET", target, headers)).status < 500, target
        assert ask(sidecar, head("GET", f"@{address}/api/v1/pods?watch=1", WEBSOCKET)).status == 400
        assert elsewhere.requests == []


def test_writes_are_refused_unless_allowed(start_behind_hop, hop, entry, configmaps):
    sidecar = start_behind_hop(entry)
    for method in ("POST", "PUT", "PATCH", "DELETE"):
        for path in (configmaps, f"/cachesvc/live{configmaps}/sample", "/anything"):
            for headers in ({}, {"Authorization": "Bearer another"}):
                response = sidecar.request(method, path, configmap("a"), headers)
                assert refusal(response) == 405
                assert "--allow-writes" in response.json["message"]
    assert {seen.method for seen in hop.requests} == {"GET"}
    assert "--allow-writes" in sidecar.log


def test_reviews_of_oneself_need_no_permission_to_write(start_behind_hop, hop, entry, namespace):
    sidecar, authorization = start_behind_hop(entry), "/apis/authorization.k8s.io/v1"
    access = f"{authorization}/selfsubjectaccessreviews"
    spec = {"resourceAttributes": {"verb": "get", "resource": "pods"}}
    assert sidecar.post(access, {"spec": spec}).ok().json["status"]["allowed"]
    rules = sidecar.post(f"{authorization}/selfsubjectrulesreviews", {"spec": {"namespace": namespace}})
    assert rules.ok().json["status"]["resourceRules"]
    assert whoami(sidecar) == "admin"

    for method, path in [
        *(("POST", access + end) for end in ("/", "/a", "/../../../../api/v1/namespaces", ";a")),
        ("POST", access.replace("/self", "/%73elf")),
        ("POST", f"{authorization}/subjectaccessreviews"),
        ("POST", "/apis/authentication.k8s.io/v1/tokenreviews"),
        *((method, access) for method in ("PUT", "PATCH", "DELETE")),
    ]:
        assert refusal(ask(sidecar, head(method, path, {"Content-Length": 0}))) == 405, (method, path)
    assert sum(seen.method != "GET" for seen in hop.requests) == 3
