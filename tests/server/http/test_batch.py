"""Requests that take the shortcut, beside those that do not, on the real listener."""

import asyncio
import gc
import socket
from unittest.mock import Mock

import pytest
import uvloop

from cachesvc.server.http.exchange import Exchange, Reply
from cachesvc.server.http.holding import RESPONSES
from cachesvc.server.http.listener import Listener
from tests.support.by_hand import WEBSOCKET, head


class Both:
    """Each way says which it is, and for what path. The shortcut pads `/N/…` to N bytes."""

    def admit(self, headers, is_tls):
        return True

    def reply_at_once(self, client, path, query, arrived):
        if path == "/broken":
            raise RuntimeError
        size = path.split("/")[1]
        return Reply(200, b"", (f"shortcut {path}".encode().ljust(int(size)),)) if size.isdigit() else None

    async def __call__(self, scope, receive, send):
        if scope["path"] == "/listening":
            while not (await receive())["type"].endswith("disconnect"):
                pass
            return
        if scope["path"] != "/at-once":
            await asyncio.sleep(0)
        await Exchange(scope, receive, send).respond(200, [], f"application {scope['path']}".encode())


def on_listener(test):
    async def staged():
        both, listening = Both(), socket.create_server(("127.0.0.1", 0), backlog=500)
        listener = Listener(both, exposed=False, responder=both)
        serving = asyncio.create_task(listener.serve([listening]))
        try:
            await asyncio.wait_for(
                test(lambda: asyncio.open_connection(*listening.getsockname()), listener), 60
            )
        finally:
            listener.stop()
            await asyncio.wait_for(serving, 30)

    uvloop.run(staged())


async def body_of(reader):
    fields = await reader.readuntil(b"\r\n\r\n")
    length = int(fields.partition(b"content-length: ")[2].split()[0])
    return (await reader.readexactly(length)).decode().strip()


async def both_ends(connect, listener):
    """A new client's reader, and the listener's side of it, to be given bytes within one round."""
    before = set(listener.server_state.connections)
    reader, reader.writer = await connect()
    reader.writer.write(head("GET", "/0/first"))
    await body_of(reader)
    [connection] = listener.server_state.connections - before
    return reader, connection


def test_each_of_a_crowd_gets_its_own_answer_whatever_becomes_of_the_others():
    paths = [path for n in range(40) for path in (f"/0/{n}", f"/100000/{n}", f"/other/{n}", "/broken")]

    async def test(connect, _):
        clients = [await connect() for _ in paths]
        for _ in range(2):
            for path, (_, writer) in zip(paths, clients, strict=True):
                writer.write(head("GET", path))
            answers = [await body_of(reader) for reader, _ in clients]
            assert answers == [
                f"{'shortcut' if path[1].isdigit() else 'application'} {path}" for path in paths
            ]

    on_listener(test)


def test_requests_that_arrive_in_one_round_on_one_connection_are_answered_in_order():
    paths = ["/0/a", "/0/b", "/other", "/0/c"]

    async def test(connect, listener):
        reader, connection = await both_ends(connect, listener)
        for path in paths:
            connection.data_received(head("GET", path))
        assert [(await body_of(reader)).split()[1] for _ in paths] == paths

    on_listener(test)


def test_connection_that_fails_is_closed_and_the_rest_of_its_round_is_answered(caplog):
    async def test(connect, listener):
        readers, connections = zip(*[await both_ends(connect, listener) for _ in range(3)], strict=True)
        connections[1]._parse = Mock(side_effect=OSError)
        for connection, path in zip(connections, ["/0/a", "/other", "/0/c"], strict=True):
            connection.data_received(head("GET", path))
        assert [await body_of(readers[n]) for n in (0, 2)] == ["shortcut /0/a", "shortcut /0/c"]
        assert await readers[1].read() == b""

    on_listener(test)
    assert "failed unexpectedly" in caplog.text


@pytest.mark.parametrize(
    ("target", "count", "headers", "then", "code"),
    [
        ("/other", 4000, {}, b"", b"200"),
        ("/other", 4000, {}, b"GET /", b"200"),
        ("/other", 4000, {"Content-Length": 5}, b"", b"200"),
        ("/other", 9000, {}, b"", b"431"),
        ("http://x:99999999/", 4000, {}, b"", b"400"),
        ("/other", 4000, {}, b"\x01", b"400"),
    ],
)
def test_head_is_not_kept_once_it_is_answered_or_refused(target, count, headers, then, code):
    def kept_heads():
        gc.collect()
        return sum(type(each) is list and each[2:3] == [(b"x0", b"kept")] for each in gc.get_objects())

    async def test(connect, listener):
        reader, connection = await both_ends(connect, listener)
        connection.data_received(
            head("GET", target, {f"x{n}": "kept" for n in range(count)} | headers) + then
        )
        assert (await reader.readline()).split()[1] == code
        await asyncio.gather(*listener.server_state.tasks)
        assert kept_heads() == 0

    on_listener(test)


@pytest.mark.parametrize("path", ["/0/a", "/at-once"])
def test_request_is_answered_though_the_end_of_its_connection_came_with_it(path):
    async def test(connect, listener):
        reader, _ = await both_ends(connect, listener)
        reader.writer.write(head("GET", path))
        reader.writer.write_eof()
        assert (await reader.read()).endswith(path.encode())

    on_listener(test)


@pytest.mark.parametrize("headers", [{"Expect": "100-continue", "Transfer-Encoding": "chunked"}, WEBSOCKET])
def test_garbage_right_after_a_head_ends_the_connection_with_no_traceback(headers, caplog):
    async def test(connect, listener):
        reader, connection = await both_ends(connect, listener)
        connection.data_received(head("GET", "/listening", headers | {"X-Padding": "x" * 9000}))
        connection.transport.get_protocol().data_received(b"zz\r\n")
        assert b" 10" not in (await reader.read())[:12]
        await asyncio.gather(*listener.server_state.tasks)

    on_listener(test)
    assert "Traceback" not in caplog.text


def test_handshake_behind_an_unread_response_is_refused():
    async def test(connect, listener):
        reader, connection = await both_ends(connect, listener)
        connection.data_received(head("GET", "/20000000/a"))
        connection.data_received(head("GET", "/watch", WEBSOCKET | {"X-Padding": "x" * 9000}))
        assert await body_of(reader) == "shortcut /20000000/a"
        assert "cannot be pipelined" in await body_of(reader)

    on_listener(test)


def test_connection_that_is_evicted_before_its_next_request_holds_up_nobody(monkeypatch):
    monkeypatch.setattr(RESPONSES, "cap", 1 << 20)

    async def test(connect, listener):
        (_, evicted), (_, other) = [await both_ends(connect, listener) for _ in range(2)]
        evicted.data_received(head("GET", "/20000000/a"))
        evicted.data_received(head("GET", "/watch", WEBSOCKET | {"X-Padding": "x" * 9000}))
        assert not other.has_room()
        await other.drain()
        assert other.has_room()

    on_listener(test)


def test_long_request_is_not_held_for_the_round():
    async def test(connect, listener):
        reader, connection = await both_ends(connect, listener)
        connection.data_received(head("GET", "/0/a", {"X-Padding": "x" * 9000}))
        assert not connection._batch.waiting
        assert await body_of(reader) == "application /0/a"

    on_listener(test)
