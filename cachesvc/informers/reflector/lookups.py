"""The one scheduler of the process for informers' small requests: merged, bounded, and backing off."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from cachesvc import clock
from cachesvc.kube import MalformedError, Resource
from cachesvc.upstream.errors import ApiError, UpstreamError, retry_after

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
    is_throttled: bool = False
    not_before: float = 0
    # Those whose lookups have failed.
    namespaces: set[str] = field(default_factory=set)
    backoff: clock.Backoff = field(default_factory=lambda: clock.Backoff(first=0.25, longest=5.0))


class Lookups:
    def __init__(self) -> None:
        self._waiting: dict[Resource, dict[Lookup, Callable[[], Awaitable[None]]]] = {}
        self._running: dict[Lookup, asyncio.Task[None]] = {}
        self._running_for: Counter[Resource] = Counter()
        self._running_in: Counter[tuple[Resource, str]] = Counter()
        # By resource, and by namespace too for a refusal, which may be that namespace's alone.
        self._troubles: dict[tuple[Resource, str | None], _Trouble] = {}
        # By resource and namespace: the running lookups of those that are set aside, which take no place.
        self._aside: dict[tuple[Resource, str], set[Lookup]] = {}

    def may_ask(self, resource: Resource, namespace: str) -> bool:
        return all(clock.now() >= each.not_before for each in self._troubles_of(resource, namespace))

    def are_failing(self, resource: Resource, namespace: str) -> bool:
        """For another cause than load, to which a relist would only add."""
        troubles = self._troubles_of(resource, namespace)
        return bool(troubles) and not any(each.is_throttled for each in troubles)

    def has_asked(self, resource: Resource, namespace: str) -> bool:
        """True if a lookup there is running or has failed, so that it is not merely waiting its turn."""
        return (resource, namespace) in self._running_in or any(
            namespace in each.namespaces for each in self._troubles_of(resource, namespace)
        )

    def set_aside(self, resource: Resource, namespace: str) -> None:
        """Its trouble has proved to be its own. It gets one lookup at a time, and delays no other's."""
        if (place := (resource, namespace)) in self._aside:
            return
        self._aside[place] = {each for each in self._running if each[:2] == place}
        self._running_for -= Counter({resource: len(self._aside[place])})
        if (trouble := self._troubles.get((resource, None))) and namespace in trouble.namespaces:
            trouble.namespaces.remove(namespace)
            self._troubles[place] = _Trouble(trouble.is_throttled, trouble.not_before, {namespace})
            if not trouble.namespaces:
                del self._troubles[resource, None]
        self._fill()

    def take_back(self, resource: Resource, namespace: str) -> None:
        self._running_for += Counter({resource: len(self._aside.pop((resource, namespace), ()))})

    def start(self, lookup: Lookup, request: Callable[[], Awaitable[None]], is_urgent: bool = False) -> None:
        """Returns at once. It may be dropped, or fail: whoever still needs the answer asks again."""
        if lookup in self._running or not self.may_ask(*lookup[:2]):
            return
        if lookup[:2] in self._aside:
            self._begin(lookup, request)
            return
        waiting = self._waiting.setdefault(lookup.resource, {})
        # The last one in goes first.
        if is_urgent:
            waiting.pop(lookup, None)
        if is_urgent or len(waiting) < _MOST_WAITING:
            waiting.setdefault(lookup, request)
        self._fill()

    def cancel(self, lookup: Lookup) -> None:
        self._waiting.get(lookup.resource, {}).pop(lookup, None)
        if task := self._running.get(lookup):
            task.cancel()
            self._end(lookup)

    def note_failure(self, resource: Resource, namespace: str, error: Exception) -> None:
        code = error.status.code if isinstance(error, ApiError) else 0
        is_refusal = 400 <= code < 500 and code != 429 and not retry_after(error)
        is_its_own = is_refusal or (resource, namespace) in self._aside
        trouble = self._troubles.setdefault((resource, namespace if is_its_own else None), _Trouble())
        trouble.namespaces.add(namespace)
        delay = trouble.backoff.next_delay() if clock.now() >= trouble.not_before else 0
        trouble.not_before = max(trouble.not_before, clock.now() + max(delay, retry_after(error)))
        trouble.is_throttled = code == 429

    def stop(self) -> None:
        self._waiting.clear()
        for task in self._running.values():
            task.cancel()

    def _troubles_of(self, resource: Resource, namespace: str) -> list[_Trouble]:
        return list(filter(None, map(self._troubles.get, [(resource, None), (resource, namespace)])))

    def _fill(self) -> None:
        for resource, waiting in list(self._waiting.items()):
            # Until it answers again, a resource in trouble gets one request at a time.
            most = 1 if (resource, None) in self._troubles else MOST_FOR_A_RESOURCE
            while waiting and self._running_for[resource] < most and self._running_for.total() < MOST_AT_ONCE:
                lookup, request = waiting.popitem()
                if self.may_ask(*lookup[:2]):
                    self._begin(lookup, request)
            if not waiting:
                del self._waiting[resource]

    def _begin(self, lookup: Lookup, request: Callable[[], Awaitable[None]]) -> None:
        aside = self._aside.get(lookup[:2])
        if aside or lookup in self._running:
            return
        self._running[lookup] = asyncio.create_task(self._run(lookup, request))
        self._running_in[lookup[:2]] += 1
        if aside is None:
            self._running_for[lookup.resource] += 1
        else:
            aside.add(lookup)

    def _end(self, lookup: Lookup) -> None:
        del self._running[lookup]
        self._running_in -= Counter([lookup[:2]])
        if lookup[:2] in self._aside:
            self._aside[lookup[:2]].remove(lookup)
        else:
            self._running_for -= Counter([lookup.resource])
        self._fill()

    async def _run(self, lookup: Lookup, request: Callable[[], Awaitable[None]]) -> None:
        resource, namespace = lookup[:2]
        try:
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
            if self._running.get(lookup) is asyncio.current_task():
                self._end(lookup)
