"""Where a watch's events go: a chunked response here, or a WebSocket in `websocket.py`."""

from cachesvc.kube import Status
from cachesvc.kube.encoding import event_line
from cachesvc.server.http.messages import JSON_HEADERS, REFUSED, Header, Reply
from cachesvc.server.http.request import ClientRequest


class Sink:
    def __init__(self, request: ClientRequest) -> None:
        self.request = request
        # The whole answer, if the watch is refused before it starts.
        self.refusal: Reply | None = None

    @property
    def started(self) -> bool:
        return self.request.has_started

    def start(self, headers: list[Header]) -> None:
        """A watch that was accepted before the first sync has started already."""
        if not self.started:
            self._open(headers)

    async def fail(self, status: Status, mark: Header = REFUSED) -> None:
        """An error is the response's status if that is still open, and an ERROR event otherwise."""
        if self.started:
            await self.send([event_line(b"ERROR", status.encode())])
        else:
            self.refusal = self.request.refusal(status, mark)

    def finish(self) -> Reply | None:
        if not self.refusal:
            self.start([])
        return self.refusal

    async def send(self, lines: list[bytes]) -> None:
        """Each line is one whole event, with its newline. Empties `lines`: a slow client holds one copy."""
        await self.request.connection.drain()
        self._write(lines)
        lines.clear()
        await self.request.connection.drain()

    def _write(self, lines: list[bytes]) -> None:
        self.request.write_pieces(lines)

    def _open(self, headers: list[Header]) -> None:
        is_typed = any(name == b"content-type" for name, _ in headers)
        self.request.start(200, headers if is_typed else [*JSON_HEADERS, *headers])
