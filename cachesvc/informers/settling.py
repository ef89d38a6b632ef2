"""Asks the apiserver what an informer cannot know: how a doubt turned out, or where the cluster stands."""

import asyncio
import functools
import itertools
import logging
from collections.abc import Callable, Coroutine, Hashable, Iterable

from cachesvc import clock
from cachesvc.informers.fences import Sighting, Subject
from cachesvc.informers.informer import Informer
from cachesvc.informers.loading import visit_items
from cachesvc.informers.observing import compare_body, sighting_of
from cachesvc.informers.subscription import Subscription
from cachesvc.kube.objects import MalformedError, parse_version
from cachesvc.kube.outcomes import Present
from cachesvc.kube.resources import object_key
from cachesvc.kube.scope import Selector
from cachesvc.kube.status import Status
from cachesvc.kube.wire import parse_envelope
from cachesvc.upstream.client import Purpose
from cachesvc.upstream.errors import ApiError, UnreachableError, UpstreamError
from cachesvc.upstream.listwatch import ListWatch

log = logging.getLogger(__name__)

# Past this many objects in doubt, one list of them all is cheaper than a list for each.
_MOST_BY_NAME = 8
# Each list is shared by all who wait for it, so one that hangs must not hang for long.
_PATIENCE = 15.0
# By now most doubts have been answered by an event, at no cost.
_LEFTOVER_AGE = 2.0
_LONGEST_RETRY_AFTER = 300.0


class Settler:
    def __init__(self, informer: Informer, listwatch: ListWatch) -> None:
        self._informer = informer
        self._listwatch = listwatch
        self._running: dict[Hashable, asyncio.Task[None]] = {}
        self._tidied_at = clock.now()
        self.failing_since: float | None = None
        self._backoff = clock.Backoff(first=0.25, longest=5.0)
        self._not_before = 0.0
        self._unverified: set[Subscription] = set()

    @property
    def may_ask(self) -> bool:
        """False for a while after a failure, however many reads are waiting."""
        return clock.now() >= self._not_before

    def note_failure(self, error: Exception) -> None:
        retry_after = error.retry_after or 0 if isinstance(error, ApiError) else 0
        delay = max(self._backoff.next_delay() if self.may_ask else 0, min(retry_after, _LONGEST_RETRY_AFTER))
        self._not_before = max(self._not_before, clock.now() + delay)

    def settle(self, doubts: list[Subject]) -> None:
        """Returns at once. The informer is notified of each answer."""
        if len(doubts) > _MOST_BY_NAME:
            namespaces = {doubt.namespace for doubt in doubts}
            doubts = [Subject(namespaces.pop() if len(namespaces) == 1 else "")]
        for subject in doubts:
            self._start(subject, functools.partial(self._settle, subject))

    def settle_leftovers(self, now: float) -> None:
        """A doubt that no read has met would, in a later outage, fail reads that the cache could answer."""
        if now - self._tidied_at > _LEFTOVER_AGE:
            self._tidied_at = now
            leftovers = self._informer.fences.doubts_raised_before(now - _LEFTOVER_AGE)
            self.failing_since = self.failing_since if leftovers else None
            self.settle(leftovers[:_MOST_BY_NAME])

    def verify_start(self, subscription: Subscription) -> None:
        """After an etcd restore, a watch from a version that no longer exists would just stay silent."""
        self._unverified.add(subscription)
        if "verify" not in self._running:
            self._run("verify", self._verify)

    def ask_about(self, paths: Iterable[str]) -> None:
        for path in itertools.islice(paths, _MOST_BY_NAME):
            self._start(("field", path), functools.partial(self._ask_about, path))

    def catch_up(self, version: int) -> None:
        """Brings the informer every event up to `version`, which the cluster has passed."""
        self._start("catch up", functools.partial(self._catch_up, version))

    def stop(self) -> None:
        for task in self._running.values():
            task.cancel()

    def _start(self, name: Hashable, request: Callable[[], Coroutine[None, None, None]]) -> None:
        async def attempt() -> None:
            try:
                async with asyncio.timeout(_PATIENCE):
                    await request()
            except (UpstreamError, MalformedError, TimeoutError) as error:
                log.debug("a lookup for %s failed: %s", self._informer.scope, error)
                self.note_failure(error)
            else:
                self._backoff.reset()

        if name not in self._running and self.may_ask:
            self._run(name, attempt)

    def _run(self, name: Hashable, work: Callable[[], Coroutine[None, None, None]]) -> None:
        async def run() -> None:
            try:
                await work()
            finally:
                del self._running[name]

        self._running[name] = asyncio.create_task(run())

    async def _settle(self, subject: Subject) -> None:
        informer, fences, began = self._informer, self._informer.fences, clock.now()
        selector = informer.scope.selector
        selector = selector._replace(namespace=subject.namespace or selector.namespace)
        self.failing_since = self.failing_since or began
        try:
            await (self._look_up(selector, subject.name) if subject.name else self._count_all(selector))
        except ApiError as error:
            if error.status.code == 429:  # A relist would only add to the load.
                self.failing_since = None
            raise
        self.failing_since = None
        fences.settle(subject, began)
        informer.notify()

    async def _ask_about(self, path: str) -> None:
        self._informer.learn_field(path, await self._listwatch.is_selectable(path))

    async def _catch_up(self, version: int) -> None:
        """A quiet watch and a lagging one look alike, but a short one ends only after its events."""
        informer, history, before = self._informer, self._informer.feed.history, self._informer.events
        async with self._listwatch.watch(informer.resume_version, _PATIENCE, lifetime=1) as stream:
            while (event := await stream.next(_PATIENCE)) and informer.feed.history is history:
                informer.apply(event)
        if not stream.is_due_to_end:
            raise UnreachableError("the apiserver closed the watch early")
        if informer.events == before:
            informer.quiet_until = version

    async def _look_up(self, selector: Selector, name: str) -> None:
        metadata_only = self._informer.scope.metadata_only
        page = await self._listwatch.lookup(selector, name, metadata_only)
        if page.items:
            self._sight(bytes(page.items[0]), metadata_only)
        else:
            self._informer.fences.sight(Sighting(object_key(selector.namespace, name), page.version))

    async def _count_all(self, selector: Selector) -> None:
        keys: set[str] = set()
        pages = self._listwatch.pages(Purpose.CONFIRM, selector, metadata_only=True)
        version = await visit_items(pages, lambda item: keys.add(self._sight(item, metadata_only=True)))
        cached = (stored.key for stored in self._informer.store.candidates(Selector(selector.namespace)))
        self._informer.fences.take_census(selector.namespace, version, keys, cached)

    def _sight(self, item: bytes, metadata_only: bool) -> str:
        metadata = parse_envelope(item).metadata
        key, version = object_key(metadata.namespace, metadata.name), parse_version(metadata.resource_version)
        listed = Present(key, version, item, metadata_only)
        compare_body(self._informer, listed, clock.now())
        if version > self._informer.version:
            sighting = sighting_of(self._informer, listed)
            if sighting is None:
                raise MalformedError("a listed object has no readable metadata")
            self._informer.fences.sight(sighting)
        return key

    async def _verify(self) -> None:
        while waiting := {each for each in self._unverified if not each.ended}:
            self._unverified = set(waiting)
            await asyncio.sleep(max(0, self._not_before - clock.now()))
            try:
                version = (await self._listwatch.probe(_PATIENCE)).version
            except (UpstreamError, MalformedError) as error:
                self.note_failure(error)
                continue
            self._unverified -= waiting
            for subscription in waiting:
                if subscription.start > version:
                    ahead = f"resource version {subscription.start} is ahead of the cluster's {version}"
                    subscription.end(Status(410, f"{ahead}, as after an etcd restore; list again"))
        self._unverified.clear()
