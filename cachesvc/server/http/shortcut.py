"""Answers a request straight from its bytes, without the task, scope and events that ASGI needs.

A client sends the same headers with each request, so they are parsed and judged once a second.
Whatever is unusual, or cannot be answered at once, is left untouched for the application.
"""

import re
from typing import Generic, Protocol, TypeVar

import httptools

from cachesvc import clock
from cachesvc.server.http.exchange import Headers

_Client = TypeVar("_Client")

# The path has nothing to decode, and the query nothing that a URL's parser could read in another way.
_REQUEST_LINE = re.compile(rb"GET (/[-A-Za-z0-9._:/]*+)(?:\?([!$-~]*+))? HTTP/1\.1\r\n")
_LONGEST_REQUEST = 8 << 10
_MOST_CLIENTS = 256
# A token that expires, or stops being the sidecar's own, is noticed this soon.
_REMEMBER_SECONDS = 1.0
_UNUSUAL_HEADERS = frozenset({b"content-length", b"transfer-encoding", b"expect", b"upgrade"})


def may_take(data: bytes) -> bool:
    """Only such requests are worth holding for a `Shortcut`, and no budget counts them meanwhile."""
    return len(data) <= _LONGEST_REQUEST and data.startswith(b"GET ")


class Responder(Protocol[_Client]):
    def admit(self, headers: Headers, is_tls: bool) -> _Client | None:
        """What these headers mean, or None if a request that bears them must go to the application."""

    def reply_at_once(self, client: _Client, path: str, query: bytes, arrived: float) -> object:
        """For a GET. Unless it gives a `Reply`, the application gets the request, and this under BEGUN."""


class Shortcut(Generic[_Client]):
    def __init__(self, responder: Responder[_Client], is_tls: bool) -> None:
        self._responder = responder
        self._is_tls = is_tls
        # By their header lines, as sent.
        self._clients: dict[bytes, _Client | None] = {}
        self._forget_at = 0.0

    def reply_to(self, data: bytes) -> object:
        """What the responder gives, or None unless `data` is exactly one request."""
        if not (line := _REQUEST_LINE.match(data)):
            return None
        arrived, fields = clock.now(), data[line.end() :]
        if arrived > self._forget_at:
            self._clients, self._forget_at = {}, arrived + _REMEMBER_SECONDS
        client = self._clients.get(fields) or self._meet(fields)
        if client is None:
            return None
        path, query = line.groups(b"")
        return self._responder.reply_at_once(client, path.decode(), query, arrived)

    def _meet(self, fields: bytes) -> _Client | None:
        if fields in self._clients:
            return None
        headers = _parse_usual(fields)
        client = None if headers is None else self._responder.admit(headers, self._is_tls)
        if len(self._clients) < _MOST_CLIENTS:
            self._clients[fields] = client
        return client


class _Collector:
    def __init__(self) -> None:
        self.headers: Headers = []

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name.lower(), value.rstrip(b" \t")))


def _parse_usual(fields: bytes) -> Headers | None:
    """None unless these lines are valid, end the request, and leave the connection as it is."""
    request, collector = b"GET / HTTP/1.1\r\n" + fields, _Collector()
    if request.partition(b"\r\n\r\n")[1:] != (b"\r\n\r\n", b""):
        return None
    try:
        httptools.HttpRequestParser(collector).feed_data(request)
    except (httptools.HttpParserError, httptools.HttpParserUpgrade):
        return None
    for name, value in collector.headers:
        if name in _UNUSUAL_HEADERS or (name.endswith(b"connection") and value.lower() != b"keep-alive"):
            return None
    return collector.headers
