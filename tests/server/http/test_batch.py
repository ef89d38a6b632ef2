"""Requests that take the shortcut, beside those that do not, on the real listener."""

import asyncio
import socket
from unittest.mock import Mock

import uvloop

from cachesvc.server.http.exchange import Exchange, Reply
from cachesvc.server.http.listener import Listener
from tests.support.by_hand import head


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


def test_refused_head_is_not_kept_while_its_connection_lingers():
    async def test(connect, listener):
        reader, connection = await both_ends(connect, listener)
        connection.data_received(head("GET", "/0/a", {"X-Padding": "x" * 100_000}))
        assert (connection.headers, connection.scope["headers"]) == ([], [])
        assert (await reader.read()).startswith(b"HTTP/1.1 431")

    on_listener(test)


def test_long_request_is_not_held_for_the_round():
    async def test(connect, listener):
        reader, connection = await both_ends(connect, listener)
        connection.data_received(head("GET", "/0/a", {"X-Padding": "x" * 9000}))
        assert not connection._batch.waiting
        assert await body_of(reader) == "application /0/a"

    on_listener(test)
