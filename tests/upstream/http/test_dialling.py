import asyncio
import contextlib
import random
import socket
import ssl

import pytest

from cachesvc.upstream.errors import UnreachableError
from cachesvc.upstream.http.request import endpoint_of
from tests.support.pki import Authority
from tests.support.scripted import OK, Scripted, on_uvloop, then_close

CA = Authority()


@pytest.fixture
def secure(tmp_path):
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trust.load_verify_locations(cadata=CA.pem)
    return {"tls": CA.server("127.0.0.1", "cluster.test").serve(tmp_path), "trust": trust}


@pytest.fixture
def refusing_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


def tunnel_to(port):
    async def copy(reader, writer):
        with contextlib.closing(writer):
            while data := await reader.read(1 << 16):
                writer.write(data)

    async def answer(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"HTTP/1.0 200 Connection established\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    return answer


def resolve_to(*ports):
    """Any name gets these ports of loopback. Returns the names that were looked up."""
    names = []

    async def getaddrinfo(host, *_, **__):
        names.append(host)
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port)) for port in ports]

    asyncio.get_running_loop().getaddrinfo = getaddrinfo
    return names


@on_uvloop
async def test_large_bodies_pass_through_tls_inside_an_https_proxy(secure):
    content = random.Random(0).randbytes(1 << 20)

    async def echo(reader, writer):
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(content))
        writer.write(await reader.readexactly(len(content)))

    async with Scripted(echo, OK, **secure) as server, Scripted(tunnel_to(server.port), **secure) as proxy:
        assert await server.body("POST", content, proxy=endpoint_of(proxy.url)) == content
        assert await server.body(proxy=endpoint_of(proxy.url)) == b"ok"
        assert [head.split()[:2] for head in proxy.heads] == [[b"CONNECT", b"127.0.0.1:%d" % server.port]]


@on_uvloop
async def test_tail_of_a_body_survives_tls_closing_while_reading_is_paused(secure):
    content = bytes(600_000)
    answer = then_close(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(content), content))
    async with Scripted(answer, **secure) as server:
        response, body = await server.ask(), b""
        await server.hung_up.wait()
        while chunk := await response.next_chunk():
            body += chunk
            await asyncio.sleep(0.005)
        assert body == content


@pytest.mark.parametrize(
    ("answer", "cause"),
    [(b"HTTP/1.1 407 No\r\nContent-Length: 2\r\n\r\nno", "proxy answered 407"), (None, "no valid answer")],
)
@on_uvloop
async def test_write_that_a_proxy_stops_was_not_sent(secure, answer, cause):
    async with Scripted(**secure) as server, Scripted(answer) as proxy:
        with pytest.raises(UnreachableError, match=cause) as failure:
            await server.ask("POST", proxy=endpoint_of(proxy.url))
        assert not failure.value.maybe_sent
        await proxy.hung_up.wait()


@on_uvloop
async def test_write_was_not_sent_if_the_port_refuses_or_the_handshake_stalls(secure, refusing_port):
    async with Scripted(**secure) as server, Scripted() as silent:
        for port, timeout, cause in [(refusing_port, 20, "refused"), (silent.port, 0.05, "timed out")]:
            with pytest.raises(UnreachableError, match=f"cannot connect.*{cause}") as failure:
                await server.ask("POST", server=endpoint_of(f"https://127.0.0.1:{port}"), timeout=timeout)
            assert not failure.value.maybe_sent
        await silent.hung_up.wait()


def test_each_address_of_a_name_is_tried_after_one_lookup(secure, refusing_port, tmp_path):
    stranger = Authority().server("cluster.test").serve(tmp_path)

    async def ask_twice():
        async with Scripted(OK, OK, **secure) as server, Scripted(tls=stranger) as untrusted:
            names = resolve_to(refusing_port, untrusted.port, server.port)
            named = endpoint_of("https://cluster.test")
            return await asyncio.gather(server.body(server=named), server.body(server=named)), names

    assert asyncio.run(ask_twice()) == ([b"ok", b"ok"], ["cluster.test"])


def test_silent_address_does_not_hold_up_the_next():
    async def ask(silent_port):
        async with Scripted(OK) as server:
            resolve_to(silent_port, server.port)
            return await server.body(server=endpoint_of("http://cluster.test"))

    # Once its backlog is full, a listener ignores new connections.
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as full,
        socket.create_connection(full.getsockname()),
    ):
        assert asyncio.run(ask(full.getsockname()[1])) == b"ok"
