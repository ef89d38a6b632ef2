"""Connections that get little more than the probes: another user's, and those of the last descriptors."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from cachesvc import descriptors
from cachesvc.config.errors import ConfigError
from cachesvc.config.schema import Config
from cachesvc.kube.status import Status, try_again
from cachesvc.server.http import peers
from cachesvc.server.http.messages import Later, Reply
from cachesvc.server.http.request import ClientRequest, Handler

PROBES = frozenset({"/livez", "/healthz", "/readyz", "/metrics"})

# Oldest first, each as the function that refuses and closes it.
_spares: dict[Callable[[Status], None], None] = {}


@dataclass(frozen=True)
class Users:
    """Which of this machine's users may use `listen`, and so the sidecar's credentials."""

    # None if no peer is looked at: all may connect, or the socket file's mode decides.
    uids: frozenset[int] | None = None
    # For the group that a pod's containers share through fsGroup.
    socket_mode: int = 0o660

    @classmethod
    def of(cls, config: Config, in_pod: bool) -> Self:
        """Raises ConfigError where the rule could not be kept."""
        named, is_unix = config.allow_users, bool(config.listen.socket_path)
        if named == "any" or in_pod or config.allow_remote:
            return cls(None, 0o666 if named == "any" else 0o660)
        if is_unix and not named:
            # Not the group, which on some systems is every user's.
            return cls(None, 0o600)
        if not (sys.platform == "linux" if is_unix else peers.can_tell()):
            raise ConfigError(
                f"listen: this system cannot tell which user connects to {config.listen}, so every user"
                " would get the sidecar's credentials. Pass --allow-users any to accept that,"
                " or use --listen unix:/path with no allowUsers"
            )
        return cls(frozenset({0, os.geteuid(), *named}), 0o666)

    def refusal_of(self, transport: peers.Local) -> Status | None:
        if self.uids is None or (uid := peers.uid_of(transport)) in self.uids:
            return None
        if uid is None:
            return Status(403, "cachesvc cannot tell which user made this connection; see --allow-users")
        return Status(403, f"this cachesvc is another user's; its owner can pass --allow-users {uid}")


def admit(
    transport: peers.Local, users: Users, handle: Handler, dismiss: Callable[[Status], None]
) -> Handler:
    """The handler for a new connection's requests: `handle` itself, unless they must be restricted."""
    is_spare = descriptors.is_reserved(transport.get_extra_info("socket").fileno(), descriptors.Use.CLIENT)
    if is_spare:
        _spares[dismiss] = None
        # The oldest goes, not the new one, which may be the kubelet.
        if len(_spares) > descriptors.SPARE_CONNECTIONS:
            forget_spare(oldest := next(iter(_spares)))
            oldest(_shortage())
    for_its_user = users.refusal_of(transport)

    def handle_restricted(request: ClientRequest) -> Reply | Later:
        is_plain_read = request.method in ("GET", "HEAD") and not (request.upgrade or request.live)
        # The admin API's lists let `cachesvc status` show who holds the descriptors.
        is_allowed = request.path in PROBES or (request.path.startswith("/cachesvc/v1/") and not for_its_user)
        request.keep_alive &= is_plain_read and is_allowed and not is_spare
        return (
            handle(request) if is_plain_read and is_allowed else request.refusal(for_its_user or _shortage())
        )

    return handle_restricted if is_spare or for_its_user else handle


def forget_spare(dismiss: Callable[[Status], None]) -> None:
    _spares.pop(dismiss, None)


def _shortage() -> Status:
    return try_again(503, descriptors.report_shortage())
