"""The informers over a simulated apiserver, in virtual time: for what takes minutes, or exact timing."""

import asyncio
import contextlib
import functools
import json
import random
from types import SimpleNamespace
from unittest import mock
from urllib.parse import parse_qsl

from cachesvc import clock
from cachesvc.config.schema import Config
from cachesvc.informers.cache import Cache
from cachesvc.kube import Status
from cachesvc.kube.paths import parse_path
from cachesvc.kube.wire import INITIAL_EVENTS_END
from cachesvc.upstream.errors import ApiError, SilenceError, UnreachableError
from tests.support import virtual_time

KINDS = {"namespaces": "Namespace", "pods": "Pod", "secrets": "Secret", "services": "Service"}
_LATENCY = 0.002


def simulated(test):
    """Runs an async test, whose first argument is a `Simulation`."""

    async def main(arguments):
        simulation = Simulation()
        try:
            await test(simulation, **arguments)
        finally:
            await simulation.stop()

    def run(**arguments):
        dice = random.Random(0)
        with mock.patch.multiple(random, uniform=dice.uniform, randint=dice.randint):
            virtual_time.run(main(arguments))

    functools.update_wrapper(run, functools.partial(test, None))
    return run


class Simulation:
    """It stands in for the upstream. Objects have only metadata, and selectors are ignored."""

    def __init__(self):
        self.version, self.release = 1, "v1.34.0"
        self.objects = {plural: {} for plural in KINDS}
        self.requests, self.watches = [], []
        # Each gets a request, and says whether it fails so.
        self.forbids = self.hangs = self.drops = lambda _: False
        self.streams = self.sends_bookmarks = True
        self._events = []

    # For the test.

    async def start(self, **config):
        self.cache = Cache(self, Config.model_validate(config))
        self._tasks = asyncio.gather(*self.cache.background_tasks())
        await self.pass_time(0.1)
        return self.cache

    async def stop(self):
        assert not self._tasks.done(), self._tasks.exception()
        self._tasks.cancel()
        await asyncio.wait([self._tasks])
        self._tasks.exception()

    async def pass_time(self, seconds=0.1):
        """Then looks at everything again. That must find no work, or some change was not announced."""
        await asyncio.sleep(seconds)
        tenants = self.cache.tenants

        def state():
            members = tenants.entries.values()
            return [(it.is_starting, *map(set, (it.entered, it.waiting, it.first))) for it in members]

        before = state()
        tenants._mark_all()
        list(tenants._work())
        assert state() == before

    def put(self, plural, key, labels=None, **metadata):
        namespace, _, name = key.rpartition("/")
        metadata |= {"name": name, "uid": key, "labels": labels or {}}
        kind = "MODIFIED" if key in self.objects[plural] else "ADDED"
        self.objects[plural][key] = metadata | ({"namespace": namespace} if namespace else {})
        self._publish(plural, kind, self.objects[plural][key])

    def delete(self, plural, key):
        self._publish(plural, "DELETED", dict(self.objects[plural].pop(key)))

    def cut(self, when=lambda _: True):
        for watch in filter(when, self.watches):
            watch.lines.put_nowait(UnreachableError("cut"))

    def informer(self, plural, namespace=""):
        scopes = {each.scope: each for each in self.cache.registry.running}
        found = (it for it in scopes if (it.resource.plural, it.selector.namespace) == (plural, namespace))
        return scopes.get(next(found, None))

    def take_requests(self):
        taken, self.requests = [f"{each.verb} {each.plural or each.path}" for each in self.requests], []
        return sorted(taken)

    # For the informers.

    async def wait_for_success(self, _, timeout):
        await asyncio.sleep(timeout)

    async def fetch(self, purpose, target, accept, timeout=30):
        async with self.open(SimpleNamespace(target=target, timeout=timeout)) as response:
            return await response.next_chunk()

    @contextlib.asynccontextmanager
    async def open(self, request):
        self.requests.append(asked := _Asked(request.target))
        deadline = clock.now() + request.timeout
        await asyncio.sleep(_LATENCY)
        while self.hangs(asked):
            if clock.now() > deadline:
                raise SilenceError("no answer")
            await asyncio.sleep(0.05)
        if self.drops(asked):
            raise UnreachableError("cannot connect")
        if self.forbids(asked):
            raise ApiError(Status(403, "forbidden"))
        if asked.verb != "watch":
            asked.send(self._list(asked) if asked.plural else self._document(asked.path))
            asked.lines.put_nowait(b"")
            yield asked
            return
        self._begin_watch(asked)
        self.watches.append(asked)
        bookmarks = asyncio.create_task(self._tend(asked))
        try:
            yield asked
        finally:
            bookmarks.cancel()
            self.watches.remove(asked)

    def _document(self, path):
        if path == "/version":
            return {"gitVersion": self.release, "minor": self.release.split(".")[1]}
        common = {"verbs": ["get", "list", "watch"]}
        if path == "/api/v1":
            listed = ({"name": it, "kind": KINDS[it], "namespaced": it != "namespaces"} for it in KINDS)
            return {"resources": [each | common for each in listed]}
        scopes = dict.fromkeys(KINDS, "Namespaced") | {"namespaces": "Cluster"}
        listed = ({"resource": it, "responseKind": {"kind": KINDS[it]}, "scope": scopes[it]} for it in KINDS)
        core = {"versions": [{"version": "v1", "resources": [each | common for each in listed]}]}
        return {"items": [core] if path == "/api" else []}

    def _list(self, asked):
        items = [{"metadata": each} for each in self.objects[asked.plural].values() if asked.covers(each)]
        metadata = {"resourceVersion": asked.query.get("resourceVersion", str(self.version))}
        return {"kind": f"{KINDS[asked.plural]}List", "metadata": metadata, "items": items}

    def _begin_watch(self, watch):
        if "sendInitialEvents" not in watch.query:
            for plural, kind, metadata in self._events:
                if int(metadata["resourceVersion"]) > int(watch.query["resourceVersion"]):
                    watch.tell(plural, kind, metadata)
        elif self.streams:
            for metadata in self.objects[watch.plural].values():
                watch.tell(watch.plural, "ADDED", metadata)
            watch.bookmark(self.version, annotations={INITIAL_EVENTS_END: "true"})
        else:
            raise ApiError(Status(422, "sendInitialEvents is forbidden for watch"))

    async def _tend(self, watch):
        ends = clock.now() + int(watch.query["timeoutSeconds"])
        while clock.now() < ends:
            await asyncio.sleep(min(60, ends - clock.now() + 0.001))
            if self.sends_bookmarks:
                watch.bookmark(self.version)
        watch.lines.put_nowait(b"")

    def _publish(self, plural, kind, metadata):
        self.version += 1
        metadata["resourceVersion"] = str(self.version)
        self._events.append((plural, kind, metadata))
        for watch in self.watches:
            watch.tell(plural, kind, metadata)


class _Asked:
    """A request, and its response."""

    headers = ()

    def __init__(self, target):
        self.path, _, query = target.partition("?")
        self.query, target = dict(parse_qsl(query)), parse_path(self.path)
        self.plural, self.namespace = (target.resource.plural, target.namespace) if target else ("", "")
        self.verb = "watch" if "watch" in self.query else "list" if target else "get"
        self.lines = asyncio.Queue()

    def covers(self, metadata):
        return self.namespace in ("", metadata.get("namespace"))

    def send(self, document):
        self.lines.put_nowait(json.dumps(document, separators=(",", ":")).encode() + b"\n")

    def tell(self, plural, kind, metadata):
        if plural == self.plural and (kind == "BOOKMARK" or self.covers(metadata)):
            body = {"kind": KINDS[plural], "apiVersion": "v1", "metadata": metadata}
            self.send({"type": kind, "object": body})

    def bookmark(self, version, **metadata):
        self.tell(self.plural, "BOOKMARK", {"resourceVersion": str(version), **metadata})

    async def raise_for_status(self):
        pass

    async def next_chunk(self, timeout=None):
        try:
            async with asyncio.timeout(timeout):
                line = await self.lines.get()
        except TimeoutError:
            raise SilenceError("nothing came") from None
        if isinstance(line, Exception):
            raise line
        return line
