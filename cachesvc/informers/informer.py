"""One scope's cache: its store, history and fences, and how far they can be trusted. No I/O."""

import asyncio
import logging
from enum import StrEnum

from cachesvc import clock
from cachesvc.informers.feed import Feed
from cachesvc.informers.fences import Fences
from cachesvc.kube.encoding import METADATA_SHAPE, Shape
from cachesvc.kube.fields import NAME, NAMESPACE, OWNER, Field, selectable_fields
from cachesvc.kube.objects import layout_of, parse_version
from cachesvc.kube.resources import ResourceInfo
from cachesvc.kube.scope import Scope
from cachesvc.kube.status import Status
from cachesvc.kube.wire import Event, parse_envelope
from cachesvc.store.diff import difference
from cachesvc.store.history import Change, Gap, History
from cachesvc.store.intake import Intake
from cachesvc.store.snapshots import Snapshots
from cachesvc.store.store import Store

log = logging.getLogger(__name__)


class State(StrEnum):
    SYNCING = "syncing"
    SYNCED = "synced"
    DISCONNECTED = "disconnected"
    MISSING = "missing"
    FORBIDDEN = "forbidden"


class RewoundError(Exception):
    """The cluster's history is no longer the one that the informer followed, as after an etcd restore."""


class Informer:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.state = State.SYNCING
        self.error: str | None = None
        # The apiserver's refusal, once it has lasted too long to be a start-up glitch.
        self.lasting_refusal: Status | None = None
        self.info: ResourceInfo | None = None
        self.loaded = self.has_synced = False
        self.version = 0
        self.heard_at = clock.now()
        self.events = self.relists = 0
        self.watchers_awaiting_sync = 0

        self.trusts_absence = False
        self.max_staleness = float("inf")

        self.store = Store()
        self.feed = Feed(scope)
        self.fences = Fences()
        self.snapshots = Snapshots()
        self.selectable = selectable_fields(scope.resource)
        self._indexes: frozenset[str] = frozenset()
        # Nothing is stored or served until `describe` gives the real shape.
        self.intake = Intake(scope, METADATA_SHAPE, layout_of(()))
        self.field_paths: frozenset[str] = frozenset()
        self.set_indexes(frozenset())
        self._waiters: set[asyncio.Future[None]] = set()

    @property
    def refused(self) -> bool:
        return self.state in (State.MISSING, State.FORBIDDEN)

    @property
    def watchers(self) -> int:
        return len(self.feed.subscriptions) + self.watchers_awaiting_sync

    def set_indexes(self, indexes: frozenset[str]) -> None:
        self._indexes = indexes
        selectable = () if self.scope.metadata_only else self.selectable
        extra = {OWNER, *indexes} - {NAME, NAMESPACE, *(field.path for field in selectable)}
        self.intake.layout = layout_of((*selectable, *map(Field, sorted(extra))))
        in_key = (NAME,) if self.info and not self.info.namespaced else (NAME, NAMESPACE)
        self.field_paths = frozenset([*in_key, *self.intake.layout.places])

    def describe(self, info: ResourceInfo, shape: Shape, selectable: tuple[Field, ...]) -> None:
        """What the apiserver says of the resource now. A recreated CRD may be quite another."""
        shape = METADATA_SHAPE if self.scope.metadata_only else shape
        if self.info is None or (self.info.namespaced, self.intake.shape) != (info.namespaced, shape):
            if self.loaded:
                self.forget(Status(410, f"{self.scope.resource} was redefined; list it again"))
            self.intake = Intake(self.scope, shape, self.intake.layout)
        self.info, self.selectable = info, selectable
        self.set_indexes(self._indexes)

    def mark(self, state: State, error: str | None = None) -> None:
        if state is State.SYNCED:
            self.heard_at, self.lasting_refusal = clock.now(), None
        if (state, error) == (self.state, self.error):
            return
        self.state, self.error = state, error
        if error:
            log.warning("%s is %s: %s", self.scope, state, error)
        else:
            log.info("%s is %s, with %d objects", self.scope, state, len(self.store.objects))
        self.notify()

    def begin_history(self, version: int) -> None:
        self.feed.history = History(version)
        self._advance(version)

    def replace(self, store: Store, version: int, began: float) -> None:
        """Swaps in a whole list that was asked for at `began`. Watchers get the difference."""
        now = clock.now()
        if self.loaded:
            gap = Gap(self.version, version, difference(self.store.objects, store.objects))
            if gap.shows_rewind:
                raise RewoundError("a list shows changes at versions that the watch had already passed")
            self.relists += 1
            self.snapshots.retired_bytes += sum(change.old.size for change in gap.changes if change.old)
            self.feed.publish(gap, now)
        elif version != self.version:
            self.feed.end_all()
            self.begin_history(version)
        self.store, self.loaded, self.has_synced = store, True, True
        self._advance(version)
        self.fences.note_relist(began, now)

    def apply(self, event: Event) -> None:
        self.heard_at = now = clock.now()
        if event.type == "BOOKMARK":
            self._advance(
                max(self.version, parse_version(parse_envelope(event.body).metadata.resource_version))
            )
            return
        stored = self.intake.admit(event.body)
        # A lagging apiserver may repeat what the informer already has.
        current = self.store.objects.get(stored.key)
        repeated = current.version >= stored.version if current else event.type == "DELETED"
        if stored.version < self.version or (repeated and stored.version == self.version):
            return
        self.events += 1
        if event.type == "DELETED":
            old, change = self.store.remove(stored.key), Change(stored.version, stored, None)
            if not self.scope.selector.filtered:
                self.fences.note_deleted(stored.uid)
        else:
            old = self.store.put(stored)
            change = Change(stored.version, old, stored)
            self.fences.note_stored(stored.key)
        self.snapshots.retired_bytes += old.size if old else 0
        self.feed.publish(change, now)
        self._advance(stored.version)

    def forget(self, reason: Status | None) -> None:
        """Ends every watch with `reason`, and goes back to holding nothing."""
        self.feed.end_all(reason)
        self.store, self.fences, self.snapshots, self.loaded = Store(), Fences(), Snapshots(), False
        self.intake = Intake(self.scope, self.intake.shape, self.intake.layout)
        self.begin_history(0)
        if not self.refused:
            self.state = State.SYNCING

    def tidy(self, now: float) -> None:
        self.feed.evict(now)
        self.snapshots.evict(now)
        self.fences.sweep()
        if self.loaded and now - self.heard_at > self.max_staleness:
            self.feed.end_all()

    async def changed(self) -> None:
        """Returns when a decision that involved this informer may have become another."""
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.add(waiter)
        try:
            await waiter
        finally:
            self._waiters.discard(waiter)

    def notify(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    def _advance(self, version: int) -> None:
        self.version = self.fences.reached = self.feed.history.version = version
        self.notify()
