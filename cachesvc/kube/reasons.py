"""The one closed list of reasons that headers, metrics, logs and `status` share."""

from enum import StrEnum


class Reason(StrEnum):
    FRESH = "fresh"
    DISCONNECTED = "disconnected"

    NO_INFORMER = "no-informer"
    UNCOVERED_VERSION = "uncovered-version"
    UNCOVERED_NAMESPACE = "uncovered-namespace"
    UNCOVERED_SELECTOR = "uncovered-selector"
    METADATA_ONLY = "metadata-only"
    NOT_SYNCED = "not-synced"
    MISSING = "missing"
    FORBIDDEN = "forbidden"
    OVERSIZED = "oversized"
    NOT_FOUND = "not-found"
    FENCE = "fence"
    TOO_STALE = "too-stale"
    VERSION_AHEAD = "version-ahead"
    VERSION_TOO_OLD = "version-too-old"
    OTHER_IDENTITY = "other-identity"

    LIVE = "live"
    FORMAT = "format"
    SUBRESOURCE = "subresource"
    DISCOVERY = "discovery"
    PARAMETER = "parameter"

    @property
    def result(self) -> str:
        if self in (Reason.FRESH, Reason.DISCONNECTED):
            return "hit"
        return "bypass" if self in _BYPASSES else "miss"


_BYPASSES = frozenset({Reason.LIVE, Reason.FORMAT, Reason.SUBRESOURCE, Reason.DISCOVERY, Reason.PARAMETER})

# Misses that another informer would cure.
UNCOVERED = frozenset(
    {Reason.NO_INFORMER, Reason.METADATA_ONLY, *(each for each in Reason if each.startswith("uncovered-"))}
)
