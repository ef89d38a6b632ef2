"""Binds the sockets that are listened on."""

import errno
import os
import socket
from pathlib import Path

from cachesvc.config.errors import ConfigError
from cachesvc.config.schema import Address

BACKLOG = 2048


def bind(address: Address, key: str, mode: int = 0o660) -> socket.socket:
    """`key` names the setting, for the error. `mode` is for a unix socket."""
    try:
        if address.socket_path:
            return _bind_unix(Path(address.socket_path), mode)
        dual = not address.host and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if dual or ":" in address.host else socket.AF_INET
        listening = socket.create_server((address.host, address.port), family=family, dualstack_ipv6=dual)
        # Idle connections stay open, so TCP must notice a remote client that has vanished.
        listening.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        return listening
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
            raise ConfigError(f"{key}: cannot listen on {address}: {cause}") from None
        hint = " The usual cause is the controller's own metrics: controller-runtime's default to port 8080."
        hint = "" if address.socket_path else hint
        raise ConfigError(f"{key}: {address} is already in use.{hint} Move one of the two.") from None


def url_of(listening: socket.socket) -> str:
    name = listening.getsockname()
    return f"unix:{name}" if isinstance(name, str) else f"http://{Address(name[0], name[1])}"


def _bind_unix(path: Path, mode: int) -> socket.socket:
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            # A killed sidecar leaves its socket file behind.
            if probe.connect_ex(str(path)) == errno.ECONNREFUSED:
                path.unlink()
    listening = socket.socket(socket.AF_UNIX)
    listening.bind(str(path))
    path.chmod(mode)  # Before anyone can connect.
    listening.listen(BACKLOG)
    return listening
