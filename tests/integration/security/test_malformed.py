"""Broken or unusual HTTP harms nothing. The `sidecar` fixture checks its health after each test."""

import contextlib
import json

import pytest

from tests.support.by_hand import WEBSOCKET, Wire, ask, head, refusal
from tests.support.objects import configmap
from tests.support.waiting import wait_until

H2C = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAEAAEAA"}
MALFORMED = {
    "tls": b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03",
    "http2": b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    "method": head("FETCH", "/version"),
    "no-path": head("GET", "http://localhost"),
    "asterisk": head("OPTIONS", "*"),
    "nul-in-path": head("GET", "/ver\0sion"),
    "byte-in-path": head("GET", "/ver\xffsion"),
    "space-in-name": head("GET", "/version", {"Authorization ": "Bearer a"}),
    "folded-header": head("GET", "/version", {"A": "b\r\n Impersonate-User: c"}),
    "bare-line-feed": head("GET", "/version", {"A": "b\nImpersonate-User: c"}),
    "negative-length": head("POST", "/version", {"Content-Length": -1}),
    "huge-length": head("POST", "/version", {"Content-Length": "9" * 5000}),
    "two-lengths": head("POST", "/version", {"Content-Length": 1, "content-length": 2}) + b"ab",
    "length-and-chunks": head("POST", "/version", {"Content-Length": 5, "Transfer-Encoding": "chunked"}),
    "bad-chunk": head("POST", "/version", {"Transfer-Encoding": "chunked"}) + b"zz\r\n",
}


@pytest.mark.parametrize("name", MALFORMED)
def test_malformed_request_gets_400_and_goes_no_further(sidecar, forwarded, name):
    assert refusal(ask(sidecar, MALFORMED[name])) == 400
    assert forwarded() == []


@pytest.mark.parametrize(
    ("target", "headers"),
    [
        ("/version?a=%zz&%00=%ff", {}),
        ("/api/v1/namespaces/%ff%00/configmaps/%", {}),
        ("/version", {"User-Agent": "\xff\x85\t\xe2\x80\xa8"}),
        ("/version", {"Connection": ",,\xff", "Accept": "\xff", "Cache-Control": "max-age=\xb2"}),
        ("/cachesvc/v1/informers/%ff%00", {}),
        ("/api/v1/pods?watch=1", WEBSOCKET | {"Sec-WebSocket-Key": "short"}),
        ("/api/v1/pods?watch=1", WEBSOCKET | {"Sec-WebSocket-Protocol": "\xff"}),
        ("/api/v1/pods?watch=1", WEBSOCKET | {"Content-Length": 5}),
        (
            "/api/v1/pods?watch=1",
            WEBSOCKET | {f"A{number}": "b" for number in range(200)} | {"Origin": "null"},
        ),
        ("/api/v1/pods?watch=1&a=\xff", WEBSOCKET),
        ("/metrics", WEBSOCKET),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_odd_request_is_no_server_error(sidecar, target, headers):
    assert ask(sidecar, head("GET", target, headers)).status < 500


@pytest.mark.parametrize("frame", [b"\xff" * 16, b"\x81\x81\0\0\0\0\xff"], ids=["garbage", "not-utf-8"])
def test_bad_websocket_frame_is_no_error(sidecar, configmaps, frame):
    with Wire(sidecar) as wire:
        assert wire.send(head("GET", f"{configmaps}?watch=1", WEBSOCKET)).response().status == 101
        wire.send(frame + b"\x88\x80\0\0\0\0").rest()  # Then a close frame.


def test_garbage_behind_pipelined_requests_is_no_error(sidecar):
    with Wire(sidecar) as wire, contextlib.suppress(ConnectionResetError):
        wire.send(head("GET", "/livez") * 2 + b"\0").rest()


def test_write_cut_short_is_not_forwarded(sidecar, configmaps, forwarded):
    with Wire(sidecar) as wire:
        request = head("DELETE", f"{configmaps}/sample", {"Content-Length": 100, "Expect": "100-continue"})
        assert wire.send(request).response().status == 100
        wire.send(b"{}")
    sidecar.get("/version").ok()
    assert [seen.path for seen in forwarded()] == ["/version"]


@pytest.mark.parametrize("chunked", [False, True])
def test_h2c_offer_is_ignored_and_keeps_the_body_and_connection(sidecar, configmaps, forwarded, chunked):
    body = json.dumps(configmap(f"h2c-{chunked:d}", data={"a": "b"})).encode()
    framing = {"Transfer-Encoding": "chunked"} if chunked else {"Content-Length": len(body)}
    body = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body) if chunked else body
    logged = sidecar.log
    with Wire(sidecar) as wire:
        wire.send(head("POST", configmaps, H2C | framing | {"Content-Type": "application/json"}) + body)
        assert wire.response().ok().json["data"] == {"a": "b"}
        assert (
            wire.send(head("GET", f"{configmaps}/sample?resourceVersion=0", H2C)).response().outcome == "hit"
        )
    assert {"upgrade", "http2-settings"}.isdisjoint(name.lower() for name in forwarded()[0].headers)
    assert sidecar.log == logged


def test_body_of_an_h2c_offer_is_never_read_as_a_request(sidecar, configmaps, forwarded):
    inner = head("DELETE", f"{configmaps}/sample")
    with Wire(sidecar) as wire:
        wire.send(head("GET", "/livez", H2C | {"Content-Length": len(inner)}) + inner + head("GET", "/livez"))
        assert [wire.response().body for _ in range(2)] == [b"ok"] * 2
    assert forwarded() == []


def test_many_pipelined_h2c_offers_are_all_answered(sidecar, configmaps):
    with Wire(sidecar) as wire:
        wire.send(head("GET", "/livez", {"Connection": "Upgrade", "Upgrade": "h2c"}) * 600)
        assert {wire.response().status for _ in range(600)} == {200}


@pytest.mark.parametrize("headers", [{}, WEBSOCKET], ids=["http", "websocket"])
def test_watch_with_a_request_pipelined_behind_it_ends_with_its_connection(sidecar, new_namespace, headers):
    namespace = new_namespace()
    informer = sidecar.add("v1/configmaps", namespace)

    def watchers():
        return sidecar.informer(informer)["watchers"]

    with Wire(sidecar) as wire:
        wire.send(head("GET", f"/api/v1/namespaces/{namespace}/configmaps?watch=1")).response().ok()
        wait_until(lambda: watchers() == 1)
        wire.send(head("GET", "/livez", headers))
    wait_until(lambda: watchers() == 0, timeout=10)


def test_pipeline_without_end_is_refused(sidecar):
    assert refusal(ask(sidecar, head("GET", "/livez") * 1300)) == 429
