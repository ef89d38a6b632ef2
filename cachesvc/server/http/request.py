"""A client's request: how it is parsed, how its body is read, and how its response is written."""

import asyncio
import contextlib
import re
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING
from urllib.parse import unquote

import httptools
from msgspec import Struct

from cachesvc import clock
from cachesvc.kube import Status
from cachesvc.kube.paths import is_plain_tunnel
from cachesvc.kube.query import Query, parse_query
from cachesvc.server.http.access_log import ACCESS_LOG
from cachesvc.server.http.backpressure import WRITES
from cachesvc.server.http.holding import BODY_SEMAPHORE, NEGLIGIBLE, SMALL_BODY, Hold
from cachesvc.server.http.messages import (
    HEADER_OVERHEAD,
    REFUSED,
    Header,
    Later,
    Pieces,
    RefusedError,
    Reply,
    RequestHeaders,
    fields_of,
    opening_lines,
    status_reply,
)

if TYPE_CHECKING:
    from cachesvc.server.http.connection import ClientConnection

MAX_HEAD = 64 << 10
BODY_SECONDS = 30.0
# With its copies, about what the connection to the apiserver costs, which is not counted either.
UNCOUNTED_BODY = 16 << 10
CLAIM_HEADER = b"cachesvc-claim"

# These may stand before an apiserver's path, for clients that take a server's URL but no header.
_CLAIMED, _LIVE = b"/cachesvc/claimed/", b"/cachesvc/live"
# A part of what llhttp takes: no fragment, no authority, nothing but printable ASCII.
_PLAIN_LINE = re.compile(rb"(GET|POST) (/[!$-;=@-~]*+)(?:\?([!$-;=@-~]*+))? HTTP/1\.1\r\n")
_BODILESS = frozenset({101, 204, 304})
_NO_QUERY = parse_query(b"")
_REQUEST_OVERHEAD = 2500
_MOST_REMEMBERED, _LARGEST_REMEMBERED = 128, 12 << 10
_HEAD_TOO_LARGE = Status(431, f"a request's line and headers may be {MAX_HEAD >> 10} KiB at most")


class ClientRequest(Struct, eq=False):
    """Its handler returns a `Reply`, or streams one with `start` and `write`."""

    connection: "ClientConnection"
    method: str
    headers: RequestHeaders
    # The path as it was sent; then without our prefixes; then decoded too.
    spelt_path: bytes
    raw_path: bytes = b""
    path: str = ""
    raw_query: bytes = b""
    # In memory, now that it is parsed.
    head_bytes: int = 0
    query: Query = _NO_QUERY
    # When its turn came.
    arrived: float = 0.0
    live: bool = False
    # From the prefix. `claim_ids` has the header's too.
    claim_id: bytes | None = None
    # The protocol that it asks to switch to. All that the client sends next is then its body.
    upgrade: bytes = b""
    is_http_1_1: bool = True
    keep_alive: bool = True
    # It bears an Authorization that is not the sidecar's own.
    as_caller: bool = False
    # Its handler is not cancelled if the client leaves, and no refusal takes its answer's place.
    outlives_client: bool = False
    # What has arrived of the body and has not been read, and its place in the memory budget.
    body: bytearray = bytearray()
    hold: Hold | None = None
    is_whole: bool = False
    has_started: bool = False
    is_over: bool = False
    # Makes one piece of a streamed response into what the socket is given.
    frame: Callable[[bytes], bytes] = bytes
    # What is wrong with its bytes. That is its answer, once its turn comes.
    fault: Status | None = None
    _arrival: asyncio.Future[None] | None = None

    def strip_prefixes(self) -> None:
        path = self.spelt_path
        if path.startswith(_CLAIMED):
            self.claim_id, _, rest = path.removeprefix(_CLAIMED).partition(b"/")
            path = b"/" + rest
        self.live = path == _LIVE or path.startswith(_LIVE + b"/")
        self.raw_path = (path.removeprefix(_LIVE) or b"/") if self.live else path
        self.path = unquote(self.raw_path.decode())

    @property
    def is_tls(self) -> bool:
        return self.connection.is_tls

    @property
    def target(self) -> bytes:
        return self.spelt_path + b"?" + self.raw_query if self.raw_query else self.spelt_path

    @property
    def claim_ids(self) -> list[str]:
        given = [self.headers.get(CLAIM_HEADER)] if CLAIM_HEADER in self.headers else []
        given += [] if self.claim_id is None else [self.claim_id]
        return [each.strip() for ids in given for each in ids.decode("latin-1").split(",")]

    @property
    def wants_pretty(self) -> bool:
        return self.query.is_pretty_for(self.headers.is_human)

    def refusal(self, status: Status, mark: Header = REFUSED, *headers: Header) -> Reply:
        """`mark` is the Cache-Status."""
        return status_reply(status, mark, *headers, pretty=self.wants_pretty)

    # The body.

    def with_body(self, limit: int, then: Callable[[bytes], Reply | Later]) -> Reply | Later:
        """Needs no task for a short body that came with its head."""
        if self.is_whole and len(self.body) <= min(limit, UNCOUNTED_BODY):
            return then(self._take_body())

        async def once_read() -> Reply | None:
            outcome = then(await self.read_body(limit))
            return outcome if isinstance(outcome, Reply) else await outcome

        return once_read()

    async def read_body(self, limit: int) -> bytes:
        """Raises RefusedError. One that declares itself too large is not read."""
        if self.upgrade:
            return b""
        declared = int(self.headers.get(b"content-length", b"0"))
        if declared <= min(limit, SMALL_BODY):
            await self._receive(min(limit, SMALL_BODY))
        if max(declared, len(self.body)) <= limit and (len(self.body) > UNCOUNTED_BODY or not self.is_whole):
            self.hold = await BODY_SEMAPHORE.acquire(len(self.body) if self.is_whole else declared or limit)
            self.connection.regulate()
            await self._receive(limit)
        if max(declared, len(self.body)) > limit:
            most = f"{limit >> 20} MiB" if limit >> 20 else f"{limit >> 10} KiB"
            raise RefusedError(Status(413, f"this request's body may be {most} at most"))
        if self.hold and not declared:
            BODY_SEMAPHORE.release(self.hold, keeping=len(self.body))
        return self._take_body()

    async def read(self) -> bytes:
        """After a switch of protocols. Empty once the client has gone, and all that it sent has been read."""
        while not (self.body or self.is_over):
            await self._more()
        return self._take_body()

    def wake(self) -> None:
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)

    async def _receive(self, most: int) -> None:
        """Until the body is whole, or longer than `most`."""
        if not self.is_whole:
            if self._awaits_continue:
                self._send((b"HTTP/1.1 100 Continue\r\n\r\n",))
                WRITES.send()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(BODY_SECONDS):
                    while not (self.is_whole or self.is_over or len(self.body) > most):
                        await self._more()
        if self.is_over or not (self.is_whole or len(self.body) > most):
            raise RefusedError(Status(408, f"the request's body did not arrive within {BODY_SECONDS:g} s"))

    @property
    def _awaits_continue(self) -> bool:
        expects = self.headers.get(b"expect", b"").lower() == b"100-continue"
        # An HTTP/1.0 client would take the 100 for its answer.
        return expects and self.is_http_1_1 and not (self.is_whole or self.body)

    async def _more(self) -> None:
        self._arrival = self.connection.loop.create_future()
        await self._arrival

    def _take_body(self) -> bytes:
        body, self.body = bytes(self.body), bytearray()
        if len(body) > NEGLIGIBLE or self.connection.backlog:
            self.connection.regulate()
        return body

    # The response.

    def start(self, code: int, headers: Iterable[Header], length: int | None = None) -> None:
        """Raises RefusedError if the client has left."""
        if self.is_over:
            raise RefusedError(Status(400, "the client has left"))
        self.outlives_client, framing = False, b""
        if length is not None:
            framing = b"content-length: %d\r\n" % length
        elif self.is_http_1_1 and self.method != "HEAD" and code not in _BODILESS:
            framing, self.frame = b"transfer-encoding: chunked\r\n", _as_chunk
        self._send((self._head(code, fields_of(headers), framing),))
        WRITES.send()
        if not self.upgrade:
            self._take_body()

    def write(self, data: bytes) -> None:
        """Await `connection.drain()` before making more. `data` must not be empty."""
        self._send((self.frame(data),))
        WRITES.send()

    def write_pieces(self, pieces: Pieces) -> None:
        """Likewise for much data, which is not copied."""
        if self.frame is _as_chunk:
            pieces = (b"%x\r\n" % sum(map(len, pieces)), *pieces, b"\r\n")
        self._send(pieces)
        WRITES.send()

    def try_write(self, data: bytes) -> bool:
        """Adds `data` to the write batch, if that needs no wait for the client."""
        connection = self.connection
        if (has_room := connection.has_room()) and data:
            connection.last_write = len(data)
            WRITES.add_shared(connection.transport, data, self.frame)
        return has_room

    def end(self, reply: Reply | None) -> None:
        """For the connection, which then sends the write batch. None ends a stream."""
        if reply:
            connection, length = self.connection, sum(map(len, reply.pieces))
            framing = b"" if reply.code in _BODILESS else b"content-length: %d\r\n" % length
            pieces: list[bytes | memoryview] = [self._head(reply.code, reply.fields, framing)]
            if self.method != "HEAD":
                pieces += reply.pieces
            connection.last_write = length
            WRITES.add(connection.transport, pieces, length)
        elif self.frame is _as_chunk:
            self._send((b"0\r\n\r\n",))
        self.is_over = True

    def abandon(self) -> None:
        """For the connection, when no more of the response can be sent."""
        if not self.has_started and ACCESS_LOG.is_on:
            self._log(0, b"")
            ACCESS_LOG.flush()
        if not (self.upgrade and self.has_started):
            self.body = bytearray()
        self.is_over = True
        self.wake()

    def _head(self, code: int, fields: bytes, framing: bytes) -> bytes:
        self.has_started = True
        if ACCESS_LOG.is_on:
            self._log(code, fields)
        # Nobody knows whether a client that was not asked for its body will send it.
        if not self.is_whole and self._awaits_continue:
            self.keep_alive = False
        ending = b"\r\n" if self.keep_alive or code == 101 else b"connection: close\r\n\r\n"
        return b"".join((opening_lines(code, int(time.time())), fields, framing, ending))

    def _send(self, pieces: Pieces) -> None:
        if not self.is_over:
            self.connection.last_write = size = sum(map(len, pieces))
            WRITES.add(self.connection.transport, pieces, size)

    def _log(self, code: int, fields: bytes) -> None:
        """As the answer starts, so that a watch shows when it opens. `code` is 0 if the client left first."""
        seconds, agent = (
            clock.now() - self.arrived if self.arrived else 0,
            self.headers.get(b"user-agent", b""),
        )
        ACCESS_LOG.add(self.method, self.target, code, fields, seconds, agent)


Handler = Callable[[ClientRequest], Reply | Later]


def _as_chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


class RequestParser:
    """Turns one connection's bytes into requests, which wait here until they are taken."""

    def __init__(self, connection: "ClientConnection", known: dict[bytes, RequestHeaders]) -> None:
        """A client sends the same headers with each request, so `known` keeps the latest, by their bytes."""
        self.waiting: deque[ClientRequest] = deque()
        self.waiting_bytes = 0
        # Since llhttp last finished a head or gave a piece of body: what it may be holding.
        self.undelivered = 0
        # The request whose body is arriving.
        self.receiving: ClientRequest | None = None
        self._connection = connection
        self._known = known
        self._url = self._replay = b""
        self._lines: list[Header] = []
        self._is_between_requests = True
        self._restart()

    @property
    def held_bytes(self) -> int:
        return self.waiting_bytes + self.undelivered + len(self._lines) * HEADER_OVERHEAD

    def feed(self, data: bytes) -> None:
        """Raises RefusedError."""
        # Most requests are a plain line, and then headers that llhttp has been through before.
        if self._is_between_requests and (line := _PLAIN_LINE.match(data)):
            headers = self._known.get(data[line.end() :]) if len(data) <= _LARGEST_REMEMBERED else None
            if headers and headers.is_bare:
                method, path, query = line.groups(b"")
                self.waiting.append(request := self._request(method, path, query, headers))
                self.waiting_bytes += request.head_bytes
                request.is_whole = True
                return
        while data and not (self.receiving and self.receiving.upgrade):
            self.undelivered += len(data)
            try:
                self._llhttp.feed_data(data)
                data = b""
            except httptools.HttpParserUpgrade as upgrade:
                data, self._replay = self._replay + data[upgrade.args[0] :], b""
                self._restart()
            except httptools.HttpParserError as error:
                if isinstance(error.__context__, RefusedError):
                    raise RefusedError(error.__context__.status) from None
                raise RefusedError(Status(400, "this is not a valid HTTP/1.1 request")) from None
        if data:
            self.on_body(data)
        if self.undelivered > MAX_HEAD:
            raise RefusedError(_HEAD_TOO_LARGE)

    def take(self) -> ClientRequest:
        request = self.waiting.popleft()
        self.waiting_bytes -= request.head_bytes + len(request.body)
        # Not sooner: a read that was pipelined behind a write must meet that write's fence.
        request.arrived = clock.now()
        if request.raw_query:
            request.query = parse_query(request.raw_query)
        return request

    def first_unanswered(self) -> ClientRequest:
        """Whose answer the client reads next, if that is a refusal. It may be only the start of one."""
        return self.waiting[0] if self.waiting else self._beginning()

    def end_with(self, fault: Status) -> None:
        """The request that is arriving is the last, and gets `fault` as its answer. Feed no more."""
        if not (request := self.receiving):
            request = self._beginning()
            self.waiting.append(request)
            self.waiting_bytes += request.head_bytes
        request.fault, request.keep_alive, request.is_whole = fault, False, True
        self._url, self._lines, self.receiving, self.undelivered = b"", [], None, 0
        self._restart()

    def close(self) -> None:
        """No budget counts a connection that is ending, so it must not linger with its requests."""
        self.waiting.clear()
        self.waiting_bytes = self.undelivered = 0
        self._url, self._lines, self.receiving = b"", [], None
        del self._llhttp, self._connection  # Each is part of a cycle.

    def _request(self, method: bytes, path: bytes, query: bytes, headers: RequestHeaders) -> ClientRequest:
        if self.waiting and len(self.waiting) >= (most := self._connection.longest_pipeline):
            raise RefusedError(Status(429, f"at most {most} requests may be pipelined"))
        text, size = path.decode("ascii"), _REQUEST_OVERHEAD + 3 * (len(path) + len(query)) + headers.size
        request = ClientRequest(self._connection, method.decode(), headers, path, path, text, query, size)
        if "%" in text or "/cachesvc/" in text:
            request.strip_prefixes()
        return request

    def _beginning(self) -> ClientRequest:
        """As much of an unfinished head as has been parsed."""
        method = self._llhttp.get_method().decode() if self._url else ""
        (path, _, query), headers = self._url.partition(b"?"), RequestHeaders(self._lines)
        size = _REQUEST_OVERHEAD + len(self._url) + headers.length
        return ClientRequest(self._connection, method, headers, path, raw_query=query, head_bytes=size)

    def _restart(self) -> None:
        self._llhttp = httptools.HttpRequestParser(self)
        # A request that closes its connection is answered, whatever follows it.
        self._llhttp.set_dangerous_leniencies(lenient_data_after_close=True)

    # llhttp calls these.

    def on_message_begin(self) -> None:
        self._is_between_requests = False

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self._lines.append((name, value))

    def on_headers_complete(self) -> None:
        llhttp, url, headers = self._llhttp, self._url, self._headers_of_lines()
        if len(url) + headers.length > MAX_HEAD:
            raise RefusedError(_HEAD_TOO_LARGE)
        if (method := llhttp.get_method()) == b"CONNECT":
            raise RefusedError(Status(405, "cachesvc is not a proxy"))
        parts = httptools.parse_url(url)
        request = self._request(method, parts.path, parts.query or b"", headers)
        self._url, self._lines, self.undelivered = b"", [], 0
        if headers.names_connection or not llhttp.should_keep_alive():
            request.is_http_1_1 = llhttp.get_http_version() == "1.1"
            request.keep_alive = request.is_http_1_1 and llhttp.should_keep_alive()
            if llhttp.should_upgrade() and not self._switches(request):
                return
        self.waiting.append(request)
        self.waiting_bytes += request.head_bytes
        self.receiving = request

    def on_body(self, data: bytes) -> None:
        self.undelivered, request = 0, self.receiving
        if request and (request.upgrade or not request.has_started):
            request.body += data
            self.waiting_bytes += 0 if request.arrived else len(data)
            request.wake()

    def on_message_complete(self) -> None:
        # Trailers are dropped, or they would join the next request's headers.
        self._lines.clear()
        self.undelivered, request = 0, self.receiving
        self._is_between_requests = not request or request.keep_alive
        if request and not request.upgrade:
            request.is_whole, self.receiving = True, None
            if request.arrived:
                request.wake()

    def _headers_of_lines(self) -> RequestHeaders:
        spelt = fields_of(self._lines) + b"\r\n"
        if not (headers := self._known.get(spelt)):
            headers = RequestHeaders(self._lines)
            if len(self._known) >= _MOST_REMEMBERED:
                self._known.clear()
            if headers.size <= _LARGEST_REMEMBERED:
                self._known[spelt] = headers
        return headers

    def _switches(self, request: ClientRequest) -> bool:
        """Any other offer is ignored, such as the h2c that Java's HTTP client makes with each request."""
        protocol = request.headers.get(b"upgrade", b"").lower()
        if protocol == b"websocket" or (protocol not in (b"", b"h2c") and is_plain_tunnel(request.path)):
            request.upgrade, request.keep_alive = protocol, False
            return True
        # llhttp has skipped the body, so it is given the request again.
        fields = fields_of(line for line in request.headers.lines() if line[0] != b"upgrade")
        self._replay = b"%b %b HTTP/1.%d\r\n%b\r\n" % (
            request.method.encode(),
            request.target,
            request.is_http_1_1,
            fields,
        )
        return False
