import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cachesvc.upstream.http.parsing import BadResponseError, ResponseParser

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
SWITCH = b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"


def parsed(*pieces, method="GET", may_upgrade=False):
    parser = ResponseParser(method, may_upgrade)
    for piece in pieces:
        parser.feed(piece)
    return parser


def cut(data, points):
    points = sorted({0, len(data), *(point % len(data) for point in points)})
    return [data[start:end] for start, end in itertools.pairwise(points)]


@given(st.lists(st.binary(min_size=1)), st.lists(st.integers(0)))
def test_response_is_the_same_however_it_is_cut(chunks, points):
    interim = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: a\r\n\r\n"
    head = b"HTTP/1.1 201 Created\r\nWarning: a\r\nEmpty:\r\nWARNING: b\r\nTransfer-Encoding: chunked\r\n\r\n"
    body = b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks) + b"0\r\nTrailing: x\r\n\r\n"
    parser = parsed(*cut(interim + head + body, points))
    assert (parser.status, parser.is_whole, parser.keeps_alive) == (201, True, True)
    assert parser.take() == b"".join(chunks)
    assert parser.headers == [
        *((b"warning", b"a"), (b"empty", b""), (b"warning", b"b")),
        (b"transfer-encoding", b"chunked"),
    ]


@pytest.mark.parametrize(
    ("rest", "headers"),
    [
        (b"Content-Length: 2\r\ncontent-length:  2 \r\n\r\nok", {b"content-length": b"2"}),
        (
            b"Content-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
            {b"transfer-encoding": b"chunked"},
        ),
        (b"A: b\r\n c\r\nContent-Length: 2\r\n\r\nok", {b"a": b"b c", b"content-length": b"2"}),
        (b"Content-Length : 9\nContent-Length: 2\n\nok", {b"content-length": b"2"}),
    ],
    ids=["equal-lengths", "length-and-chunks", "folded", "space-in-name"],
)
@given(points=st.lists(st.integers(0)))
def test_head_that_gos_client_takes_is_taken(rest, headers, points):
    parser = parsed(*cut(b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\n" + rest, points))
    assert (parser.status, parser.is_whole, parser.take()) == (200, True, b"ok")
    assert [(name, value.strip()) for name, value in parser.headers] == list(headers.items())


@given(st.binary(), st.lists(st.integers(0)))
def test_bytes_after_an_upgrade_are_passed_on_as_they_are(rest, points):
    parser = parsed(*cut(SWITCH + rest, points), may_upgrade=True)
    assert (parser.status, parser.is_whole, parser.take()) == (101, False, rest)


@pytest.mark.parametrize(("method", "code"), [("HEAD", 200), ("GET", 204), ("GET", 304)])
def test_response_that_can_have_no_body_ends_with_its_head(method, code):
    parser = parsed(b"HTTP/1.1 %d X\r\nContent-Length: 5\r\n\r\n" % code, method=method)
    assert (parser.status, parser.is_whole, parser.keeps_alive) == (code, True, True)


@pytest.mark.parametrize(
    ("data", "is_whole"),
    [
        (b"HTTP/1.1 200 OK\r\n\r\nabc", True),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nabc", False),
        (CHUNKED + b"3\r\nabc\r\n", False),
        (b"HTTP/1.1 200 OK\r\nServer: a", False),
        (b"HTTP/1.1 100 Continue\r\n\r\n", False),
    ],
)
def test_only_a_body_of_no_stated_length_may_end_with_the_connection(data, is_whole):
    parser = parsed(data)
    parser.feed_eof()
    assert parser.is_whole == is_whole


@pytest.mark.parametrize("surplus", [b"x", b"HTTP/1.1 500 X\r\nContent-Length: 1\r\n\r\nx"])
@pytest.mark.parametrize(("method", "body"), [("GET", b"ok"), ("HEAD", b"")])
def test_bytes_after_the_end_are_dropped_and_spoil_the_connection(surplus, method, body):
    parser = parsed(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n" + body + surplus, method=method)
    assert (parser.status, parser.take(), parser.keeps_alive) == (200, body, False)


@pytest.mark.parametrize(
    "data",
    [
        b"s3cret",
        CHUNKED + b"s3cret\r\n",
        b"HTTP/1.1 200 OK\r\nA: s3cret\x00\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 6\r\n\r\ns3cret",
        SWITCH + b"s3cret",
        b"HTTP/1.1 000 No\r\n\r\ns3cret",
    ],
)
def test_malformed_response_is_refused_without_being_quoted(data):
    with pytest.raises(BadResponseError) as refusal:
        parsed(data)
    assert "s3cret" not in str(refusal.value)


def test_endless_head_is_refused():
    with pytest.raises(BadResponseError, match="10 MiB"):
        parsed(b"HTTP/1.1 200 OK\r\nA: ", *[b"x" * (1 << 20)] * 10)
    with pytest.raises(BadResponseError, match="65536 headers"):
        parsed(b"HTTP/1.1 200 OK\r\n" + b"A: b\r\n" * 70_000 + b"\r\n")
