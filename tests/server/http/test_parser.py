"""A request whose headers are known is parsed without llhttp, which must make no difference."""

from types import SimpleNamespace

import pytest

from cachesvc.server.http.messages import RefusedError
from cachesvc.server.http.request import RequestParser
from tests.support.by_hand import head


def parsed(data, known):
    parser = RequestParser(SimpleNamespace(longest_pipeline=2), known)
    try:
        parser.feed(data)
    except RefusedError as error:
        return error.status
    names = (
        "method",
        "path",
        "raw_path",
        "raw_query",
        "live",
        "upgrade",
        "is_whole",
        "keep_alive",
        "head_bytes",
    )
    return [[getattr(each, name) for name in names] + each.headers.lines() for each in parser.waiting]


def test_each_byte_of_a_request_line_means_the_same_before_known_headers():
    known, request = {}, head("GET", "/cachesvc/live/a?b")
    parsed(request, known)
    for place in range(request.index(b"\n") + 1):
        for byte in range(256):
            changed = request[:place] + bytes([byte]) + request[place + 1 :]
            assert parsed(changed, known) == parsed(changed, {}), changed


@pytest.mark.parametrize(
    "headers",
    [
        {"Connection": "Keep-Alive"},
        {"Connection": "close"},
        {"Proxy-Connection": "close"},
        {"Connection": "Upgrade", "Upgrade": "websocket"},
        {"Content-Length": 0},
        {"Content-Length": 1},
        {"Transfer-Encoding": "chunked"},
    ],
    ids=str,
)
def test_headers_mean_the_same_once_they_are_known(headers):
    known, request = {}, head("POST", "/a", headers)
    first = parsed(request, known)
    assert known
    assert parsed(request, known) == first


def test_repeated_header_has_all_its_values():
    parser = RequestParser(None, {})
    parser.feed(b"GET / HTTP/1.1\r\nA: 1 \r\nBa: a: 2\r\nE:\r\na:3\r\n\r\n")
    headers = parser.take().headers
    assert [headers.get(name, b"none") for name in (b"a", b"ba", b"e", b"b")] == [
        b"1, 3",
        b"a: 2",
        b"",
        b"none",
    ]
    assert headers.lines() == [(b"a", b"1"), (b"ba", b"a: 2"), (b"e", b""), (b"a", b"3")]
