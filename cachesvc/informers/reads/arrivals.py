"""Tells those who wait for an informer when one may have come. They cost nothing until then."""

import asyncio
from collections.abc import Callable, Iterator

from cachesvc import clock
from cachesvc.informers.informer import Informer, State
from cachesvc.informers.registry.routing import Routes
from cachesvc.kube import Resource
from cachesvc.kube.paths import Target

_INTERVAL = 0.25
# Past this, the interval grows.
_INFORMERS_A_SECOND = 1000

_Listener = Callable[[], None]


class Arrivals:
    def __init__(self, routes: Routes) -> None:
        self._routes = routes
        self._listeners: dict[Resource, dict[str, set[_Listener]]] = {}
        # The synced informers of each awaited resource, as they last were.
        self._seen: dict[Resource, dict[Informer, object]] = {}
        self._task: asyncio.Task[None] | None = None

    def listen(self, target: Target, listener: _Listener) -> None:
        self._listeners.setdefault(target.resource, {}).setdefault(target.namespace, set()).add(listener)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())

    def expect(self, informer: Informer) -> None:
        """For one that a listener has found out of sync, which may be over before the next look."""
        self._seen.get(informer.scope.resource, {}).pop(informer, None)

    def leave(self, target: Target, listener: _Listener) -> None:
        by_namespace = self._listeners[target.resource]
        by_namespace[target.namespace].remove(listener)
        if not by_namespace[target.namespace]:
            del by_namespace[target.namespace]
        if not by_namespace:
            del self._listeners[target.resource]
            self._seen.pop(target.resource, None)

    async def _run(self) -> None:
        while self._listeners:
            await asyncio.sleep(max(_INTERVAL, sum(map(len, self._seen.values())) / _INFORMERS_A_SECOND))
            await clock.run_in_turns(step for each in list(self._listeners) for step in self._look_at(each))

    def _look_at(self, resource: Resource) -> Iterator[None]:
        if (by_namespace := self._listeners.get(resource)) is None:
            return
        before = self._seen.get(resource, {})
        now = self._seen[resource] = {
            each: (each.counts.loads, each.fields)
            for each in self._routes.concerned_by(resource)
            if each.health.state is State.SYNCED
        }
        places = {each.scope.selector.namespace for each in now if now[each] != before.get(each)}
        audiences = by_namespace.values() if "" in places else (by_namespace.get(it, ()) for it in places)
        for listener in [each for audience in audiences for each in audience]:
            listener()
            yield
