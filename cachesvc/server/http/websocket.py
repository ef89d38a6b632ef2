"""A watch over WebSocket. Most sidecars never import it."""

import asyncio

from websockets.datastructures import Headers
from websockets.exceptions import InvalidHandshake
from websockets.frames import CloseCode, Frame, Opcode
from websockets.http11 import Request
from websockets.protocol import State
from websockets.server import ServerProtocol

from cachesvc.kube import Status
from cachesvc.server.http.messages import Header, RefusedError, Reply
from cachesvc.server.http.request import ClientRequest
from cachesvc.server.http.sinks import Sink

_HANDSHAKE = (
    b"connection",
    b"upgrade",
    b"sec-websocket-key",
    b"sec-websocket-version",
    b"sec-websocket-protocol",
)
_LARGEST_MESSAGE = 64 << 10


class WebSocketSink(Sink):
    def __init__(self, request: ClientRequest) -> None:
        """Raises RefusedError for a malformed handshake."""
        super().__init__(request)
        # A client that offered subprotocols may hang up unless one is chosen. Its token is never echoed.
        self._protocol = ServerProtocol(
            select_subprotocol=lambda _, offered: next(
                (it for it in offered if "bearer.auth" not in it), None
            ),
            state=State.OPEN,
            max_size=_LARGEST_MESSAGE,
        )
        lines = [
            (name.decode(), request.headers.get(name).decode("latin-1"))
            for name in _HANDSHAKE
            if name in request.headers
        ]
        try:
            accept, _, chosen = self._protocol.process_request(Request(request.path, Headers(lines)))
        except (InvalidHandshake, ValueError):
            raise RefusedError(Status(400, "this is not a valid WebSocket handshake")) from None
        self._acceptance = [(b"upgrade", b"websocket"), (b"connection", b"Upgrade")]
        self._acceptance.append((b"sec-websocket-accept", accept.encode()))
        if chosen:
            self._acceptance.append((b"sec-websocket-protocol", chosen.encode()))

    def finish(self) -> Reply | None:
        if not super().finish() and self._protocol.state is State.OPEN:
            self._protocol.send_close(CloseCode.NORMAL_CLOSURE)
            self._send_control_frames()
        return self.refusal

    def _write(self, lines: list[bytes]) -> None:
        self.request.write(b"".join(lines))

    def _open(self, headers: list[Header]) -> None:
        self.request.start(
            101, [*self._acceptance, *(each for each in headers if each[0] != b"content-type")]
        )
        self.request.frame = _as_messages
        self._listening = asyncio.create_task(self._listen())

    async def _listen(self) -> None:
        """Answers pings and a close. A watch has no use for its client's messages."""
        connection = self.request.connection
        while (data := await self.request.read()) and self._protocol.state is State.OPEN:
            self._protocol.receive_data(data)
            self._protocol.events_received()
            self._send_control_frames()
            if self._protocol.close_expected():
                connection.transport.close()
            await connection.drain()

    def _send_control_frames(self) -> None:
        if frames := self._protocol.data_to_send():
            self.request.write_pieces(frames)


def _as_messages(lines: bytes) -> bytes:
    """One for each event."""
    text = lines if lines.isascii() else lines.decode(errors="replace").encode()
    return b"".join(
        [Frame(Opcode.TEXT, line + b"\n").serialize(mask=False) for line in text.split(b"\n")[:-1]]
    )
