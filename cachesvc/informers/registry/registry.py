"""Keeps the informers that run in step with the scopes that are requested.

It works as a controller does: a change marks the scopes that it may affect, and each is reconciled alone.
"""

import asyncio
import itertools
import logging
import random
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from cachesvc import clock
from cachesvc.config.schema import Config
from cachesvc.informers.informer import Health, Informer, State
from cachesvc.informers.reflector.reflector import Reflector
from cachesvc.informers.reflector.resolver import Resolver
from cachesvc.informers.reflector.shared import VERIFIED_AT_ONCE, Shared
from cachesvc.informers.reflector.verify import Verification
from cachesvc.informers.registry.changes import Changes
from cachesvc.informers.registry.handover import hand_over, must_linger, version_to_reach
from cachesvc.informers.registry.requests import Registration, ScopeRequest, Served, Source
from cachesvc.informers.registry.routing import Routes
from cachesvc.informers.registry.sharing import Sharing
from cachesvc.kube import Scope
from cachesvc.memory import BUDGET
from cachesvc.upstream.client import Upstream

log = logging.getLogger(__name__)

_SWEEP_INTERVAL = 0.25
# Past this, each waits longer, so that thousands of quiet informers cost no more than hundreds.
_SWEPT_A_SECOND = 1000
# This many of the scopes that a change affects are reconciled before it returns, and the rest in turns.
_RECONCILED_AT_ONCE = 16
# Copying this many objects takes about one turn of the event loop, and spares a successor any miss.
_INHERITED_AT_ONCE = 500


class Registry:
    def __init__(self, upstream: Upstream, config: Config) -> None:
        self.config = config
        self.registered: dict[str, Registration] = {}  # By id, oldest first.
        self.routes = Routes()
        self.shared = Shared(upstream, self.routes.concerned_by)
        self.changes = Changes()
        # Each is given the time a few times a second, so that no deadline needs a timer.
        self.on_sweep: list[Callable[[float], None]] = []
        self._requests: dict[Scope, list[ScopeRequest]] = {}
        # The requested scopes that count towards maxInformers.
        self._counted: set[Scope] = set()
        self._sharing = Sharing()
        self._running: dict[Scope, Informer] = {}
        # Those of them that run only until a wider informer is ready to take over.
        self._lingering: set[Scope] = set()
        # These still answer, until the scopes that they served have informers of their own.
        self._stopped: list[Informer] = []
        self._reflectors: dict[Informer, Reflector] = {}
        self._served: dict[Informer, Served] = {}
        self._marked: set[Scope] = set()
        self._has_work = asyncio.Event()
        BUDGET.set_limit(config.max_memory)

    @property
    def running(self) -> list[Informer]:
        return list(self._running.values())

    @property
    def refused(self) -> list[Informer]:
        return [self._running[scope] for scope in self._sharing.refused]

    def runs(self, informer: Informer) -> bool:
        return self._running.get(informer.scope) is informer

    def reflector_of(self, informer: Informer) -> Reflector:
        return self._reflectors[informer]

    def resolver_of(self, informer: Informer) -> Resolver:
        return self._reflectors[informer].resolver

    def health_of(self, scope: Scope) -> Health:
        found = self.registered.get(scope.id)
        # The refusal of a wider informer says nothing of this scope, which is about to get its own.
        if found is None or (found.is_shared and found.informer.health.refused):
            return Health(State.SYNCING)
        return found.informer.health

    def has_room_for(self, scopes: Iterable[Scope]) -> bool:
        new = set(scopes) - self._counted
        return not new or len(self._counted) + len(new) <= self.config.max_informers

    def update(self, add: Iterable[ScopeRequest] = (), remove: Iterable[ScopeRequest] = ()) -> None:
        """Each added scope is registered when this returns."""
        changed: dict[Scope, list[ScopeRequest]] = {}
        for edit, some in ((list.append, add), (list.remove, remove)):
            for each in some:
                edit(changed.setdefault(each.scope, list(self._requests.get(each.scope, ()))), each)
        for scope, requests in changed.items():
            self._set_requests(scope, sorted(requests, key=lambda each: list(Source).index(each.source)))
        # An informer that stops goes first, so that one that starts can take over its objects.
        for scope in sorted(changed, key=self._requests.__contains__):
            self._reconcile(scope)
        for _ in itertools.islice(self._reconcile_marked(), _RECONCILED_AT_ONCE):
            pass
        self._has_work.set()

    def reconfigure(self, config: Config) -> None:
        self.config = config
        BUDGET.set_limit(config.max_memory)
        self.changes.wake()
        for informer in self.running:
            self._configure(informer)
            self._reflectors[informer].note_reconfigured()

    async def verify(self, with_bodies: bool) -> list[Verification]:
        """With a few tasks: one for each of thousands of informers would hold the event loop."""
        reflectors = list(map(self.reflector_of, self.running))
        left, found = iter(reflectors), {}

        async def work() -> None:
            for each in left:
                found[each] = await each.verify(with_bodies)
                await asyncio.sleep(0)

        await asyncio.gather(*(work() for _ in range(VERIFIED_AT_ONCE)))
        return [found[each] for each in reflectors]

    async def run(self) -> None:
        try:
            await asyncio.gather(self._reconcile_forever(), self._sweep_forever(), self._verify_forever())
        finally:
            self.shared.lookups.stop()
            for reflector in self._reflectors.values():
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
                informers_due = clock.now() + len(self._reflectors) / _SWEPT_A_SECOND
                if self._lingering and not self._marked:  # Otherwise the last round of these may not be over.
                    self._marked |= self._lingering
                    self._has_work.set()

    async def _verify_forever(self) -> None:
        while True:
            # The jitter keeps replicas that started together apart. The interval may change at a reload.
            began, jitter = clock.now(), random.uniform(0.9, 1.1)
            await asyncio.sleep(0)
            while (left := began + jitter * self.config.verify_interval - clock.now()) > 0:
                await self.changes.wait(left)
            for each in await self.verify(with_bodies=False):
                if each.error:
                    log.info("%s could not be verified: %s", each.scope, each.error)

    def _sweep(self, informer: Informer) -> None:
        if self.runs(informer):
            self._reflectors[informer].sweep(clock.now())
            if informer.health.refused:
                self._hand_over(informer)

    def _note_change(self, informer: Informer) -> None:
        scope, is_refused = informer.scope, informer.health.refused
        if self.runs(informer) and is_refused != (scope in self._sharing.refused):
            self._sharing.note_refused(scope, is_refused)
            self._marked |= self._sharing.may_be_covered_by(scope)
            self._has_work.set()
        served = self._served[informer].requests if informer in self._served else ()
        for each in dict.fromkeys([scope, *served]):
            self.changes.announce(each)

    def _set_requests(self, scope: Scope, requests: list[ScopeRequest]) -> None:
        if bool(requests) != (scope in self._requests):
            (self._sharing.add if requests else self._sharing.remove)(scope)
            self._marked |= self._sharing.may_be_covered_by(scope)
        self._requests[scope] = requests
        (self._counted.add if any(each.is_counted for each in requests) else self._counted.discard)(scope)
        if not requests:
            del self._requests[scope]
            if registration := self.registered.pop(scope.id, None):
                self._serve(registration.informer, scope, [])
                self.changes.announce(scope)

    def _reconcile_marked(self) -> Iterator[None]:
        while self._marked or self._stopped:
            if self._marked:
                self._reconcile(self._marked.pop())
            else:
                self._discard(self._stopped.pop())
            yield

    def _reconcile(self, scope: Scope) -> None:
        provider, own = self._sharing.provider_of(scope), self._running.get(scope)
        self._marked.discard(scope)
        self._lingering.discard(scope)
        if own and provider != scope and self._must_linger(own, provider):
            self._lingering.add(scope)
        elif own and provider != scope:
            self._stop(own)
        if provider and scope in self._requests:
            informer = self._running.get(scope) or self._informer_for(scope, provider)
            before = self.registered.get(scope.id)
            self.registered[scope.id] = Registration(scope, self._requests[scope], informer)
            self._serve(informer, scope, self._requests[scope])
            if before and before.informer is not informer:
                self._serve(before.informer, scope, [])
            if before is None or before.informer is not informer:
                self.changes.announce(scope)

    def _informer_for(self, scope: Scope, provider: Scope) -> Informer:
        informer = self._running.get(provider) or self._start(provider)
        if provider == scope or informer.counts.loads:
            return informer
        # Until the wider one has loaded, one that lingers serves it better.
        lingering = (each for each in self._candidates(scope) if each.scope in self._lingering)
        return next((it for it in lingering if it.health.may_serve and it.scope.covers(scope)), informer)

    def _must_linger(self, informer: Informer, provider: Scope | None) -> bool:
        def staying(scope: Scope) -> Iterable[Informer]:
            return (each for each in self._candidates(scope) if each.scope not in self._lingering)

        is_needed = informer.scope in self._requests or not informer.health.refused
        if provider and is_needed and must_linger(informer, self._running.get(provider)):
            return True
        version, resolver = version_to_reach(informer, staying), self.resolver_of(informer)
        if version > resolver.quiet_until:
            resolver.catch_up(version)
        return version > resolver.quiet_until

    def _start(self, scope: Scope) -> Informer:
        served = Served()
        served.put(scope, self._requests[scope])
        informer = self._running[scope] = Informer(scope, served.settings(self.config))
        parent = next((it for it in self._stopped if it.health.may_serve and it.scope.covers(scope)), None)
        steps = informer.succeed(parent) if parent else iter(())
        for _ in itertools.islice(steps, _INHERITED_AT_ONCE):
            pass
        predecessor = self._reflectors[parent] if parent else None
        self._reflectors[informer] = Reflector(informer, self.shared, predecessor, steps)
        self._served[informer] = served
        self.routes.add(informer)
        informer.on_change = partial(self._note_change, informer)
        return informer

    def _stop(self, informer: Informer) -> None:
        self._sharing.note_refused(informer.scope, False)
        self._reflectors[informer].stop()
        self._stopped.append(self._running.pop(informer.scope))
        self._marked.update(self._served[informer].requests.keys() - {informer.scope})

    def _discard(self, informer: Informer) -> None:
        self.routes.remove(informer)
        self._hand_over(informer)
        del self._reflectors[informer], self._served[informer]
        # The informer itself may linger in a reference cycle, but its objects must not.
        informer.forget(None)

    def _serve(self, informer: Informer, scope: Scope, requests: list[ScopeRequest]) -> None:
        """With no requests, it no longer serves the scope."""
        self._served[informer].put(scope, requests)
        self._configure(informer)

    def _configure(self, informer: Informer) -> None:
        served = self._served[informer]
        if served.requests and (settings := served.settings(self.config)) != informer.settings:
            informer.configure(settings)
            self.routes.add(informer)

    def _hand_over(self, informer: Informer) -> None:
        for subscription, successor in hand_over(informer, self._candidates):
            self.resolver_of(successor).verify_start(subscription)

    def _candidates(self, scope: Scope) -> Iterable[Informer]:
        return filter(self.runs, self.routes.find(scope.resource, scope.selector.namespace).informers)
