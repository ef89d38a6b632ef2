"""A change of what a claim has read brings its key back, however it races the read."""

import asyncio
import random

import pytest

from cachesvc import clock
from cachesvc.informers.fences.wait import FenceWait
from cachesvc.kube import Scope
from cachesvc.kube.request import GET
from cachesvc.queues import when_read
from tests.support.parts import WIDGETS, read_of, store_of, synced_informer, tell
from tests.support.replicas import ERROR, OF_WIDGETS, SUCCESS, with_world
from tests.support.strategies import pod_at

ROOT = "/apis/example.com/v1"
WHEN_READ = [OF_WIDGETS | {"whenRead": True}]
KEYS, NAMES = ["a/p", "a/q", "b/p"], ["a/x", "a/y", "b/x"]
URLS = [
    *("{}/namespaces/{}/widgets/{}".format(ROOT, *name.split("/")) for name in NAMES),
    f"{ROOT}/namespaces/a/widgets?labelSelector=colour=red",
    f"{ROOT}/widgets?labelSelector=colour!=red&fieldSelector=metadata.name=x",
]


class Cluster:
    """Widgets, and two informers of them that lag apart: the source's, and another that answers reads too."""

    def __init__(self, world, replica):
        self.versions, self.version, self.objects = world.versions, 1, {}
        (self.source,) = replica.routes.concerned_by(WIDGETS)
        self.other = synced_informer(Scope(WIDGETS, drop_managed_fields=True))
        replica.routes.add(self.other)
        self.unsent = {self.source: [], self.other: []}

    def change(self, name, colour):
        """No colour deletes it."""
        old, self.version = self.objects.pop(name, None), next(self.versions)
        if colour:
            self.objects[name] = (self.version, colour)
        for events in self.unsent.values() if old or colour else ():
            kind = "DELETED" if not colour else "MODIFIED" if old else "ADDED"
            events.append((kind, name, self.version, colour or old[1]))

    def deliver(self, informer, count=None):
        events = self.unsent[informer]
        for kind, name, version, colour in events[:count]:
            tell(informer, kind, name, version, labels={"colour": colour})
        del events[:count]

    def relist(self):
        """The events in between are never seen."""
        self.unsent[self.source].clear()
        pods = [pod_at(*name.split("/"), it[0], {"colour": it[1]}) for name, it in self.objects.items()]
        self.source.replace(store_of(self.source, pods), self.version, clock.now())

    def answer(self, url, informer=None):
        """From an informer whose fences let it, and otherwise forwarded."""
        read, objects = read_of(url), self.objects
        name = f"{read.target.namespace}/{read.target.name}"
        if informer:
            wait, stored = FenceWait(clock.now()), informer.contents.store.objects
            is_held = (
                wait.holds_get(informer.fences, name, stored)
                if read.verb is GET
                else wait.holds_list(informer.fences, [read.selector], stored)
            )
            if not is_held:
                objects = {key: (it.version, it.labels["colour"]) for key, it in stored.items()}
        if read.verb is GET:
            return objects.get(name)
        if read.selector.namespace:
            return {key: it for key, it in objects.items() if key.startswith("a/") and it[1] == "red"}
        return {key: it for key, it in objects.items() if key.endswith("/x") and it[1] != "red"}


async def started(world):
    replica = await world.replica(watches=WHEN_READ)
    await world.tell("ADDED", *KEYS)
    return replica, Cluster(world, replica)


@pytest.mark.parametrize("seed", range(2))
@with_world
async def test_no_key_rests_on_something_that_has_changed_since_it_was_read(world, seed):
    replica, cluster = await started(world)
    dice, claims, seen = random.Random(seed), [], {}
    urls = URLS

    async def claim():
        if got := await replica.next(0.001):
            got.seen = []
            claims.append(got)
        return got

    def read(got):
        replica.queues.follow([got.claim.id], read_of(url := dice.choice(urls)))
        got.seen.append((url, cluster.answer(url, dice.choice([None, cluster.source, cluster.other]))))

    def finish(got, result):
        claims.remove(got)
        replica.done(got, result)
        seen[got.key] = got.seen

    for _ in range(200):
        # Few steps on one object, or most races would be healed by a later change.
        cluster.deliver(cluster.other)
        name, relists = dice.choice(NAMES), dice.random() < 0.3
        urls = [URLS[NAMES.index(name)], dice.choice(URLS)]
        replica.trigger(dice.choice(KEYS))
        await claim()
        for step in dice.choices(
            ["change", "source", "other", "claim", "read", "done"], [3, 2, 1, 1, 3, 1], k=8
        ):
            match step:
                case "change":
                    cluster.change(name, dice.choice(["red", "blue", None, None]))
                case "source" if not relists:
                    cluster.deliver(cluster.source, dice.randint(1, 3))
                case "other":
                    cluster.deliver(cluster.other, 1)
                case "claim":
                    await claim()
                case "read" if claims:
                    read(dice.choice(claims))
                case "done" if claims:
                    finish(dice.choice(claims), dice.choice([SUCCESS, SUCCESS, ERROR]))
            await asyncio.sleep(dice.choice([0, 0.001]))

        # The source catches up and the workers finish, while the other informer stays behind.
        cluster.relist() if relists else cluster.deliver(cluster.source)
        while claims:
            finish(claims[0], SUCCESS)
        await asyncio.sleep(2)
        while got := await claim():
            read(got)
            finish(got, SUCCESS)
        for key, answers in seen.items():
            assert answers == [(url, cluster.answer(url)) for url, _ in answers], key


@with_world
async def test_success_replaces_what_a_key_follows_and_an_error_adds_to_it(world):
    replica, cluster = await started(world)
    await replica.drain()

    async def run(result, *urls):
        replica.trigger("a/p")
        got = await replica.next()
        for url in urls:
            replica.queues.follow([got.claim.id], read_of(url))
        replica.done(got, result)

    async def following():
        found = []
        for name in NAMES:
            cluster.change(name, "blue")
            cluster.deliver(cluster.source)
            await asyncio.sleep(0.001)
            found += [name] * ("a/p" in replica.queue.work.triggers)
            replica.queue.work.clear()
        return found

    await run(SUCCESS, URLS[0], "/api/v1/namespaces/a/secrets/y")
    await run(ERROR._replace(requeue_after=float("inf")), URLS[2])
    assert await following() == ["a/x", "b/x"]
    await run(SUCCESS, URLS[1])
    assert await following() == ["a/y"]
    await run(SUCCESS, *(f"{ROOT}/namespaces/c/widgets/{n}" for n in range(when_read.MOST_READS + 1)))
    assert await following() == NAMES
    assert len(replica.queue.triggers.read_sources[0].followed.of("a/p")) == 1
    await world.tell("DELETED", "a/p")
    assert replica.queue.triggers.read_sources[0].followed.bytes == 0


@with_world
async def test_key_runs_again_if_a_relist_skips_what_a_forwarded_read_showed(world):
    replica, cluster = await started(world)
    got = await replica.next()
    await replica.drain()
    cluster.change("a/x", "red")
    replica.queues.follow([got.claim.id], read_of(URLS[0]))
    replica.done(got)
    cluster.change("a/x", None)
    cluster.relist()
    assert await replica.keys() == [got.key]


@pytest.mark.parametrize(
    ("query", "reruns"),
    [
        ("resourceVersion=1&resourceVersionMatch=Exact", 1),
        ("resourceVersion=1&limit=5", 1),
        ("continue=earlier", 1),
        ("watch=1&resourceVersion=0", 1),
        ("resourceVersion=0&limit=5", 0),
    ],
)
@with_world
async def test_read_of_the_past_brings_its_key_back_once(world, query, reruns):
    replica, cluster = await started(world)
    await replica.drain()
    cluster.change("a/x", "red")
    cluster.deliver(cluster.source)
    await asyncio.sleep(0.01)
    replica.trigger("a/p")
    for _ in range(1 + reruns):
        got = await replica.next()
        replica.queues.follow([got.claim.id], read_of(f"{ROOT}/widgets?{query}"))
        replica.done(got)
    assert await replica.keys() == []


@with_world
async def test_no_read_shows_an_object_that_was_gone_when_the_source_listed(world):
    _, cluster = await started(world)
    cluster.change("a/x", "red")
    cluster.deliver(cluster.other)
    cluster.change("a/x", None)
    cluster.relist()
    await asyncio.sleep(0.01)
    assert cluster.answer(URLS[0], cluster.other) is None
