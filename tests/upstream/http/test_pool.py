"""What the real apiserver cannot be made to do to a connection."""

import asyncio
import ctypes
import socket
import ssl
import struct
import sys

import pytest

from cachesvc.upstream.errors import SilenceError, UnreachableError
from cachesvc.upstream.http import pool
from tests.support.scripted import OK, Scripted, on_uvloop, then_close

BEGUN = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n"
SWITCH = b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n"
# More than the kernel's buffers take.
HUGE = 24 << 20


@on_uvloop
async def test_connection_is_reused_but_not_by_another_identity():
    async with Scripted(OK, OK, OK) as server:
        assert [await server.body(), await server.body(), server.connections] == [b"ok", b"ok", 1]
        await server.body(tls=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        assert server.connections == 2


@on_uvloop
async def test_idle_connection_is_closed():
    async with Scripted(OK, OK, idle_seconds=0.01) as server:
        await server.body()
        await server.hung_up.wait()
        assert (await server.body("POST"), server.connections) == (b"ok", 2)


@on_uvloop
async def test_read_on_a_stale_connection_is_repeated_once():
    async with Scripted(OK, None, OK, None, None) as server:
        assert [await server.body(), await server.body()] == [b"ok", b"ok"]
        with pytest.raises(UnreachableError, match="closed early"):
            await server.body()
        assert len(server.heads) == 5


async def pool_eight(server):
    await asyncio.gather(*(server.body() for _ in range(8)))
    assert server.connections == 8


@pytest.mark.parametrize("sign", ["timeout", "cancel", "reset", "wait"])
@on_uvloop
async def test_first_silence_discards_the_connections_that_were_idle_beside_it(sign, monkeypatch):
    monkeypatch.setattr(pool, "_DOUBT_SECONDS", 0.01 if sign == "wait" else 60)
    async with Scripted(*[OK] * 8, None if sign == "reset" else b"", OK) as server:
        await pool_eight(server)
        first = asyncio.create_task(server.ask("PUT", timeout=0.01 if sign == "timeout" else 20))
        while len(server.heads) < 9:
            await asyncio.sleep(0.01)
        if sign == "cancel":
            first.cancel()
        await (server.hung_up.wait() if sign == "wait" else asyncio.gather(first, return_exceptions=True))
        assert (await server.body("PUT"), server.connections) == (b"ok", 9)
        first.cancel()


@on_uvloop
async def test_quick_read_leaves_a_silent_connection_and_a_list_is_not_asked_for_twice(monkeypatch):
    async def slowly(_, writer):
        await asyncio.sleep(0.6)
        writer.write(OK)

    monkeypatch.setattr(pool, "_DOUBT_SECONDS", 0.1)
    monkeypatch.setattr(pool, "_GIVE_UP_SECONDS", 0.3)
    async with Scripted(OK, slowly, b"", OK) as server:
        assert [await server.body(), await server.body(), server.connections] == [b"ok", b"ok", 1]
        assert (await server.body(is_quick=True), server.connections) == (b"ok", 2)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a socket filter")
@on_uvloop
async def test_list_leaves_a_connection_whose_packets_are_dropped(monkeypatch):
    writers = []

    async def noted(_, writer):
        writers.append(writer)
        writer.write(OK)

    monkeypatch.setattr(pool, "_DOUBT_SECONDS", 0.01)
    monkeypatch.setattr(pool, "_GIVE_UP_SECONDS", 0.05)
    async with Scripted(noted, OK) as server:
        await server.body()
        drop_all = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))
        attach_filter, program = 26, struct.pack("HP", 1, ctypes.addressof(drop_all))
        writers[0].get_extra_info("socket").setsockopt(socket.SOL_SOCKET, attach_filter, program)
        assert (await server.body(), server.connections) == (b"ok", 2)


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE", "upgrade"])
@on_uvloop
async def test_write_or_upgrade_is_never_repeated(method):
    async with Scripted(OK, None, OK) as server:
        await server.body()
        with pytest.raises(UnreachableError) as failure:
            await (server.ask(upgrade=True) if method == "upgrade" else server.ask(method))
        assert (failure.value.maybe_sent, len(server.heads)) == (True, 2)


@on_uvloop
async def test_bytes_that_nobody_asked_for_close_an_idle_connection():
    idle = asyncio.Event()

    async def twice(_, writer):
        writer.write(OK)
        await idle.wait()
        writer.write(b"HTTP/1.1 408 Timeout\r\nContent-Length: 0\r\n\r\n")

    async with Scripted(twice, OK) as server:
        await server.body()
        idle.set()
        await server.hung_up.wait()
        assert await server.body() == b"ok"


@on_uvloop
async def test_answer_that_comes_before_the_body_is_sent_is_heard_and_ends_the_connection():
    async def refuse_unread(_, writer):
        writer.write(b"HTTP/1.1 413 Large\r\nContent-Length: 0\r\n\r\n")
        await asyncio.Event().wait()

    async with Scripted(refuse_unread, OK) as server:
        assert (await server.ask("POST", bytes(HUGE))).status == 413
        assert (await server.body(), server.connections) == (b"ok", 2)


@on_uvloop
async def test_cut_body_gives_what_came_and_then_an_error():
    async with Scripted(then_close(BEGUN), then_close(b"HTTP/1.0 200 OK\r\n\r\nall")) as server:
        response = await server.ask()
        assert await response.next_chunk() == b"a"
        with pytest.raises(UnreachableError, match="closed early"):
            await response.next_chunk()
        assert await server.body() == b"all"


@on_uvloop
async def test_silence_ends_a_request_and_a_body():
    async with Scripted(BEGUN, b"") as server:
        response = await server.ask()
        await response.next_chunk()
        with pytest.raises(SilenceError, match=r"silent for 0\.01 s"):
            await response.next_chunk(0.01)
        await server.hung_up.wait()
    async with Scripted(OK, b"", OK) as server:
        await server.body()
        with pytest.raises(SilenceError):
            await server.ask(timeout=0.01)


@on_uvloop
async def test_cancelling_a_request_or_leaving_its_body_closes_the_connection():
    async def cancel(*_):
        asking.cancel()

    async with Scripted(cancel, BEGUN) as server:
        asking = asyncio.create_task(server.ask())
        await server.hung_up.wait()
        server.hung_up.clear()
        (await server.ask()).close()
        await server.hung_up.wait()
        assert asking.cancelled()


@on_uvloop
async def test_closing_a_finished_response_leaves_the_next_request_alone():
    async with Scripted(OK, BEGUN) as server:
        first, second = await server.ask(), await server.ask()
        first.close()
        assert await second.next_chunk() == b"a"
        with pytest.raises(SilenceError):
            await second.next_chunk(0.01)


@on_uvloop
async def test_upgraded_connection_carries_both_directions_at_the_pace_of_its_readers():
    async def echo(reader, writer):
        writer.write(SWITCH + b"hello")
        left = HUGE * 2
        while left and (data := await reader.read(1 << 20)):
            left -= len(data)
            writer.write(data)
            await writer.drain()
        writer.close()

    async with Scripted(echo, OK) as server:
        tunnel = await server.ask(upgrade=True)
        assert (tunnel.status, tunnel.header("Upgrade")) == (101, "SPDY/3.1")
        assert await tunnel.next_chunk(None) == b"hello"
        sending = asyncio.create_task(tunnel.send(bytes(HUGE * 2)))
        await asyncio.wait([sending], timeout=0.1)
        assert not sending.done()
        sizes = []
        while chunk := await tunnel.next_chunk(None):
            sizes.append(len(chunk))
        await sending
        assert sum(sizes) == HUGE * 2
        assert max(sizes) < 1 << 20
        with pytest.raises(UnreachableError):
            await tunnel.send(b"late")
        assert (await server.body(), server.connections) == (b"ok", 2)
