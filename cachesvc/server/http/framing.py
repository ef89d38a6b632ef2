"""HTTP/1.1 messages as bytes, for what does not go through uvicorn's own writer."""

from email.utils import formatdate
from urllib.parse import unquote

from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from cachesvc.kube import Status
from cachesvc.kube.paths import is_plain_tunnel
from cachesvc.server.http import prefixes
from cachesvc.server.http.exchange import BODILESS, REFUSED, Headers, Reply, fields_of

_PROBES = (b"/livez", b"/healthz", b"/readyz", b"/metrics")


def response_head(reply: Reply, length: int, default_headers: Headers) -> bytes:
    """uvicorn's only default is the date."""
    date = default_headers[0][1] if default_headers else formatdate(usegmt=True).encode()
    status = STATUS_LINE[reply.code]
    if reply.code in BODILESS:
        return b"%bdate: %b\r\n%b\r\n" % (status, date, reply.fields)
    return b"%bdate: %b\r\n%bcontent-length: %d\r\n\r\n" % (status, date, reply.fields, length)


def closing_refusal(status: Status, default_headers: Headers) -> bytes:
    retry = [(b"retry-after", b"1")] if status.retry_after else []
    headers = [(b"content-type", b"application/json"), (b"connection", b"close"), REFUSED, *retry]
    body = status.encode()
    return response_head(Reply(status.code, fields_of(headers), ()), len(body), default_headers) + body


def request_without_upgrade(method: bytes, url: bytes, headers: Headers) -> bytes:
    fields = fields_of(header for header in headers if header[0] != b"upgrade")
    return b"%s %s HTTP/1.1\r\n%s\r\n" % (method, url, fields)


def asks_for_probe(method: bytes, url: bytes) -> bool:
    """/metrics counts as one."""
    return method in (b"GET", b"HEAD") and url.partition(b"?")[0] in _PROBES


def asks_for_tunnel(url: bytes, protocol: bytes | None) -> bool:
    """`protocol` is the Upgrade header. Java offers h2c with every request, and does without it."""
    path = unquote(prefixes.without_any(url.partition(b"?")[0]).decode("latin-1"))
    return protocol not in (None, b"h2c") and is_plain_tunnel(path)
