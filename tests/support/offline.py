"""A whole cache with no apiserver, in virtual time. The test loads its informers, and brings their events."""

import asyncio
import contextlib
import itertools
from types import SimpleNamespace
from unittest import mock

from cachesvc import clock
from cachesvc.config.schema import Config
from cachesvc.informers.answers import settled
from cachesvc.informers.cache import Cache
from cachesvc.informers.informer import Health, State
from cachesvc.informers.informer.schema import Schema
from cachesvc.informers.reflector.resolver import Resolver
from cachesvc.informers.registry import registry
from cachesvc.kube.fields import selectable_fields
from cachesvc.kube.resources import ResourceInfo
from cachesvc.upstream.discovery import Discovery
from tests.support.parts import POD_FORMAT, PODS, read_of, store_of

_PODS_INFO = ResourceInfo(PODS, "Pod", namespaced=True, verbs=frozenset({"get", "list", "watch"}))


class Offline:
    def __init__(self, config):
        self.cache = Cache(mock.Mock(), Config.model_validate(config))
        self.registry = self.cache.registry

    def informer_in(self, namespace):
        return next(each for each in self.registry.running if each.scope.selector.namespace == namespace)

    def load(self, informer, pods=(), version=1):
        informer.describe(Schema.of(informer.scope, True, POD_FORMAT, "v1"), selectable_fields(PODS))
        informer.replace(store_of(informer, pods), version, clock.now())
        informer.mark(Health(State.SYNCED))

    def read(self, url, **headers):
        """A task. The read arrives now."""
        return asyncio.create_task(settled(self.cache.resolve(read_of(url, **headers), clock.now())))


@contextlib.asynccontextmanager
async def offline(config, apiserver):
    """For entries of pods. `apiserver` stands in for each informer's `ListWatch`, in its small requests."""

    def reflector(informer, shared, *_):
        resolver = Resolver(informer, apiserver, shared)

        def sweep(now):
            informer.sweep(now)
            resolver.sweep(now, is_watching=informer.health.state is State.SYNCED)

        idle = {name: mock.Mock() for name in ("stop", "relist", "retry_now", "note_reconfigured")}
        return SimpleNamespace(resolver=resolver, sweep=sweep, **idle)

    async def resolve_all(_, names, since=None):
        return dict.fromkeys(names, _PODS_INFO)

    loop, ticks = asyncio.get_running_loop(), itertools.count()
    with (
        mock.patch.object(registry, "Reflector", reflector),
        mock.patch.object(Discovery, "resolve_all", resolve_all),
        mock.patch.object(Discovery, "resolve", mock.AsyncMock(return_value=_PODS_INFO)),
        # As on a real clock, no two things happen at the same time.
        mock.patch.object(clock, "now", lambda: loop.time() + next(ticks) * 1e-11),
    ):
        sidecar = Offline(config)
        tasks = asyncio.gather(*sidecar.cache.background_tasks())
        await asyncio.sleep(0.001)
        try:
            yield sidecar
        finally:
            tasks.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await tasks
