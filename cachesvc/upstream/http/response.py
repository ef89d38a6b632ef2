"""A response, read as it arrives."""

import asyncio
import io
import math

from cachesvc import clock
from cachesvc.kube.status import parse_status
from cachesvc.upstream.errors import ApiError, SilenceError, UnreachableError
from cachesvc.upstream.http.connection import DeadlineError, UpstreamConnection
from cachesvc.upstream.http.parsing import BadResponseError, ResponseParser

# The apiserver gives up on a request after 60 s, and says so.
REQUEST_TIMEOUT = 70.0
_LONGEST_ERROR = 1 << 20


class Response:
    """After a 101, its body is whatever the peer sends, and `send` carries the other direction."""

    def __init__(
        self, connection: UpstreamConnection, method: str, may_upgrade: bool, read_ahead: int
    ) -> None:
        self.status = 0
        self._parser = ResponseParser(method, may_upgrade)
        self.headers = self._parser.headers  # Names are in lower case.
        # None once the response is whole or broken, when the connection may be another request's.
        self._connection: UpstreamConnection | None = connection
        self._read_ahead = read_ahead
        self._is_paused = False
        self._arrival: asyncio.Future[None] | None = None
        self._error: Exception | None = None
        connection.receiver = self
        connection.limit_reads(read_ahead)

    @property
    def has_begun(self) -> bool:
        return self._parser.has_begun

    @property
    def has_arrived(self) -> bool:
        """The rest of the body can be read without waiting."""
        return self._parser.is_whole

    def header(self, name: str) -> str:
        return self._parser.header(name.lower().encode()).decode(errors="replace")

    async def wait_for_head(self, timeout: float, since: float) -> None:
        try:
            while not self._parser.status:
                await self._more(timeout, since)
        except BaseException:
            self.close()
            raise
        self.status = self._parser.status

    async def next_chunk(self, timeout: float | None = REQUEST_TIMEOUT) -> bytes:
        """Empty at the body's clean end. Silence for `timeout` seconds ends the response."""
        parser = self._parser
        if not parser.chunks and not parser.is_whole:
            since = clock.now()
            while not parser.chunks and not parser.is_whole:
                await self._more(timeout or math.inf, since)
        self._resume()
        return parser.take()

    async def read(self, most: float = math.inf) -> bytes:
        """The whole body, or its beginning if that is longer than `most`."""
        if self._parser.is_whole:
            return self._parser.take()
        # Unlike joining a list of chunks, this never holds the body twice.
        body = io.BytesIO()
        while body.tell() <= most and (chunk := await self.next_chunk()):
            body.write(chunk)
        return body.getvalue()

    async def raise_for_status(self) -> None:
        if self.status != 200:
            delay = self.header("Retry-After")
            seconds = int(delay) if delay.isascii() and delay.isdigit() and len(delay) < 9 else None
            raise ApiError(parse_status(await self.read(_LONGEST_ERROR), self.status), seconds)

    async def send(self, data: bytes) -> None:
        """Waits while the peer is slow. Raises UnreachableError."""
        if self.status != 101:
            raise RuntimeError("only an upgraded connection takes more bytes")
        if connection := self._connection:
            connection.write([data])
        if not connection or not await connection.drain():
            raise self._failure(math.inf) from self._error

    def close(self) -> None:
        """Closes the connection too, unless the whole response has arrived."""
        if self._connection:
            self._connection.close()

    # The connection calls these two.

    def feed(self, data: bytes) -> None:
        parser, connection = self._parser, self._connection
        assert connection
        try:
            parser.feed(data)
        except BadResponseError as error:
            self.end(error)
            connection.close()
            return
        if parser.is_whole:
            self._resume()
            self._detach()
            connection.release(parser.keeps_alive)
            return
        if parser.buffered > self._read_ahead:
            self._is_paused = True
            connection.pause_reading()
        self._wake()

    def end(self, error: Exception | None) -> None:
        if self._connection:
            self._error = error
            if error is None:
                self._parser.feed_eof()
            self._detach()

    async def _more(self, timeout: float, since: float) -> None:
        if not (connection := self._connection):
            raise self._failure(timeout) from self._error
        self._arrival = connection.loop.create_future()
        connection.expire_at(since + timeout)
        try:
            await self._arrival
        finally:
            if self._connection:
                connection.expire_at(math.inf)

    def _wake(self) -> None:
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)

    def _resume(self) -> None:
        if self._is_paused and self._connection:
            self._is_paused = False
            self._connection.resume_reading()

    def _detach(self) -> None:
        self._connection = None
        self._parser.close()
        self._wake()

    def _failure(self, timeout: float) -> UnreachableError:
        error = self._error
        if isinstance(error, DeadlineError):
            return SilenceError(f"the apiserver was silent for {timeout:g} s")
        if isinstance(error, BadResponseError):
            return UnreachableError(f"the apiserver's response is not valid HTTP: {error}")
        cause = (getattr(error, "reason", None) or type(error).__name__) if error else "it closed early"
        return UnreachableError(f"the connection to the apiserver broke ({cause})")
