"""A server that sends the bytes that a test gives it, and a pool that asks it."""

import asyncio
import contextlib
import functools
import ssl

import uvloop
from msgspec.structs import replace

from cachesvc.descriptors import Use
from cachesvc.upstream.http.pool import ConnectionPool
from cachesvc.upstream.http.request import Purpose, Request, UpstreamRoute, endpoint_of

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


def on_uvloop(test):
    @functools.wraps(test)
    def run(**fixtures):
        uvloop.run(asyncio.wait_for(test(**fixtures), 30))

    return run


class Scripted:
    """The nth request gets the nth answer: bytes, None to hang up, or `async def (reader, writer)`."""

    def __init__(self, *answers, tls=None, trust=None, idle_seconds=20):
        self._answers, self._tls, self._writers = list(answers), tls, []
        self._trust = trust or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.pool = ConnectionPool(Use.FORWARDING, idle_seconds)
        self.heads = []
        self.hung_up = asyncio.Event()

    @property
    def connections(self):
        return len(self._writers)

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=self._tls)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"
        self.route = UpstreamRoute(endpoint_of(self.url), None, self._trust, None)
        return self

    async def __aexit__(self, *_):
        self.pool.close()
        self._server.close()
        for writer in self._writers:
            writer.transport.abort()

    async def ask(self, method="GET", body=b"", upgrade=False, timeout=20, is_quick=False, **route):
        headers = [("Connection", "Upgrade"), ("Upgrade", "SPDY/3.1")] if upgrade else []
        target = "/api/v1/nodes/a" if is_quick else "/api/v1/nodes"
        request = Request(Purpose.FORWARD, target, headers, method, body, False, timeout, upgrade)
        return await self.pool.send(replace(self.route, **route), request)

    async def body(self, *args, **options):
        return await (await self.ask(*args, **options)).read()

    async def _serve(self, reader, writer):
        self._writers.append(writer)
        with contextlib.suppress(asyncio.IncompleteReadError, OSError), contextlib.closing(writer):
            while not writer.is_closing():
                self.heads.append(await reader.readuntil(b"\r\n\r\n"))
                if (answer := self._answers.pop(0)) is None:
                    break
                if isinstance(answer, bytes):
                    writer.write(answer)
                else:
                    await answer(reader, writer)
        self.hung_up.set()


def then_close(data):
    async def answer(_, writer):
        writer.write(data)
        writer.close()

    return answer
