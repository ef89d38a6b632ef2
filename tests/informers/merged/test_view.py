"""A view over real informers that lose their place, and its share of the memory budget."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from cachesvc import clock
from cachesvc.informers import feed as feed_module
from cachesvc.informers.feed import MemberFeed
from cachesvc.informers.fences.known_versions import KnownVersion
from cachesvc.informers.fences.unknown_outcomes import Subject
from cachesvc.informers.informer import Health, State
from cachesvc.informers.merged import view as view_module
from cachesvc.informers.merged.log import Reader
from cachesvc.informers.merged.view import View
from cachesvc.informers.reads.fenced import Found
from cachesvc.informers.registry.changes import Changes
from cachesvc.informers.registry.handover import hand_over
from cachesvc.informers.registry.requests import Registration
from cachesvc.informers.registry.routing import Routes
from cachesvc.kube import Scope, Status
from cachesvc.kube.observations import Present
from cachesvc.memory import Budget
from tests.support.parts import PODS, drained, selector, synced_informer, tell
from tests.support.strategies import pod_at


class Stage:
    def __init__(self):
        self.registry = SimpleNamespace(registered={}, routes=Routes(), changes=Changes())
        self.view = View(Scope(PODS), SimpleNamespace(registry=self.registry))
        self.a, self.b = self.load("a", 10, pod_at("a", "p", 9)), self.load("b", 10)
        for namespace in "ab":
            self.view.join(namespace, 0)
        self.view.open(0)
        self.watch = self.view.contents.watchers.subscribe_after(Reader(None, Scope(PODS)), [])

    def load(self, namespace, version, *pods):
        informer = synced_informer(scope := Scope(PODS, selector(namespace)), pods, version)
        self.registry.registered[scope.id] = Registration(scope, [], informer)
        self.registry.routes.add(informer)
        self.registry.changes.announce(scope)
        return informer

    def told(self):
        self.view.sweep(clock.now())
        return drained(self.watch)


@pytest.fixture
def budget(monkeypatch):
    monkeypatch.setattr(feed_module, "BUDGET", budget := Budget(lambda: 1))
    monkeypatch.setattr(view_module, "BUDGET", budget)
    return budget


@pytest.fixture
def stage(monkeypatch, budget):
    # Only the test makes the view catch up.
    monkeypatch.setattr(asyncio, "get_running_loop", lambda: SimpleNamespace(call_soon=lambda _: None))
    return Stage()


def test_a_member_that_loses_its_objects_keeps_its_last_state_and_then_tells_the_difference(stage):
    stage.a.forget(Status(403, "no"))
    tell(stage.b, "ADDED", "b/q", 11)
    assert stage.told() == [("ADDED", "b/q", 11)]
    assert list(stage.view.contents.objects) == ["a/p", "b/q"]
    stage.load("a", 20, pod_at("a", "p", 15, uid="other"))
    assert stage.told() == [("DELETED", "a/p", 9), ("ADDED", "a/p", 15)]


def test_an_informer_that_is_behind_the_view_takes_no_object_back(stage):
    tell(stage.a, "MODIFIED", "a/p", 12)
    assert stage.told() == [("MODIFIED", "a/p", 12)]
    stage.a.forget(None)
    lagging = stage.load("a", 10, pod_at("a", "p", 9))
    assert stage.told() == []
    tell(lagging, "MODIFIED", "a/p", 13)
    assert stage.told() == [("MODIFIED", "a/p", 13)]


def test_after_an_etcd_restore_watchers_get_410_and_lists_the_lower_version(stage):
    for informer in (stage.a, stage.b):
        informer.forget(Status(410, "restored"))
    stage.load("a", 5, pod_at("a", "older", 4))
    stage.load("b", 6)
    assert stage.told() == []
    assert stage.watch.error.code == 410
    assert list(stage.view.contents.objects) == ["a/older"]
    assert stage.view.contents.watchers.log.give_version(clock.now()) == 6


def test_its_history_shrinks_when_memory_is_short(stage, budget):
    for version in range(11, 111):
        tell(stage.a, "MODIFIED", "a/p", version)
    assert len(stage.told()) == 100
    reader, watchers = Reader(None, Scope(PODS)), stage.view.contents.watchers
    watchers.resume(reader, 11).end()
    budget.set_limit(1)
    assert (watchers.log.bytes, watchers.resume(reader, 11)) == (0, None)
    assert list(stage.view.contents.objects) == ["a/p"]


def _changed_body(fences):
    stored = SimpleNamespace(key="b/p", body=lambda: b"{}")
    fences.bodies.compare(stored, Present("b/p", 10, b'{"other":1}'), now=0)


@pytest.mark.parametrize(
    "raise_fence",
    [
        lambda fences: fences.known.add(KnownVersion("b/p", 11)),
        lambda fences: fences.known.add_list("b", 11, [], ["b/p"]),
        lambda fences: fences.unknown.add(Subject("b", "p"), 0),
        lambda fences: fences.unknown.add_for_every_read(Subject("b"), 0),
        _changed_body,
    ],
)
def test_a_view_that_had_no_fences_notices_each_kind(stage, raise_fence):
    assert not stage.view.has_fences
    raise_fence(stage.b.fences)
    assert stage.view.has_fences


def test_a_member_brings_its_fences_into_the_view_until_their_events_come(stage):
    (newcomer := stage.load("c", 10)).fences.known.add(KnownVersion("c/p", 11))
    assert not stage.view.has_fences
    stage.view.join("c", 0)
    assert stage.view.has_fences
    tell(newcomer, "ADDED", "c/p", 11)
    newcomer.sweep(clock.now())
    assert not stage.view.has_fences


def test_a_refused_members_last_state_is_dropped_for_memory_with_no_deletion(stage, budget):
    tell(stage.a, "MODIFIED", "a/p", 11)
    assert stage.told() == [("MODIFIED", "a/p", 11)]
    stage.a.forget(Status(403, "no"))
    assert (stage.told(), list(stage.view.contents.objects)) == ([], ["a/p"])
    [last_state] = budget._stores
    last_state.give_way()
    assert (stage.told(), stage.view.contents.objects, stage.view.dropped) == ([], {}, {"a"})

    # Only the history still holds the object.
    assert stage.view.contents.orphaned_bytes > 0
    budget.set_limit(1)
    assert (stage.view.contents.orphaned_bytes, stage.view.contents.watchers.log.bytes) == (0, 0)

    stage.view.leave("a", 12)
    assert (stage.watch.error.code, stage.view.dropped) == (410, set())


def test_a_feed_whose_informer_does_not_fit_keeps_just_enough_to_tell_of_deletions(stage):
    informer = stage.load("c", 10, pod_at("c", "gone", 8), pod_at("c", "same", 9))
    feed = MemberFeed(stage.registry, informer.scope, lambda _: None)
    list(feed.catch_up())
    informer.mark(Health(State.OVERSIZED))
    informer.forget(None)
    list(feed.catch_up())
    stage.load("c", 20, pod_at("c", "same", 9))
    [(key, old, new, *_)] = filter(None, feed.catch_up())
    last = json.loads(Found.as_told(feed, old).render())
    assert (key, new, last["metadata"]["name"], last.keys()) == (
        "c/gone",
        None,
        "gone",
        {"kind", "apiVersion", "metadata"},
    )


def test_after_a_handover_it_holds_the_new_informers_objects_and_tells_nothing(stage):
    wider = synced_informer(Scope(PODS), [pod_at("a", "p", 9)], 10)
    stage.registry.routes.add(wider)
    assert hand_over(stage.a, lambda _: [wider])
    assert (stage.told(), stage.view.informers["a"]) == ([], wider)
    assert stage.view.contents.objects["a/p"] is wider.contents.store.objects["a/p"]
