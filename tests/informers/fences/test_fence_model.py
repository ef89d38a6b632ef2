"""Interleaves writes, responses, events and relists with reads, claims and merged lists."""

import asyncio
import json
import random
from collections import Counter
from functools import partial
from urllib.parse import quote

import pytest

from cachesvc import clock
from cachesvc.informers.answers import Confirmed, Forward, ListHit, ObjectHit
from cachesvc.informers.fences import known_versions, unknown_outcomes
from cachesvc.informers.informer.record import record
from cachesvc.kube import Reason, observations
from cachesvc.kube.paths import Target
from cachesvc.kube.wire import Event, parse_page
from tests.support import virtual_time
from tests.support.offline import offline
from tests.support.parts import PODS, decided, read_of, selector, store_of, synced_informer
from tests.support.strategies import encoded, pod_at

KEYS = [(namespace, name) for namespace in "ab" for name in "pqr"]
SUCCESS = {"kind": "Status", "status": "Success"}
SEEDS = 20
# A run of reads stays under the 250 ms after which a read is forwarded.
STEP_SECONDS, ROUND_TRIP_SECONDS = 0.0001, 0.03


def matches(wanted, pod):
    if pod is None or wanted.namespace not in ("", pod["metadata"]["namespace"]):
        return False
    fields = {"metadata.name": pod["metadata"]["name"], "spec.nodeName": pod["spec"]["nodeName"]}
    return all(pod["metadata"]["labels"].get(key) in values for key, _, values in wanted.labels) and all(
        fields[term.path] == term.value for term in wanted.fields
    )


class Stream:
    """One informer's watch."""

    def __init__(self, informer, states):
        self.informer, self._states = informer, states
        self.streamed = 1
        self.unsent = []  # The rest of the events of version `streamed`.

    def deliver_event(self):
        if not self.unsent and self.streamed < len(self._states) - 1:
            self.streamed += 1
            self.unsent = list(self._events_of(self.streamed))
        elif not self.unsent:
            self._deliver_bookmark()
        if self.unsent:
            self.informer.apply(self.unsent.pop(0))

    def deliver_up_to(self, version):
        while self.streamed < version or self.unsent:
            self.deliver_event()
        self._deliver_bookmark()

    def _deliver_bookmark(self):
        self.informer.apply(Event("BOOKMARK", encoded({"metadata": {"resourceVersion": str(self.streamed)}})))

    def _events_of(self, version):
        for key in KEYS:
            old, new = (self._states[each].get(key) for each in (version - 1, version))
            was_in, is_in = (matches(self.informer.scope.selector, pod) for pod in (old, new))
            if old != new and is_in:
                yield Event("MODIFIED" if was_in else "ADDED", encoded(new))
            elif old != new and was_in:
                stamped = old | {"metadata": old["metadata"] | {"resourceVersion": str(version)}}
                yield Event("DELETED", encoded(stamped))


class World:
    """The cluster, and what is on its way from there. Each subclass is one user of the fences."""

    # A lookup that was already under way, the read's own, one for the whole namespace, and their events.
    most_round_trips = 4

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.states = [{}, {}]  # The cluster at each version.
        self.scope = self.random.choice(
            [selector(), selector("a"), selector(labels="app=x"), selector(fields="spec.nodeName=n")]
        )
        self.on_the_way = []  # Responses, which arrive in any order.
        self.floor = dict.fromkeys(KEYS, 1)  # No read may show a key as it was before this version.
        self.reads = []
        self.tally = Counter()

    def entry(self):
        scope, entry = self.scope, {"resource": "v1/pods"}
        entry |= {"namespaces": [scope.namespace]} if scope.namespace else {}
        entry |= {"labelSelector": scope.label_text, "fieldSelector": scope.field_text}
        return entry | ({"notFound": "trust"} if not scope.filtered and self.random.random() < 0.5 else {})

    def config(self):
        return {"resources": [self.entry()]}

    async def start(self, sidecar):
        self.sidecar = sidecar
        self.streams = [Stream(each, self.states) for each in sidecar.registry.running]
        for each in self.streams:
            sidecar.load(each.informer)
        await asyncio.sleep(0.1)

    @property
    def version(self):
        return len(self.states) - 1

    def commit(self, key, exists):
        state, pick = dict(self.states[-1]), self.random
        old = state.pop(key, None)
        if exists:
            uid = old["metadata"]["uid"] if old else f"u{self.version}"
            state[key] = pod_at(*key, self.version + 1, {"app": pick.choice("xy")}, pick.choice("nm"), uid)
        self.states.append(state)
        return state.get(key, old)

    def respond_later(self, observation, keys):
        version, sent_at = self.version, clock.now()

        def arrive():
            self.sidecar.cache.record(PODS, observation, sent_at)
            self.floor |= {key: max(self.floor[key], version) for key in keys}

        self.on_the_way.append(arrive)

    def write(self):
        key = self.random.choice(KEYS)
        target, current = Target(PODS, *key), self.states[-1].get(key)
        method, code, body, keys = "PUT", 200, None, [key]
        match self.random.choice(
            ["put", "put", "put", "no-op", "scale", "delete", "sweep", "expire", "lost", "conflict"]
        ):
            case "no-op" if current:
                body = current
            case "scale" if current:
                target = Target(PODS, *key, "scale")
                body = {"kind": "Scale", "metadata": self.commit(key, True)["metadata"]}
            case "delete" if current:
                method, body = (
                    "DELETE",
                    SUCCESS | {"details": {"uid": self.commit(key, False)["metadata"]["uid"]}},
                )
            case "sweep":
                method, target, keys = (
                    "DELETE",
                    Target(PODS, key[0]),
                    [each for each in KEYS if each[0] == key[0]],
                )
                for each in keys:
                    self.commit(each, False)
            case "expire":
                gone = [each for each in KEYS if each[0] == key[0]]
                self.states.append({k: pod for k, pod in self.states[-1].items() if k not in gone})
                self.respond_later(observations.Absent("/".join(key), self.version), keys)
                return
            case "lost":
                code = self.commit(key, True) and None
            case "conflict":
                code = 409
            case _:
                body = self.commit(key, True)
        self.respond_later(observations.of_write(method, target, False, code, encoded(body)), keys)

    def write_directly(self):
        self.commit(self.random.choice(KEYS), self.random.random() < 0.7)

    def get_live(self, key=None):
        key = key or self.random.choice(KEYS)
        pod = self.states[-1].get(key)
        self.respond_later(observations.of_get(Target(PODS, *key), 200 if pod else 404, encoded(pod)), [key])

    def list_live(self):
        namespace, name = self.random.choice([*KEYS, ("a", ""), ("b", ""), ("", ""), ("", "p")])
        wanted = selector(namespace, fields=f"metadata.name={name}" if name else "")
        body = encoded({"metadata": {"resourceVersion": str(self.version)}})
        keys = [key for key in KEYS if namespace in ("", key[0]) and name in ("", key[1])]
        self.respond_later(observations.of_list(wanted, 200, body, self.random.random() < 0.5), keys)

    def probe(self):
        """As for a measure of lag."""
        unknown = self.random.choice(self.streams).informer.fences.unknown
        self.on_the_way.append(partial(unknown.note_cluster_version, self.version, clock.now()))

    def deliver_response(self):
        if self.on_the_way:
            self.on_the_way.pop(self.random.randrange(len(self.on_the_way)))()

    def deliver_event(self):
        for each in self.random.choices(self.streams, k=len(self.streams)):
            each.deliver_event()

    async def round_trip(self):
        """All that is on its way now arrives, while new writes raise new fences and their events lag."""
        responses, self.on_the_way, version = self.on_the_way, [], self.version
        for _ in range(3):
            self.write()
            self.deliver_response()
        for each in self.streams:
            each.deliver_up_to(version)
        for arrive in responses:
            arrive()
        await asyncio.sleep(ROUND_TRIP_SECONDS)

    def relist(self):
        stream = self.random.choice(self.streams)
        began, version, pods = clock.now(), self.version, self.select(stream.informer.scope.selector)

        def arrive():
            if version >= stream.streamed:
                stream.streamed, stream.unsent = version, []
                stream.informer.replace(store_of(stream.informer, pods), version, began)

        self.on_the_way.append(arrive)

    def sweep(self):
        self.random.choice(self.streams).informer.sweep(clock.now())

    def select(self, wanted):
        return [pod for pod in self.states[-1].values() if matches(wanted, pod)]

    async def lookup(self, wanted, name, _metadata_only):
        return await self.list_later([pod for pod in self.select(wanted) if pod["metadata"]["name"] == name])

    async def pages(self, _purpose, wanted, metadata_only):
        yield await self.list_later([{"metadata": pod["metadata"]} for pod in self.select(wanted)])

    async def list_later(self, items):
        page = {"kind": "PodList", "metadata": {"resourceVersion": str(self.version)}, "items": items}
        arrived = asyncio.Event()
        self.on_the_way.append(arrived.set)
        await arrived.wait()
        return parse_page(encoded(page))

    def query(self):
        """Selectors that the entry covers."""
        labels = self.scope.label_text or self.random.choice(["", "app=y"])
        fields = self.scope.field_text or self.random.choice(["", "spec.nodeName=m"])
        return f"?labelSelector={quote(labels)}&fieldSelector={quote(fields)}"

    def read(self):
        self.reads.append(asyncio.create_task(self._count_wait(self.ask(dict(self.floor)))))

    async def _count_wait(self, asking):
        began = clock.now()
        await asking
        self.tally["waited" if clock.now() - began > STEP_SECONDS / 2 else "at once"] += 1

    def check(self, floor, keys, wanted, versions):
        """`versions` are those of the objects that were shown, by key."""
        for key in keys:
            since = (state.get(key) for state in self.states[floor[key] :])
            allowed = [
                int(it["metadata"]["resourceVersion"]) if matches(wanted, it) else None for it in since
            ]
            version = versions.get("/".join(key))
            assert version in allowed, f"{key} is shown as it was before version {floor[key]}"
            if version:
                self.floor[key] = max(self.floor[key], version)

    async def check_list(self, floor, url):
        hit = await self.sidecar.read(url)
        assert isinstance(hit, ListHit), hit
        wanted = read_of(url).selector
        self.check(
            floor, KEYS, wanted._replace(namespace=self.namespace_of(wanted)), versions_of(hit.objects)
        )

    def namespace_of(self, wanted):
        return wanted.namespace


def versions_of(objects):
    return {each.key: each.version for each in objects if each}


class Reads(World):
    def config(self):
        # Another informer of the same resource, with which lookups are shared.
        has_neighbour = self.scope.filtered and self.random.random() < 0.5
        neighbour = {"resource": "v1/pods", "labelSelector": "other=label"}
        return {"resources": [self.entry(), *[neighbour] * has_neighbour]}

    async def ask(self, floor):
        key = (self.scope.namespace or self.random.choice("ab"), self.random.choice("pqr"))
        if self.random.random() < 0.6:
            namespace = self.random.choice([key[0], self.scope.namespace])
            await self.check_list(floor, PODS.path(namespace) + self.query())
            return
        answer = await self.sidecar.read(f"{PODS.path(key[0])}/{key[1]}")
        if answer == Forward(Reason.FENCE):
            self.get_live(key)
            return
        if isinstance(answer, ObjectHit):
            versions = versions_of([answer.found])
        else:
            assert isinstance(answer, Confirmed), answer
            found = json.loads(answer.result)["metadata"] if isinstance(answer.result, bytes) else None
            versions = {"/".join(key): int(found["resourceVersion"])} if found else {}
        self.check(floor, [key], selector(), versions)


class Claims(World):
    # It may take as many again to confirm that the object is gone.
    most_round_trips = 8

    async def start(self, sidecar):
        await super().start(sidecar)
        self.feeds = sidecar.cache.subscribe(sidecar.cache.config.resources[0])
        self.following = asyncio.create_task(self.feeds.run(lambda *_: (), lambda: None))
        await asyncio.sleep(0.1)

    async def ask(self, floor):
        key = (self.scope.namespace or self.random.choice("ab"), self.random.choice("pqr"))
        read = self.feeds.read("/".join(key))
        while (found := read.attempt()) is None:
            await read.wait(60)
        self.check(floor, [key], self.scope, versions_of([found.stored]))


class MergedLists(World):
    def entry(self):
        namespaces = [self.scope.namespace] if self.scope.namespace else ["a", "b"]
        return super().entry() | {"namespaces": namespaces, "allNamespaces": "merge"}

    def namespace_of(self, _):
        return self.scope.namespace

    async def ask(self, floor):
        await self.check_list(floor, PODS.path("") + self.query())


async def explore(world):
    steps = {
        world.write: 6,
        world.write_directly: 2,
        world.get_live: 1,
        world.probe: 0.5,
        world.list_live: 0.5,
        world.relist: 0.3,
        world.sweep: 1,
        world.deliver_response: 12,
        world.deliver_event: world.random.choice([3, 10, 20]),
        world.read: 8,
    }
    async with offline(world.config(), world) as sidecar:
        await world.start(sidecar)
        for step in world.random.choices(list(steps), list(steps.values()), k=300):
            step()
            await asyncio.sleep(STEP_SECONDS)
        for _ in range(world.most_round_trips):
            await world.round_trip()
        assert all(read.done() for read in world.reads), "later writes starve a read"
        await asyncio.gather(*world.reads)
    return world.tally


@pytest.mark.parametrize("bound", [known_versions.MAX_KNOWN_VERSIONS, 2])
@pytest.mark.parametrize("user", [Reads, Claims, MergedLists])
def test_every_read_shows_what_was_acknowledged_once_its_own_fences_have_passed(user, bound, monkeypatch):
    monkeypatch.setattr(known_versions, "MAX_KNOWN_VERSIONS", bound)
    monkeypatch.setattr(unknown_outcomes, "MAX_UNKNOWN_OUTCOMES", bound)
    tally = sum((virtual_time.run(explore(user(seed))) for seed in range(SEEDS)), Counter())
    # Holding back every read, or none, would prove nothing.
    assert min(tally["at once"], tally["waited"]) > 3 * SEEDS


def test_fences_stay_bounded_and_still_hold_while_the_watch_is_stalled():
    informer = synced_informer(pods=[pod_at("a", "p0", 1)])
    for number in range(30_000):
        body = encoded(pod_at("a", f"p{number}", number + 2))
        record(informer, PODS, observations.Present(f"a/p{number}", number + 2, body), number)
        record(informer, PODS, observations.Unknown("b", f"p{number}"), number)
        assert (
            len(informer.fences)
            <= known_versions.MAX_KNOWN_VERSIONS + unknown_outcomes.MAX_UNKNOWN_OUTCOMES + 1
        )
    for path in ("/api/v1/namespaces/a/pods/p0", "/api/v1/namespaces/b/pods?fieldSelector=metadata.name=p0"):
        assert decided(path, informer).first.reason is Reason.FENCE
