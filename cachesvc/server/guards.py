"""Keeps web pages and other identities away from the sidecar's credentials and cache."""

import base64
import binascii
import re
from urllib.parse import unquote, urlsplit

from cachesvc.config.schema import Config, is_loopback
from cachesvc.kube import Status
from cachesvc.kube.memo import memoize_short
from cachesvc.kube.paths import opens_tunnel
from cachesvc.server.http.exchange import Exchange
from cachesvc.upstream.auth.credentials import Credentials

_AUTHORITY = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([-A-Za-z0-9.]+))(?::[0-9]{1,5})?")
_BEARER_PROTOCOL = "base64url.bearer.authorization.k8s.io."
_COMMON_HEADERS = frozenset(
    {b"host", b"user-agent", b"accept", b"accept-encoding", b"authorization", b"connection", b"cache-control"}
)
NO_TOKEN = Status(401, "the TLS listener needs a bearer token; send the one in clientDir")


def check_origin(exchange: Exchange, config: Config) -> Status | None:
    """A browser on this machine can be aimed here by any page, or by a name that resolves to loopback."""
    headers = exchange.headers
    host, origin = headers.get(b"host", b"localhost"), headers.get(b"origin")
    # No browser speaks to a unix socket, whose clients make up a Host.
    if not _is_loopback_authority(host) and not (config.allow_remote or config.listen.socket_path):
        return Status(403, "the Host header must be localhost or a loopback address")
    if origin is not None:
        scheme, _, authority = origin.partition(b"://")
        # Some WebSocket libraries send their target as their Origin.
        own = authority == host and (config.allow_remote or bool(config.listen.socket_path))
        if scheme not in (b"http", b"https", b"ws", b"wss") or not (own or _is_loopback_authority(authority)):
            return Status(403, "the Origin header must be localhost or a loopback address")
    elif headers.get(b"sec-fetch-site") == b"cross-site":
        return Status(403, "requests that other sites make are refused")
    return None


def check_forwardable(exchange: Exchange, credentials: Credentials) -> Status | None:
    path = exchange.path
    if not exchange.raw_path.startswith(b"/"):
        return Status(400, "the request's path must start with /")
    if opens_tunnel(path):
        return Status(
            403, "cachesvc never forwards exec, attach, portforward or proxy; ask the apiserver directly"
        )
    if urlsplit(credentials.server).path and ".." in re.split(r"[/\\;]", unquote(unquote(path))):
        return Status(400, "a path with .. could leave the apiserver's URL prefix")
    if credentials.impersonation and not exchange.as_caller and impersonates(exchange):
        return Status(403, "the sidecar's kubeconfig already impersonates a user, so a request may not")
    return None


def impersonates(exchange: Exchange) -> bool:
    headers = exchange.headers
    return not _COMMON_HEADERS.issuperset(headers) and any(
        name.startswith(b"impersonate-") for name in headers
    )


def is_bearer(authorization: bytes | None) -> bool:
    words = (authorization or b"").split()
    return len(words) > 1 and words[0].lower() == b"bearer"


def authorization_of(exchange: Exchange) -> bytes | None:
    """A WebSocket client may send its token as a subprotocol."""
    for protocol in exchange.scope.get("subprotocols", ()):
        if protocol.startswith(_BEARER_PROTOCOL) and not exchange.headers.get(b"authorization"):
            try:
                token = base64.urlsafe_b64decode(protocol.removeprefix(_BEARER_PROTOCOL) + "==")
            except (binascii.Error, ValueError):
                token = b""
            return b"Bearer " + (token if re.fullmatch(rb"[!-~]+", token) else b"malformed")
    return exchange.headers.get(b"authorization") or None


@memoize_short
def _is_loopback_authority(authority: bytes) -> bool:
    match = _AUTHORITY.fullmatch(authority.decode("latin-1"))
    return match is not None and is_loopback(match[1] or match[2].removesuffix("."))
