"""The informers that run, which follow from the scopes that each source wants."""

import asyncio
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from cachesvc import clock
from cachesvc.config.schema import Config
from cachesvc.informers.handover import hand_over, version_to_reach
from cachesvc.informers.informer import Informer, State
from cachesvc.informers.loading import inherit
from cachesvc.informers.reflector import Reflector
from cachesvc.informers.routing import Routes
from cachesvc.informers.sharing import Progress, delay_handovers, plan_sharing
from cachesvc.kube.request import Read
from cachesvc.kube.scope import Scope
from cachesvc.upstream.client import Upstream

_TIDY_INTERVAL = 0.25
# Copying this many objects takes about one turn of the event loop, and spares an heir any miss.
_INHERITED_AT_ONCE = 500

# Planning is quadratic in one resource's selectors, and a handover that is due asks again at each tidy.
_plan = functools.lru_cache(maxsize=1)(plan_sharing)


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
        self._wants: dict[Source, Sequence[Want]] = {source: [] for source in Source}
        self._running: dict[Scope, Reflector] = {}
        self._refused: set[Scope] = set()
        self._awaits_handover = False
        upstream.on_forward_success = self._note_reachable

    def want(self, source: Source, wants: Sequence[Want]) -> None:
        """These, and no others, are the scopes that `source` wants. Never blocks."""
        if wants != self._wants[source]:
            self._wants[source] = wants
            self._reconcile()

    def reconfigure(self, config: Config) -> None:
        self.config = config
        self._configure()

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
        goal = _plan(tuple(wanted), frozenset(self._refused))
        staying = set(goal.values())
        plan = delay_handovers(
            goal, {scope: self._progress(each, staying) for scope, each in self._running.items()}
        )
        self._awaits_handover = plan != goal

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

    def _progress(self, reflector: Reflector, staying: set[Scope]) -> Progress:
        informer, owed_until = reflector.informer, None
        if informer.scope not in staying:
            owed_until = version_to_reach(
                informer,
                lambda read: (each for each in self._candidates(read) if each.informer.scope in staying),
            )
        if owed_until:
            reflector.settler.catch_up(owed_until)
        return Progress(informer.loaded, informer.refused, informer.version, owed_until is not None)

    def _hand_over(self, informer: Informer) -> None:
        hand_over(informer, self._candidates)

    def _candidates(self, read: Read) -> Iterable[Reflector]:
        return map(self.reflector_of, self.routes.find(read.target).informers)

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
        self.routes = Routes([reflector.informer for reflector in self._running.values()])


def _start(reflector: Reflector, leaving: Iterable[Informer]) -> None:
    heir = reflector.informer
    parent = next(
        (each for each in leaving if each.loaded and not each.refused and each.scope.covers(heir.scope)), None
    )
    if parent and parent.state is State.DISCONNECTED:
        reflector.retry.note_long_outage()
    steps = inherit(heir, parent) if parent else iter(())
    for _ in itertools.islice(steps, _INHERITED_AT_ONCE):
        pass
    reflector.start(steps)
