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


class Receiver(Protocol):
    def receive(self, data: bytes) -> None: ...

    def wake(self) -> None:
        """The deadline has come."""

    def end(self, error: Exception | None) -> None:
        """`error` is None if the peer closed in good order."""


class UpstreamConnection(asyncio.BufferedProtocol):
    def __init__(self) -> None:
        self.is_open = False
        # Its pool is told when it becomes idle, and when it closes.
        self.on_release: Callable[[UpstreamConnection], None] = lambda _: None
        self.loop = asyncio.get_running_loop()
        self.deadline = math.inf
        self._receiver: Receiver | None = None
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

    def begin(self, receiver: Receiver, read_ahead: int) -> None:
        self._receiver = receiver
        # Pausing alone would come too late, when hundreds of responses arrive in one round of the loop.
        self._buffer = _BUFFER[: max(read_ahead, _LEAST_READ)]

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

    def set_reading(self, reads: bool) -> None:
        if self.is_open and not self._transport.is_closing():
            (self._transport.resume_reading if reads else self._transport.pause_reading)()

    def wake_at(self, deadline: float) -> None:
        """If it is idle then, it closes. A timer for each deadline would be a tenth of an event's cost."""
        self.deadline = deadline
        if deadline < self._alarm_at and self.is_open:
            if self._alarm:
                self._alarm.cancel()
            self._alarm_at = deadline
            self._alarm = self.loop.call_later(deadline - clock.now() + _TIMER_RESOLUTION, self._ring)

    def release(self, reusable: bool) -> None:
        """The response is whole. One that came before its request was all sent leaves the rest unsent."""
        self._receiver = None
        if not reusable or self._transport.get_write_buffer_size():
            self.close()
        elif self.is_open:
            self.on_release(self)

    def close(self, error: Exception | None = None) -> None:
        self._end(error or ConnectionAbortedError())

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
        if data and self._receiver:
            self._receiver.receive(data)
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
        if self.deadline > clock.now():
            self.wake_at(self.deadline)
        elif self._receiver:
            self._receiver.wake()
        else:
            self.close()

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
        self.on_release(self)
        receiver, self._receiver = self._receiver, None
        if receiver:
            receiver.end(error)
