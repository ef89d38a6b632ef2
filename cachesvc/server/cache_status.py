"""The response headers that say where an answer came from (RFC 9211)."""

from cachesvc.informers.informer import Informer, State
from cachesvc.kube.reasons import Reason
from cachesvc.server.exchange import Headers

_NAME = b"cache-status"
_HIT = (_NAME, b"cachesvc; hit")
_WARNING = (b"warning", b'299 - "cachesvc is disconnected from the apiserver, so this may be stale"')

FORWARDED_WRITE = (_NAME, b"cachesvc; fwd=method")
REFUSED = (_NAME, b"cachesvc; detail=refused")


def forwarded(reason: Reason) -> tuple[bytes, bytes]:
    return _NAME, f"cachesvc; fwd={reason.result}; detail={reason}".encode()


def rejected(reason: Reason) -> tuple[bytes, bytes]:
    return _NAME, f"cachesvc; detail={reason}".encode()


def hit_reason(informer: Informer) -> Reason:
    return Reason.DISCONNECTED if informer.state is State.DISCONNECTED else Reason.FRESH


def hit(informer: Informer, now: float) -> Headers:
    headers = [
        _HIT,
        (b"cachesvc-informer-version", b"%d" % informer.version),
        (b"age", b"%d" % max(0, now - informer.heard_at)),
    ]
    if informer.state is State.DISCONNECTED:
        headers.append(_WARNING)
    return headers
