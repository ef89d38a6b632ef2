"""Keeps the last file descriptors for what must work when clients have taken the rest."""

import logging
import math
import resource
from enum import Enum

from cachesvc import clock

log = logging.getLogger(__name__)

# Of the last 64, these are for answering probes and refusals. As many again are left for files.
SPARE_CONNECTIONS = 16
_LOG_INTERVAL = 10.0
_logged_at = -math.inf


class Use(Enum):
    """The value is how many descriptors this use must leave free."""

    CLIENT = 64
    FORWARDING = 40
    INFORMER = 32


def is_reserved(descriptor: int, use: Use) -> bool:
    """A new descriptor gets the lowest free number, so all below it are in use."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return limit != resource.RLIM_INFINITY and descriptor >= limit - use.value


def report_shortage() -> str:
    """Logs it, now and then, and returns the same words for the client."""
    global _logged_at
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    message = (
        f"cachesvc is out of file descriptors (its limit is {limit});"
        " close some watches or connections, or raise the hard limit on open files"
    )
    if clock.now() - _logged_at > _LOG_INTERVAL:
        _logged_at = clock.now()
        log.warning("refusing new connections: %s", message)
    return message
