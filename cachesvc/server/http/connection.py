"""One client's connection: it gives each request to the handler in turn, and bounds what the rest hold."""

import asyncio
import logging
from collections.abc import Callable

from cachesvc.kube import Status
from cachesvc.server.http import admission, peers
from cachesvc.server.http.backpressure import EVICTED, WRITES, Backpressure
from cachesvc.server.http.holding import BODY_SEMAPHORE, NEGLIGIBLE, SMALL_BODY, Backlog, count_task
from cachesvc.server.http.messages import (
    REFUSED,
    Later,
    RefusedError,
    Reply,
    RequestHeaders,
    status_reply,
)
from cachesvc.server.http.request import UNCOUNTED_BODY, ClientRequest, Handler, RequestParser

log = logging.getLogger(__name__)

# Closing with unread input would reset the connection before the client has read its last response.
_LINGER_SECONDS = 1.0
# A client that has half-closed is looked at this often. A stream that is silent for so many looks is ended.
_LOOK_SECONDS, _SILENT_LOOKS = 0.25, 8
# No more than this waits uncounted for the end of the event loop's round.
_ORDINARY_REQUEST = 16 << 10


class Connections:
    """Those of one listener. Requests that arrive in one round of the event loop are answered together."""

    def __init__(self, handle: Handler, is_tls: bool, users: admission.Users) -> None:
        self.handle = handle
        self.is_tls = is_tls
        self.users = users
        self.open: set[ClientConnection] = set()
        self.tasks: set[asyncio.Task[None]] = set()
        self.known_headers: dict[bytes, RequestHeaders] = {}
        self.is_stopping = False
        self._due: list[ClientConnection] = []

    def schedule(self, connection: "ClientConnection") -> None:
        if not self._due:
            connection.loop.call_soon(self._answer_due)
        self._due.append(connection)

    def _answer_due(self) -> None:
        due, self._due = self._due, []
        for connection in due:
            try:
                connection.answer_next()
            except Exception:
                log.exception("closed a connection that failed unexpectedly")
                connection.transport.abort()
        WRITES.send()


class ClientConnection(Backpressure):
    """It never times out when idle: a write could race with that close."""

    longest_pipeline = 1024

    def __init__(self, connections: Connections) -> None:
        super().__init__()
        # Made on first need, so that most connections pay nothing for it.
        self.backlog: Backlog | None = None
        self._current: ClientRequest | None = None
        self._task: asyncio.Task[None] | None = None
        self._takes_requests = self._is_reading = True
        self._has_half_closed = self._has_fault = False
        self.is_tls = connections.is_tls
        self._connections = connections
        self._parser = RequestParser(self, connections.known_headers)

    def is_writable(self) -> bool:
        """The client is surely still there, and has taken all that was written."""
        is_ending = self._has_half_closed or self._has_fault or not self._takes_requests
        return not (self._resumed or is_ending or self.transport.is_closing())

    def shut_down(self) -> None:
        """Once the request under way has been answered."""
        if request := self._first_request():
            request.keep_alive = False
        else:
            self.transport.close()

    # The transport calls these.

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._connections.open.add(self)
        self._handle = admission.admit(
            transport, self._connections.users, self._connections.handle, self._dismiss
        )

    def data_received(self, data: bytes) -> None:
        if self._has_fault or not self._takes_requests:
            return
        parser = self._parser
        try:
            parser.feed(data)
        except RefusedError as error:
            # A pipeline that is too long must be freed now. Otherwise those ahead keep their answers.
            if error.status.code == 429 or self._first_request() in (None, parser.receiving):
                self._refuse(error.status)
                return
            parser.end_with(error.status)
            self._has_fault = True
        if parser.waiting and not self._current:
            self._connections.schedule(self)
        if self._current or self.backlog or parser.undelivered or parser.waiting_bytes > _ORDINARY_REQUEST:
            self.regulate()

    def eof_received(self) -> bool:
        # After this round's requests, of which one may take a claim.
        self.loop.call_soon(self._close_unless_awaited, 0)
        return True

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._parser.waiting:
            self._connections.schedule(self)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._connections.open.discard(self)
        admission.forget_spare(self._dismiss)
        self._abandon_current()
        self._take_no_more()

    # Answering.

    def answer_next(self) -> None:
        """Its caller sends the write batch."""
        parser = self._parser
        if self._current or not parser.waiting:
            return
        if self.has_room():
            request = self._current = parser.take()
            try:
                outcome = request.refusal(request.fault) if request.fault else self._handle(request)
                if not isinstance(outcome, Reply):
                    self._start_task(request, outcome)
            except Exception as error:
                outcome = self._reply_after(error, request)
            if isinstance(outcome, Reply):
                self._finish(request, outcome)
        elif EVICTED:
            self._connections.schedule(self)
        if parser.waiting or self._current:
            self.regulate()

    def _start_task(self, request: ClientRequest, later: Later) -> None:
        try:
            uncount = count_task(request.target.decode("latin-1"), request.head_bytes)
        except RefusedError:
            later.close()
            raise
        self._task = self.loop.create_task(self._answer_later(request, later, uncount))
        self._connections.tasks.add(self._task)

    async def _answer_later(self, request: ClientRequest, later: Later, uncount: Callable[[], None]) -> None:
        try:
            self._finish(request, await later)
        except asyncio.CancelledError:
            # Left to the task, the error would keep its frames, and all that was unsent, in a cycle.
            if not request.is_over:
                self.transport.abort()
        except Exception as error:
            self._finish(request, self._reply_after(error, request))
        finally:
            WRITES.send()
            request.wake()
            uncount()
            if request.hold:
                BODY_SEMAPHORE.release(request.hold)
            self._connections.tasks.discard(asyncio.current_task())

    def _reply_after(self, error: Exception, request: ClientRequest) -> Reply:
        if request.has_started and not request.is_over:
            self.transport.abort()
        if isinstance(error, RefusedError):
            return request.refusal(error.status)
        log.error("failed to answer %s %r", request.method, request.path[:400], exc_info=error)
        request.keep_alive = False
        return status_reply(Status(500, "cachesvc failed unexpectedly; its log has the cause"))

    def _finish(self, request: ClientRequest, reply: Reply | None) -> None:
        if request.is_over:
            return
        request.end(reply)
        self._current = self._task = self.pins = None
        if request is self._parser.receiving:
            self._parser.receiving = None  # The rest of its body is skipped.
        if self.backlog:
            self.backlog.note_progress()
            self.regulate()
        if not request.keep_alive or (self._has_half_closed and not self._parser.waiting):
            self._close()
        elif self._parser.waiting:
            self._connections.schedule(self)

    # Limits.

    def regulate(self) -> None:
        """Counts what has been received and not acted on, and stops reading a body that nobody takes yet."""
        size, current, receiving = self._parser.held_bytes, self._current, self._parser.receiving
        if current and not (current.hold or current.has_started):
            size += len(current.body) if len(current.body) > UNCOUNTED_BODY or not current.is_whole else 0
        if size > NEGLIGIBLE or self.backlog:
            self.backlog = self.backlog or Backlog(self._refuse)
            self.backlog.resize(size)
        # Otherwise it goes on reading: a connection that is not read is never seen to close.
        is_full = (
            self._takes_requests and receiving and len(receiving.body) > SMALL_BODY and not receiving.hold
        )
        if self._is_reading == bool(is_full) and not (self._has_half_closed or self.transport.is_closing()):
            self._is_reading = not is_full
            (self.transport.pause_reading if is_full else self.transport.resume_reading)()

    def _refuse(self, status: Status) -> None:
        """Ends the connection, with `status` as the answer to its first request if that can still be."""
        if not self._takes_requests:
            return
        request = self._current or self._parser.first_unanswered()
        request.keep_alive = False
        if request.has_started:
            self.transport.abort()
        # The client would take a refusal for the answer to a write that may happen.
        elif not request.outlives_client:
            request.end(status_reply(status, REFUSED))
            self._abandon_current()
            self._close()
        self._take_no_more()

    def _dismiss(self, status: Status) -> None:
        self._refuse(status)
        self.transport.abort()

    # Ending.

    def _first_request(self) -> ClientRequest | None:
        return self._current or next(iter(self._parser.waiting), None)

    def _close_unless_awaited(self, silent_looks: int) -> None:
        """A client that has finished sending gets its answers, but keeps no quiet watch open."""
        self._has_half_closed, request = True, self._first_request()
        if self.transport.is_closing():
            return
        if (
            not (request and request.is_whole)
            or silent_looks >= _SILENT_LOOKS
            or peers.has_left(self.transport)
        ):
            self.transport.close()
            return
        is_silent = False
        if request.has_started and not self._resumed:
            is_silent, self.last_write = not self.last_write, 0
        self.loop.call_later(_LOOK_SECONDS, self._close_unless_awaited, silent_looks + 1 if is_silent else 0)

    def _close(self) -> None:
        """After all that was written."""
        self._take_no_more()
        WRITES.send()
        if self._has_half_closed or self._connections.is_stopping:
            self.transport.close()
        elif not self.transport.is_closing():
            self.transport.write_eof()
            self.loop.call_later(_LINGER_SECONDS, self.transport.close)

    def _take_no_more(self) -> None:
        if self._takes_requests:
            self._takes_requests = False
            self._parser.close()
        self.regulate()

    def _abandon_current(self) -> None:
        request, task, self._current, self._task = self._current, self._task, None, None
        if request:
            request.abandon()
            if task and not request.outlives_client:
                # Not at once: a task that is cancelled before its first step cleans nothing up.
                self.loop.call_soon(task.cancel)
