"""The informers that run, which follow from the scopes that each source wants."""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from cachesvc import clock
from cachesvc.config.schema import Config
from cachesvc.informers.handover import hand_over
from cachesvc.informers.informer import Informer
from cachesvc.informers.loading import inherit
from cachesvc.informers.reflector import Reflector
from cachesvc.informers.routing import Routes
from cachesvc.informers.sharing import plan_sharing
from cachesvc.kube.scope import Scope
from cachesvc.upstream.client import Upstream

_TIDY_INTERVAL = 0.25
# Copying this many objects takes about one turn of the event loop, and spares an heir any miss.
_INHERITED_AT_ONCE = 500


class Source(StrEnum):
    FILE = "file"
    API = "api"
    ON_DEMAND = "on-demand"


@dataclass(frozen=True)
class Want:
    scope: Scope
    source: Source
    holder: str = ""
    indexes: frozenset[str] = frozenset()
    trusts_absence: bool = False
    # Readiness waits for it.
    required: bool = False


@dataclass(frozen=True)
class Entry:
    """A wanted scope, and the informer that serves it: its own or a wider one."""

    scope: Scope
    wants: Sequence[Want]
    informer: Informer

    @property
    def is_required(self) -> bool:
        return any(want.required for want in self.wants)

    @property
    def is_shared(self) -> bool:
        return self.informer.scope != self.scope


class Registry:
    def __init__(self, upstream: Upstream, config: Config) -> None:
        self.config = config
        self.entries: dict[str, Entry] = {}  # By id, oldest first.
        self.routes = Routes([])
        self._upstream = upstream
        self._wants: dict[Source, Sequence[Want]] = dict.fromkeys(Source, ())
        self._running: dict[Scope, Reflector] = {}
        self._refused: set[Scope] = set()
        self._awaits_handover = False
        upstream.on_forward_success = self._note_reachable

    def want(self, source: Source, wants: Sequence[Want]) -> None:
        """These, and no others, are the scopes that `source` wants. Never blocks."""
        self._wants[source] = wants
        self._reconcile()

    def has_room_for(self, scopes: Iterable[Scope]) -> bool:
        new = {scope.id for scope in scopes} - self.entries.keys()
        return not new or len(self.entries) + len(new) <= self.config.max_informers

    def reflector_of(self, informer: Informer) -> Reflector:
        return self._running[informer.scope]

    async def run(self) -> None:
        try:
            while True:
                await asyncio.sleep(_TIDY_INTERVAL)
                now = clock.now()
                for reflector in self._running.values():
                    reflector.tidy(now)
                    if reflector.informer.refused:
                        self._hand_over(reflector.informer)
                if self._awaits_handover or self._refused != self._now_refused():
                    self._reconcile()
        finally:
            for reflector in self._running.values():
                reflector.stop()

    def _now_refused(self) -> set[Scope]:
        return {scope for scope, reflector in self._running.items() if reflector.informer.refused}

    def _note_reachable(self) -> None:
        for reflector in self._running.values():
            reflector.retry.note_reachable()

    def _reconcile(self) -> None:
        wanted: dict[Scope, list[Want]] = {entry.scope: [] for entry in self.entries.values()}
        for want in itertools.chain(*self._wants.values()):
            wanted.setdefault(want.scope, []).append(want)
        wanted = {scope: wants for scope, wants in wanted.items() if wants}

        self._refused = self._now_refused()
        plan = plan_sharing(list(wanted), self._refused)
        lingering = [scope for scope, wider in plan.items() if self._must_linger(scope, wider)]
        self._awaits_handover = bool(lingering)
        plan |= {scope: scope for scope in lingering}
        for scope, wider in plan.items():
            if scope not in self._running and scope != wider and not self._is_loaded(wider):
                # Until the wider one has loaded, one that lingers serves it better.
                plan[scope] = next(
                    (each for each in lingering if each.covers(scope) and self._is_loaded(each)), wider
                )

        providers = dict.fromkeys(plan.values())
        leaving = [self._running.pop(scope) for scope in list(self._running) if scope not in providers]
        starting = [
            Reflector(Informer(scope), self._upstream) for scope in providers if scope not in self._running
        ]
        self._running |= {reflector.informer.scope: reflector for reflector in starting}
        self.entries = {
            scope.id: Entry(scope, wants, self._running[plan[scope]].informer)
            for scope, wants in wanted.items()
        }
        self._configure()
        for reflector in starting:
            _start(reflector, [each.informer for each in leaving])
        for reflector in leaving:
            reflector.stop()
            self._hand_over(reflector.informer)
            # The informer itself may linger in a reference cycle, but its objects must not.
            reflector.informer.forget(None)

    def _hand_over(self, informer: Informer) -> None:
        hand_over(informer, lambda read: self.routes.find(read.target).informers)

    def _is_loaded(self, scope: Scope) -> bool:
        return scope in self._running and self._running[scope].informer.loaded

    def _must_linger(self, scope: Scope, wider: Scope) -> bool:
        """A running informer gives way only once the wider one has reached its version."""
        if scope == wider or scope not in self._running:
            return False
        informer = self._running[scope].informer
        if not self._is_loaded(wider):
            return informer.loaded or informer.refused
        return self._running[wider].informer.version < informer.version and not informer.refused

    def _configure(self) -> None:
        wants_of: dict[Informer, list[Want]] = defaultdict(list)
        for entry in self.entries.values():
            wants_of[entry.informer] += entry.wants
        for informer, wants in wants_of.items():
            informer.set_indexes(frozenset().union(*(want.indexes for want in wants)))
            informer.trusts_absence = all(want.trusts_absence for want in wants)
            informer.max_staleness = self.config.max_staleness
            reflector = self.reflector_of(informer)
            reflector.idle_timeout = self.config.watch_idle_timeout
            reflector.keep_up()
        self.routes = Routes(list(wants_of))


def _start(reflector: Reflector, leaving: Iterable[Informer]) -> None:
    heir = reflector.informer
    parent = next(
        (each for each in leaving if each.loaded and not each.refused and each.scope.covers(heir.scope)), None
    )
    steps = inherit(heir, parent) if parent else iter(())
    for _ in itertools.islice(steps, _INHERITED_AT_ONCE):
        pass
    reflector.start(steps)
