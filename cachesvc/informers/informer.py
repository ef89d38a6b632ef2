"""One scope's cache: its store, history and fences, and how far they can be trusted. No I/O."""

import asyncio
import logging
import math
from enum import StrEnum

from cachesvc import clock
from cachesvc.informers.feed import Feed
from cachesvc.informers.fences import Fences
from cachesvc.kube.encoding import METADATA_SHAPE, Shape
from cachesvc.kube.fields import CUSTOM_PATH, NAME, NAMESPACE, OWNER, Field, selectable_fields
from cachesvc.kube.objects import layout_of, parse_version
from cachesvc.kube.resources import ResourceInfo
from cachesvc.kube.scope import Scope, Selector
from cachesvc.kube.status import Status
from cachesvc.kube.wire import Event, parse_envelope
from cachesvc.store.diff import difference
from cachesvc.store.history import Change, Gap, History
from cachesvc.store.intake import Intake
from cachesvc.store.snapshots import Snapshots
from cachesvc.store.store import Store

log = logging.getLogger(__name__)

# Well over the second for which an edited CRD's old schema goes on serving open watches.
_SCHEMA_OVERLAP = 5.0
# A CRD has eight selectable fields at most, so clients that ask for more than this are guessing.
_MOST_REFUSED_FIELDS = 64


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
        # Every event up to here has come. One deletion does not tell that no other shares its version.
        self.complete_version = 0
        # What that was at two earlier moments, the second of them `_checkpoint_at`.
        self._checkpoints, self._checkpoint_at = (0, 0), clock.now()
        self._expects_more_deletions = False
        # A watch that was opened when the cluster had passed this version brought nothing new.
        self.quiet_until = 0
        self.server_version = ""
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
        self.refused_fields: set[str] = set()
        self.indexes: frozenset[str] = frozenset()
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

    @property
    def is_custom(self) -> bool:
        """It holds whole custom objects, whose bodies follow their CRD."""
        return self.intake.shape.always_continue

    @property
    def resume_version(self) -> int:
        """A watch from here repeats a little, and loses nothing.

        Resuming from before a CRD's edit gets 410, and so a relist. Its last events may be from after it.
        """
        return self._checkpoints[0] if self.is_custom else self.complete_version

    def has_reached(self, version: int) -> bool:
        return version <= (self.complete_version if self._expects_more_deletions else self.version)

    def set_indexes(self, indexes: frozenset[str]) -> None:
        self.indexes = indexes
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
        self.info, self.selectable, self.refused_fields = info, selectable, set()
        self.set_indexes(self.indexes)

    def unasked_fields(self, selector: Selector) -> list[str]:
        """Those that the CRD may list under `selectableFields`, which only the apiserver can tell."""
        if not self.is_custom or len(self.refused_fields) >= _MOST_REFUSED_FIELDS:
            return []
        unknown = {term.path for term in selector.within(self.scope.selector).fields} - self.field_paths
        possible = self.refused_fields.isdisjoint(unknown) and all(map(CUSTOM_PATH.fullmatch, unknown))
        return sorted(unknown) if possible else []

    def learn_field(self, path: str, selectable: bool) -> None:
        if not selectable:
            self.refused_fields.add(path)
        elif Field(path) not in self.selectable:
            self.selectable += (Field(path),)
            self.set_indexes(self.indexes)
        self.notify()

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
        self._checkpoints = (version, version)
        self._advance(version, version)

    def begin_after(self, parent: "Informer") -> None:
        """Takes over the place in the cluster's history of a wider informer that stops."""
        self.begin_history(parent.version)
        self.feed.history.refreshed_at = parent.feed.history.refreshed_at
        self._checkpoints, self.server_version = parent._checkpoints, parent.server_version
        self._advance(parent.version, parent.complete_version)
        self.heard_at = parent.heard_at
        self.fences.disputes = dict(parent.fences.disputes)

    def replace(self, store: Store, version: int, began: float) -> None:
        """Swaps in a whole list that was asked for at `began`. Watchers get the difference."""
        self._checkpoints = (version, version)
        self._swap(store, version, version, began)

    def replace_behind_watch(self, store: Store, version: int, began: float) -> None:
        """Likewise, for a list that the watch may have overtaken. The history must reach `version`."""
        history = self.feed.history
        for entry in history.since(history.position_after(version)):
            for change in entry.changes if isinstance(entry, Gap) else [entry]:
                if change.new:
                    store.put(change.new)
                elif change.old:
                    store.remove(change.old.key)
        self._swap(store, max(version, self.version), max(version, self.complete_version), began)

    def adopt(self, store: Store) -> None:
        """Takes its part of the store that it was begun after."""
        self._swap(store, self.version, self.complete_version, began=-math.inf)

    def _swap(self, store: Store, version: int, complete_version: int, began: float) -> None:
        now, gap = clock.now(), None
        if self.loaded:
            gap = Gap(self.version, version, difference(self.store.objects, store.objects))
            if gap.shows_rewind:
                raise RewoundError("a list shows changes at versions that the watch had already passed")
            self.relists += 1
            self.snapshots.note_change(sum(change.old.size for change in gap.changes if change.old))
        elif version != self.version:
            self.feed.end_all()
            self.begin_history(version)
        self.store, self.loaded, self.has_synced = store, True, True
        self._advance(version, complete_version)
        self.fences.note_relist(store.objects, began, now)
        if gap:
            self.feed.publish(gap, now)

    def apply(self, event: Event) -> None:
        self.heard_at = now = clock.now()
        if now - self._checkpoint_at > _SCHEMA_OVERLAP:
            self._checkpoints, self._checkpoint_at = (self._checkpoints[1], self.complete_version), now
        if event.type == "BOOKMARK":
            version = parse_version(parse_envelope(event.body).metadata.resource_version)
            # One at the version of a deletion may have come before others that share it.
            if version > self.version:
                self._advance(version, version)
            self.notify()
            return
        stored = self.intake.admit(event.body)
        # A lagging apiserver may repeat what the informer already has.
        current = self.store.objects.get(stored.key)
        repeated = current.version >= stored.version if current else event.type == "DELETED"
        if stored.version < self.version or (repeated and stored.version == self.version):
            return
        self.events += 1
        version, shared = stored.version, stored.version == self.version
        if event.type == "DELETED":
            old, change = self.store.remove(stored.key), Change(version, stored, None, shared)
            self.fences.note_removed(stored.key, version)
            if not self.scope.selector.filtered:
                self.fences.note_deleted(stored.uid)
            self._advance(version, max(self.complete_version, version - 1))
            self._expects_more_deletions = shared or self.scope.resource.plural == "events"
        else:
            old = self.store.put(stored)
            change = Change(version, old, stored, shared)
            self.fences.note_stored(stored, now)
            self._advance(version, version)
        self.snapshots.note_change(old.size if old else 0)
        self.feed.publish(change, now)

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

    def _advance(self, version: int, complete_version: int) -> None:
        self.version = self.feed.history.version = version
        self.complete_version = self.fences.reached = complete_version
        self.notify()
