"""A merged view's clients, among seeded lagging members, joins, leaves, eviction, cuts and restarts."""

import itertools
import random
from collections import Counter, deque

import pytest

from cachesvc import clock
from cachesvc.informers.merged.contents import MergedContents
from cachesvc.informers.merged.log import Reader
from cachesvc.kube import Scope, Status
from cachesvc.kube.predicates import Predicate
from cachesvc.store import history
from cachesvc.store.diff import DELETED
from tests.support.parts import PODS, selector

NAMESPACES = ["a", "a-b", "c", "d"]
READER = Reader(b"operator", Scope(PODS))
SELECTORS = [selector(), selector(labels="app=web"), selector(labels="app!=web")]


class Thing:
    """Stands in for a stored object. `serial` orders all states, those that share a version too."""

    own_size = size = 40_000
    generation = 1

    def __init__(self, key, version, serial, labels, uid=0):
        self.key, self.version, self.serial, self.labels, self.uid = key, version, serial, labels, uid

    def size_beside(self, _):
        return self.size


class World:
    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.now, self.version, self.serials = 0.0, 100, itertools.count()
        self.cluster = {namespace: {} for namespace in NAMESPACES}
        self.seen = Counter()
        self.state = None
        self.restart()

    def restart(self):
        if self.state:
            self.state.watchers.end_all()
        self.state, self.pending = MergedContents(Scope(PODS)), {}
        for namespace in self.dice.sample(NAMESPACES, 3):
            self.join(namespace)
        self.state.open(self.version)

    def join(self, namespace):
        self.pending[namespace] = deque()
        for thing in self.cluster[namespace].values():
            self.state.put(thing, self.now)

    def join_or_leave(self):
        namespace = self.dice.choice(NAMESPACES)
        # A member of a wider informer may join at a version that the view has passed.
        self.version += self.dice.random() < 0.5
        if self.pending.pop(namespace, None) is None:
            self.join(namespace)
        else:
            for thing in self.held_in(namespace):
                self.state.remove(thing, max(self.version, self.log.version), self.now)
        self.log.note_bookmark(self.version)
        self.state.watchers.ask_for_bookmarks()

    @property
    def log(self):
        return self.state.watchers.log

    def held_in(self, namespace):
        return [it for key, it in self.state.objects.items() if key.startswith(f"{namespace}/")]

    def write(self):
        namespace = self.dice.choice(NAMESPACES)
        things, roll = self.cluster[namespace], self.dice.random()
        key = f"{namespace}/{self.dice.choice('xyz')}"
        labels = {"app": self.dice.choice(["web", "db"]), "n": self.dice.choice("12")}
        pending = self.pending.get(namespace, [])
        if roll < 0.1 and key in things:  # A relist or a repair finds another body at an old version.
            things[key] = Thing(key, things[key].version, next(self.serials), labels, things[key].uid)
            pending.append((things[key], None))
            return
        self.version += 1
        if roll < 0.3:  # One deletion, or several that share a version.
            for each in list(things) if roll < 0.15 else things.keys() & {key}:
                pending.append((things.pop(each), self.version))
        else:
            uid = things[key].uid if key in things else self.version
            things[key] = Thing(key, self.version, next(self.serials), labels, uid)
            pending.append((things[key], None))

    def deliver(self, namespace=None):
        pending = self.pending.get(namespace or self.dice.choice(NAMESPACES))
        if pending:
            thing, deleted_at = pending.popleft()
            if deleted_at:
                self.state.remove(thing, deleted_at, self.now)
            else:
                self.state.put(thing, self.now)

    def pass_time(self):
        self.now += self.dice.choice([1, 10, 50])
        self.state.sweep(self.now)

    def run_short_of_memory(self):
        self.state.watchers.evict(self.now, most=self.log.bytes // 2)
        self.seen["pressure"] += 1

    def listed(self, wanted):
        objects, remaining = self.state.select(wanted)
        found = list(filter(remaining.matches, objects))
        assert found == [it for _, it in sorted(self.state.objects.items()) if wanted.matches(it)]
        return found


class Client:
    def __init__(self, world):
        self.world, dice = world, world.dice
        self.scope = Scope(PODS, dice.choice(SELECTORS))
        self.reader = Reader(f"program-{next(world.serials)}".encode(), self.scope)
        self.bookmarks, self.predicate = dice.random() < 0.5, dice.choice([None, None, Predicate.LABELS])
        self.objects, self.newest = {}, {}
        self.version = self.subscription = self.events = self.promised = None

    def take(self, thing):
        assert thing.serial >= self.newest.get(thing.key, -1), f"{thing.key} went back"
        self.objects[thing.key], self.newest[thing.key] = thing, thing.serial

    def list(self):
        world, self.objects = self.world, {}
        listed = world.listed(self.scope.selector)
        for thing in listed:
            self.take(thing)
        self.note_promise(world.state.watchers.give_version(self.reader, world.now))
        assert self.version <= world.version, "a version that the cluster has yet to reach"
        if listed and world.dice.random() < 0.3:  # A watch that begins with the current objects.
            self.subscription = world.state.watchers.subscribe_after(self.reader, listed)
            self.version, self.promised = listed[-1].version, None

    def note_promise(self, version):
        world = self.world
        self.version, self.promised = version, (world.now, world.log, world.seen["pressure"])

    def cut(self):
        if self.subscription:
            self.subscription.end()
        self.subscription = self.events = None

    def resume(self):
        world = self.world
        mark = world.log.mark_of(self.version)
        self.subscription = world.state.watchers.resume(self.reader, self.version)
        world.seen["pressure"] += bool(mark) and not world.log.mark_of(self.version)
        world.seen["resumed" if self.subscription else "expired"] += 1
        if self.subscription is None:
            if self.promised and self.promised[1:] == (world.log, world.seen["pressure"]):
                assert world.now - self.promised[0] > history.KEEP_SECONDS, "410 after a recent list"
            self.version = None

    def step(self):
        """False once it has caught up."""
        if self.version is None:
            self.list()
        elif self.subscription is None:
            self.resume()
        elif self.subscription.ended:
            self.cut()
        else:
            return self.read_one()
        return True

    def read_one(self):
        self.events = self.events or self.subscription.drain()
        event = next(self.events, False)
        if event is False:
            self.events = None
            if self.bookmarks and (self.subscription.owes_bookmark or self.world.dice.random() < 0.1):
                self.subscription.owes_bookmark = False
                self.note_promise(self.subscription.give_version())
            return False
        if event and (self.predicate is None or self.predicate.passes(event.old, event.new)):
            self.version, self.promised = event.version, None
            if event.type == DELETED:
                self.objects.pop(event.old.key, None)
            else:
                assert self.objects.get(event.new.key, event.new).uid == event.new.uid, (
                    "no DELETED came first"
                )
                self.take(event.new)
        return True

    def assert_ends_right(self):
        while self.step():
            pass
        told = (lambda thing: thing.labels) if self.predicate else (lambda thing: thing.serial)
        expected = {thing.key: told(thing) for thing in self.world.listed(self.scope.selector)}
        assert {key: told(thing) for key, thing in self.objects.items()} == expected


def run(seed, monkeypatch):
    world = World(seed)
    monkeypatch.setattr(clock, "now", lambda: world.now)
    dice, clients = world.dice, [Client(world) for _ in range(4)]
    actions = {
        world.write: 20,
        world.deliver: 24,
        world.join_or_leave: 3,
        world.pass_time: 3,
        world.run_short_of_memory: 0.5,
        world.restart: 1,
        lambda: dice.choice(clients).step(): 70,
        lambda: dice.choice(clients).cut(): 12,
        lambda: dice.choice(clients).assert_ends_right(): 2,
    }
    for action in dice.choices(list(actions), list(actions.values()), k=600):
        action()
    for namespace, pending in world.pending.items():
        while pending:
            world.deliver(namespace)
        assert set(world.held_in(namespace)) == set(world.cluster[namespace].values())
    for client in clients:
        client.assert_ends_right()
    return world.seen


@pytest.mark.parametrize("batch", range(4))
def test_no_client_ends_wrong_or_sees_an_object_go_back(batch, monkeypatch):
    seen = sum((run(seed, monkeypatch) for seed in range(50 * batch, 50 * (batch + 1))), Counter())
    assert seen["resumed"] > seen["expired"] > 0


def opened(*versions):
    state = MergedContents(Scope(PODS))
    state.open(100)
    for serial, version in enumerate(versions):
        state.put(Thing("a/x", version, serial, {}), 0)
    return state


def test_a_resume_from_an_event_that_came_in_order_repeats_and_skips_nothing():
    subscription = opened(101, 102, 103).watchers.resume(READER, 101)
    assert [event.version for event in subscription.drain()] == [102, 103]
    assert not subscription.owes_bookmark


def test_a_bookmark_follows_events_that_came_out_of_order():
    state = opened(105)
    subscription = state.watchers.resume(READER, 105)
    state.put(Thing("b/x", 103, 1, {}), 0)
    assert subscription.peek(100) is None
    assert [event.version for event in subscription.drain()] == [103]
    assert subscription.owes_bookmark
    assert subscription.give_version() == 105


def test_a_version_that_was_never_given_out_is_no_place_to_resume():
    state = opened(102)
    assert [state.watchers.resume(READER, version) for version in (99, 100, 101, 103)] == [None] * 4


def test_the_version_at_which_a_view_opens_is_only_for_the_program_that_listed():
    watchers = opened().watchers
    assert watchers.give_version(READER, 0) == 100
    assert watchers.resume(READER._replace(program=b"another"), 100) is None
    assert watchers.resume(READER._replace(scope=Scope(PODS, SELECTORS[1])), 100) is None
    watchers.resume(READER, 100).end()
    assert watchers.resume(READER, 100)


def test_of_two_like_informers_each_must_list_after_a_restart():
    watchers = opened().watchers
    for _ in range(2):
        assert watchers.resume(READER, 100) is None
        watchers.give_version(READER, 0)
        assert watchers.resume(READER, 100)


def test_a_client_that_lists_under_another_name_is_refused_only_once():
    watchers, lister = opened().watchers, READER._replace(program=b"lister")
    assert watchers.resume(READER, watchers.give_version(lister, 0)) is None
    assert watchers.resume(READER, watchers.give_version(lister, 0))


def test_a_client_that_may_have_either_object_of_one_name_lists_again():
    state = opened(110)
    state.remove(state.objects["a/x"], 104, 0)
    state.put(Thing("a/x", 105, 1, {}, uid="another"), 0)
    assert state.watchers.resume(READER, state.watchers.give_version(READER, 0)) is None
    assert state.watchers.give_version(READER, 0) == 110
    assert list(state.watchers.resume(READER, 110).drain()) == []


def test_no_earlier_version_resumes_once_all_are_forgotten():
    watchers = opened(101, 102).watchers
    watchers.forget_all(Status(410, "list again"), 0)
    assert watchers.log.bytes_with_marks == 0
    assert watchers.give_version(READER._replace(program=b"another"), 0) == 102
    assert [watchers.resume(READER, version) for version in (101, 102)] == [None, None]


def test_closing_ends_each_watch_with_the_reason():
    state, reason = opened(101), Status(410, "list again")
    subscription = state.watchers.resume(READER, 101)
    state.close(reason)
    assert (subscription.ended, subscription.error) == (True, reason)


def test_age_never_takes_what_a_recent_list_needs():
    state = opened(150, *range(101, 140))
    state.sweep(1000)
    assert state.watchers.give_version(READER, 1000) == 150
    state.put(Thing("b/x", 151, 99, {}), 1001)
    state.sweep(1000 + history.KEEP_SECONDS)
    assert [event.version for event in state.watchers.resume(READER, 150).drain()] == [139, 151]
    state.sweep(1001 + history.KEEP_SECONDS)
    assert state.watchers.resume(READER, 150) is None
