"""TLS between a client's socket and its connection.

The event loop's own keeps a buffer as large as each connection's largest response, hides unsent bytes from
the memory budget, and on closing waits for a farewell that an idle client never sends.
"""

import asyncio
import ssl
from collections.abc import Sequence
from typing import Any, cast

from cachesvc.kube import Status
from cachesvc.server.http.messages import REFUSED, last_response, status_reply
from cachesvc.upstream.http.tls import Tls

_FEW_PIECES = 4
_NOT_TLS = Status(400, "this port speaks HTTPS; use https://, or the address in `listen`")


class TlsLayer(asyncio.Protocol):
    """The socket's protocol, and the connection's transport. It buffers nothing itself."""

    def __init__(self, context: ssl.SSLContext, connection: asyncio.Protocol) -> None:
        self._tls = Tls(context, server_name=None)
        self._connection = connection
        self._has_begun = self._has_said_farewell = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = socket = cast(asyncio.Transport, transport)
        self.abort, self.is_closing, self.get_extra_info = (
            socket.abort,
            socket.is_closing,
            socket.get_extra_info,
        )
        self.pause_reading, self.resume_reading = socket.pause_reading, socket.resume_reading
        self.get_write_buffer_size = socket.get_write_buffer_size
        self.set_write_buffer_limits = socket.set_write_buffer_limits
        self._connection.connection_made(cast(asyncio.Transport, self))

    def data_received(self, data: bytes) -> None:
        if self._has_said_farewell:
            return
        # A method begins with a letter, and no TLS record does.
        if not self._has_begun and data[:1].isalpha():
            self._socket.write(last_response(status_reply(_NOT_TLS, REFUSED)))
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
            self._connection.data_received(data)
        if tls.has_ended:
            self.eof_received()

    def eof_received(self) -> bool | None:
        return self._connection.eof_received()

    def connection_lost(self, error: Exception | None) -> None:
        connection, self._connection = self._connection, asyncio.Protocol()  # Breaks their cycle.
        connection.connection_lost(error)

    def pause_writing(self) -> None:
        self._connection.pause_writing()

    def resume_writing(self) -> None:
        self._connection.resume_writing()

    def writelines(self, pieces: Sequence[Any]) -> None:
        if self._tls.is_established:
            try:
                # Each piece takes a record of its own. A few are one large object, which is not copied.
                self._socket.writelines(
                    self._tls.encrypt(pieces if len(pieces) <= _FEW_PIECES else (b"".join(pieces),))
                )
            except ssl.SSLError:
                self._socket.abort()

    def write_eof(self) -> None:
        self._say_farewell()
        if not self._socket.is_closing():
            self._socket.write_eof()

    def close(self) -> None:
        self._say_farewell()
        self._socket.close()

    def _say_farewell(self) -> None:
        if not (self._has_said_farewell or self._socket.is_closing()):
            self._has_said_farewell = True
            self._socket.write(self._tls.farewell())
