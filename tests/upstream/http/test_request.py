import pytest

from cachesvc.upstream.http.request import UpstreamRoute, connect_head, endpoint_of, request_head


def route(server, proxy=None):
    return UpstreamRoute(endpoint_of(server), proxy and endpoint_of(proxy), None, None)


def test_head_has_the_prefix_the_host_and_nothing_else_unasked():
    head = request_head(route("https://[::1]:443/a"), "GET", "/b?c", [("X", "é\tz")], 0)
    assert head == "GET /a/b?c HTTP/1.1\r\nHost: [::1]\r\nX: é\tz\r\n\r\n".encode()
    head = request_head(route("http://a.test:8080"), "POST", "/b", [], 0)
    assert head == b"POST /b HTTP/1.1\r\nHost: a.test:8080\r\nContent-Length: 0\r\n\r\n"


def test_only_the_proxy_sees_its_password():
    proxy, authorization = "http://us%40er:pw@proxy.test", b"Proxy-Authorization: Basic dXNAZXI6cHc=\r\n"
    plain = request_head(route("http://a.test", proxy), "GET", "/b", [], 0)
    assert plain == b"GET http://a.test/b HTTP/1.1\r\nHost: a.test\r\n%b\r\n" % authorization
    tunnel = connect_head(endpoint_of("https://[::1]"), endpoint_of(proxy))
    assert tunnel == b"CONNECT [::1]:443 HTTP/1.1\r\nHost: [::1]:443\r\n%b\r\n" % authorization
    inside = request_head(route("https://a.test", proxy), "GET", "/b", [], 0)
    assert inside == b"GET /b HTTP/1.1\r\nHost: a.test\r\n\r\n"


@pytest.mark.parametrize(
    ("method", "target", "header"),
    [
        *(("GET", "/", ("A", f"b{end}C: d")) for end in ("\r\n", "\n", "\r", "\0")),
        *(("GET", "/", (name, "1")) for name in ("", "A\n", "A: b", "Content-Length", "transfer-encoding")),
        *(("GET", target, ("A", "b")) for target in ("/ HTTP/1.1", "/\n", "@b.test/", "")),
        ("GET /", "/", ("A", "b")),
    ],
)
def test_text_cannot_leave_its_place_in_a_request(method, target, header):
    with pytest.raises(ValueError, match=r"cannot|control character"):
        request_head(route("https://a.test"), method, target, [header], 0)
