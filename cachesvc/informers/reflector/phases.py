"""What a reflector does next, how soon, and what a failure means for its informer's health. No I/O.

    LOAD ──► WATCH ──► RESUME ──► WATCH ...
               └─────────┴─ fails ──► RECONNECT ── fails too ──► VERIFY ──► WATCH
Any phase leads back to LOAD once its version is of no more use.
"""

import random
from enum import Enum, auto
from typing import NamedTuple

from cachesvc import clock
from cachesvc.informers.informer import Health, RewoundError, State
from cachesvc.kube import Status
from cachesvc.kube.objects import MalformedError, UnorderedVersionError
from cachesvc.upstream.discovery import NotServedError
from cachesvc.upstream.errors import ApiError, UnreachableError, UpstreamError, retry_after

# An apiserver that has just started answers 403 and 404 falsely, but not for this long.
REFUSAL_GRACE = 10.0
# So that a late CRD or role is noticed within seconds.
_REFUSAL_RETRY = 3.0
_OUTAGE_CODES = (502, 503, 504)
# An event that is bad on every replay cannot be skipped, but a relist gets past it.
_MOST_REPLAYS = 3

EXPECTED_ERRORS = (UpstreamError, MalformedError, RewoundError)


class Phase(Enum):
    LOAD = auto()  # List everything.
    WATCH = auto()  # Apply events as they come.
    RESUME = auto()  # Open a watch from the informer's version.
    RECONNECT = auto()  # The same, after a failure.
    VERIFY = auto()  # Also compare the store with the cluster: the outage was long enough for a restore.


class Recovery(NamedTuple):
    health: Health
    # If set, the informer drops its objects and ends its watches with this.
    forget: Status | None
    delay: float
    # How much of the delay stands even if another request gets through.
    shortest: float


class Retry:
    def __init__(self) -> None:
        self._backoff = clock.Backoff()
        self._refused_since: float | None = None
        self._in_outage = False
        # How many watches have failed on the event that follows this version.
        self._bad_events, self._bad_after = 0, 0

    def reset(self) -> None:
        self._backoff.reset()
        self._in_outage = False

    def next_phase(self, phase: Phase, error: Exception, version: int) -> Phase:
        if phase is Phase.LOAD or _makes_version_useless(error):
            return Phase.LOAD
        if phase is Phase.WATCH and isinstance(error, ApiError | MalformedError):
            self._bad_events = self._bad_events + 1 if version == self._bad_after else 1
            self._bad_after = version
            if self._bad_events % _MOST_REPLAYS == 0:
                return Phase.LOAD
        return Phase.RECONNECT if phase in (Phase.WATCH, Phase.RESUME) else Phase.VERIFY

    def after(self, error: Exception, health: Health, loaded: bool, answered: bool, now: float) -> Recovery:
        """`answered` says that the attempt's first requests got through."""
        refusal = refusal_in(error)
        # The apiserver is well, so the next failure starts from a short delay.
        if refusal or (answered and self._in_outage):
            self._backoff.reset()
        if refusal:
            health, forget, delay = self._refuse(*refusal, health, now)
        else:
            self._refused_since = None
            (health, forget), delay = _trouble(error, health, loaded), self._backoff.next_delay()
        is_unavailable = isinstance(error, ApiError) and error.status.code in _OUTAGE_CODES
        # A load that fails while other requests succeed is no outage, and must keep its backoff.
        self._in_outage = not answered and (is_unavailable or isinstance(error, UnreachableError))
        delay = max(delay, retry_after(error) * random.uniform(1, 1.1))
        may_be_cut_short = self._in_outage and not retry_after(error)
        shortest = min(delay, self._backoff.first * random.uniform(1, 2)) if may_be_cut_short else delay
        return Recovery(health, forget, delay, shortest)

    def _refuse(
        self, state: State, status: Status, health: Health, now: float
    ) -> tuple[Health, Status | None, float]:
        """Tries again within 3 s, and once more just as the grace ends."""
        if not health.refused or self._refused_since is None:
            self._refused_since = now
        remaining = self._refused_since + REFUSAL_GRACE - now
        longest = min(1 + now - self._refused_since, _REFUSAL_RETRY) * random.uniform(0.8, 1)
        if remaining > 0:
            return Health(state, status.message, health.lasting_refusal), None, min(longest, remaining + 0.01)
        return Health(state, status.message, status), status, longest


def refusal_in(error: Exception) -> tuple[State, Status] | None:
    if isinstance(error, NotServedError):
        return State.MISSING, Status(404, str(error))
    if isinstance(error, UnorderedVersionError):
        return State.MISSING, Status(404, f"it cannot be cached: {error}")
    if isinstance(error, ApiError) and error.status.code in (403, 404, 405):
        return State.FORBIDDEN if error.status.code == 403 else State.MISSING, error.status
    return None


def _makes_version_useless(error: Exception) -> bool:
    if refusal := refusal_in(error):
        # What comes back under this name may be another resource, to which old versions mean nothing.
        return refusal[0] is State.MISSING
    if isinstance(error, ApiError):
        return error.status.code == 410
    return not isinstance(error, UpstreamError | MalformedError)


def _trouble(error: Exception, health: Health, loaded: bool) -> tuple[Health, Status | None]:
    message = str(error) if isinstance(error, EXPECTED_ERRORS) else f"internal error ({type(error).__name__})"
    restored = Status(410, f"{message}, as after an etcd restore; list again")
    rewound = restored if isinstance(error, RewoundError) else None
    troubled = State.DISCONNECTED if loaded and not rewound else State.SYNCING
    # Only success shows that a refusal is over.
    return health._replace(state=health.state if health.refused else troubled, error=message), rewound
