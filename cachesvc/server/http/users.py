"""Which of this machine's users may use `listen`, and so the sidecar's credentials."""

import os
import sys
from dataclasses import dataclass
from typing import Self

from cachesvc.config.errors import ConfigError
from cachesvc.config.schema import Config
from cachesvc.kube import Status
from cachesvc.server.http import peers


@dataclass(frozen=True)
class Users:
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
