"""Asks the apiserver what an informer cannot know. Each method returns at once."""

import math
from collections.abc import Awaitable, Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple

from cachesvc import clock
from cachesvc.informers.fences.changed_bodies import SCHEMA_OVERLAP
from cachesvc.informers.fences.fences import Fences
from cachesvc.informers.fences.known_versions import KnownVersion
from cachesvc.informers.fences.unknown_outcomes import Subject
from cachesvc.informers.informer import Informer
from cachesvc.informers.informer.record import record_listed
from cachesvc.informers.reflector.load import visit_items
from cachesvc.informers.reflector.lookups import TIMEOUT, Lookup
from cachesvc.informers.reflector.shared import LAG_INTERVAL, Shared
from cachesvc.informers.watch.subscription import Subscription
from cachesvc.kube import Resource, Selector, Status
from cachesvc.kube.fields import NAME, NAMESPACE, is_selectable
from cachesvc.kube.observations import of_item
from cachesvc.kube.paths import object_key
from cachesvc.upstream.client import Purpose
from cachesvc.upstream.errors import ApiError, UnreachableError
from cachesvc.upstream.listwatch import ListWatch

# Past this many objects, one list of them all is cheaper than a list for each.
_MOST_BY_NAME = 8
# A whole namespace may be far larger than its informers' selections, so a few of those are the cheaper way.
_MOST_LISTED_APART = 3
# Lookups that have failed no longer matter once no read has asked for this long.
_NEEDED_FOR = 5.0
# With this many events between two measures of lag, an informer is busy enough for another.
_BUSY_EVENTS = 3


class Confirmation(NamedTuple):
    """A read that has passed `fences` shows all that the cluster had at this time and version."""

    at: float
    version: int
    fences: Fences


class Resolver:
    def __init__(self, informer: Informer, listwatch: ListWatch, shared: Shared) -> None:
        self.listwatch = listwatch
        self.failing_since: float | None = None
        # A catch-up watch has shown that no event is missing up to this version.
        self.quiet_until = 0
        # Told that the informer's own watch has owed it events since this time, as a second one has shown.
        self.on_overtaken: Callable[[float], None] | None = None
        self._confirmation: Confirmation | None = None
        self._informer = informer
        self._shared = shared
        self._place = (informer.scope.resource, informer.scope.selector.namespace)
        self._is_watching = False
        self._lag_at = clock.now()
        self._needed_at = self._caught_up_at = -math.inf
        self._events_at_lag = 0
        self._unverified: set[Subscription] = set()

    @property
    def may_ask(self) -> bool:
        return self._shared.lookups.may_ask(*self._place)

    @property
    def confirmation(self) -> Confirmation | None:
        """The last one, unless the informer has started afresh since."""
        found = self._confirmation
        return found if found and found.fences is self._informer.fences else None

    def note_failure(self, error: Exception) -> None:
        self._shared.lookups.note_failure(*self._place, error)

    def resolve(self, subjects: Sequence[Subject]) -> None:
        """Turns the unknown outcomes that hold up a read into known versions."""
        if len(subjects) > _MOST_BY_NAME:
            namespaces = {subject.namespace for subject in subjects}
            subjects = [Subject(namespaces.pop() if len(namespaces) == 1 else "")]
        if subjects:
            self._needed_at = clock.now()
            is_failing = any(self._shared.lookups.are_failing(*self._place_of(each)) for each in subjects)
            self.failing_since = (self.failing_since or self._needed_at) if is_failing else None
        for subject in subjects:
            is_shared = _can_share_list(self._informer, subject)
            lookup = Lookup(
                *self._place_of(subject), (subject, is_shared or self._informer), not subject.name
            )
            self._shared.lookups.start(lookup, partial(self._resolve, subject, is_shared), is_urgent=True)

    def confirm(self) -> None:
        """Compares its whole scope with the cluster. Unlike a fence, a failure holds back no other read."""
        lookup = Lookup(*self._place, ("confirm", self._informer), is_paged=True)
        self._shared.lookups.start(lookup, self._confirm, is_urgent=True)

    def verify_start(self, subscription: Subscription) -> None:
        """After an etcd restore, a watch from a version that no longer exists would just stay silent."""
        if subscription.start > self._informer.version:
            self._unverified.add(subscription)
            self._start("starts", self._verify_starts)

    def ask_about(self, paths: Sequence[str]) -> None:
        """Finds out whether the apiserver selects by these fields."""
        for path in paths[:_MOST_BY_NAME]:
            self._start(("field", path), partial(self._ask_about, path))

    def catch_up(self, version: int, late_for: float = 0) -> None:
        """A second watch brings every event up to `version`, which the cluster has passed.

        `late_for` is how long a read has waited for them, and the least time between two such watches.
        """
        if self._is_watching and clock.now() - self._caught_up_at >= late_for:
            self._caught_up_at = clock.now()
            self._start("catch up", partial(self._catch_up, version, clock.now() - late_for))

    def note_watch_ended(self) -> None:
        """The next attempt compares the informer's version with the cluster's, so it must hold still."""
        self._is_watching, self.on_overtaken = False, None
        self._shared.lookups.cancel(Lookup(*self._place, ("catch up", self._informer)))

    def sweep(self, now: float, is_watching: bool) -> None:
        self._is_watching = is_watching
        if self._unverified:
            self._unverified = {each for each in self._unverified if not each.ended}
            self._start("starts", self._verify_starts)
        if not is_watching or now - self._needed_at > _NEEDED_FOR:
            self.failing_since = None
        if is_watching and now - self._lag_at > LAG_INTERVAL:
            self._measure_lag_if_busy(now)

    def _place_of(self, subject: Subject) -> tuple[Resource, str]:
        return self._place[0], subject.namespace or self._place[1]

    def _start(self, purpose: Hashable, request: Callable[[], Awaitable[None]]) -> None:
        self._shared.lookups.start(Lookup(*self._place, (purpose, self._informer)), request)

    def _measure_lag_if_busy(self, now: float) -> None:
        lag, events = self._informer.lag, self._informer.counts.events
        lag.note_time(now)
        is_busy = events - self._events_at_lag >= (1 if lag.seconds else _BUSY_EVENTS)
        # A client's writes measure it for free. The request also lets unknown outcomes end.
        is_measured = lag.written_at > self._lag_at and not (lag.seconds or self._informer.fences.unknown)
        self._lag_at, self._events_at_lag = now, events
        if is_busy and not is_measured and self._shared.claim_lag_request(self._place[0], now):
            self._start("lag", self._mark_lag)

    async def _resolve(self, subject: Subject, is_shared: bool) -> None:
        others = self._shared.informers_of(self._place[0], subject.namespace) if is_shared else []
        # A list for one that is refused would fail too, and pause everyone's lookups.
        others = [each for each in others if each is not self._informer and not each.health.refused]
        sharing = [each for each in others if _can_share_list(each, subject)]
        covering = [each for each in sharing if each.scope.selector.namespace in ("", subject.namespace)]
        await _resolve_for([self._informer, *covering], subject, self.listwatch)
        # A read that asked while this ran may need another.
        for each in (self._informer, *covering):
            each.notify()

    async def _confirm(self) -> None:
        informer, fences, began = self._informer, self._informer.fences, clock.now()
        version = await _list_for(
            [informer], Subject(self._place[1]), informer.scope.selector, self.listwatch
        )
        self._confirmation = Confirmation(began, version, fences)

    async def _mark_lag(self) -> None:
        began = clock.now()
        version = (await self.listwatch.probe(TIMEOUT)).version
        for each in self._shared.informers_of(self._place[0], ""):
            each.lag.mark(version, each.version, clock.now(), is_write=False)
            # A watch that prunes by a CRD's old schema is closed within that time.
            each.fences.unknown.note_cluster_version(version, began - SCHEMA_OVERLAP * each.is_custom)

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

    async def _catch_up(self, version: int, late_since: float) -> None:
        """A short watch ends only after its events, so an empty one shows that none is late."""
        informer, contents, before = self._informer, self._informer.contents, self._informer.counts.events
        async with self.listwatch.watch(informer.resume_version, TIMEOUT, lifetime=1) as stream:
            while (event := await stream.next(TIMEOUT)) and informer.contents is contents:
                informer.apply(event)
        if not stream.is_due_to_end:
            raise UnreachableError("the apiserver closed the watch early")
        if informer.counts.events == before:
            self.quiet_until = version
        elif self.on_overtaken:
            self.on_overtaken(late_since)


def _can_share_list(informer: Informer, subject: Subject) -> bool:
    """True if it can apply its own field selector to what such a list shows."""
    if informer.scope.selector.namespace and not subject.namespace:
        return False  # RBAC may allow its own namespace alone.
    paths = {term.path for term in informer.scope.selector.fields} - {NAME, NAMESPACE}
    known = paths <= informer.fields.paths and all(is_selectable(informer.scope.resource, p) for p in paths)
    return not paths or (known and bool(subject.name))


async def _resolve_for(informers: Sequence[Informer], subject: Subject, listwatch: ListWatch) -> None:
    """With one consistent list, for all that have this unknown outcome."""
    among = [subject] if subject.name else None
    wondering = [each for each in informers if any(each.fences.unknown.standing_at(math.inf, among))]
    if len(wondering) > (1 if subject.name else _MOST_LISTED_APART):
        try:
            await _list_for(wondering, subject, Selector(subject.namespace), listwatch)
            return
        except ApiError as error:
            if error.status.code != 403:  # RBAC may allow only a name, or a node's own pods.
                raise
    for each in wondering:
        selector = each.scope.selector
        namespace = subject.namespace or selector.namespace
        await _list_for([each], subject, selector._replace(namespace=namespace), listwatch)


def _needs_bodies(informer: Informer, subject: Subject) -> bool:
    """The event of a write to a custom object may have been pruned, which only its body can tell."""
    unknown = informer.fences.unknown
    may_be_pruned = informer.is_custom and not all(map(unknown.is_from_lists, unknown.standing_at(math.inf)))
    return bool(subject.name) or may_be_pruned


async def _list_for(
    informers: list[Informer], subject: Subject, selector: Selector, listwatch: ListWatch
) -> int:
    """Fences all in which the informers differ from a consistent list, and returns its version."""
    began, keys = clock.now(), set()
    metadata_only = all(each.scope.metadata_only or not _needs_bodies(each, subject) for each in informers)

    def record(item: bytes) -> None:
        listed = of_item(item, metadata_only)
        keys.add(listed.key)
        for each in informers:
            record_listed(each, listed, len(informers) == 1, clock.now())

    if subject.name:
        page = await listwatch.lookup(selector, subject.name, metadata_only)
        version = page.version
        for item in page.items or ():
            record(bytes(item))
    else:
        version = await visit_items(listwatch.pages(Purpose.CONFIRM, selector, metadata_only), record)
    for each in informers:
        if not subject.name:
            cached = each.contents.store.candidates(Selector(subject.namespace)) if each.contents else ()
            each.fences.known.add_list(subject.namespace, version, keys, (stored.key for stored in cached))
        elif not keys:
            each.fences.known.add(KnownVersion(object_key(*subject), version))
        each.fences.unknown.resolve(subject, began)
        each.notify()
    return version
