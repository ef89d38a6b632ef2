"""One TCP connection, with its layers of TLS and its deadline."""

import asyncio
import fcntl
import math
import ssl
import termios
from collections.abc import Callable
from typing import Protocol, cast

from cachesvc import clock
from cachesvc.upstream.http.tls import Tls

_TIMER_RESOLUTION = 0.001
# All connections read into this, and each read is used before the next.
_BUFFER = memoryview(bytearray(256 << 10))
_LEAST_READ = 32 << 10


class DeadlineError(TimeoutError):
    """Unlike the kernel's ETIMEDOUT, this does not show that the peer has gone."""


class Receiver(Protocol):
    def feed(self, data: bytes) -> None: ...

    def end(self, error: Exception | None) -> None:
        """`error` is None if the peer closed in good order."""


class UpstreamConnection(asyncio.BufferedProtocol):
    def __init__(self) -> None:
        self.is_open = False
        self.receiver: Receiver | None = None
        # Its pool sets these.
        self.on_idle: Callable[[UpstreamConnection], None] | None = None
        self.on_close: Callable[[UpstreamConnection], None] | None = None
        self.loop = asyncio.get_running_loop()
        self.deadline = math.inf
        self._buffer = _BUFFER
        self._transport: asyncio.Transport
        # The outermost first. There are two through an https proxy.
        self._layers: list[Tls] = []
        self._handshake: asyncio.Future[None] | None = None
        self._all_sent = asyncio.Event()
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = math.inf

    async def start_tls(self, context: ssl.SSLContext, server_name: str) -> None:
        if not self.is_open:
            raise ConnectionResetError("it closed before the TLS handshake")
        self._layers.append(Tls(context, server_name))
        handshake = self._handshake = self.loop.create_future()
        self.write([])
        self._receive(b"")  # OpenSSL may have refused to begin.
        await handshake

    def write(self, pieces: list[bytes]) -> None:
        """Never waits or raises: a failure reaches the receiver."""
        if not self.is_open or self._transport.is_closing():
            return
        try:
            for layer in reversed(self._layers):
                pieces = layer.encrypt(pieces)
        except ssl.SSLError as error:
            self._end(error)
        else:
            self._transport.writelines(pieces)

    async def drain(self) -> bool:
        """Waits until the kernel has all that was written. False if the connection ended instead."""
        await self._all_sent.wait()
        return self.is_open and not self._transport.is_closing()

    def is_unacknowledged(self) -> bool:
        """The peer's kernel has not confirmed all that was written. False where the system cannot tell."""
        try:
            descriptor = self._transport.get_extra_info("socket").fileno()
            return any(fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4)))
        except OSError:
            return False

    def limit_reads(self, size: int) -> None:
        """Pausing alone would come too late, when hundreds of responses arrive in one round of the loop."""
        self._buffer = _BUFFER[: max(size, _LEAST_READ)]

    def pause_reading(self) -> None:
        if self.is_open and not self._transport.is_closing():
            self._transport.pause_reading()

    def resume_reading(self) -> None:
        if self.is_open and not self._transport.is_closing():
            self._transport.resume_reading()

    def expire_at(self, deadline: float) -> None:
        """One timer serves many deadlines: a timer for each would be a tenth of an event's cost."""
        self.deadline = deadline
        if deadline < self._alarm_at and self.is_open:
            if self._alarm:
                self._alarm.cancel()
            self._alarm_at = deadline
            self._alarm = self.loop.call_later(deadline - clock.now() + _TIMER_RESOLUTION, self._ring)

    def release(self, reusable: bool) -> None:
        """The response is whole. One that came before its request was all sent leaves the rest unsent."""
        self.receiver = None
        if not reusable or self._transport.get_write_buffer_size():
            self.close()
        elif self.on_idle and self.is_open:
            self.on_idle(self)

    def close(self) -> None:
        if self.is_open:
            self._end(ConnectionAbortedError())

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport, self.is_open = cast(asyncio.Transport, transport), True
        self._transport.set_write_buffer_limits(0)
        self._all_sent.set()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        self._receive(bytes(_BUFFER[:nbytes]))

    def _receive(self, data: bytes) -> None:
        ended, has_output = None, False
        for layer in self._layers:
            data = layer.decrypt(data)
            has_output = has_output or layer.has_output
            if layer.has_ended:
                ended = layer
        if has_output:
            self.write([])
        if self._handshake and self._layers[-1].is_established:
            self._finish_handshake(None)
        if data and self.receiver:
            self.receiver.feed(data)
        elif data:
            self.close()  # Nothing was asked, so this must not pass for the next request's answer.
        if ended:
            self._end(ended.error)

    def eof_received(self) -> None:
        self._end(None)

    def connection_lost(self, error: Exception | None) -> None:
        self._end(error)

    def pause_writing(self) -> None:
        self._all_sent.clear()

    def resume_writing(self) -> None:
        self._all_sent.set()

    def _ring(self) -> None:
        self._alarm, self._alarm_at = None, math.inf
        if self.deadline <= clock.now():
            self._end(DeadlineError())
        else:
            self.expire_at(self.deadline)

    def _finish_handshake(self, error: Exception | None) -> None:
        handshake, self._handshake = self._handshake, None
        if handshake and not handshake.done():
            if error:
                handshake.set_exception(error)
            else:
                handshake.set_result(None)

    def _end(self, error: Exception | None) -> None:
        if not self.is_open:
            return
        self.is_open = False
        # Closing in good order would wait for ever on a peer that has stopped reading.
        self._transport.abort()
        self._layers = []
        self._all_sent.set()
        if self._alarm:
            self._alarm.cancel()
        self._finish_handshake(error or ConnectionResetError("it closed during the TLS handshake"))
        if self.on_close:
            self.on_close(self)
        receiver, self.receiver = self.receiver, None
        if receiver:
            receiver.end(error)
