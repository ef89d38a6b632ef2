"""Writes that wait until the work which prepares them is done.

A system call leaves the CPU's caches cold, so making many writes in a row is about a quarter
cheaper than alternating between them and Python.
"""

import asyncio

# The memory budget learns of a write only once it is made. Shared bytes count each time: TLS copies them.
_MOST_BYTES = 512 << 10


class Outbox:
    """Its owner must call `send` before it gives way to the event loop."""

    def __init__(self) -> None:
        self._writes: list[tuple[asyncio.Transport, bytes]] = []
        self._bytes = 0
        self._last_chunk = self._last_framed = b""

    def add(self, transport: asyncio.Transport, data: bytes) -> None:
        self._writes.append((transport, data))
        self._bytes += len(data)
        if self._bytes > _MOST_BYTES:
            self.send()

    def add_chunk(self, transport: asyncio.Transport, chunk: bytes) -> None:
        """More of a chunked response. Those who are given the same chunk in a row share one copy."""
        if chunk is not self._last_chunk:
            self._last_chunk, self._last_framed = chunk, b"%x\r\n%b\r\n" % (len(chunk), chunk)
        self.add(transport, self._last_framed)

    def send(self) -> None:
        writes, self._writes, self._bytes = self._writes, [], 0
        for transport, data in writes:
            if not transport.is_closing():
                transport.write(data)
