"""TLS as a filter of bytes, with no I/O.

The event loop's own TLS keeps a 256 KiB buffer for each connection, and uvloop's drops what it has not
yet decrypted if the peer closes while reading is paused.
"""

import contextlib
import ssl
from collections.abc import Iterable

_RECORD = 16 << 10
# OpenSSL's buffers never shrink, so they are given this much at a time.
_SLICE = 2 * _RECORD


class Tls:
    def __init__(self, context: ssl.SSLContext, server_name: str | None) -> None:
        """With no `server_name`, this is the server's side."""
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = context.wrap_bio(self._incoming, self._outgoing, server_name is None, server_name)
        self.is_established = self.has_ended = False
        self.error: ssl.SSLError | None = None
        self._advance([])

    @property
    def has_output(self) -> bool:
        """Of its own, such as a handshake's next step. `encrypt` returns it."""
        return self._outgoing.pending > 0

    def encrypt(self, pieces: Iterable[bytes]) -> list[bytes]:
        encrypted = []
        for piece in pieces:
            for part in (piece,) if 0 < len(piece) <= _SLICE else _slices(piece):
                self._session.write(part)
                encrypted.append(self._outgoing.read())
        return encrypted or [self._outgoing.read()]

    def decrypt(self, data: bytes) -> bytes:
        """Every record that `data` completes, up to the end of the session or an error."""
        records: list[bytes] = []
        for part in (data,) if len(data) <= _SLICE else _slices(data):
            if not self.has_ended:
                self._incoming.write(part)
                self._advance(records)
        return b"".join(records)

    def farewell(self) -> bytes:
        """The alert that shows the peer that nothing was cut off. Its answer is not awaited."""
        with contextlib.suppress(ssl.SSLError):
            self._session.unwrap()
        return self._outgoing.read()

    def _advance(self, records: list[bytes]) -> None:
        try:
            if not self.is_established:
                self._session.do_handshake()
                self.is_established = True
            while self._incoming.pending and not self.has_ended:
                records.append(self._session.read(_RECORD))
                self.has_ended = not records[-1]
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:
            self.has_ended, self.error = True, error


def _slices(data: bytes) -> list[memoryview]:
    view = memoryview(data)
    return [view[start : start + _SLICE] for start in range(0, len(data), _SLICE)]
