"""One scope's cache, from before discovery until it is no longer wanted."""

import asyncio
import contextlib
import copy
import logging
import math
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from cachesvc import clock
from cachesvc.informers.fences.fences import Fences
from cachesvc.informers.fences.unknown_outcomes import Subject
from cachesvc.informers.informer.contents import Contents, Position
from cachesvc.informers.informer.lag import Lag
from cachesvc.informers.informer.schema import Fields, Schema
from cachesvc.kube import MalformedError, Reason, Scope, Selector, Status
from cachesvc.kube.fields import Field, is_selectable, selectable_fields
from cachesvc.kube.objects import parse_version
from cachesvc.kube.request import PlainReads
from cachesvc.kube.wire import Event, parse_envelope
from cachesvc.memory import BUDGET
from cachesvc.store import Change, History, Store, StoredObject

log = logging.getLogger(__name__)


class State(StrEnum):
    SYNCING = "syncing"
    SYNCED = "synced"
    DISCONNECTED = "disconnected"
    MISSING = "missing"
    FORBIDDEN = "forbidden"
    OVERSIZED = "oversized"


class Health(NamedTuple):
    state: State
    error: str | None = None
    # The apiserver's refusal, once it has lasted too long to be a start-up glitch.
    lasting_refusal: Status | None = None

    @property
    def refused(self) -> bool:
        """It will serve nothing until something outside it changes, so narrower scopes do not count on it."""
        return self.state in (State.MISSING, State.FORBIDDEN, State.OVERSIZED)

    @property
    def may_serve(self) -> bool:
        return self.state in (State.SYNCED, State.DISCONNECTED)


class Settings(NamedTuple):
    indexes: frozenset[str] = frozenset()
    trusts_absence: bool = False
    max_staleness: float = math.inf
    idle_timeout: float = 90.0
    plain_reads: PlainReads = "auto"
    skips_unchanged_writes: bool = False


@dataclass(slots=True)
class Counts:
    loads: int = 0
    relists: int = 0
    events: int = 0
    mismatches: int = 0
    dropped_watchers: int = 0
    watchers_awaiting_sync: int = 0

    def note_drop(self) -> None:
        self.dropped_watchers += 1


class Informer:
    """It has a `schema` once discovery is done, and a `contents` once it has loaded."""

    def __init__(self, scope: Scope, settings: Settings) -> None:
        self.scope = scope
        self.settings = settings
        selectable = () if scope.metadata_only else selectable_fields(scope.resource)
        self.fields = Fields(selectable, settings.indexes)
        self.schema: Schema | None = None
        self.contents: Contents | None = None
        self.fences, self.lag = Fences(), Lag()
        self.health = Health(State.SYNCING)
        self.heard_at = clock.now()
        self.counts = Counts()
        # What the apiserver warned its watch of, as for a deprecated API version.
        self.warnings: tuple[str, ...] = ()
        # The store that a load is building, and how much of it the current one holds too.
        self._draft: weakref.ref[Store] | None = None
        self._shared_bytes = 0
        # Called when what it can serve has changed, and never for a mere event. It must only take note.
        self.on_change: Callable[[], None] = lambda: None
        self._waiters: set[asyncio.Future[None]] = set()

    @property
    def version(self) -> int:
        return self.contents.position.version if self.contents else 0

    @property
    def is_custom(self) -> bool:
        return self.schema is not None and self.schema.wire_format.is_custom

    @property
    def resume_version(self) -> int:
        """A watch from here repeats a little, and loses nothing."""
        assert self.contents
        return self.contents.position.trailing if self.is_custom else self.contents.position.complete

    def why_uncovered(self, selector: Selector | None, metadata_only: bool) -> Reason | None:
        """For a read of its resource and namespace. A GET has no selector."""
        scope = self.scope
        if selector is not None and not scope.selector.covers(selector):
            return Reason.UNCOVERED_SELECTOR
        if scope.metadata_only and not metadata_only:
            return Reason.METADATA_ONLY
        for term in selector.within(scope.selector).fields if selector is not None else ():
            if term.path not in self.fields.paths:
                dropped = scope.metadata_only and is_selectable(scope.resource, term.path)
                return Reason.METADATA_ONLY if dropped else Reason.PARAMETER
        return None

    def unasked_fields(self, selector: Selector) -> list[str]:
        can_ask = self.contents is not None and self.is_custom
        return self.fields.unasked(selector.within(self.scope.selector)) if can_ask else []

    def age(self, now: float) -> float:
        """How old its answers may be."""
        lag = self.lag
        age = (now - self.heard_at if now > self.heard_at else 0) + lag.seconds
        return age if now - lag.current_at < age else now - lag.current_at

    def new_draft(self) -> Store:
        draft = Store(self.fields.extractor)
        self._draft, self._shared_bytes = weakref.ref(draft), 0
        return draft

    @property
    def store_bytes(self) -> int:
        """With those of a load that is under way."""
        draft, held = self._draft and self._draft(), self.contents.store.bytes if self.contents else 0
        return held + (max(0, draft.bytes - self._shared_bytes) if draft else 0)

    def admit(self, body: bytes, may_be_stored: bool = False) -> StoredObject:
        assert self.schema
        known = self.contents.store.objects if may_be_stored and self.contents else None
        stored = self.schema.intake.admit(body, self.fields.extractor, known)
        if ("/" in stored.key) != self.schema.namespaced:  # Its CRD was made again since discovery answered.
            raise MalformedError(f"{stored.key} does not fit the scope that discovery gave its resource")
        if known and known.get(stored.key) is stored:
            self._shared_bytes += stored.own_size
        elif BUDGET.limit:
            BUDGET.note_growth(stored.size)
        return stored

    async def changed(self) -> None:
        """Returns when a decision that involved this informer may have become another."""
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.add(waiter)
        try:
            await waiter
        finally:
            self._waiters.discard(waiter)

    @contextlib.contextmanager
    def awaited_by_watcher(self) -> Iterator[None]:
        self.counts.watchers_awaiting_sync += 1
        try:
            yield
        finally:
            self.counts.watchers_awaiting_sync -= 1

    def configure(self, settings: Settings) -> None:
        if settings != self.settings:
            self.settings, self.fields = settings, replace(self.fields, indexes=settings.indexes)
            self._announce()

    def describe(self, schema: Schema, selectable: tuple[Field, ...]) -> None:
        """What the apiserver says of the resource now. A recreated CRD may be quite another."""
        if self.schema and self.schema.stores_like(schema):
            schema = replace(schema, intake=self.schema.intake)
        elif self.contents:
            self.forget(Status(410, f"{self.scope.resource} was redefined; list it again"))
        selectable = () if self.scope.metadata_only else selectable
        self.schema, self.fields = schema, Fields(selectable, self.settings.indexes, schema.namespaced)
        self._announce()

    def learn_list_kind(self, list_kind: str) -> None:
        if self.schema and not self.schema.knows_list_kind:
            served = replace(self.schema.wire_format, list_kind=list_kind)
            self.schema = replace(self.schema, wire_format=served, knows_list_kind=True)
            self.notify()

    def learn_field(self, path: str, selectable: bool) -> None:
        self.fields = self.fields.with_answer(path, selectable)
        self._announce()

    def learn_fields_of(self, other: "Informer") -> None:
        for field in other.fields.selectable if self.is_custom and other.is_custom else ():
            if field.path not in self.fields.paths:
                self.learn_field(field.path, selectable=True)

    def mark(self, health: Health) -> None:
        if health.may_serve and self.contents is None:
            health = health._replace(state=State.SYNCING)
        before, self.health = self.health, health
        if health.state is State.SYNCED:
            self._hear(clock.now())
        if health.error and health[:2] != before[:2]:
            log.warning("%s is %s: %s", self.scope, health.state, health.error)
        elif health[:2] != before[:2] and self.contents:
            log.info("%s is %s, with %d objects", self.scope, health.state, len(self.contents.store.objects))
        if health != before:
            self.on_change()
        self.notify()

    def replace(self, store: Store, version: int, began: float, behind_watch: bool = False) -> None:
        """Takes a whole list that was asked for at `began`."""
        now = clock.now()
        if self.contents:
            self.contents.replace(store, version, now, behind_watch)
            self.counts.relists += 1
        else:
            self._begin(store, Position.listed_at(version, now), History(version))
        self._draft, self.lag = None, Lag()
        self._note_loaded(began)

    def repair(self, changes: list[Change], mismatches: int) -> None:
        """Corrects objects that differ from the apiserver's at a version that the watch has passed."""
        assert self.contents
        self.counts.mismatches += mismatches
        if changes:
            self.contents.repair(changes, clock.now())
            self.notify()

    def succeed(self, parent: "Informer") -> Iterator[None]:
        """Starts from a wider informer's position. It serves reads once the steps have copied its objects."""
        assert parent.schema and parent.contents
        self.describe(parent.schema.for_scope(self.scope), parent.fields.selectable)
        history = History(parent.version, parent.contents.history.refreshed_at)
        store = self._begin(Store(self.fields.extractor), copy.copy(parent.contents.position), history).store
        self.heard_at, self.lag, self.warnings = parent.heard_at, parent.lag.copy(), parent.warnings
        self.fences.bodies.inherit(parent.fences.bodies)
        if parent.fences.pending:
            self.fences.unknown.add_for_every_read(Subject(self.scope.selector.namespace), clock.now())
        (candidates, remaining), health = parent.contents.select(self.scope.selector), parent.health

        def copy_objects() -> Iterator[None]:
            for stored in candidates:
                if remaining.matches(stored):
                    store.put(self.admit(stored.body()))
                yield
            self.health = health
            self._note_loaded(began=-math.inf)

        return copy_objects()

    def apply(self, event: Event) -> None:
        contents = self.contents
        assert contents
        self._hear(now := clock.now())
        if event.type == "BOOKMARK":
            contents.apply_bookmark(parse_version(parse_envelope(event.body).metadata.resource_version))
            self.lag.note_bookmark(contents.position.version, now)
        elif change := contents.apply(self.admit(event.body), event.type == "DELETED", now):
            self.counts.events += 1
            self.lag.note_event(change.version, now)
            if change.new and self.is_custom and not self.scope.metadata_only:
                self.fences.bodies.doubt(change.new, event.body, now)
            self.fences.note_change(change, not self.scope.selector.filtered, now)
        if self.lag.current_at <= now:
            self.lag.note_watching(contents.position.version, now)
        self.fences.known.advance(contents.position.complete)
        self.notify()

    def forget(self, reason: Status | None, counts_as_relist: bool = False) -> None:
        """Ends every watch with `reason`, and goes back to holding nothing."""
        if self.contents:
            self.contents.broadcaster.end_all(reason)
        self.schema, self.contents, self._draft, self.fences, self.lag = None, None, None, Fences(), Lag()
        self.counts.relists += counts_as_relist
        self.health = self.health if self.health.refused else self.health._replace(state=State.SYNCING)
        self._announce()

    def sweep(self, now: float, is_watching: bool = True) -> None:
        self.fences.sweep()
        if self.contents:
            if is_watching:
                self.contents.position.trail(now)
                self.lag.note_watching(self.version, now)
                self.fences.bodies.note_watching(now)
            self.contents.broadcaster.evict(now)
            self.contents.snapshots.evict(now)
            if now - self.heard_at > self.settings.max_staleness:
                self.contents.broadcaster.end_all()

    def notify(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    def _announce(self) -> None:
        self.on_change()
        self.notify()

    def _hear(self, now: float) -> None:
        silence, self.heard_at = now - self.heard_at, now
        if silence > self.settings.max_staleness:
            self.on_change()

    def _begin(self, store: Store, position: Position, history: History) -> Contents:
        self.contents = Contents(self.scope, store, position, history, self.counts.note_drop)
        self.fences.known.advance(position.complete)
        return self.contents

    def _note_loaded(self, began: float) -> None:
        assert self.contents
        self.counts.loads += 1
        self.fences.known.advance(self.contents.position.complete)
        self.fences.note_relist(self.contents.store.objects, began, clock.now())
        self._announce()
