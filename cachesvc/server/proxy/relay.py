"""What changes, and what does not, as a request goes upstream and its response comes back."""

from urllib.parse import quote

from cachesvc.informers.cache import Cache
from cachesvc.kube import Read, Verb
from cachesvc.kube.memo import memoize_short
from cachesvc.kube.negotiation import parse_accept
from cachesvc.kube.query import PREDICATE, without_params
from cachesvc.server.guards import authorization_of
from cachesvc.server.http.exchange import Exchange, Headers
from cachesvc.upstream.client import Purpose, Request, Response

_HOP_BY_HOP = frozenset(
    {
        *(b"connection", b"keep-alive", b"proxy-authenticate", b"proxy-authorization", b"proxy-connection"),
        *(b"te", b"trailer", b"transfer-encoding", b"upgrade", b"http2-settings"),
    }
)
_NOT_SENT_UP = _HOP_BY_HOP | {b"host", b"content-length", b"expect", b"authorization"}
_NOT_SENT_DOWN = _HOP_BY_HOP | {b"content-length", b"date", b"cache-status"}
# An apiserver that trusts the sidecar's certificate as a front proxy would believe X-Remote-User.
_PREFIXES_NOT_SENT_UP = (b"x-remote-", b"sec-websocket-")
_LEFT_AS_SPELT = bytes(range(0x21, 0x7F)).replace(b"#", b"")


def upstream_request(exchange: Exchange, query: bytes, readable: bool, body: bytes = b"") -> Request:
    """With `readable`, it asks for uncompressed JSON if the client takes JSON."""
    dropped = _not_sent_up(exchange.headers.get(b"connection", b""))
    added = []
    if readable:
        dropped |= {b"accept-encoding"}
        if accept := parse_accept(exchange.headers.get(b"accept", b"")).readable:
            dropped |= {b"accept"}
            added.append(("accept", accept.decode(errors="replace")))
    if exchange.as_caller:
        added.append(("authorization", (authorization_of(exchange) or b"").decode(errors="replace")))
    headers = [
        (name.decode("latin-1"), value.decode(errors="replace"))
        for name, value in exchange.scope["headers"]
        if name not in dropped and not name.startswith(_PREFIXES_NOT_SENT_UP)
    ]
    headers += added
    spelt = exchange.raw_path + b"?" + query if query else exchange.raw_path
    target = quote(spelt, safe=_LEFT_AS_SPELT) if spelt.strip(_LEFT_AS_SPELT) else spelt.decode()
    return Request(Purpose.FORWARD, target, headers, exchange.method, body, exchange.as_caller)


@memoize_short
def _not_sent_up(connection: bytes) -> frozenset[bytes]:
    named = (name.strip() for name in connection.lower().split(b","))
    # Dropping one of these would run the request as the sidecar, which its sender did not ask for.
    return _NOT_SENT_UP | {name for name in named if not name.startswith(b"impersonate-")}


def fresh_query(exchange: Exchange, read: Read, cache: Cache) -> bytes:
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
    raw = exchange.raw_query
    return raw if dropped.isdisjoint(query.params) else without_params(raw, dropped)


def downstream_headers(response: Response, cache_status: tuple[bytes, bytes]) -> Headers:
    return [header for header in response.headers if header[0] not in _NOT_SENT_DOWN] + [cache_status]


def is_plain_json(response: Response) -> bool:
    return response.header("Content-Type").startswith("application/json") and not response.header(
        "Content-Encoding"
    )
