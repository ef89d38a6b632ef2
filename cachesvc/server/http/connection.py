"""uvicorn's HTTP protocol, with limits on what a client makes it hold, and what follows an Upgrade header."""

import asyncio
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from cachesvc.kube import Status
from cachesvc.server.http import framing, heads, peers, shortcut, spare
from cachesvc.server.http.backlog import HEADER_OVERHEAD, NEGLIGIBLE, Backlog, size_of_request
from cachesvc.server.http.batch import Batch
from cachesvc.server.http.direct import SMALL_BODY, DirectProtocol
from cachesvc.server.http.exchange import BEGUN, CONNECTION, PIPE, REFUSED, Headers, Reply
from cachesvc.server.http.outbox import Outbox
from cachesvc.server.http.pipe import Pipe
from cachesvc.server.http.unread import Outlet
from cachesvc.server.http.users import Users
from cachesvc.server.http.wrappers import ACCESS_LOG, AccessLogged, ending_with, log_request, refusing_bodies

MAX_HEAD = 64 << 10
# Closing with unread input would reset the connection before the client has read the refusal.
_LINGER_SECONDS = 1.0
# A client that has half-closed is looked at this often. A stream that is silent for so many looks is ended.
_LOOK_SECONDS, _SILENT_LOOKS = 0.25, 8
_QUEUED_BYTES = "cachesvc.queued_bytes"
_HEAD_TOO_LARGE = Status(431, f"a request's line and headers may be {MAX_HEAD >> 10} KiB at most")


class HttpProtocol(DirectProtocol):
    _longest_pipeline = 1024
    _in_head = True
    _head_bytes = 0
    # Since the parser last finished a head or gave a piece of body: what it may be holding.
    _undelivered = 0
    _pipelined_bytes = 0
    # Made on first need, so that most connections pay nothing for it.
    _backlog: Backlog | None = None
    # Once there is one, nothing more is HTTP.
    _pipe: Pipe | None = None
    # The parser holds no part of a request.
    _is_between_requests = True

    def __init__(self, batch: Batch | None, users: Users | None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._batch = batch
        self._users = users

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # Otherwise the few unsent bytes of a large write would keep all of it alive, uncounted.
        transport.set_write_buffer_limits(0)
        self._is_logged = bool(ACCESS_LOG.level)
        self._is_spare = spare.admit(transport.get_extra_info("socket").fileno(), self._dismiss)
        # What this connection's user gets for all but the probes.
        self._unwelcome = self._users.refusal_of(transport) if self._users else None
        if self._is_logged or self._is_spare or self._unwelcome:
            self._batch = None

    def data_received(self, data: bytes) -> None:
        if (batch := self._batch) and self in batch.waiting:
            batch.answer()
        is_idle = self._is_between_requests and (self.cycle is None or self.cycle.response_complete)
        if batch and is_idle and shortcut.may_take(data):
            batch.add(self, data)
        elif self._pipe:
            self._pipe.incoming.feed_data(data)
        else:
            self._parse(data)

    def eof_received(self) -> bool:  # type: ignore[override]
        if self._batch and self in self._batch.waiting:
            self._batch.answer()
        # The last request's task may not have taken its first step, in which it hands out a claim.
        self.loop.call_soon(self._close_unless_awaited, 0)
        return True

    def _close_unless_awaited(self, silent_looks: int) -> None:
        """A client that has finished sending gets its answers, but keeps no quiet watch open."""
        self._has_half_closed, running = True, self._running
        if self.transport.is_closing():
            return
        is_owed = running and not (running.response_complete or running.more_body or self._pipe)
        if not (running and is_owed) or silent_looks >= _SILENT_LOOKS or peers.has_left(self.transport):
            self.transport.close()
            return
        is_silent = False
        if running.response_started and not self.flow.write_paused:
            is_silent, self.last_write = not self.last_write, 0
        self.loop.call_later(_LOOK_SECONDS, self._close_unless_awaited, silent_looks + 1 if is_silent else 0)

    def take_outcome(self, data: bytes, outcome: object, outbox: Outbox) -> None:
        if type(outcome) is Reply:
            self._write_reply(outcome, outbox)
        elif not self.transport.is_closing():
            self._parse(data)
            if outcome and not self._refused:
                self.scope[BEGUN] = outcome  # type: ignore[literal-required]

    def _parse(self, data: bytes) -> None:
        while data and not (self._refused or self.transport.is_closing()):
            self._undelivered += len(data)
            try:
                self.parser.feed_data(data)
                data = b""
            except httptools.HttpParserUpgrade as upgrade:
                data = self._upgrade(data[upgrade.args[0] :])
            except httptools.HttpParserError:
                self._refuse(Status(400, "this is not a valid HTTP/1.1 request"))
        holds_large_body = self.cycle and len(self.cycle.body) > SMALL_BODY
        if self._undelivered > MAX_HEAD:
            self._refuse(_HEAD_TOO_LARGE)
        elif self._backlog or self.pipeline or self._undelivered or holds_large_body:
            self._count_backlog()

    def _count_backlog(self) -> None:
        if self._backlog is None and self._backlog_bytes() > NEGLIGIBLE:
            self._backlog = Backlog(self._backlog_bytes, self._refuse)
        if self._backlog:
            self._backlog.update()

    def _backlog_bytes(self) -> int:
        if self._refused or self.transport.get_protocol() is not self:
            return 0
        head = len(self.headers or ()) * HEADER_OVERHEAD if self._in_head and self._undelivered else 0
        body = len(self._running.body) if self._running and not self._running.response_complete else 0
        return self._pipelined_bytes + self._undelivered + head + body

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        spare.forget(self._dismiss)
        if self._pipe:
            self._pipe.incoming.feed_eof()
        self._abandon_requests()

    def on_response_complete(self) -> None:
        """Unlike uvicorn's, this never times an idle connection out: a write could race with that close."""
        self.pins = None
        if not self.transport.is_closing():
            self.flow.resume_reading()
            if self.pipeline:
                cycle, app = self.pipeline.pop()
                self._pipelined_bytes -= cycle.scope.get(_QUEUED_BYTES, 0)  # type: ignore[operator]
                self._start_asgi_task(cycle, app)
            elif self._has_half_closed:
                self.transport.close()
        if self.cycle and self.cycle.response_complete:
            self._forget_head(self.cycle)
        if self._backlog:
            self._backlog.note_progress()

    def _forget_head(self, answered: RequestResponseCycle) -> None:
        """A head can grow twentyfold as it is parsed, and no budget counts an idle connection."""
        if self.scope is answered.scope:
            self.scope, self.headers, self.url = None, None, b""  # type: ignore[assignment]
        answered.scope = {}  # type: ignore[typeddict-item]

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        scope = cycle.scope
        target = b"%b?%b" % (scope["raw_path"], scope["query_string"])
        if not (uncount := heads.count_head(target, cast(Headers, scope["headers"]))):
            self._refuse(heads.NO_ROOM)
            return
        self._running, app = cycle, ending_with(uncount, app)
        if self._is_spare or self._pipe:
            cycle.keep_alive = False
        if cycle.scope["method"] != "GET":
            app = refusing_bodies(app)
        if self._is_logged:
            app = AccessLogged(app)
        super()._start_asgi_task(cycle, app)

    def _count_as_pipelined(self, size: int) -> None:
        self._pipelined_bytes += size
        self.scope[_QUEUED_BYTES] = self.scope.get(_QUEUED_BYTES, 0) + size  # type: ignore[literal-required,operator]

    def on_message_begin(self) -> None:
        self._is_between_requests, self._head_bytes = False, 0
        super().on_message_begin()

    def on_header(self, name: bytes, value: bytes) -> None:
        # A trailer would join the headers after the guards have seen them.
        if self._in_head:
            self._head_bytes += len(name) + len(value) + 4
            HttpToolsProtocol.on_header(self, name, value)  # Quicker than super(), for each header.

    def on_body(self, body: bytes) -> None:
        self._undelivered = 0
        if self.pipeline:
            self._count_as_pipelined(len(body))
        super().on_body(body)

    def on_headers_complete(self) -> None:
        if len(self.url) + self._head_bytes > MAX_HEAD:
            self._refuse(_HEAD_TOO_LARGE)
        elif len(self.pipeline) >= self._longest_pipeline:
            self._refuse(Status(429, f"at most {self._longest_pipeline} requests may be pipelined"))
        elif self._unwelcome and (
            self._should_upgrade() or not framing.asks_for_probe(self.parser.get_method(), self.url)
        ):
            self._refuse(self._unwelcome)
        elif self._is_spare and (
            self._should_upgrade() or not spare.is_served(self.parser.get_method(), self.url)
        ):
            self._refuse(spare.shortage())
        if self._refused:
            raise ValueError  # Stops the parser.
        self._in_head, self._undelivered = False, 0
        self.scope[CONNECTION] = self  # type: ignore[literal-required]
        if self.parser.should_upgrade() and framing.asks_for_tunnel(self.url, self._get_upgrade()):
            self._open_pipe()
        elif not self.parser.should_upgrade() or self._should_upgrade():
            super().on_headers_complete()
            if self._refused:
                raise ValueError
            # A connection that is not read is never seen to close, and a watch may be ahead in the queue.
            if self.pipeline:
                self._count_as_pipelined(size_of_request(self.url, self.headers))
                self.flow.resume_reading()

    def on_message_complete(self) -> None:
        self._in_head, self._undelivered = True, 0
        if not self.parser.should_upgrade():
            self._is_between_requests = True
            super().on_message_complete()

    def _open_pipe(self) -> None:
        if self._running and not self._running.response_complete:
            self._refuse(Status(400, "a request to switch protocols cannot be pipelined"))
            raise ValueError  # Stops the parser.
        self._pipe = self.scope[PIPE] = Pipe(self.transport, self._end_response)  # type: ignore[literal-required]
        # Without a WebSocket protocol, uvicorn takes a handshake for an ordinary request.
        self.ws_protocol_class = None
        super().on_headers_complete()
        if self._refused:
            self._pipe = None
            raise ValueError

    def _end_response(self) -> None:
        if self.cycle:
            self.cycle.response_started = self.cycle.response_complete = True

    def _upgrade(self, rest: bytes) -> bytes:
        """Returns what the parser must be fed next."""
        if self._pipe:
            self._pipe.incoming.feed_data(rest)
        elif self.parser.get_method() == b"CONNECT":
            self._refuse(Status(405, "cachesvc is not a proxy"))
        elif not self._should_upgrade():
            # Java's HTTP client offers h2c with each request. The parser then skips the body, so start again.
            head = framing.request_without_upgrade(self.parser.get_method(), self.url, self.headers)
            self.parser = httptools.HttpRequestParser(self)
            return head + rest
        elif self.flow.write_paused or (self._running and not self._running.response_complete):
            self._refuse(Status(400, "a WebSocket handshake cannot be pipelined"))
        elif uncount := heads.count_head(self.url, self.headers, copies=2):
            # This protocol will not hear that the connection is lost.
            self._abandon_requests()
            self.handle_websocket_upgrade()
            cast(Outlet, self.transport.get_protocol()).on_lost = uncount
        else:
            self._refuse(heads.NO_ROOM)
        return b""

    def _abandon_requests(self) -> None:
        self.pipeline.clear()
        self._pipelined_bytes = 0
        if self._backlog:
            self._backlog.clear()
        if self._running and not self._running.response_complete:
            self._running.body = bytearray()
            self._running.disconnected, self._running.waiting_for_100_continue = True, False
            self._running.message_event.set()

    def _refuse(self, status: Status) -> None:
        if self._refused:
            return
        self._refused = True
        running = self._running if self._running and not self._running.response_complete else None
        # The client would take a refusal for the answer to the write under way, which may happen.
        write = running if running and running.scope["method"] != "GET" and not running.more_body else None
        if write and len(write.body) > SMALL_BODY:  # It has not been taken, and may be what is refused.
            write = None
        if write:
            write.keep_alive, self._running = False, None
        self._abandon_requests()
        if self._is_logged and not running:
            self._log_refusal(status)
        # No budget counts a refused connection, so it must not linger with its requests.
        self.cycle = self._running = write  # type: ignore[assignment]
        self.scope = self.headers = None  # type: ignore[assignment]
        self.url, self.parser = b"", httptools.HttpRequestParser(self)
        if write:
            self.flow.resume_reading()
            return
        if running and running.response_started:
            self.transport.abort()
            return
        self.transport.write(framing.closing_refusal(status, self.server_state.default_headers))
        if self.transport.can_write_eof():
            self.transport.write_eof()
        self.flow.resume_reading()
        self.loop.call_later(_LINGER_SECONDS, self.transport.close)

    def _log_refusal(self, status: Status) -> None:
        request = {"type": "http", "headers": self.headers or (), "raw_path": getattr(self, "url", b"")}
        method = self.parser.get_method().decode() if request["raw_path"] else ""
        log_request(request | {"method": method}, status.code, REFUSED[1], 0)

    def _dismiss(self, status: Status) -> None:
        if not self.transport.is_closing():
            self._refuse(status)
        self.transport.abort()
