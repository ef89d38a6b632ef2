"""A response, read as it arrives."""

import asyncio
import io
import math
from typing import Self

from cachesvc import clock
from cachesvc.kube.status import parse_status
from cachesvc.upstream.errors import ApiError, SilenceError, UnreachableError
from cachesvc.upstream.http.connection import UpstreamConnection
from cachesvc.upstream.http.parsing import BadResponseError, ResponseParser
from cachesvc.upstream.http.request import REQUEST_TIMEOUT, Purpose, Request

_LONGEST_ERROR = 1 << 20
# Reading pauses once this much of a body waits: little for a client, which may be slow and one of many.
_FORWARD_READ_AHEAD = 16 << 10
_OWN_READ_AHEAD = 512 << 10


class Response(ResponseParser):
    """After a 101, its body is whatever the peer sends, and `send` carries the other direction."""

    def __init__(self, connection: UpstreamConnection, request: Request) -> None:
        super().__init__(request.method, request.asks_upgrade)
        # None once the response is whole or broken, when the connection may be another request's.
        self._connection: UpstreamConnection | None = connection
        self._read_ahead = _FORWARD_READ_AHEAD if request.purpose is Purpose.FORWARD else _OWN_READ_AHEAD
        self._arrival: asyncio.Future[None] | None = None
        self._error: Exception | None = None
        connection.begin(self, self._read_ahead)

    async def is_silent_until(self, deadline: float) -> bool:
        """Unlike a timeout, this leaves it open."""
        while self._connection and not self.has_begun:
            if clock.now() >= deadline:
                return True
            await self._news(self._connection, deadline)
        return False

    async def with_head(self, timeout: float, since: float) -> Self:
        try:
            while not self.status:
                await self._more(timeout, since)
        except BaseException:
            self.close()
            raise
        return self

    async def next_chunk(self, timeout: float | None = REQUEST_TIMEOUT) -> bytes:
        """Empty at the body's clean end. Silence for `timeout` seconds ends the response."""
        since = clock.now()
        while not (self.buffered or self.is_whole):
            await self._more(timeout or math.inf, since)
        if self.buffered > self._read_ahead and self._connection:
            self._connection.set_reading(True)
        return self.take()

    async def read(self, most: float = math.inf) -> bytes:
        """The whole body, or its beginning if that is longer than `most`."""
        if self.is_whole:
            return self.take()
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
        """Only after a 101. Waits while the peer is slow. Raises UnreachableError."""
        if connection := self._connection:
            connection.write([data])
        if not connection or not await connection.drain():
            raise self._failure() from self._error

    def close(self) -> None:
        """Closes the connection too, unless the whole response has arrived."""
        if self._connection:
            self._connection.close()

    # The connection calls these three.

    def receive(self, data: bytes) -> None:
        connection, was_paused = self._connection, self.buffered > self._read_ahead
        assert connection
        try:
            self.feed(data)
        except BadResponseError as error:
            connection.close(error)
            return
        if (pauses := self.buffered > self._read_ahead and not self.is_whole) != was_paused:
            connection.set_reading(not pauses)
        if self.is_whole:
            self.end(None)
            connection.release(self.keeps_alive)
        else:
            self.wake()

    def end(self, error: Exception | None) -> None:
        if not (error or self.is_whole):
            self.feed_eof()
        self._connection, self._error = None, error
        self.stop_parsing()
        self.wake()

    def wake(self) -> None:
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)

    def _more(self, timeout: float, since: float) -> asyncio.Future[None]:
        if not self._connection:
            raise self._failure() from self._error
        if clock.now() >= since + timeout:
            self.close()
            raise SilenceError(f"the apiserver was silent for {timeout:g} s")
        return self._news(self._connection, since + timeout)

    def _news(self, connection: UpstreamConnection, deadline: float) -> asyncio.Future[None]:
        self._arrival = connection.loop.create_future()
        connection.wake_at(deadline)
        return self._arrival

    def _failure(self) -> UnreachableError:
        error = self._error
        if isinstance(error, BadResponseError):
            return UnreachableError(f"the apiserver's response is not valid HTTP: {error}")
        cause = (getattr(error, "reason", None) or type(error).__name__) if error else "it closed early"
        return UnreachableError(f"the connection to the apiserver broke ({cause})")
