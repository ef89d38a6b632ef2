"""Ways to take a body and to answer that go around ASGI's messages. Each may decline."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from cachesvc.server.http import framing
from cachesvc.server.http.exchange import Pieces, Reply
from cachesvc.server.http.outbox import Outbox
from cachesvc.server.http.unread import EVICTED, Outlet

# From this size, joining a response costs more than writing its pieces.
_LARGE_BODY = 32 << 10
# With its copies, about what the connection to the apiserver costs, which is not counted either.
SMALL_BODY = 16 << 10


class DirectProtocol(Outlet, HttpToolsProtocol):
    """It implements `Connection`."""

    _refused = _is_logged = _has_half_closed = False
    # The request being answered. uvicorn's own `cycle` is the newest, which may be queued behind it.
    _running: RequestResponseCycle | None = None

    def is_writable(self) -> bool:
        is_ending = self._refused or self._has_half_closed or self.transport.is_closing()
        return not (self.flow.write_paused or is_ending)

    def has_room(self) -> bool:
        """For more of a response, both in this connection and in the memory budget."""
        return not (EVICTED or self.flow.write_paused or self._refused or self.transport.is_closing())

    def try_write_chunk(self, chunk: bytes, outbox: Outbox) -> bool:
        if (writable := self.has_room()) and chunk:
            self.last_write = len(chunk)
            outbox.add_chunk(self.transport, chunk)
        return writable

    def try_write_pieces(self, pieces: Pieces) -> bool:
        if writable := self.has_room():
            self.last_write = length = sum(map(len, pieces))
            self._write_large((b"%x\r\n" % length, *pieces, b"\r\n"))
        return writable

    def take_small_body(self) -> bytes | None:
        cycle = self._running
        if not cycle or cycle.more_body or cycle.disconnected or len(cycle.body) > SMALL_BODY:
            return None
        body, cycle.body = bytes(cycle.body), bytearray()
        return body

    def try_respond(self, reply: Reply) -> bool:
        """Through ASGI the head and the body are a system call each, and each header is checked again."""
        cycle = self._running
        if not (cycle and cycle.keep_alive and self.is_writable()) or self._is_logged:
            return False
        if (method := cycle.scope["method"]) != "GET" and (method == "HEAD" or cycle.more_body):
            return False
        self._write_reply(reply, outbox := Outbox())
        outbox.send()
        cycle.response_started = cycle.response_complete = True
        cycle.message_event.set()
        self.on_response_complete()
        return True

    def _write_reply(self, reply: Reply, outbox: Outbox) -> None:
        self.last_write = length = sum(map(len, reply.pieces))
        head = framing.response_head(reply, length, self.server_state.default_headers)
        if length < _LARGE_BODY:
            outbox.add(self.transport, b"".join((head, *reply.pieces)))
        else:
            self._write_large((head, *reply.pieces))

    def _write_large(self, pieces: Pieces) -> None:
        # TLS would make a record of each piece.
        if self.scheme == "https":
            self.transport.write(b"".join(pieces))
        else:
            self.transport.writelines(pieces)
