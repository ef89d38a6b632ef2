"""Queues over real informers, with no apiserver. The test brings the events, and time is virtual."""

import asyncio
import contextlib
import functools
import itertools
import json
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from cachesvc import clock, metrics
from cachesvc.config.load import ConfigSource
from cachesvc.informers.entries.entry import Entry
from cachesvc.informers.reads.feeds import Feeds
from cachesvc.informers.registry.changes import Changes
from cachesvc.informers.registry.requests import Registration, Source
from cachesvc.informers.registry.routing import Routes
from cachesvc.kube import Status
from cachesvc.queues import queues
from cachesvc.queues.causes import REQUEST
from cachesvc.queues.claims import Outcome, Result
from cachesvc.queues.lease import LeaseClient
from cachesvc.upstream.errors import ApiError
from tests.support import virtual_time
from tests.support.parts import PODS, WIDGETS, synced_informer, tell

OF_PODS, OF_WIDGETS = {"resource": "v1/pods"}, {"resource": "example.com/v1/widgets"}
SUCCESS, ERROR = Result(Outcome.SUCCESS), Result(Outcome.ERROR, error="why")


def with_world(test):
    """Runs an async test, whose first argument is a `World`."""

    async def main(arguments):
        async with contextlib.AsyncExitStack() as stack:
            await test(World(stack), **arguments)

    def run(**arguments):
        virtual_time.run(main(arguments))

    functools.update_wrapper(run, functools.partial(test, None))
    return run


class World:
    """What replicas share: the cluster's events and Leases."""

    def __init__(self, stack):
        self.replicas, self.leases = [], {}
        # Of each request for a Lease.
        self.latency = 0
        self.versions = itertools.count(2)
        self._stack = stack
        stack.enter_context(mock.patch.object(metrics.REGISTRY, "register"))
        stack.enter_context(mock.patch.object(queues, "LeaseClient", _Leases))

    async def replica(self, **spec):
        self.replicas.append(replica := Replica(self, {"name": "q", "for": OF_PODS, **spec}))
        self._stack.push_async_callback(replica.kill)
        await asyncio.sleep(0.01)
        return replica

    async def tell(self, kind, *keys, resource=PODS, **content):
        for key in keys:
            version = next(self.versions)
            for replica in self.replicas:
                replica.hear((resource, kind, key, version, content))
            await asyncio.sleep(0.001)

    async def churn(self, *keys, **content):
        for key in keys:
            await self.tell("ADDED", key, **content)
            await self.tell("DELETED", key, **content)


class Replica:
    """One sidecar, with the queue `q`. It stands in for the cache, the registry and the upstream too."""

    def __init__(self, world, spec):
        self.world, self.spec, self.config = world, spec, _config(spec)
        self.credentials = SimpleNamespace(namespace="own")
        self.registered, self.routes, self.changes = {}, Routes(), Changes()
        self.is_cut_off, self.discovery = False, None
        # While it is a list, events wait there.
        self.late = None
        # How long it takes to look up a fence, and those that have been.
        self.lookup_seconds, self.lookups = 0.002, []
        self._looking_up = set()
        self.queues = queues.Queues(self, self)
        self._tasks = [asyncio.create_task(each) for each in (self.queues.run(), self._bookmarks())]

    @property
    def queue(self):
        return self.queues.by_name["q"]

    @property
    def pods(self):
        return self.routes.concerned_by(PODS)[0]

    def reload(self, **changes):
        self.queues.configure(_config(self.spec | changes))

    async def kill(self):
        for task in self._tasks:
            task.cancel()
        ends = await asyncio.gather(*self._tasks, return_exceptions=True)
        assert all(isinstance(each, asyncio.CancelledError) for each in ends), ends
        for queue in self.queues.by_name.values():
            queue.stop()

    async def next(self, wait=1):
        """As a worker would see it. None if there was no key."""
        if claim := self.queue.try_next() or await self.queue.next(wait):
            body = claim.shown.body
            return SimpleNamespace(claim=claim, key=claim.key, gone=claim.gone, object=json.loads(body))
        return None

    def trigger(self, key):
        self.queue.work.add(key, True, REQUEST)

    def done(self, got, result=SUCCESS):
        self.queue.claims.end(got.claim, result)

    async def drain(self, wait=1):
        """Succeeds with every key, and returns their claims."""
        claims = []
        while got := await self.next(wait):
            claims.append(got)
            self.done(got)
        return claims

    async def keys(self, wait=1):
        return [got.key for got in await self.drain(wait)]

    def work(self, fails_on=()):
        """Starts a worker."""

        async def loop():
            while True:
                if got := await self.next(30):
                    self.done(got, ERROR if got.key in fails_on else SUCCESS)

        self._tasks.append(task := asyncio.create_task(loop()))
        return task

    def hear(self, event):
        resource, kind, key, version, content = event
        if self.late is not None:
            self.late.append(event)
        for informer in self.routes.concerned_by(resource, key.split("/")[0]) if self.late is None else ():
            tell(informer, kind, key, version, **content)

    def catch_up(self):
        events, self.late = self.late, None
        for event in events:
            self.hear(event)

    def subscribe(self, entry):
        resource = PODS if entry.resource.name == "pods" else WIDGETS
        selection = Entry(entry, resource, Source.FILE)
        for scope in selection.named.values():
            if scope.id not in self.registered:
                self.registered[scope.id] = Registration(scope, [], informer := synced_informer(scope))
                self.routes.add(informer)
                informer.on_change = functools.partial(self.changes.announce, scope)
        namespaces = SimpleNamespace(version=0, matches=lambda *_: False)
        return Feeds(self, SimpleNamespace(listeners=[], namespaces=namespaces), lambda: selection)

    def catch_up_with_cluster(self):
        pass

    def runs(self, informer):
        return True

    def resolver_of(self, informer):
        def answer(subject, began):
            self._looking_up.remove(subject)
            informer.fences.unknown.resolve(subject, began)
            informer.notify()

        def resolve(subjects):
            for subject in set(subjects) - self._looking_up:
                self._looking_up.add(subject)
                self.lookups.append(subject)
                asyncio.get_running_loop().call_later(
                    self.lookup_seconds, answer, subject, clock.now() + 1e-9
                )

        return SimpleNamespace(resolve=resolve, catch_up=mock.Mock())

    async def _bookmarks(self):
        while True:
            await asyncio.sleep(5)
            for each in self.registered.values() if self.late is None else ():
                each.informer.mark(each.informer.health)


class _Leases(LeaseClient):
    """Keeps them in the world, behind the real client's timeout and parsing."""

    def __init__(self, replica, name):
        super().__init__(self, name)
        self._replica, self._world = replica, replica.world

    @contextlib.asynccontextmanager
    async def open(self, request):
        async with asyncio.timeout(request.timeout):
            await asyncio.sleep(3600 if self._replica.is_cut_off else self._world.latency)
        stored = self._world.leases.get(self.name.name)
        if request.method != "GET":
            document = json.loads(request.body)
            if document["metadata"].get("resourceVersion") != (
                stored and stored["metadata"]["resourceVersion"]
            ):
                raise ApiError(Status(409, "conflict"))
            document["metadata"]["resourceVersion"] = str(next(self._world.versions))
            stored = self._world.leases[self.name.name] = document
        if stored is None:
            raise ApiError(Status(404, "not found"))
        yield SimpleNamespace(status=201, read=mock.AsyncMock(return_value=json.dumps(stored).encode()))


def _config(spec):
    return ConfigSource(Path("config.yaml")).parse(
        json.dumps({"queues": [spec], "allowWrites": True}).encode()
    )
