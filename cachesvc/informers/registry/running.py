"""The informers that exist, each with its reflector and the scopes that it serves."""

import itertools
from collections.abc import Callable, Iterable
from functools import partial

from cachesvc.config.schema import Config
from cachesvc.informers.informer import Informer
from cachesvc.informers.reflector.phases import Load
from cachesvc.informers.reflector.reflector import Reflector
from cachesvc.informers.reflector.shared import Shared
from cachesvc.informers.registry.handover import hand_over
from cachesvc.informers.registry.requests import ScopeRequest, Served
from cachesvc.informers.registry.routing import Routes
from cachesvc.kube import Scope
from cachesvc.upstream.client import Upstream

# Copying this many objects takes about one turn of the event loop, and spares a successor any miss.
_INHERITED_AT_ONCE = 500


class Running:
    def __init__(self, upstream: Upstream, on_change: Callable[[Informer], None]) -> None:
        self._on_change = on_change
        self.routes = Routes()
        self.shared = Shared(upstream, self.routes.concerned_by)
        self.by_scope: dict[Scope, Informer] = {}
        # These still answer, until the scopes that they served have informers of their own.
        self.stopped: list[Informer] = []
        self.reflectors: dict[Informer, Reflector] = {}
        self._served: dict[Informer, Served] = {}

    def start(self, scope: Scope, wants: list[ScopeRequest], config: Config) -> Informer:
        served = Served()
        served.put(scope, wants)
        informer = self.by_scope[scope] = Informer(scope, served.settings(config))
        parent = next((it for it in self.stopped if it.health.may_serve and it.scope.covers(scope)), None)
        steps = informer.succeed(parent) if parent else iter(())
        for _ in itertools.islice(steps, _INHERITED_AT_ONCE):
            pass
        phase = self.reflectors[parent].phase_for_successor if parent else Load()
        self.reflectors[informer] = Reflector(informer, self.shared, phase, steps)
        self._served[informer] = served
        self.routes.add(informer)
        informer.on_change = partial(self._on_change, informer)
        return informer

    def served_by(self, informer: Informer) -> list[Scope]:
        return list(self._served[informer].wants) if informer in self._served else []

    def stop(self, informer: Informer) -> Iterable[Scope]:
        """Returns the scopes that it served."""
        del self.by_scope[informer.scope]
        self.reflectors[informer].stop()
        self.stopped.append(informer)
        return self._served[informer].wants

    def discard_one_stopped(self) -> None:
        informer = self.stopped.pop()
        self.routes.remove(informer)
        self.hand_over(informer)
        del self.reflectors[informer], self._served[informer]
        # The informer itself may linger in a reference cycle, but its objects must not.
        informer.forget(None)

    def serve(self, informer: Informer, scope: Scope, wants: list[ScopeRequest], config: Config) -> None:
        """With no wants, it no longer serves the scope."""
        self._served[informer].put(scope, wants)
        self.configure(informer, config)

    def configure(self, informer: Informer, config: Config) -> None:
        served = self._served[informer]
        if served.wants and (settings := served.settings(config)) != informer.settings:
            informer.configure(settings)
            self.routes.add(informer)

    def hand_over(self, informer: Informer) -> None:
        for subscription, successor in hand_over(informer, self.candidates):
            self.reflectors[successor].resolver.verify_start(subscription)

    def candidates(self, scope: Scope) -> Iterable[Informer]:
        informers = self.routes.find(scope.resource, scope.selector.namespace).informers
        return (each for each in informers if self.by_scope.get(each.scope) is each)
