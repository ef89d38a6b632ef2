"""What a failure means for an informer, and how long to wait before the next attempt."""

import asyncio
import contextlib
import random

from cachesvc import clock
from cachesvc.informers.informer import Informer, RewoundError, State
from cachesvc.kube.objects import MalformedError, UnorderedVersionError
from cachesvc.kube.status import Status
from cachesvc.upstream.discovery import NotServedError
from cachesvc.upstream.errors import ApiError, UnreachableError, UpstreamError

# An apiserver that has just started answers 403 and 404 falsely, but not for this long.
REFUSAL_GRACE = 10.0
# So that a late CRD or role is noticed within seconds.
_REFUSAL_RETRY = 3.0
_LONGEST_RETRY_AFTER = 300.0
_MOST_REPLAYS = 3
_OUTAGE_CODES = (502, 503, 504)


class Retry:
    def __init__(self, informer: Informer) -> None:
        self.must_relist = False
        self._informer = informer
        self._backoff = clock.Backoff()
        self._refused_since: float | None = None
        self._reachable = asyncio.Event()
        self._failures = 0
        self._answered = self._in_outage = False
        # The version after which a watch failed, and how often.
        self._bad_events = (0, 0)

    @property
    def outage_was_long(self) -> bool:
        """Long enough for etcd to have been restored: not only the watch failed, but a reconnect too."""
        return self._failures > 1

    def reset(self) -> None:
        self._backoff.reset()

    def note_attempt(self) -> None:
        self._answered = False

    def note_answered(self) -> None:
        """This attempt's first requests got through."""
        if self._in_outage:
            self._backoff.reset()
        self._answered, self._in_outage = True, False

    def note_long_outage(self) -> None:
        self._failures += 2

    def note_loaded(self) -> None:
        self.must_relist, self._failures = False, 0

    def note_watching(self) -> None:
        self._failures = 0

    def note_bad_event(self) -> None:
        """An event that is bad on every replay cannot be skipped, but a relist gets past it."""
        version = self._informer.version
        self._bad_events = (version, self._bad_events[1] + 1 if self._bad_events[0] == version else 1)
        self.must_relist = self.must_relist or self._bad_events[1] >= _MOST_REPLAYS

    def note_reachable(self) -> None:
        """Another request got through, so an outage is over."""
        self._reachable.set()

    async def after(self, failure: Exception) -> None:
        self._failures += 1
        if refusal := _refusal(failure):
            # The apiserver is well, so the next failure, on the way back, starts from a short delay.
            self._backoff.reset()
            delay = self._refuse(*refusal)
        else:
            delay = self._backoff.next_delay()
            self._fail(failure)
        retry_after = failure.retry_after if isinstance(failure, ApiError) else None
        is_unavailable = isinstance(failure, ApiError) and failure.status.code in _OUTAGE_CODES
        # A load that fails while other requests succeed is no outage, and must keep its backoff.
        self._in_outage = not self._answered and (is_unavailable or isinstance(failure, UnreachableError))
        if retry_after:
            delay = max(delay, min(retry_after, _LONGEST_RETRY_AFTER) * random.uniform(1, 1.1))
        if retry_after or not self._in_outage:
            await asyncio.sleep(delay)
            return
        self._reachable.clear()
        shortest = min(delay, self._backoff.first * random.uniform(1, 2))
        await asyncio.sleep(shortest)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._reachable.wait(), delay - shortest)

    def _refuse(self, state: State, status: Status) -> float:
        """Returns the longest wait that still heals, and gives up, on time."""
        informer, now = self._informer, clock.now()
        if not informer.refused or self._refused_since is None:
            self._refused_since = now
        # What comes back under this name may be another resource, to which old versions mean nothing.
        self.must_relist = self.must_relist or state is State.MISSING
        informer.mark(state, status.message)
        remaining = self._refused_since + REFUSAL_GRACE - now
        if remaining <= 0:
            informer.lasting_refusal = status
            informer.forget(status)
        longest = min(1 + now - self._refused_since, _REFUSAL_RETRY) * random.uniform(0.8, 1)
        return min(longest, remaining + 0.01) if remaining > 0 else longest

    def _fail(self, failure: Exception) -> None:
        informer = self._informer
        self._refused_since = None
        expected = isinstance(failure, UpstreamError | MalformedError | RewoundError)
        message = str(failure) if expected else f"internal error ({type(failure).__name__})"
        if isinstance(failure, RewoundError):
            informer.relists += 1
            informer.forget(Status(410, f"{message}, as after an etcd restore; list again"))
        elif isinstance(failure, ApiError) and failure.status.code == 410:
            self.must_relist = True
        # Only success shows that a refusal is over.
        troubled = State.DISCONNECTED if informer.loaded else State.SYNCING
        informer.mark(informer.state if informer.refused else troubled, message)


def _refusal(failure: Exception) -> tuple[State, Status] | None:
    if isinstance(failure, NotServedError):
        return State.MISSING, Status(404, str(failure))
    if isinstance(failure, UnorderedVersionError):
        return State.MISSING, Status(404, f"it cannot be cached: {failure}")
    if isinstance(failure, ApiError) and failure.status.code in (403, 404, 405):
        return State.FORBIDDEN if failure.status.code == 403 else State.MISSING, failure.status
    return None
