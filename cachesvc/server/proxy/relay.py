"""What changes, and what does not, as a request goes upstream and its response comes back."""

import io
from urllib.parse import quote

from msgspec import Struct

from cachesvc.informers.cache import Cache
from cachesvc.kube import Read, Verb
from cachesvc.kube.memo import memoize_short
from cachesvc.kube.negotiation import parse_accept
from cachesvc.kube.query import PREDICATE, without_params
from cachesvc.memory import LEFT_FOR_HEADS, Allowance
from cachesvc.server.guards import authorization_of
from cachesvc.server.http.messages import Header, Reply, fields_of
from cachesvc.server.http.request import CLAIM_HEADER, ClientRequest
from cachesvc.upstream.client import REQUEST_TIMEOUT, Purpose, Request, Response
from cachesvc.upstream.errors import UnreachableError

_HOP_BY_HOP = frozenset(
    {
        *(b"connection", b"keep-alive", b"proxy-authenticate", b"proxy-authorization", b"proxy-connection"),
        *(b"te", b"trailer", b"transfer-encoding", b"upgrade", b"http2-settings"),
    }
)
_NOT_SENT_UP = _HOP_BY_HOP | {b"host", b"content-length", b"expect", b"authorization", CLAIM_HEADER}
_NOT_SENT_DOWN = _HOP_BY_HOP | {b"content-length", b"date", b"cache-status"}
# An apiserver that trusts the sidecar's certificate as a front proxy would believe X-Remote-User.
_PREFIXES_NOT_SENT_UP = (b"x-remote-", b"sec-websocket-")
_LEFT_AS_SPELT = bytes(range(0x21, 0x7F)).replace(b"#", b"")

# Up to here a response is read whole, so that a broken one can still be answered with a Status.
SMALL = 128 << 10
# Above the largest object that etcd takes by default, with each byte spelt in six.
ONE_OBJECT = 10 << 20
# What a response that is not being taken keeps: its connection, its request and what was read ahead.
_READ_AHEAD = 256 << 10
# Read whatever the budget says: enough for a Status, a list's version or an ordinary object.
_ALWAYS_READ = 32 << 10
_BEGINNINGS = Allowance(2 << 20, displaces=False)


def upstream_request(request: ClientRequest, query: bytes, readable: bool, body: bytes = b"") -> Request:
    """With `readable`, it asks for uncompressed JSON if the client takes JSON."""
    dropped = _not_sent_up(request.headers.get(b"connection", b""))
    added = []
    if readable:
        dropped |= {b"accept-encoding"}
        if accept := parse_accept(request.headers.get(b"accept", b"")).readable:
            dropped |= {b"accept"}
            added.append(("accept", accept.decode(errors="replace")))
    if request.as_caller:
        added.append(("authorization", (authorization_of(request.headers) or b"").decode(errors="replace")))
    headers = [
        (name.decode("latin-1"), value.decode(errors="replace"))
        for name, value in request.headers.lines()
        if name not in dropped and not name.startswith(_PREFIXES_NOT_SENT_UP)
    ]
    headers += added
    spelt = request.raw_path + b"?" + query if query else request.raw_path
    target = quote(spelt, safe=_LEFT_AS_SPELT) if spelt.strip(_LEFT_AS_SPELT) else spelt.decode()
    return Request(Purpose.FORWARD, target, headers, request.method, body, request.as_caller)


@memoize_short
def _not_sent_up(connection: bytes) -> frozenset[bytes]:
    named = (name.strip() for name in connection.lower().split(b","))
    # Dropping one of these would run the request as the sidecar, which its sender did not ask for.
    return _NOT_SENT_UP | {name for name in named if not name.startswith(b"impersonate-")}


def fresh_query(request: ClientRequest, read: Read, cache: Cache) -> bytes:
    """Without a minimum version a read is consistent, so it cannot land in the apiserver's stale cache."""
    query, dropped = read.query, {PREDICATE}
    # A version beyond all that the sidecar has shown is left for the apiserver to wait for, or refuse.
    has_minimum = query.version is not None and read.takes_any_newer_version
    if has_minimum and (read.freshness.live or cache.may_have_shown_newer(read, query.version or 0)):
        dropped.add("resourceVersion")
        if read.verb is Verb.LIST:
            dropped.add("resourceVersionMatch")
            # The apiserver would have ignored the limit, so the client may not expect pages.
            if query.version == 0 and query.limit:
                dropped.add("limit")
    raw = request.raw_query
    return raw if dropped.isdisjoint(query.params) else without_params(raw, dropped)


def downstream_headers(response: Response, cache_status: Header) -> list[Header]:
    return [header for header in response.headers if header[0] not in _NOT_SENT_DOWN] + [cache_status]


def is_plain_json(response: Response) -> bool:
    return response.header("Content-Type").startswith("application/json") and not response.header(
        "Content-Encoding"
    )


class Beginning(Struct):
    """As much of a body as has been read. `pieces` is emptied as it is sent."""

    pieces: list[bytes]
    is_whole: bool

    @classmethod
    async def of(cls, response: Response, most: int) -> "Beginning":
        """Stops early if the budget has no room. Waiting for room could put it behind a slow response."""
        if response.is_whole:
            return cls([response.take()], True)
        body, taken = io.BytesIO(), 0
        try:
            while chunk := await response.next_chunk():
                body.write(chunk)
                if response.is_whole or body.tell() <= _ALWAYS_READ:
                    continue
                if body.tell() > most or not _BEGINNINGS.take(len(chunk), LEFT_FOR_HEADS):
                    return cls([body.getvalue()], False)
                taken += len(chunk)
            return cls([body.getvalue()], True)
        finally:
            _BEGINNINGS.give_back(taken)

    @property
    def whole_body(self) -> bytes:
        """Empty if there is more, which makes an outcome unknown."""
        return self.pieces[0] if self.is_whole else b""


def count_read_ahead(request: ClientRequest) -> None:
    request.connection.pins = lambda: _READ_AHEAD


async def pass_on(
    request: ClientRequest, response: Response, mark: Header, beginning: Beginning | None = None
) -> Reply | None:
    """Streams what is not whole, so its size costs no memory. With no `beginning`, silence never ends it."""
    headers = downstream_headers(response, mark)
    if not beginning and response.is_whole and request.method != "HEAD":
        beginning = Beginning([response.take()], True)
    if beginning and beginning.is_whole:
        return Reply(response.status, fields_of(headers), beginning.pieces)
    length = response.header("Content-Length")
    request.start(response.status, headers, int(length) if length else None)
    count_read_ahead(request)
    try:
        if beginning:
            request.write(beginning.pieces.pop())
            await request.connection.drain()
        while chunk := await response.next_chunk(REQUEST_TIMEOUT if beginning else None):
            request.write(chunk)
            del chunk
            await request.connection.drain()
    except UnreachableError:
        request.connection.transport.abort()  # Shows the client that the response is not whole.
    return None
