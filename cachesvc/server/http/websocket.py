"""uvicorn's WebSocket protocol, fitted to watches. Most sidecars never import it."""

from typing import Any

import websockets.http11
from uvicorn.protocols.utils import ClientDisconnected
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from cachesvc.server.http.connection import MAX_HEAD
from cachesvc.server.http.exchange import CONNECTION, DisconnectedError, Pieces, Reply
from cachesvc.server.http.outbox import Outbox
from cachesvc.server.http.unread import Outlet
from cachesvc.server.http.wrappers import ACCESS_LOG, AccessLogged

# A handshake is parsed twice, and the second parser has lower limits of its own.
websockets.http11.MAX_LINE_LENGTH = websockets.http11.MAX_NUM_HEADERS = MAX_HEAD


class WebSocketProtocol(Outlet, WebSocketsSansIOProtocol):
    async def run_asgi(self) -> None:
        self.scope["headers"] = [(name.lower(), value) for name, value in self.scope["headers"]]
        self.scope[CONNECTION] = self  # type: ignore[literal-required]
        if ACCESS_LOG.level:
            self.app = AccessLogged(self.app)
        await super().run_asgi()

    async def send(self, message: Any) -> None:
        # uvicorn would skip an acceptance in silence, and then take the first event for a mistake.
        if self.transport.is_closing():
            self.handshake_complete = True
            raise DisconnectedError
        try:
            await super().send(message)
        except ClientDisconnected:
            raise DisconnectedError from None

    def handle_parser_exception(self) -> None:
        # uvicorn expects a close frame, which cannot be sent before the handshake is accepted.
        if self.conn.close_sent is None:
            self.abort()
        else:
            super().handle_parser_exception()

    def is_writable(self) -> bool:
        return False

    def try_write_chunk(self, chunk: bytes, outbox: Outbox) -> bool:
        return False

    def try_write_pieces(self, pieces: Pieces) -> bool:
        return False

    def take_small_body(self) -> bytes | None:
        return None

    def try_respond(self, reply: Reply) -> bool:
        return False

    def send_receive_event_to_app(self) -> None:
        """A watch has no use for its client's messages."""
        self.frames = []
