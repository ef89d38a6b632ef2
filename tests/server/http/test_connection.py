"""Requests that are answered at once, beside those that need a task, on the real listener."""

import asyncio
import gc
import tracemalloc

import pytest

from cachesvc.server.http.holding import RESPONSES
from cachesvc.server.http.messages import Reply, RequestHeaders
from tests.support.by_hand import WEBSOCKET, head
from tests.support.listening import Listening, response, until


def handle(request):
    """Each answer names its path. `/N/…` is padded to N bytes, and needs no task."""
    first = request.path.split("/")[1]
    if first == "broken":
        raise RuntimeError
    if first == "echo":
        return request.with_body(1 << 20, lambda body: Reply(200, b"", (body,)))
    if first == "api":
        return Reply(200, b"", (repr((request.upgrade, request.live, request.claim_ids)).encode(),))
    return Reply(200, b"", (request.raw_path.ljust(int(first)),)) if first.isdigit() else later(request)


async def later(request):
    await (asyncio.Event().wait() if request.path == "/never" else asyncio.sleep(0))
    if request.path != "/stream":
        return Reply(200, b"", (request.raw_path,))
    request.start(200, [])
    request.write(b"one")
    request.write_pieces([b"t", b"wo"])
    return None


def on_listener(test):
    Listening(handle).run(test)


async def body_of(reader):
    return (await response(reader))[2].decode().strip()


async def both_ends(stage):
    """A new client's reader, and the listener's side of it, to be given bytes within one round."""
    before = set(stage.connections.open)
    await body_of(reader := await stage.send(head("GET", "/0/first")))
    [connection] = stage.connections.open - before
    return reader, connection


def test_each_of_a_crowd_gets_its_own_answer_whatever_becomes_of_the_others(caplog):
    paths = [path for n in range(40) for path in (f"/0/{n}", f"/100000/{n}", f"/other/{n}")]

    async def test(stage):
        readers = [await stage.send(b"") for _ in paths]
        for _ in range(2):
            broken = await stage.send(head("GET", "/broken"))
            for path, reader in zip(paths, readers, strict=True):
                reader.writer.write(head("GET", path))
            assert [await body_of(reader) for reader in readers] == paths
            assert ((await response(broken))[0], await broken.read()) == (500, b"")

    on_listener(test)
    assert caplog.text.count("failed to answer GET '/broken'") == 2


@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_requests_are_answered_in_order_however_their_bytes_are_split(size):
    chunked = (
        head("POST", "/echo", {"Transfer-Encoding": "chunked"}) + b"2\r\nab\r\n1\r\nc\r\n0\r\nA: b\r\n\r\n"
    )
    unread = head("POST", "/0/b", {"Content-Length": 4}) + b"GET "
    offer = head("POST", "/echo", {"Connection": "Upgrade", "Upgrade": "h2c", "Content-Length": 1}) + b"d"
    data = head("GET", "/0/a") + chunked + head("GET", "/other") + unread + offer + head("GET", "/0/c")

    async def test(stage):
        reader, connection = await both_ends(stage)
        for start in range(0, len(data), size):
            connection.data_received(data[start : start + size])
            await asyncio.sleep(0)
        assert [await body_of(reader) for _ in range(6)] == ["/0/a", "abc", "/other", "/0/b", "d", "/0/c"]

    on_listener(test)


def test_short_body_that_came_with_its_head_needs_no_task():
    async def test(stage):
        reader, connection = await both_ends(stage)
        connection.data_received(head("POST", "/echo", {"Content-Length": 2}) + b"{}")
        await asyncio.sleep(0)
        assert not stage.connections.tasks
        assert await body_of(reader) == "{}"

    on_listener(test)


@pytest.mark.parametrize(
    ("request_", "ending"),
    [
        (head("GET", "/stream", {"Connection": "close"}), b"\r\n\r\n3\r\none\r\n3\r\ntwo\r\n0\r\n\r\n"),
        (b"GET /stream HTTP/1.0\r\n\r\n", b"close\r\n\r\nonetwo"),
        (head("HEAD", "/9/a", {"Connection": "close"}), b"content-length: 9\r\nconnection: close\r\n\r\n"),
        (head("POST", "/0/a", {"Expect": "100-continue", "Content-Length": 5}), b"close\r\n\r\n/0/a"),
    ],
)
def test_last_response_is_framed_as_its_client_expects(request_, ending):
    async def test(stage):
        assert (await (await stage.send(request_)).read()).endswith(ending)

    on_listener(test)


def test_an_http_1_0_client_gets_no_100_continue():
    async def test(stage):
        request = b"POST /echo HTTP/1.0\r\nExpect: 100-continue\r\nContent-Length: 20000\r\n\r\n"
        answer = await stage.send(request)
        await until(lambda: stage.connections.tasks)
        answer.writer.write(b"x" * 20000)
        assert (await answer.read()).startswith(b"HTTP/1.1 200")

    on_listener(test)


@pytest.mark.parametrize(
    ("prefix", "live", "claims"),
    [("", False, []), ("/cachesvc/live", True, []), ("/cachesvc/claimed/1/cachesvc/live", True, ["1"])],
)
def test_tunnel_is_seen_behind_the_prefixes(prefix, live, claims):
    async def test(stage):
        for name, protocol, upgrade in [
            ("exec", "SPDY/3.1", b"spdy/3.1"),
            ("exec", "h2c", b""),
            ("log", "a", b""),
        ]:
            offer = {"Connection": "Upgrade", "Upgrade": protocol}
            reader = await stage.send(head("GET", f"{prefix}/api/v1/namespaces/a/pods/p/{name}", offer))
            assert await body_of(reader) == repr((upgrade, live, claims))

    on_listener(test)


@pytest.mark.parametrize(
    ("target", "count", "headers", "then", "code"),
    [
        ("/other", 4000, {}, b"", b"200"),
        ("/other", 4000, {}, b"GET /", b"200"),
        ("/other", 4000, {"Content-Length": 5}, b"", b"200"),
        ("/other", 9000, {}, b"", b"431"),
        ("http://x:99999999/", 4000, {}, b"", b"400"),
        ("/other", 4000, {}, b"\x01", b"200"),
    ],
)
def test_head_is_not_kept_once_it_is_answered_or_refused(target, count, headers, then, code):
    def kept_heads():
        return sum(
            (type(each) is list and each[2:3] == [(b"x0", b"kept")])
            or (type(each) is RequestHeaders and each.get(b"x0") == b"kept")
            for each in gc.get_objects()
        )

    async def test(stage):
        reader, connection = await both_ends(stage)
        connection.data_received(
            head("GET", target, {f"x{n}": "kept" for n in range(count)} | headers) + then
        )
        assert (await reader.readline()).split()[1] == code
        await until(lambda: not stage.connections.tasks)
        assert kept_heads() == 0

    on_listener(test)


@pytest.mark.parametrize("path", ["/0/a", "/other"])
def test_request_is_answered_though_the_end_of_its_connection_came_with_it(path):
    async def test(stage):
        reader = await stage.send(head("GET", path))
        reader.writer.write_eof()
        assert (await reader.read()).endswith(path.encode())

    on_listener(test)


@pytest.mark.parametrize("rounds", [0, 1, 2])
def test_garbage_right_after_a_head_ends_the_connection_with_no_traceback(rounds, caplog):
    async def test(stage):
        reader, connection = await both_ends(stage)
        connection.data_received(head("GET", "/never", {"Transfer-Encoding": "chunked"}))
        for _ in range(rounds):
            await asyncio.sleep(0)
        connection.data_received(b"zz\r\n")
        assert (await reader.read()).startswith(b"HTTP/1.1 400")

    on_listener(test)
    assert "Traceback" not in caplog.text


@pytest.mark.parametrize("rounds", [0, 1])
@pytest.mark.parametrize(
    ("malformed", "code"),
    [
        (b"\0", 400),
        (head("POST", "/echo", {"Transfer-Encoding": "chunked"}) + b"zz\r\n", 400),
        (head("GET", "/0/b", {"Padding": "a" * 70_000}), 431),
        (head("CONNECT", "localhost:1"), 405),
    ],
    ids=["garbage", "body", "head", "connect"],
)
def test_malformed_request_is_refused_after_the_answers_to_those_ahead_of_it(malformed, code, rounds):
    async def test(stage):
        reader, connection = await both_ends(stage)
        connection.data_received(head("GET", "/other") + head("GET", "/0/a"))
        for _ in range(rounds):
            await asyncio.sleep(0)
        connection.data_received(malformed)
        connection.data_received(head("GET", "/0/unheard"))
        assert [await body_of(reader) for _ in range(2)] == ["/other", "/0/a"]
        assert ((await response(reader))[0], await reader.read()) == (code, b"")

    on_listener(test)


@pytest.mark.parametrize("headers", [{}, {"Connection": "keep-alive"}, {"Content-Length": 2}])
def test_known_headers_mean_what_they_did_and_a_body_that_looks_like_them_stays_a_body(headers):
    known, body = head("POST", "/echo", headers), b"ab" if "Content-Length" in headers else b""
    outer = head("POST", "/echo", {"Content-Length": len(known)})

    async def test(stage):
        reader, connection = await both_ends(stage)
        for data in (known, body, known, body, outer, known, known, body, b"GET /0/a HTTP/1.1\r\n", known):
            connection.data_received(data)
        assert [(await response(reader))[2] for _ in range(4)] == [body, body, known, body]
        assert (await response(reader))[0] == 400

    on_listener(test)


def test_lasting_request_holds_its_many_headers_in_little_more_than_their_text():
    request = head("GET", "/never", {f"x{n}": n for n in range(2000)})

    async def test(stage):
        connections = [(await both_ends(stage))[1] for _ in range(10)]
        tracemalloc.start()
        try:
            for connection in connections:
                connection.data_received(request)
            await until(lambda: len(stage.connections.tasks) == 10)
            gc.collect()
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert held < 10 * 2 * len(request)

    on_listener(test)


def test_request_behind_an_unread_response_waits_until_that_is_taken():
    async def test(stage):
        reader, connection = await both_ends(stage)
        connection.data_received(head("GET", "/20000000/a") + head("GET", "/20000000/b", WEBSOCKET))
        await until(lambda: RESPONSES.bytes)
        assert RESPONSES.bytes < 21_000_000
        assert [await body_of(reader) for _ in range(2)] == ["/20000000/a", "/20000000/b"]

    on_listener(test)


def test_connection_that_is_evicted_holds_up_nobody(monkeypatch):
    monkeypatch.setattr(RESPONSES, "cap", 1 << 20)

    async def test(stage):
        (_, evicted), (reader, other) = [await both_ends(stage) for _ in range(2)]
        evicted.data_received(head("GET", "/20000000/a"))
        other.data_received(head("GET", "/0/b"))
        assert await body_of(reader) == "/0/b"
        assert stage.connections.open == {other}

    on_listener(test)
