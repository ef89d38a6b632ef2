"""What a reflector does next. No I/O.

    Load ──► Watch ──► Resume ──► Watch ...
                         └─ fails twice ──► Verify ──► Watch
Any phase leads back to Load once its version is of no more use.
"""

from dataclasses import dataclass
from typing import NamedTuple

from cachesvc.informers.informer import State
from cachesvc.informers.reflector.retry import refusal_in
from cachesvc.kube import MalformedError
from cachesvc.upstream.errors import ApiError, UpstreamError

# An event that is bad on every replay cannot be skipped, but a relist gets past it.
_MOST_REPLAYS = 3


class BadEvent(NamedTuple):
    after_version: int
    times: int


@dataclass(frozen=True)
class Load:
    """List everything."""


@dataclass(frozen=True)
class Resume:
    """Open a watch from the informer's version."""

    bad_event: BadEvent | None = None
    after_failure: bool = False


@dataclass(frozen=True)
class Verify:
    """Resume, and compare the store with the cluster: the outage was long enough for an etcd restore."""

    bad_event: BadEvent | None = None


@dataclass(frozen=True)
class Watch:
    """Apply events as they come."""

    bad_event: BadEvent | None = None


Phase = Load | Resume | Verify | Watch


def after_failure(phase: Phase, error: Exception, version: int) -> Phase:
    if isinstance(phase, Load) or _makes_version_useless(error):
        return Load()
    bad = phase.bad_event
    match phase:
        case Watch() if isinstance(error, ApiError | MalformedError):
            bad = BadEvent(version, bad.times + 1 if bad and bad.after_version == version else 1)
            return Load() if bad.times >= _MOST_REPLAYS else Resume(bad, after_failure=True)
        case Watch() | Resume(after_failure=False):
            return Resume(bad, after_failure=True)
    return Verify(bad)


def _makes_version_useless(error: Exception) -> bool:
    if refusal := refusal_in(error):
        # What comes back under this name may be another resource, to which old versions mean nothing.
        return refusal[0] is State.MISSING
    if isinstance(error, ApiError):
        return error.status.code == 410
    return not isinstance(error, UpstreamError | MalformedError)
