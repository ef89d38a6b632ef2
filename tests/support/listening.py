"""The real listener around a handler that needs no cluster."""

import asyncio
import socket

import uvloop

from cachesvc.server.http.backpressure import EVICTED
from cachesvc.server.http.holding import BACKLOGS, BODIES, RESPONSES
from cachesvc.server.http.listener import HttpListener


class Listening:
    def __init__(self, handle):
        self.listener = HttpListener(handle)
        self.connections = self.listener.connections
        self.socket = socket.create_server(("127.0.0.1", 0), backlog=500)
        self.clients = []

    async def send(self, data):
        """On a new connection. Returns its reader, whose `writer` sends more."""
        reader, reader.writer = await asyncio.open_connection(*self.socket.getsockname())
        self.clients.append(reader.writer)
        reader.writer.write(data)
        return reader

    def run(self, test, then=lambda: None):
        """Afterwards nothing may be held for any client."""

        async def staged():
            serving = asyncio.create_task(self.listener.serve(self.socket))
            try:
                await asyncio.wait_for(test(self), 60)
            finally:
                then()
                for client in self.clients:
                    client.transport.abort()
            await asyncio.wait_for(until(lambda: not (self.connections.open or self.connections.tasks)), 30)
            serving.cancel()

        with self.socket:
            uvloop.run(staged())
        assert (BODIES.bytes, BACKLOGS.bytes, RESPONSES.bytes, EVICTED) == (0, 0, 0, set())


async def response(reader):
    status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    headers = dict(line.split(": ", 1) for line in lines)
    return int(status.split()[1]), headers, await reader.readexactly(int(headers.get("content-length", 0)))


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)
