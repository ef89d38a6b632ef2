"""Headers and whole responses, as values and as bytes."""

import functools
import time
from collections.abc import Coroutine, Iterable, Sequence
from email.utils import formatdate
from http import HTTPStatus
from typing import Any

from msgspec import Struct

from cachesvc.kube import Status
from cachesvc.kube.encoding import indented

Header = tuple[bytes, bytes]
# A body that has not been joined, so that it is copied once at most.
Pieces = Sequence[bytes | memoryview]

# The apiserver marks every answer so, which keeps Secrets out of a shared HTTP cache.
PRIVATE = (b"cache-control", b"no-cache, private")
JSON_HEADERS = ((b"content-type", b"application/json"), PRIVATE)
REFUSED = (b"cache-status", b"cachesvc; detail=refused")
# What a header costs in memory once it is parsed, beyond its text.
HEADER_OVERHEAD = 150

HUMAN_AGENTS = (b"curl", b"Wget", b"Mozilla")
# The headers that llhttp acts on, each with the value, if any, that changes nothing.
_BARE_FRAMING = {
    b"connection": b"keep-alive",
    b"proxy-connection": None,
    b"upgrade": None,
    b"content-length": b"0",
    b"transfer-encoding": None,
}
_PHRASES = {status.value: status.phrase.encode() for status in HTTPStatus}


class RequestHeaders:
    """As one text, so that a watch with thousands holds no more than it sent. Requests share it."""

    __slots__ = ("_text", "client", "is_bare", "is_human", "known_tags", "length", "names_connection", "size")

    def __init__(self, as_sent: Sequence[Header]) -> None:
        lines = [(name.lower(), value.rstrip(b" \t")) for name, value in as_sent]
        self._text = b"\r\n" + fields_of(lines)
        self.length = sum([len(name) + len(value) + 4 for name, value in as_sent])
        # In memory, once they are split to be forwarded.
        self.size = self.length + HEADER_OVERHEAD * len(as_sent)
        # They announce no body, and ask nothing of the connection.
        self.is_bare = all(
            value.lower() == _BARE_FRAMING[name] for name, value in lines if name in _BARE_FRAMING
        )
        # What the handler has made of them, for the next request that bears the same.
        self.client: Any = None
        self.names_connection = b"connection" in self or b"proxy-connection" in self
        # The apiserver indents its answers for people.
        self.is_human = self.get(b"user-agent").startswith(HUMAN_AGENTS)
        self.known_tags = self.get(b"if-none-match")

    def __contains__(self, name: bytes) -> bool:
        return b"\n%b: " % name in self._text

    def get(self, name: bytes, default: bytes = b"") -> bytes:
        """By its name in lower case. The values of a repeated one are joined."""
        found = self._text.split(b"\n%b: " % name)[1:]
        return b", ".join([each[: each.index(b"\r")] for each in found]) if found else default

    def has_prefix(self, prefix: bytes) -> bool:
        return b"\n" + prefix in self._text

    def lines(self) -> list[Header]:
        """With names in lower case."""
        return [line.partition(b": ")[::2] for line in self._text.split(b"\r\n")[1:-1]]


class Reply(Struct, gc=False):
    """A whole response, with its headers as lines. Its length is added as it is sent."""

    code: int
    fields: bytes = b""
    pieces: Pieces = ()


# Work that needs a task. It returns a whole response, or None once it has streamed one.
Later = Coroutine[Any, Any, Reply | None]


class RefusedError(Exception):
    """Whoever handles a request may raise it, until the response starts. The client gets `status`."""

    def __init__(self, status: Status) -> None:
        self.status = status


def fields_of(headers: Iterable[Header]) -> bytes:
    return b"\r\n".join([*map(b": ".join, headers), b""])


JSON_FIELDS = fields_of(JSON_HEADERS)


def json_body(compact: bytes, pretty: bool) -> bytes:
    return indented(compact) if pretty else compact + b"\n"


def status_reply(status: Status, *headers: Header, pretty: bool = False) -> Reply:
    retry = b"retry-after: %d\r\n" % status.retry_after if status.retry_after else b""
    return Reply(status.code, JSON_FIELDS + fields_of(headers) + retry, (json_body(status.encode(), pretty),))


@functools.lru_cache(maxsize=32)
def opening_lines(code: int, second: float) -> bytes:
    """The status line and the date."""
    date = formatdate(second, usegmt=True).encode()
    return b"HTTP/1.1 %d %b\r\ndate: %b\r\n" % (code, _PHRASES.get(code, b""), date)


def last_response(reply: Reply) -> bytes:
    """For a client whose bytes are not read as a request."""
    body, opening = b"".join(reply.pieces), opening_lines(reply.code, time.time())
    return b"%b%bconnection: close\r\ncontent-length: %d\r\n\r\n%b" % (opening, reply.fields, len(body), body)
