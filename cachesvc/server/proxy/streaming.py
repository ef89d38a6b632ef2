"""Passes a response on in pieces, so that its size costs no memory."""

import io

from msgspec import Struct

from cachesvc.memory import LEFT_FOR_HEADS, Allowance
from cachesvc.server.http.exchange import Exchange, Headers
from cachesvc.upstream.client import REQUEST_TIMEOUT, Response
from cachesvc.upstream.errors import UnreachableError

# Up to here a response is read whole, so that a broken one can still be answered with a Status.
SMALL = 128 << 10
# Above the largest object that etcd takes by default, with each byte spelt in six.
ONE_OBJECT = 10 << 20
# What a response that is not being taken keeps: its connection, its request and what was read ahead.
_READ_AHEAD = 256 << 10
# Read whatever the budget says: enough for a Status, a list's version or an ordinary object.
_ALWAYS_READ = 32 << 10
_BEGINNINGS = Allowance(2 << 20, displaces=False)


class Beginning(Struct):
    """As much of a body as has been read. `pieces` is emptied as it is sent."""

    pieces: list[bytes]
    is_whole: bool

    @classmethod
    async def of(cls, response: Response, most: int) -> "Beginning":
        """Stops early if the budget has no room. Waiting for room could put it behind a slow response."""
        if response.has_arrived:
            return cls([await response.read()], True)
        body, taken = io.BytesIO(), 0
        try:
            while chunk := await response.next_chunk():
                body.write(chunk)
                if response.has_arrived or body.tell() <= _ALWAYS_READ:
                    continue
                if body.tell() > most or not _BEGINNINGS.take(len(chunk), LEFT_FOR_HEADS):
                    return cls([body.getvalue()], False)
                taken += len(chunk)
            return cls([body.getvalue()], True)
        finally:
            _BEGINNINGS.give_back(taken)

    @property
    def whole_body(self) -> bytes:
        """Empty if there is more, which makes an outcome unknown."""
        return self.pieces[0] if self.is_whole else b""


def count_read_ahead(exchange: Exchange) -> None:
    exchange.connection.pins = lambda: _READ_AHEAD


async def pass_on(exchange: Exchange, response: Response, headers: Headers, beginning: Beginning) -> None:
    if beginning.is_whole:
        await exchange.respond(response.status, headers, beginning.pieces.pop())
    else:
        await exchange.while_connected(stream(exchange, response, headers, beginning.pieces, REQUEST_TIMEOUT))


async def stream(
    exchange: Exchange, response: Response, headers: Headers, ready: list[bytes], timeout: float | None
) -> None:
    if response.has_arrived and not ready and response.status == 200 and exchange.method == "GET":
        await exchange.respond(200, headers, await response.read())
        return
    if length := response.header("Content-Length"):
        headers.append((b"content-length", length.encode()))
    count_read_ahead(exchange)
    await exchange.start(response.status, headers)
    try:
        while ready:
            await exchange.write(ready.pop(0))
        while chunk := await response.next_chunk(timeout):
            await exchange.write(chunk)
            del chunk
            await exchange.connection.drain()
    except UnreachableError:
        await exchange.connection.cut()
    else:
        await exchange.write(b"", last=True)
