"""Keeps the informers that run in step with the scopes that are wanted.

It works as a controller does: a change marks the scopes that it may affect, and each is reconciled alone.
"""

import asyncio
import itertools
from collections.abc import Callable, Iterable, Iterator

from cachesvc import clock
from cachesvc.config.schema import Config
from cachesvc.informers.informer import Informer
from cachesvc.informers.reflector.reflector import Reflector
from cachesvc.informers.reflector.resolver import Resolver
from cachesvc.informers.registry.changes import Changes
from cachesvc.informers.registry.handover import version_to_reach
from cachesvc.informers.registry.requests import Registration, ScopeRequest, Source
from cachesvc.informers.registry.running import Running
from cachesvc.informers.registry.sharing import Progress, Sharing, must_linger
from cachesvc.kube import Scope
from cachesvc.memory import BUDGET
from cachesvc.upstream.client import Upstream

_SWEEP_INTERVAL = 0.25
# Past this, each waits longer, so that thousands of quiet informers cost no more than hundreds.
_SWEPT_A_SECOND = 1000
# This many of the scopes that a change affects are reconciled before it returns, and the rest in turns.
_RECONCILED_AT_ONCE = 16


class Registry:
    def __init__(self, upstream: Upstream, config: Config) -> None:
        self.config = config
        self.registered: dict[str, Registration] = {}  # By id, oldest first.
        self._running = Running(upstream, self._note_change)
        self.changes = Changes()
        # Each is given the time a few times a second, so that none needs a timer.
        self.on_sweep: list[Callable[[float], None]] = []
        self.routes, self.shared = self._running.routes, self._running.shared
        self._wants: dict[Scope, list[ScopeRequest]] = {}
        # The wanted scopes that count towards maxInformers.
        self._counted: set[Scope] = set()
        self._sharing = Sharing()
        # These run only until a wider informer is ready to take over.
        self._lingering: set[Scope] = set()
        self._marked: set[Scope] = set()
        self._has_work = asyncio.Event()
        BUDGET.set_limit(config.max_memory)

    @property
    def running(self) -> list[Informer]:
        return list(self._running.by_scope.values())

    @property
    def refused(self) -> list[Informer]:
        return [self._running.by_scope[scope] for scope in self._sharing.refused]

    def runs(self, informer: Informer) -> bool:
        return self._running.by_scope.get(informer.scope) is informer

    def reflector_of(self, informer: Informer) -> Reflector:
        return self._running.reflectors[informer]

    def resolver_of(self, informer: Informer) -> Resolver:
        return self._running.reflectors[informer].resolver

    def has_room_for(self, scopes: Iterable[Scope]) -> bool:
        new = set(scopes) - self._counted
        return not new or len(self._counted) + len(new) <= self.config.max_informers

    def update(self, add: Iterable[ScopeRequest] = (), remove: Iterable[ScopeRequest] = ()) -> None:
        """Each added scope is registered when this returns."""
        changed: dict[Scope, list[ScopeRequest]] = {}
        for want, is_added in [*((each, True) for each in add), *((each, False) for each in remove)]:
            wants = changed.setdefault(want.scope, list(self._wants.get(want.scope, ())))
            (wants.append if is_added else wants.remove)(want)
        for scope, wants in changed.items():
            self._set_wants(scope, sorted(wants, key=lambda want: list(Source).index(want.source)))
        # An informer that stops goes first, so that one that starts can take over its objects.
        for scope in sorted(changed, key=self._wants.__contains__):
            self._reconcile(scope)
        for _ in itertools.islice(self._reconcile_marked(), _RECONCILED_AT_ONCE):
            pass
        self._has_work.set()

    def reconfigure(self, config: Config) -> None:
        self.config = config
        BUDGET.set_limit(config.max_memory)
        self.changes.wake()
        for informer in self.running:
            self._running.configure(informer, config)
            self._running.reflectors[informer].note_reconfigured()

    async def run(self) -> None:
        try:
            await asyncio.gather(self._reconcile_forever(), self._sweep_forever())
        finally:
            self.shared.lookups.stop()
            for reflector in self._running.reflectors.values():
                reflector.stop()

    async def _reconcile_forever(self) -> None:
        while await self._has_work.wait():
            self._has_work.clear()
            await clock.run_in_turns(self._reconcile_marked())

    async def _sweep_forever(self) -> None:
        """For what only the passing of time, or of events, brings about."""
        informers_due = 0.0
        while True:
            await asyncio.sleep(_SWEEP_INTERVAL)
            for sweep in self.on_sweep:
                sweep(clock.now())
            if clock.now() >= informers_due:
                await clock.run_in_turns(map(self._sweep, self.running))
                informers_due = clock.now() + len(self._running.reflectors) / _SWEPT_A_SECOND
                if self._lingering and not self._marked:  # Otherwise the last round of these may not be over.
                    self._marked |= self._lingering
                    self._has_work.set()

    def _sweep(self, informer: Informer) -> None:
        if self.runs(informer):
            self._running.reflectors[informer].sweep(clock.now())
            if informer.health.refused:
                self._running.hand_over(informer)

    def _note_change(self, informer: Informer) -> None:
        scope, is_refused = informer.scope, informer.health.refused
        if self.runs(informer) and is_refused != (scope in self._sharing.refused):
            self._sharing.note_refused(scope, is_refused)
            self._marked |= self._sharing.may_be_covered_by(scope)
            self._has_work.set()
        for each in dict.fromkeys([scope, *self._running.served_by(informer)]):
            self.changes.announce(each)

    def _set_wants(self, scope: Scope, wants: list[ScopeRequest]) -> None:
        if bool(wants) != (scope in self._wants):
            (self._sharing.add if wants else self._sharing.remove)(scope)
            self._marked |= self._sharing.may_be_covered_by(scope)
        self._wants[scope] = wants
        (self._counted.add if any(want.is_counted for want in wants) else self._counted.discard)(scope)
        if not wants:
            del self._wants[scope]
            if registration := self.registered.pop(scope.id, None):
                self._running.serve(registration.informer, scope, [], self.config)
                self.changes.announce(scope)

    def _reconcile_marked(self) -> Iterator[None]:
        while self._marked or self._running.stopped:
            if self._marked:
                self._reconcile(self._marked.pop())
            else:
                self._running.discard_one_stopped()
            yield

    def _reconcile(self, scope: Scope) -> None:
        provider, own = self._sharing.provider_of(scope), self._running.by_scope.get(scope)
        self._marked.discard(scope)
        self._lingering.discard(scope)
        if own and provider != scope and self._must_linger(own, provider):
            self._lingering.add(scope)
        elif own and provider != scope:
            self._sharing.note_refused(scope, False)
            self._marked.update(each for each in self._running.stop(own) if each != scope)
        if provider and scope in self._wants:
            informer = self._running.by_scope.get(scope) or self._informer_for(scope, provider)
            before = self.registered.get(scope.id)
            self.registered[scope.id] = Registration(scope, self._wants[scope], informer)
            self._running.serve(informer, scope, self._wants[scope], self.config)
            if before and before.informer is not informer:
                self._running.serve(before.informer, scope, [], self.config)
            if before is None or before.informer is not informer:
                self.changes.announce(scope)

    def _informer_for(self, scope: Scope, provider: Scope) -> Informer:
        running = self._running.by_scope
        informer = running.get(provider) or self._running.start(provider, self._wants[provider], self.config)
        if provider == scope or informer.counts.loads:
            return informer
        # Until the wider one has loaded, one that lingers serves it better.
        lingering = (each for each in self._running.candidates(scope) if each.scope in self._lingering)
        return next(
            (each for each in lingering if each.health.may_serve and each.scope.covers(scope)), informer
        )

    def _must_linger(self, informer: Informer, provider: Scope | None) -> bool:
        def staying(scope: Scope) -> Iterable[Informer]:
            return (each for each in self._running.candidates(scope) if each.scope not in self._lingering)

        is_needed = informer.scope in self._wants or not informer.health.refused
        wider = _progress(self._running.by_scope.get(provider)) if provider and is_needed else None
        if wider and must_linger(_progress(informer), wider):
            return True
        version, resolver = version_to_reach(informer, staying), self.resolver_of(informer)
        if version > resolver.quiet_until:
            resolver.catch_up(version)
        return version > resolver.quiet_until


def _progress(informer: Informer | None) -> Progress:
    if informer is None:
        return Progress()
    return Progress(
        informer.version > 0 and informer.counts.loads > 0, informer.health.refused, informer.version
    )
