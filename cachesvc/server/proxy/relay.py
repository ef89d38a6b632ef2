"""What changes, and what does not, as a request goes upstream and its response comes back."""

from urllib.parse import quote

from cachesvc.informers.cache import Cache
from cachesvc.kube import Read, Verb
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
_LEFT_AS_SPELT = "".join(chr(code) for code in range(0x21, 0x7F) if chr(code) != "#")


def upstream_request(exchange: Exchange, query: bytes, readable: bool, body: bytes = b"") -> Request:
    """With `readable`, it asks for uncompressed JSON if the client takes JSON."""
    dropped = _NOT_SENT_UP | {
        name.strip() for name in exchange.headers.get(b"connection", b"").lower().split(b",")
    }
    # Dropping one of these would run the request as the sidecar, which its sender did not ask for.
    dropped = frozenset(name for name in dropped if not name.startswith(b"impersonate-"))
    added: Headers = []
    if readable:
        dropped |= {b"accept-encoding"}
        if accept := parse_accept(exchange.headers.get(b"accept", b"")).readable:
            dropped |= {b"accept"}
            added.append((b"accept", accept))
    if exchange.as_caller:
        added.append((b"authorization", authorization_of(exchange) or b""))
    kept = [
        (name, value)
        for name, value in exchange.scope["headers"]
        if name not in dropped and not name.startswith(_PREFIXES_NOT_SENT_UP)
    ]
    headers = [(name.decode("latin-1"), value.decode(errors="replace")) for name, value in kept + added]
    target = quote(exchange.raw_path + b"?" + query if query else exchange.raw_path, safe=_LEFT_AS_SPELT)
    return Request(Purpose.FORWARD, target, headers, exchange.method, body, exchange.as_caller)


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
    return [*((name, value) for name, value in response.headers if name not in _NOT_SENT_DOWN), cache_status]


def is_plain_json(response: Response) -> bool:
    return response.header("Content-Type").startswith("application/json") and not response.header(
        "Content-Encoding"
    )
