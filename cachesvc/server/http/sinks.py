"""Where a watch's events go: a chunked response or a WebSocket."""

from cachesvc.kube import Status
from cachesvc.kube.encoding import event_line
from cachesvc.server.http.exchange import JSON_HEADERS, Exchange, Headers


class Sink:
    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange
        self.started = False
        self.finished = False

    async def start(self, headers: Headers) -> None:
        """A watch that was accepted before the first sync has started already."""
        if not self.started:
            self.started = True
            await self._open(headers)

    async def fail(self, status: Status, headers: Headers) -> None:
        """An error is the response's status if that is still open, and an ERROR event otherwise."""
        if self.started:
            await self.send([event_line(b"ERROR", status.encode())])
        else:
            self.finished = True
            await self.exchange.refuse(status, headers)

    async def finish(self) -> None:
        if not self.finished:
            await self.start([])
            self.finished = True
            await self._close()

    async def send(self, lines: list[bytes]) -> None:
        """Each line is one whole event, with its newline. Empties `lines`: a slow client holds one copy."""
        await self.exchange.connection.drain()
        await self._write(lines)
        lines.clear()
        await self.exchange.connection.drain()

    async def _write(self, lines: list[bytes]) -> None:
        await self.exchange.write(b"".join(lines))

    async def _open(self, headers: Headers) -> None:
        typed = any(name == b"content-type" for name, _ in headers)
        await self.exchange.start(200, headers if typed else [*JSON_HEADERS, *headers])

    async def _close(self) -> None:
        await self.exchange.write(b"", last=True)


class WebSocketSink(Sink):
    async def _write(self, lines: list[bytes]) -> None:
        # If one line stalls, the rest wait here, and the next as text too.
        self.exchange.connection.last_write = 2 * sum(map(len, lines))
        for line in lines:
            await self.exchange.send({"type": "websocket.send", "text": line.decode(errors="replace")})

    async def _open(self, headers: Headers) -> None:
        # A client that offered subprotocols may hang up unless one is chosen. Its token is never echoed.
        offered = (each for each in self.exchange.scope["subprotocols"] if "bearer.authorization" not in each)
        headers = [(name, value) for name, value in headers if name not in (b"content-type", b"date")]
        await self.exchange.send(
            {"type": "websocket.accept", "subprotocol": next(offered, None), "headers": headers}
        )

    async def _close(self) -> None:
        await self.exchange.send({"type": "websocket.close", "code": 1000})


def sink_for(exchange: Exchange) -> Sink:
    return WebSocketSink(exchange) if exchange.is_websocket else Sink(exchange)
