"""A request, where it goes, and the bytes that ask for it."""

import base64
import functools
import re
import ssl
from collections.abc import Sequence
from enum import StrEnum
from urllib.parse import unquote, unquote_to_bytes, urlsplit

from msgspec import Struct

from cachesvc.kube.paths import parse_path

Headers = Sequence[tuple[str, str]]

# The apiserver gives up on a request after 60 s, and says so.
REQUEST_TIMEOUT = 70.0

_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_TARGET = re.compile(r"/[!-~]*")
_CONTROL = re.compile(r"[\x00-\x08\n-\x1f\x7f]")
# A second one of these could make the server see another request than the one that was meant.
_FRAMING = frozenset({"host", "content-length", "transfer-encoding"})
_USUAL_NAMES = frozenset({"Authorization", "user-agent", "accept", "accept-encoding", "content-type"})
_USUALLY_BODILESS = ("GET", "HEAD", "OPTIONS")


class Purpose(StrEnum):
    INFORMER = "informer"
    FORWARD = "forward"
    CONFIRM = "confirm"
    LEASE = "lease"


class Request(Struct):
    purpose: Purpose
    target: str  # Path and query, already percent-encoded.
    headers: Headers = ()
    method: str = "GET"
    body: bytes = b""
    # The headers hold the caller's own Authorization, so none of the sidecar's credentials are sent.
    as_caller: bool = False
    timeout: float = REQUEST_TIMEOUT
    # It gets a connection of its own, and may be answered with 101.
    asks_upgrade: bool = False

    @property
    def is_for_client(self) -> bool:
        return self.purpose in (Purpose.FORWARD, Purpose.CONFIRM)

    @property
    def user_agent(self) -> str | None:
        """Only a client's request has one."""
        return dict(self.headers).get("user-agent")

    @property
    def may_repeat(self) -> bool:
        """An upgrade may run a command, even as a GET."""
        return self.method in ("GET", "HEAD") and not self.asks_upgrade

    @property
    def is_quick(self) -> bool:
        """A client waits for this read of one object, or of discovery, and to ask twice costs little."""
        if not self.is_for_client or self.method != "GET":
            return False
        path, _, query = self.target.partition("?")
        target = parse_path(path)
        return target is None or (not target.subresource and bool(target.name or "metadata.name" in query))


class Endpoint(Struct, frozen=True, cache_hash=True):
    is_tls: bool
    host: str
    port: int
    authority: str  # As the Host header spells it.
    prefix: str
    basic_authorization: str


class UpstreamRoute(Struct, frozen=True):
    """Requests share a connection only if all of this is equal, so never across client certificates."""

    server: Endpoint
    proxy: Endpoint | None
    tls: ssl.SSLContext
    server_name: str | None


@functools.lru_cache(maxsize=8)
def endpoint_of(url: str) -> Endpoint:
    parts = urlsplit(url)
    is_tls = parts.scheme == "https"
    usual_port = 443 if is_tls else 80
    authority = parts.netloc.rpartition("@")[2].lower().removesuffix(f":{usual_port}").removesuffix(":")
    authorization = ""
    if parts.username or parts.password:
        secret = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        authorization = f"Basic {base64.b64encode(secret).decode()}"
    host = unquote(parts.hostname or "")
    return Endpoint(is_tls, host, parts.port or usual_port, authority, parts.path, authorization)


def request_head(route: UpstreamRoute, method: str, target: str, headers: Headers, body_length: int) -> bytes:
    """Raises ValueError for text that would not stay in its place."""
    _check(method, target, headers)
    server = route.server
    target, own = server.prefix + target, f"Host: {server.authority}\r\n"
    if route.proxy and not server.is_tls:
        target = f"http://{server.authority}{target}"
        own += _proxy_authorization(route.proxy)
    if body_length or method not in _USUALLY_BODILESS:
        own += f"Content-Length: {body_length}\r\n"
    fields = "".join([f"{name}: {value}\r\n" for name, value in headers])
    return f"{method} {target} HTTP/1.1\r\n{own}{fields}\r\n".encode()


def connect_head(server: Endpoint, proxy: Endpoint) -> bytes:
    address = f"[{server.host}]:{server.port}" if ":" in server.host else f"{server.host}:{server.port}"
    return f"CONNECT {address} HTTP/1.1\r\nHost: {address}\r\n{_proxy_authorization(proxy)}\r\n".encode()


def _proxy_authorization(proxy: Endpoint) -> str:
    return f"Proxy-Authorization: {proxy.basic_authorization}\r\n" if proxy.basic_authorization else ""


def _check(method: str, target: str, headers: Headers) -> None:
    if not _TOKEN.fullmatch(method) or not _TARGET.fullmatch(target):
        raise ValueError("a request's method or target holds a character that it cannot")
    for name, value in headers:
        if name not in _USUAL_NAMES and (not _TOKEN.fullmatch(name) or name.lower() in _FRAMING):
            raise ValueError(f"a request cannot be given a header named {name[:100]!r}")
        if not value.isprintable() and _CONTROL.search(value):
            raise ValueError(f"the header {name} holds a line break or another control character")
