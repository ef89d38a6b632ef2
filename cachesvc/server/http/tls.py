"""TLS between a client's socket and its HTTP protocol.

The event loop's own keeps a buffer as large as each connection's largest response, hides unsent bytes from
the memory budget, and on closing waits for a farewell that an idle client never sends.
"""

import asyncio
import ssl
from collections.abc import Iterable
from typing import Any, cast

from cachesvc.kube import Status
from cachesvc.server.http import framing
from cachesvc.upstream.http.tls import Tls

_NOT_TLS = Status(400, "this port speaks HTTPS; use https://, or the address in `listen`")


class TlsProtocol(asyncio.Protocol):
    """What the socket talks to."""

    def __init__(self, context: ssl.SSLContext, inner: asyncio.Protocol) -> None:
        self._context = context
        self._tls = Tls(context, server_name=None)
        self._inner = inner
        self._has_begun = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        self._plain = _PlainTransport(self._socket, self._tls, self._context, self._inner)
        del self._inner  # A switch to WebSocket replaces it.
        self._plain.protocol.connection_made(self._plain)

    def data_received(self, data: bytes) -> None:
        # A method begins with a letter, and no TLS record does.
        if not self._has_begun and data[:1].isalpha():
            self._socket.write(framing.closing_refusal(_NOT_TLS, []))
            self._socket.close()
            return
        self._has_begun, tls = True, self._tls
        data = tls.decrypt(data)
        if tls.has_output:
            self._socket.writelines(tls.encrypt(()))
        if tls.error:
            self._socket.close()
            return
        if data:
            self._plain.protocol.data_received(data)
        if tls.has_ended and not self.eof_received():
            self._plain.close()

    def eof_received(self) -> bool | None:
        return self._plain.protocol.eof_received()

    def connection_lost(self, error: Exception | None) -> None:
        protocol, self._plain.protocol = self._plain.protocol, asyncio.Protocol()  # Breaks their cycle.
        protocol.connection_lost(error)

    def pause_writing(self) -> None:
        self._plain.protocol.pause_writing()

    def resume_writing(self) -> None:
        self._plain.protocol.resume_writing()


class _PlainTransport(asyncio.Transport):
    """What the HTTP protocol talks to. It buffers nothing, so the socket's flow control is its own."""

    def __init__(
        self, socket: asyncio.Transport, tls: Tls, context: ssl.SSLContext, protocol: asyncio.Protocol
    ) -> None:
        self._socket = socket
        self._tls = tls
        self._context = context
        self.protocol = protocol

    def write(self, data: Any) -> None:
        self.writelines((data,))

    def writelines(self, pieces: Iterable[Any]) -> None:
        if self._tls.is_established and not self._socket.is_closing():
            try:
                self._socket.writelines(self._tls.encrypt(pieces))
            except ssl.SSLError:
                self._socket.abort()

    def close(self) -> None:
        if not self._socket.is_closing():
            self._socket.write(self._tls.farewell())
            self._socket.close()

    def can_write_eof(self) -> bool:
        return False

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._context if name == "sslcontext" else self._socket.get_extra_info(name, default)

    def get_protocol(self) -> asyncio.BaseProtocol:
        return self.protocol

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        self.protocol = cast(asyncio.Protocol, protocol)

    def abort(self) -> None:
        self._socket.abort()

    def is_closing(self) -> bool:
        return self._socket.is_closing()

    def pause_reading(self) -> None:
        self._socket.pause_reading()

    def resume_reading(self) -> None:
        self._socket.resume_reading()

    def get_write_buffer_size(self) -> int:
        return self._socket.get_write_buffer_size()

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        self._socket.set_write_buffer_limits(high, low)
