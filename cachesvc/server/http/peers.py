"""Asks Linux about the other end of a local connection."""

import functools
import select
import socket
import struct
import sys
from typing import Any, Protocol

from cachesvc.config.schema import is_loopback

# The numbers and layouts of sock_diag(7).
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, _TCP_LISTEN = 4, 20, 1, 10
_ANY = 0xFFFFFFFF
# The index of that device. With it, sockets are found whether or not they are bound to it.
_LOOPBACK = 1
_REQUEST = struct.Struct("=IHH8x BB2xI 4s16s16s III")
_REPLY = struct.Struct("=4xH10x xB2x 48x 12xII")
_CREDENTIALS = struct.Struct("=iII")


class Local(Protocol):
    """Our end of the connection: a transport."""

    def get_extra_info(self, name: str) -> Any: ...


def uid_of(transport: Local) -> int | None:
    """None if the system cannot tell, or the peer has closed."""
    ours, theirs = transport.get_extra_info("sockname"), transport.get_extra_info("peername")
    try:
        if isinstance(ours, tuple):
            return owner_of(theirs, ours) if theirs else None
        if sys.platform == "linux":
            raw = transport.get_extra_info("socket").getsockopt(
                socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size
            )
            return int(_CREDENTIALS.unpack(raw)[1])
    except OSError:
        pass
    return None


def has_left(transport: Local) -> bool:
    """Whether a peer that sends no more has closed, and so reads no more either. False if unknown."""
    ours, theirs = transport.get_extra_info("sockname"), transport.get_extra_info("peername")
    if not isinstance(ours, tuple):
        poll = select.poll()
        poll.register(transport.get_extra_info("socket").fileno(), select.POLLHUP)
        return bool(poll.poll(0))
    return not theirs or (is_loopback(theirs[0]) and can_tell() and uid_of(transport) is None)


@functools.cache
def can_tell() -> bool:
    """By trying: some sandboxes have the system call, and not its answers."""
    try:
        with (
            socket.create_server(("127.0.0.1", 0)) as server,
            socket.create_connection(server.getsockname(), timeout=5) as client,
        ):
            return owner_of(client.getsockname(), server.getsockname()) is not None
    except OSError:
        return False


def owner_of(source: tuple[Any, ...], destination: tuple[Any, ...]) -> int | None:
    """The user whose open TCP socket joins these two addresses. Raises OSError."""
    family = socket.AF_INET6 if ":" in source[0] else socket.AF_INET
    ports = struct.pack("!HH", source[1], destination[1])
    hosts = (socket.inet_pton(family, each[0]) for each in (source, destination))
    header = (_REQUEST.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST)
    _kernel().send(
        _REQUEST.pack(*header, family, socket.IPPROTO_TCP, _ANY, ports, *hosts, _LOOPBACK, _ANY, _ANY)
    )
    reply = _kernel().recv(4096, socket.MSG_DONTWAIT)
    kind, state, uid, inode = _REPLY.unpack_from(reply.ljust(_REPLY.size))
    # A closed socket has no inode, and may show as root's. For a missing one, a listener on its port shows.
    return uid if kind == _SOCK_DIAG_BY_FAMILY and inode and state != _TCP_LISTEN else None


@functools.cache
def _kernel() -> socket.socket:
    """Kept open, so that it works when descriptors are short."""
    if sys.platform != "linux":
        raise OSError("only Linux has sock_diag")
    return socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG)
