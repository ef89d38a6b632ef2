"""The informers that run, which follow from the scopes that each source wants."""

import asyncio
import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from cachesvc import clock
from cachesvc.config.schema import Config
from cachesvc.informers.informer.informer import Informer, Settings
from cachesvc.informers.manager.handover import hand_over, version_to_reach
from cachesvc.informers.manager.routing import Routes
from cachesvc.informers.manager.sharing import Progress, delay_handovers, plan_sharing
from cachesvc.informers.reflector.phases import Load
from cachesvc.informers.reflector.reflector import Reflector
from cachesvc.informers.reflector.resolver import Resolver
from cachesvc.kube import Scope
from cachesvc.memory import BUDGET
from cachesvc.upstream.client import Upstream

_TIDY_INTERVAL = 0.25
# Copying this many objects takes about one turn of the event loop, and spares a successor any miss.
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
class Registration:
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
        self.registered: dict[str, Registration] = {}  # By id, oldest first.
        self.routes = Routes([])
        self._upstream = upstream
        self._wants: dict[Source, Sequence[Want]] = {source: [] for source in Source}
        self._running: dict[Scope, Reflector] = {}
        self._refused: set[Scope] = set()
        self._awaits_handover = False
        BUDGET.set_limit(config.max_memory)

    def want(self, source: Source, wants: Sequence[Want]) -> None:
        """These, and no others, are the scopes that `source` wants. Never blocks."""
        if wants != self._wants[source]:
            self._wants[source] = wants
            self._reconcile()

    def reconfigure(self, config: Config) -> None:
        self.config = config
        BUDGET.set_limit(config.max_memory)
        self._reconcile()

    def has_room_for(self, scopes: Iterable[Scope]) -> bool:
        new = {scope.id for scope in scopes} - self.registered.keys()
        return not new or len(self.registered) + len(new) <= self.config.max_informers

    def resolver_of(self, informer: Informer) -> Resolver:
        return self._running[informer.scope].resolver

    async def run(self) -> None:
        try:
            while True:
                await asyncio.sleep(_TIDY_INTERVAL)
                now = clock.now()
                for reflector in self._running.values():
                    reflector.tidy(now)
                    if reflector.informer.health.refused:
                        self._hand_over(reflector.informer)
                if self._awaits_handover or self._refused != self._now_refused():
                    self._reconcile()
        finally:
            for reflector in self._running.values():
                reflector.stop()

    def _now_refused(self) -> set[Scope]:
        return {scope for scope, reflector in self._running.items() if reflector.informer.health.refused}

    def _reconcile(self) -> None:
        wanted: dict[Scope, list[Want]] = {each.scope: [] for each in self.registered.values()}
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

        served: dict[Scope, list[Want]] = {provider: [] for provider in plan.values()}
        for scope, wants in wanted.items():
            served[plan[scope]] += wants
        leaving = [self._running.pop(scope) for scope in list(self._running) if scope not in served]
        for scope, wants in served.items():
            if scope not in self._running:
                self._running[scope] = self._start(Informer(scope, self._settings(wants)), leaving)
            elif wants:
                self._running[scope].informer.configure(self._settings(wants))
        self.registered = {
            scope.id: Registration(scope, wants, self._running[plan[scope]].informer)
            for scope, wants in wanted.items()
        }
        self.routes = Routes([reflector.informer for reflector in self._running.values()])
        for reflector in leaving:
            reflector.stop()
            self._hand_over(reflector.informer)
            # The informer itself may linger in a reference cycle, but its objects must not.
            reflector.informer.forget(None)

    def _settings(self, wants: Sequence[Want]) -> Settings:
        indexes = frozenset().union(*(want.indexes for want in wants))
        trusts_absence = all(want.trusts_absence for want in wants)
        return Settings(indexes, trusts_absence, self.config.max_staleness, self.config.watch_idle_timeout)

    def _start(self, informer: Informer, leaving: Iterable[Reflector]) -> Reflector:
        parents = (each for each in leaving if each.informer.health.may_serve)
        parent = next((each for each in parents if each.informer.scope.covers(informer.scope)), None)
        if parent is None:
            return Reflector(informer, self._upstream, Load())
        steps = informer.succeed(parent.informer)
        for _ in itertools.islice(steps, _INHERITED_AT_ONCE):
            pass
        return Reflector(informer, self._upstream, parent.phase_for_successor, first=steps)

    def _progress(self, reflector: Reflector, staying: set[Scope]) -> Progress:
        def successors(scope: Scope) -> Iterable[Informer]:
            return (each for each in self._candidates(scope) if each.scope in staying)

        informer = reflector.informer
        version = 0 if informer.scope in staying else version_to_reach(informer, successors)
        if owes_events := version > reflector.resolver.quiet_until:
            reflector.resolver.catch_up(version)
        loaded = informer.replica is not None and informer.counts.loads > 0
        return Progress(loaded, informer.health.refused, informer.version, owes_events)

    def _hand_over(self, informer: Informer) -> None:
        for subscription, successor in hand_over(informer, self._candidates):
            self.resolver_of(successor).verify_start(subscription)

    def _candidates(self, scope: Scope) -> Iterable[Informer]:
        return self.routes.find(scope.resource, scope.selector.namespace).informers
