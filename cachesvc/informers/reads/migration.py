"""Migrates a forwarded watch to the cache, once an informer covers it and has its position in history."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace

from msgspec import structs

from cachesvc import clock
from cachesvc.informers.answers import WatchHit
from cachesvc.informers.informer import Informer, State
from cachesvc.informers.reads.decision import decide
from cachesvc.informers.reads.informer import informers_for
from cachesvc.informers.reads.readable import ReadState
from cachesvc.informers.registry.registry import Registry
from cachesvc.informers.watch.progress import Progress
from cachesvc.kube import Form, Read, Scope

log = logging.getLogger(__name__)

# client-go lists again if a watch ends sooner than this.
_SHORTEST_WATCH = 1.0


class Migrations:
    """One informer's sync may concern thousands of watches, so they are reconsidered in turns."""

    def __init__(self, registry: Registry, is_merged: Callable[[Read], bool]) -> None:
        self.registry = registry
        self.is_merged = is_merged
        self._marked: dict[Migration, None] = {}
        self._task: asyncio.Task[None] | None = None

    def mark(self, migration: "Migration") -> None:
        self._marked[migration] = None
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(clock.run_in_turns(self._reconsider_marked()))

    def _reconsider_marked(self) -> Iterator[None]:
        while self._marked:
            self._marked.popitem()[0].reconsider()
            yield


class Migration:
    """The relay notes each event in `progress`, and says when it is between events."""

    def __init__(self, migrations: Migrations, read: Read) -> None:
        query = read.query
        self.progress = Progress(
            None if read.wants_state else query.version, bool(query.send_initial_events and query.bookmarks)
        )
        # Once this is set, the relay must send nothing more. Without a `hit`, the watch just ends.
        self.is_due = False
        self.hit: WatchHit | None = None
        self._migrations = migrations
        self._registry = migrations.registry
        self._read = read
        self._place = (read.target.resource, read.target.namespace)
        self._is_readable = True
        self._covering: list[Informer] = []
        self._interrupt: Callable[[], None] | None = None
        self._is_between_events = False
        self._timer: asyncio.TimerHandle | None = None

    @contextlib.contextmanager
    def awaited(self, interrupt: Callable[[], None], is_readable: bool) -> Iterator[None]:
        """`interrupt` is called when it is due. A stream that is not JSON can only end, to be resumed."""
        self._interrupt, self._is_readable = interrupt, is_readable
        self._registry.changes.listen(self._note_change, self._place)
        try:
            self.reconsider()
            yield
        finally:
            self._registry.changes.unlisten(self._note_change, self._place)
            self._interrupt, self._covering = None, []
            if self._timer:
                self._timer.cancel()

    def note_idle(self) -> None:
        """All that `progress` has noted has been sent."""
        self._is_between_events = True
        if self._covering:
            self._attempt()

    def note_busy(self) -> None:
        self._is_between_events = False

    def reconsider(self) -> None:
        if self._interrupt is None:
            return
        self._covering = self._find_covering()
        if self._covering and not self._is_readable and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_SHORTEST_WATCH, self._end_unreadable)
        self._attempt()

    def _note_change(self, _: Scope) -> None:
        self._migrations.mark(self)

    def _end_unreadable(self) -> None:
        self._timer = None
        if self._is_between_events and self._find_covering():
            self._fall_due()
        else:
            self.reconsider()

    def _find_covering(self) -> list[Informer]:
        read = self._read
        # A merged view leaves namespaces out, and orders its events otherwise.
        if self._migrations.is_merged(read):
            return []
        covering = []
        for informer in self._registry.routes.find(*self._place).informers:
            if informer.health.state is not State.SYNCED:
                continue
            if not informer.why_uncovered(read.selector, read.form is Form.METADATA):
                covering.append(informer)
            elif unasked := informer.unasked_fields(read.selector):
                self._registry.resolver_of(informer).ask_about(unasked)
        return covering

    def _has_position(self, informer: Informer) -> bool:
        return informer.contents is not None and self.progress.can_resume_in(informer.contents.history.floor)

    def _attempt(self) -> None:
        may_migrate = self._is_readable and self._is_between_events and not self.is_due
        if not (may_migrate and any(map(self._has_position, self._covering))):
            return
        self._covering = self._find_covering()
        version, now = self.progress.version, clock.now()
        query = replace(self._read.query, version=version, send_initial_events=None, version_match="")
        resumed = structs.replace(self._read, query=query)
        able = list(filter(self._has_position, self._covering))
        route = self._registry.routes.find(*self._place).through(able)
        if isinstance(
            hit := decide(resumed, informers_for(resumed, route, self._registry), ReadState(now), now),
            WatchHit,
        ):
            self.hit = hit
            hit.subscription.leave_out(self.progress.sent)
            log.debug("a forwarded watch of %s migrates to the cache at %d", resumed.scope, version)
            self._fall_due()

    def _fall_due(self) -> None:
        self.is_due = True
        if self._interrupt:
            self._interrupt()
