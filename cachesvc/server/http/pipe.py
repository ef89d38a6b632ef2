"""A client's connection after a request to switch protocols: bytes in both directions, never parsed."""

import asyncio
from collections.abc import Callable

from cachesvc.server.http.exchange import Headers, fields_of

_BUFFER = 64 << 10


class Pipe:
    """What the client sends waits here, and is dropped unless the switch is accepted."""

    def __init__(self, transport: asyncio.Transport, end_response: Callable[[], None]) -> None:
        self._transport = transport
        self._end_response = end_response
        self.incoming = asyncio.StreamReader(limit=_BUFFER)
        self.incoming.set_transport(transport)

    def accept(self, headers: Headers) -> None:
        self.write(b"HTTP/1.1 101 Switching Protocols\r\n%b\r\n" % fields_of(headers))

    async def read(self) -> bytes:
        """Empty once the client has gone, and all that it sent has been read."""
        return await self.incoming.read(_BUFFER)

    def write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    def close(self) -> None:
        """Sends what is left first."""
        self._end_response()
        self._transport.close()
