"""Moves a forwarded watch to the cache, once an informer covers it and has its position in history."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace

from msgspec import structs

from cachesvc import clock
from cachesvc.informers.answers import WatchHit
from cachesvc.informers.informer import Informer, State
from cachesvc.informers.reads import hits
from cachesvc.informers.reads.arrivals import Arrivals
from cachesvc.informers.reads.decision import Serve, decide
from cachesvc.informers.registry.registry import Registry
from cachesvc.informers.watch.progress import Progress
from cachesvc.kube import Form, Read

log = logging.getLogger(__name__)

# client-go lists again if a watch ends sooner than this.
_SHORTEST_WATCH = 1.0


class Moves:
    """What all moves share."""

    def __init__(self, registry: Registry, is_merged: Callable[[Read], bool]) -> None:
        self.registry = registry
        self.is_merged = is_merged
        self.arrivals = Arrivals(registry.routes)


class Move:
    """The relay notes each event in `progress`, and says when it is between events."""

    def __init__(self, moves: Moves, read: Read) -> None:
        query = read.query
        self.progress = Progress(
            None if read.wants_state else query.version, bool(query.send_initial_events and query.bookmarks)
        )
        # Once this is set, the relay must send nothing more. Without a `hit`, the watch just ends.
        self.is_due = False
        self.hit: WatchHit | None = None
        self._moves = moves
        self._read = read
        self._is_readable = True
        self._covering: list[Informer] = []
        self._interrupt: Callable[[], None] | None = None
        self._is_between_events = False
        self._timer: asyncio.TimerHandle | None = None

    @contextlib.contextmanager
    def awaited(self, interrupt: Callable[[], None], is_readable: bool) -> Iterator[None]:
        """`interrupt` is called when it is due. A stream that is not JSON can only end, to be resumed."""
        self._interrupt, self._is_readable = interrupt, is_readable
        self._moves.arrivals.listen(self._read.target, self._reconsider)
        try:
            self._reconsider()
            yield
        finally:
            self._moves.arrivals.leave(self._read.target, self._reconsider)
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

    def _reconsider(self) -> None:
        if self._interrupt is None:
            return
        self._covering = self._find_covering()
        if self._covering and not self._is_readable and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_SHORTEST_WATCH, self._end_unreadable)
        self._attempt()

    def _end_unreadable(self) -> None:
        self._timer = None
        if self._is_between_events and self._find_covering():
            self._fall_due()
        else:
            self._reconsider()

    def _find_covering(self) -> list[Informer]:
        read, registry = self._read, self._moves.registry
        # A merged view leaves namespaces out, and orders its events otherwise.
        if self._moves.is_merged(read):
            return []
        covering = []
        for informer in registry.routes.find(read.target.resource, read.target.namespace).informers:
            if informer.health.state is not State.SYNCED:
                self._moves.arrivals.expect(informer)
            elif not informer.why_uncovered(read.selector, read.form is Form.METADATA):
                covering.append(informer)
            elif unasked := informer.unasked_fields(read.selector):
                registry.resolver_of(informer).ask_about(unasked)
        return covering

    def _has_position(self, informer: Informer) -> bool:
        return informer.contents is not None and self.progress.can_resume_in(informer.contents.history.floor)

    def _attempt(self) -> None:
        may_move = self._is_readable and self._is_between_events and not self.is_due
        if not (may_move and any(map(self._has_position, self._covering))):
            return
        self._covering = self._find_covering()
        read, registry, version, now = self._read, self._moves.registry, self.progress.version, clock.now()
        query = replace(read.query, version=version, send_initial_events=None, version_match="")
        resumed = structs.replace(read, query=query)
        route = registry.routes.find(read.target.resource, read.target.namespace)
        able = list(filter(self._has_position, self._covering))
        if isinstance(serve := decide(resumed, route._replace(informers=able), now), Serve):
            self.hit = hits.watch_hit(resumed, serve, now)
            self.hit.subscription.leave_out(self.progress.sent)
            registry.resolver_of(serve.informer).verify_start(self.hit.subscription)
            log.debug("a forwarded watch of %s moves to the cache at %d", read.scope, version)
            self._fall_due()

    def _fall_due(self) -> None:
        self.is_due = True
        if self._interrupt:
            self._interrupt()
