"""Keeps web pages and other identities away from the sidecar's credentials. A check raises RefusedError."""

import base64
import binascii
import re
from urllib.parse import unquote, urlsplit

from cachesvc.config.schema import Config, is_loopback
from cachesvc.kube import Status
from cachesvc.kube.memo import memoize_short
from cachesvc.kube.paths import is_plain_tunnel, opens_tunnel
from cachesvc.server.http.messages import RefusedError, RequestHeaders
from cachesvc.server.http.request import ClientRequest
from cachesvc.upstream.auth.credentials import Credentials

_AUTHORITY = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([-A-Za-z0-9.]+))(?::[0-9]{1,5})?")
BEARER_PROTOCOL = b"base64url.bearer.authorization.k8s.io."
_OTHER_SITE = Status(403, "requests that other sites make are refused")
_NO_TOKEN = Status(401, "the TLS listener needs a bearer token; send the one in clientDir")
_NOT_OWN_TOKEN = Status(
    401, "on the TLS listener, cachesvc's own routes need its own token: the one in clientDir"
)


def check_access(headers: RequestHeaders, authorization: bytes | None, config: Config, is_tls: bool) -> None:
    """For every request, hits included."""
    if refusal := _refusal_of_origin(headers, config, is_tls):
        raise RefusedError(refusal)
    if is_tls and not _is_bearer(authorization):
        raise RefusedError(_NO_TOKEN)


def _refusal_of_origin(headers: RequestHeaders, config: Config, is_tls: bool) -> Status | None:
    """A browser on this machine can be aimed here by any page, or by a name that resolves to loopback."""
    host = headers.get(b"host", b"localhost")
    # No browser speaks to a unix socket, whose clients make up a Host.
    takes_any_host = config.allow_remote or (bool(config.listen.socket_path) and not is_tls)
    if not takes_any_host and not _is_loopback_authority(host):
        return Status(403, "the Host header must be localhost or a loopback address")
    if b"origin" in headers:
        scheme, _, authority = headers.get(b"origin").partition(b"://")
        # Some WebSocket libraries send their target as their Origin.
        own = authority == host and takes_any_host
        if scheme not in (b"http", b"https", b"ws", b"wss") or not (own or _is_loopback_authority(authority)):
            return Status(403, "the Origin header must be localhost or a loopback address")
        # Any local user can serve a page on another port, and a page may read from any WebSocket.
        is_browser = b"sec-fetch-site" in headers or headers.get(b"user-agent", b"").startswith(b"Mozilla")
        if is_browser and authority != host:
            return _OTHER_SITE
    elif headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site"):
        return _OTHER_SITE
    return None


def check_own_route(request: ClientRequest) -> None:
    """Only the apiserver can tell whether another token is good, and it sees none of these requests."""
    if request.is_tls and request.as_caller:
        raise RefusedError(_NOT_OWN_TOKEN)


def check_forwardable(request: ClientRequest, credentials: Credentials, config: Config) -> None:
    path = request.path
    if not request.raw_path.startswith(b"/"):
        raise RefusedError(Status(400, "the request's path must start with /"))
    if opens_tunnel(path) and not (
        (allowed := config.forwards_tunnels(has_real_token(request, credentials))) and is_plain_tunnel(path)
    ):
        fix = "spell the path plainly" if allowed else "start cachesvc with --allow-tunnels"
        problem = "this could open exec, attach, portforward or proxy"
        raise RefusedError(Status(403, f"{problem}; {fix}, or ask the apiserver directly"))
    if _has_dot_segments(path) and urlsplit(credentials.server).path:
        raise RefusedError(Status(400, "a path with .. could leave the apiserver's URL prefix"))
    if credentials.impersonation and not request.as_caller and impersonates(request.headers):
        raise RefusedError(
            Status(403, "the sidecar's kubeconfig already impersonates a user, so a request may not")
        )


def has_real_token(request: ClientRequest, credentials: Credentials) -> bool:
    """On the TLS listener, one for the apiserver to judge. The client folder's may be made up instead."""
    return request.is_tls and (request.as_caller or bool(credentials.token_for_clients))


def withhold_credentials(request: ClientRequest, credentials: Credentials) -> None:
    """For what the config has not allowed. A token that the sidecar has replaced may have been revoked."""
    request.as_caller |= has_real_token(request, credentials)


def impersonates(headers: RequestHeaders) -> bool:
    return headers.has_prefix(b"impersonate-")


def _is_bearer(authorization: bytes | None) -> bool:
    words = (authorization or b"").split()
    return len(words) > 1 and words[0].lower() == b"bearer"


def authorization_of(headers: RequestHeaders) -> bytes | None:
    """A WebSocket client may send its token as a subprotocol."""
    if header := headers.get(b"authorization"):
        return header
    if b"upgrade" not in headers:
        return None
    for protocol in map(bytes.strip, headers.get(b"sec-websocket-protocol", b"").split(b",")):
        if protocol.startswith(BEARER_PROTOCOL):
            try:
                token = base64.urlsafe_b64decode(protocol.removeprefix(BEARER_PROTOCOL) + b"==")
            except binascii.Error:
                token = b""
            return b"Bearer " + (token if re.fullmatch(rb"[!-~]+", token) else b"malformed")
    return None


def _has_dot_segments(path: str) -> bool:
    decoded = unquote(unquote(path)) if "%" in path else path
    return ".." in decoded and ".." in re.split(r"[/\\;]", decoded)


@memoize_short
def _is_loopback_authority(authority: bytes) -> bool:
    match = _AUTHORITY.fullmatch(authority.decode("latin-1"))
    return match is not None and is_loopback(match[1] or match[2].removesuffix("."))
