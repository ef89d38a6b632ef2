"""Asks the apiserver what an informer cannot know. Each method returns at once."""

from collections.abc import Sequence
from functools import partial

from cachesvc import clock
from cachesvc.informers.consistency.known_versions import KnownVersion
from cachesvc.informers.consistency.unknown_outcomes import Subject
from cachesvc.informers.informer import Informer
from cachesvc.informers.informer.record import record_listed
from cachesvc.informers.reflector.load import visit_items
from cachesvc.informers.reflector.lookups import TIMEOUT, Lookups
from cachesvc.informers.watch.subscription import Subscription
from cachesvc.kube import Selector, Status
from cachesvc.kube.observations import of_item
from cachesvc.kube.resources import object_key
from cachesvc.upstream.client import Purpose
from cachesvc.upstream.errors import ApiError, UnreachableError
from cachesvc.upstream.listwatch import ListWatch

# Past this many objects, one list of them all is cheaper than a list for each.
_MOST_BY_NAME = 8
# By now most unknown outcomes have been resolved by an event, at no cost.
_LEFTOVER_AGE = 2.0
_CATCH_UP = "catch up"


class Resolver:
    def __init__(self, informer: Informer, listwatch: ListWatch) -> None:
        self.listwatch = listwatch
        self.lookups = Lookups()
        self.failing_since: float | None = None
        # A watch that was opened when the cluster had passed this version brought nothing new.
        self.quiet_until = 0
        self._informer = informer
        self._leftovers_at, self._is_watching = clock.now(), False
        self._unverified: set[Subscription] = set()

    def resolve(self, subjects: Sequence[Subject]) -> None:
        """Turns unknown outcomes into known versions."""
        if len(subjects) > _MOST_BY_NAME:
            namespaces = {subject.namespace for subject in subjects}
            subjects = [Subject(namespaces.pop() if len(namespaces) == 1 else "")]
        for subject in subjects:
            self.lookups.start(subject, partial(self._resolve, subject))

    def verify_start(self, subscription: Subscription) -> None:
        """After an etcd restore, a watch from a version that no longer exists would just stay silent."""
        if subscription.start > self._informer.version:
            self._unverified.add(subscription)
            self.lookups.start("cluster's version", self._verify_starts)

    def ask_about(self, paths: Sequence[str]) -> None:
        """Finds out whether the apiserver selects by these fields."""
        for path in paths[:_MOST_BY_NAME]:
            self.lookups.start(path, partial(self._ask_about, path))

    def catch_up(self, version: int) -> None:
        """Brings the informer every event up to `version`, which the cluster has passed."""
        if self._is_watching:
            self.lookups.start(_CATCH_UP, partial(self._catch_up, version))

    def note_watch_ended(self) -> None:
        """The next attempt compares the informer's version with the cluster's, so it must hold still."""
        self._is_watching = False
        self.lookups.cancel(_CATCH_UP)

    def tidy(self, now: float, is_watching: bool) -> None:
        self._is_watching = is_watching
        if self._unverified:
            self._unverified = {each for each in self._unverified if not each.ended}
            self.lookups.start("cluster's version", self._verify_starts)
        if not is_watching:
            self.failing_since = None
        elif now - self._leftovers_at > _LEFTOVER_AGE:
            # A fence that no read has met would, in a later outage, fail reads that the cache could answer.
            self._leftovers_at = now
            leftovers = list(self._informer.fences.unknown.raised_before(now - _LEFTOVER_AGE))
            self.failing_since = self.failing_since if leftovers else None
            self.resolve(leftovers[:_MOST_BY_NAME])

    async def _resolve(self, subject: Subject) -> None:
        informer, fences, began = self._informer, self._informer.fences, clock.now()
        selector = informer.scope.selector
        selector = selector._replace(namespace=subject.namespace or selector.namespace)
        self.failing_since = self.failing_since or began
        try:
            await (self._list_one(selector, subject.name) if subject.name else self._list_all(selector))
        except ApiError as error:
            if error.status.code == 429:  # A relist would only add to the load.
                self.failing_since = None
            raise
        self.failing_since = None
        fences.unknown.resolve(subject, began)
        informer.notify()

    async def _list_one(self, selector: Selector, name: str) -> None:
        metadata_only = self._informer.scope.metadata_only
        page = await self.listwatch.lookup(selector, name, metadata_only)
        if page.items:
            self._record(bytes(page.items[0]), metadata_only)
        else:
            self._informer.fences.known.add(KnownVersion(object_key(selector.namespace, name), page.version))

    async def _list_all(self, selector: Selector) -> None:
        keys: set[str] = set()
        metadata_only = not self._informer.is_custom  # Those have bodies to compare.
        pages = self.listwatch.pages(Purpose.CONFIRM, selector, metadata_only)
        version = await visit_items(pages, lambda item: keys.add(self._record(item, metadata_only)))
        replica = self._informer.replica
        cached = replica.store.candidates(Selector(selector.namespace)) if replica else ()
        self._informer.fences.known.add_list(selector.namespace, version, keys, (each.key for each in cached))

    def _record(self, item: bytes, metadata_only: bool) -> str:
        listed = of_item(item, metadata_only)
        record_listed(self._informer, listed, clock.now())
        return listed.key

    async def _verify_starts(self) -> None:
        while waiting := set(self._unverified):
            version = (await self.listwatch.probe(TIMEOUT)).version
            self._unverified -= waiting
            for subscription in waiting:
                if subscription.start > version:
                    ahead = f"resource version {subscription.start} is ahead of the cluster's {version}"
                    subscription.end(Status(410, f"{ahead}, as after an etcd restore; list again"))

    async def _ask_about(self, path: str) -> None:
        self._informer.learn_field(path, await self.listwatch.is_selectable(path))

    async def _catch_up(self, version: int) -> None:
        """A quiet watch and a lagging one look alike, but a short one ends only after its events."""
        informer, replica, before = self._informer, self._informer.replica, self._informer.counts.events
        async with self.listwatch.watch(informer.resume_version, TIMEOUT, lifetime=1) as stream:
            while (event := await stream.next(TIMEOUT)) and informer.replica is replica:
                informer.apply(event)
        if not stream.is_due_to_end:
            raise UnreachableError("the apiserver closed the watch early")
        if informer.counts.events == before:
            self.quiet_until = version
