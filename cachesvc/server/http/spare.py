"""Connections that arrive when descriptors are short. Each gets one answer: a probe's, or a refusal."""

from collections.abc import Callable

from cachesvc import descriptors
from cachesvc.kube.status import Status, try_again
from cachesvc.server.http.framing import asks_for_probe

# Oldest first, each as the function that refuses and closes it.
_open: dict[Callable[[Status], None], None] = {}


def admit(descriptor: int, dismiss: Callable[[Status], None]) -> bool:
    """True if this connection is a spare one. The oldest goes, not the newcomer, which may be the kubelet."""
    if not descriptors.is_reserved(descriptor, descriptors.Use.CLIENT):
        return False
    _open[dismiss] = None
    if len(_open) > descriptors.SPARE_CONNECTIONS:
        forget(oldest := next(iter(_open)))
        oldest(shortage())
    return True


def forget(dismiss: Callable[[Status], None]) -> None:
    _open.pop(dismiss, None)


def is_served(method: bytes, url: bytes) -> bool:
    """The admin API's lists are, so that `cachesvc status` can show who holds the descriptors."""
    return asks_for_probe(method, url) or (method in (b"GET", b"HEAD") and url.startswith(b"/cachesvc/v1/"))


def shortage() -> Status:
    return try_again(503, descriptors.report_shortage())
