"""Interleaves writes, responses, events, relists and reads around one real informer and a model cluster."""

import asyncio
import random
from collections import Counter
from types import SimpleNamespace
from urllib.parse import quote

import pytest

from cachesvc import clock
from cachesvc.informers.fences import known_versions, unknown_outcomes
from cachesvc.informers.informer.record import record
from cachesvc.informers.reads import waiting
from cachesvc.informers.reads.decision import Confirm, Serve, decide
from cachesvc.informers.reflector.resolver import Resolver
from cachesvc.informers.reflector.shared import Shared
from cachesvc.informers.registry.routing import Route, Routes
from cachesvc.kube import observations
from cachesvc.kube.paths import Target
from cachesvc.kube.reasons import Reason
from cachesvc.kube.request import Verb
from cachesvc.kube.scope import Scope
from cachesvc.kube.wire import Event, parse_page
from tests.support.parts import PODS, read_of, selector, store_of, synced_informer
from tests.support.strategies import encoded, pod_at

KEYS = [(namespace, name) for namespace in "ab" for name in "pqr"]
SUCCESS = {"kind": "Status", "status": "Success"}
# A lookup that was already under way, the read's own, one for the whole namespace, and their events.
MOST_ROUND_TRIPS = 4


def matches(wanted, pod):
    if pod is None or wanted.namespace not in ("", pod["metadata"]["namespace"]):
        return False
    fields = {"metadata.name": pod["metadata"]["name"], "spec.nodeName": pod["spec"]["nodeName"]}
    return all(pod["metadata"]["labels"].get(key) in values for key, _, values in wanted.labels) and all(
        fields[term.path] == term.value for term in wanted.fields
    )


class World:
    def __init__(self, seed):
        self.random = pick = random.Random(seed)
        self.states = [{}, {}]  # The cluster at each version.
        scope = pick.choice(
            [selector(), selector("a"), selector(labels="app=x"), selector(fields="spec.nodeName=n")]
        )
        self.informer = synced_informer(
            Scope(PODS, scope), trusts_absence=not scope.filtered and pick.random() < 0.5
        )
        routes = Routes()
        # Another informer of the same resource, with which lookups are shared.
        self.neighbour = synced_informer(Scope(PODS, selector(labels="app=y"))) if seed % 2 else None
        routes.add(self.informer)
        self.shared = Shared(None, lambda *_: list(filter(None, [self.informer, self.neighbour])))
        self.resolver = Resolver(self.informer, self, self.shared)
        registry = SimpleNamespace(
            routes=routes,
            config=SimpleNamespace(on_demand=[]),
            resolver_of=lambda _: self.resolver,
        )
        self.decider = waiting.Decider(registry, SimpleNamespace(note=lambda _: None))
        self.streamed = 1
        self.unsent = []  # The rest of the events of version `streamed`.
        self.on_the_way = []  # Responses, which arrive in any order.
        self.floor = dict.fromkeys(KEYS, 1)  # No read may show a key as it was before this version.
        self.reads = []
        self.tally = Counter()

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
        version = self.version

        def arrive():
            for informer in self.shared.informers_of(PODS, ""):
                record(informer, PODS, observation, clock.now())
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

    def get_live(self):
        key = self.random.choice(KEYS)
        pod = self.states[-1].get(key)
        self.respond_later(observations.of_get(Target(PODS, *key), 200 if pod else 404, encoded(pod)), [key])

    def list_live(self):
        namespace, name = self.random.choice([*KEYS, ("a", ""), ("b", ""), ("", ""), ("", "p")])
        wanted = selector(namespace, fields=f"metadata.name={name}" if name else "")
        body = encoded({"metadata": {"resourceVersion": str(self.version)}})
        keys = [key for key in KEYS if namespace in ("", key[0]) and name in ("", key[1])]
        self.respond_later(observations.of_list(wanted, 200, body, self.random.random() < 0.5), keys)

    def deliver_response(self):
        if self.on_the_way:
            self.on_the_way.pop(self.random.randrange(len(self.on_the_way)))()

    def deliver_event(self):
        if not self.unsent and self.streamed < self.version:
            self.streamed += 1
            self.unsent = list(self.events_of(self.streamed))
        elif not self.unsent:
            self.deliver_bookmark()
        if self.unsent:
            self.informer.apply(self.unsent.pop(0))

    def deliver_bookmark(self):
        self.informer.apply(Event("BOOKMARK", encoded({"metadata": {"resourceVersion": str(self.streamed)}})))

    def events_of(self, version):
        for key in KEYS:
            old, new = (self.states[each].get(key) for each in (version - 1, version))
            was_in, is_in = (matches(self.informer.scope.selector, pod) for pod in (old, new))
            if old != new and is_in:
                yield Event("MODIFIED" if was_in else "ADDED", encoded(new))
            elif old != new and was_in:
                stamped = old | {"metadata": old["metadata"] | {"resourceVersion": str(version)}}
                yield Event("DELETED", encoded(stamped))

    async def round_trip(self):
        """All that is on its way now arrives, while new writes raise new fences and their events lag."""
        responses, self.on_the_way, version = self.on_the_way, [], self.version
        for _ in range(3):
            self.write()
            self.deliver_response()
        while self.streamed < version or self.unsent:
            self.deliver_event()
        self.deliver_bookmark()
        for arrive in responses:
            arrive()
        for _ in range(10):
            await asyncio.sleep(0)

    def relist(self):
        began, version, pods = clock.now(), self.version, self.select(self.informer.scope.selector)

        def arrive():
            if version >= self.streamed:
                self.streamed, self.unsent = version, []
                self.informer.replace(store_of(self.informer, pods), version, began)

        self.on_the_way.append(arrive)

    def sweep(self):
        self.informer.sweep(clock.now())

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

    def read(self):
        scope, pick = self.informer.scope.selector, self.random
        namespace = scope.namespace or pick.choice("ab")
        labels, fields = (
            scope.label_text or pick.choice(["", "app=y"]),
            scope.field_text or pick.choice(["", "spec.nodeName=m"]),
        )
        query = f"?labelSelector={quote(labels)}&fieldSelector={quote(fields)}"
        paths = [
            f"{PODS.path(namespace)}/{pick.choice('pqr')}",
            PODS.path(namespace),
            PODS.path(scope.namespace),
        ]
        self.reads.append(
            asyncio.create_task(self.ask(read_of(pick.choice(paths) + query), dict(self.floor)))
        )

    async def ask(self, read, floor):
        decision = self.decider.decide(read, clock.now())
        self.tally[type(decision).__name__] += 1
        decision = await self.decider.conclude(read, decision)
        if isinstance(decision, Serve):
            self.check(read, floor, decision)
        else:
            assert isinstance(decision, Confirm)

    def check(self, read, floor, decision):
        if read.verb is Verb.GET:
            keys, shown = [(read.target.namespace, read.target.name)], filter(None, [decision.found])
        else:
            keys, shown = (
                KEYS,
                filter(read.selector.matches, self.informer.contents.store.candidates(read.selector)),
            )
        versions = {tuple(each.key.split("/")): str(each.version) for each in shown}
        for key in keys:
            since = (state.get(key) for state in self.states[floor[key] :])
            allowed = [
                pod["metadata"]["resourceVersion"] if matches(read.selector, pod) else None for pod in since
            ]
            assert versions.get(key) in allowed, f"{key} is shown as it was before version {floor[key]}"
            if key in versions:
                self.floor[key] = max(self.floor[key], int(versions[key]))


async def explore(seed):
    world = World(seed)
    steps = {
        world.write: 6,
        world.write_directly: 2,
        world.get_live: 1,
        world.list_live: 0.5,
        world.relist: 0.3,
        world.tidy: 1,
        world.deliver_response: 12,
        world.deliver_event: world.random.choice([3, 10, 20]),
        world.read: 12,
    }
    for step in world.random.choices(list(steps), list(steps.values()), k=400):
        step()
        await asyncio.sleep(0)
    for _ in range(MOST_ROUND_TRIPS):
        await world.round_trip()
    assert all(read.done() for read in world.reads), f"seed {seed}: later writes starve a read"
    await asyncio.gather(*world.reads)
    world.shared.lookups.stop()
    return world.tally


@pytest.mark.parametrize("bound", [known_versions.MAX_KNOWN_VERSIONS, 2])
def test_every_read_shows_what_was_acknowledged_and_hits_once_its_own_fences_have_passed(bound, monkeypatch):
    monkeypatch.setattr(waiting, "LONGEST_WAIT", 3600)
    monkeypatch.setattr(waiting, "EVENT_HEAD_START", 0)
    monkeypatch.setattr(known_versions, "MAX_KNOWN_VERSIONS", bound)
    monkeypatch.setattr(unknown_outcomes, "MAX_UNKNOWN_OUTCOMES", bound)
    tally = sum((asyncio.run(explore(seed)) for seed in range(60)), Counter())
    # Holding back every read, or none, would prove nothing.
    assert min(tally["Serve"], tally["Wait"]) > 1000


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
        assert (
            decide(read_of(path), Route([informer], Reason.NO_INFORMER), clock.now()).reason is Reason.FENCE
        )
