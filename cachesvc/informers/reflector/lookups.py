"""Informers' small requests. Equal ones are made once, and those that fail back off."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from cachesvc import clock
from cachesvc.kube import MalformedError, Resource
from cachesvc.upstream.errors import ApiError, UpstreamError, retry_after
from cachesvc.upstream.limiter import Limiter, Permit

log = logging.getLogger(__name__)

# Each is shared by all who wait for it, so one that hangs must not hang for long.
TIMEOUT = 15.0
MOST_AT_ONCE = 32
# So that a resource whose lookups hang leaves room for the others.
MOST_FOR_A_RESOURCE = 8
_MOST_WAITING = 4096


class Lookup(NamedTuple):
    """Equal ones are made once."""

    resource: Resource
    namespace: str
    purpose: Hashable
    # A list of many objects takes as long as a load. So, as there, only each of its requests has a timeout.
    is_paged: bool = False


@dataclass
class _Trouble:
    # Of the last failure; 0 if there was no answer.
    code: int = 0
    not_before: float = 0
    backoff: clock.Backoff = field(default_factory=lambda: clock.Backoff(first=0.25, longest=5.0))


class Lookups:
    def __init__(self) -> None:
        self._limiter = Limiter(MOST_AT_ONCE, width_of=self._most_for)
        self._started: dict[Lookup, tuple[Permit, asyncio.Task[None]]] = {}
        # By resource, and by namespace too for a refusal, which may be that namespace's alone.
        self._troubles: dict[tuple[Hashable, str | None], _Trouble] = {}

    def may_ask(self, resource: Resource, namespace: str) -> bool:
        return all(clock.now() >= each.not_before for each in self._troubles_of(resource, namespace))

    def are_failing(self, resource: Resource, namespace: str) -> bool:
        """For another cause than load, to which a relist would only add."""
        troubles = self._troubles_of(resource, namespace)
        return bool(troubles) and not any(each.code == 429 for each in troubles)

    def are_forbidden(self, resource: Resource, namespace: str) -> bool:
        """The last one there got 403, and it is too soon for another."""
        trouble = self._troubles.get((resource, namespace))
        return trouble is not None and trouble.code == 403 and not self.may_ask(resource, namespace)

    def start(self, lookup: Lookup, request: Callable[[], Awaitable[None]], is_urgent: bool = False) -> None:
        """Returns at once. It may be dropped, or fail: whoever still needs the answer asks again."""
        earlier, resource = self._started.get(lookup), lookup.resource
        if not self.may_ask(*lookup[:2]) or (earlier and (earlier[0].granted.done() or not is_urgent)):
            return
        if is_urgent or len(self._limiter.waiting.get(resource, ())) < _MOST_WAITING:
            self.cancel(lookup)
            # The latest goes first, since its read is the likeliest to be waiting still.
            permit = self._limiter.request(resource, rank=-clock.now())
            self._started[lookup] = permit, asyncio.create_task(self._run(lookup, permit, request))

    def cancel(self, lookup: Lookup) -> None:
        if started := self._started.pop(lookup, None):
            started[0].release()
            started[1].cancel()

    def note_failure(self, resource: Resource, namespace: str, error: Exception) -> None:
        code = error.status.code if isinstance(error, ApiError) else 0
        is_refusal = 400 <= code < 500 and code != 429 and not retry_after(error)
        trouble = self._troubles.setdefault((resource, namespace if is_refusal else None), _Trouble())
        delay = trouble.backoff.next_delay() if clock.now() >= trouble.not_before else 0
        trouble.not_before = max(trouble.not_before, clock.now() + max(delay, retry_after(error)))
        trouble.code = code

    def stop(self) -> None:
        for lookup in list(self._started):
            self.cancel(lookup)

    def _troubles_of(self, resource: Resource, namespace: str) -> list[_Trouble]:
        return list(filter(None, map(self._troubles.get, [(resource, None), (resource, namespace)])))

    def _most_for(self, resource: Hashable) -> int:
        """Until it answers again, a resource in trouble gets one request at a time."""
        return 1 if (resource, None) in self._troubles else MOST_FOR_A_RESOURCE

    async def _run(self, lookup: Lookup, permit: Permit, request: Callable[[], Awaitable[None]]) -> None:
        resource, namespace = lookup[:2]
        try:
            await permit.granted
            if not self.may_ask(resource, namespace):
                return
            async with asyncio.timeout(None if lookup.is_paged else TIMEOUT):
                await request()
        except (UpstreamError, MalformedError, TimeoutError) as error:
            is_news = lookup.is_paged and not self._troubles_of(resource, namespace)
            level = logging.WARNING if is_news else logging.DEBUG
            log.log(level, "a list to bring %s up to date failed: %s", resource, error)
            self.note_failure(resource, namespace, error)
        else:
            if self.may_ask(resource, namespace):
                for key in ((resource, None), (resource, namespace)):
                    self._troubles.pop(key, None)
        finally:
            # Before the reads that it woke can run, since they may ask for the same again.
            if self._started.get(lookup) == (permit, asyncio.current_task()):
                del self._started[lookup]
            permit.release()
