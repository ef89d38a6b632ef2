"""A watcher of namespace `a` moves from that namespace's informer to a wider one."""

import pytest

from cachesvc.informers.informer import Health, State
from cachesvc.informers.registry.handover import hand_over, must_linger, version_to_reach
from cachesvc.kube.scope import Scope
from tests.support.parts import (
    PODS,
    WIDGETS,
    drained,
    new_informer,
    selector,
    subscribe,
    synced_informer,
    tell,
)
from tests.support.strategies import pod_at

WATCH = "/api/v1/namespaces/a/pods?watch=1"
WIDGET_WATCH = "/apis/example.com/v1/namespaces/a/widgets?watch=1"
P, Q, R = (pod_at("a", name, 5) for name in "pqr")
EVENTS = [("ADDED", "a/new", 11), ("MODIFIED", "a/p", 12), ("DELETED", "a/new", 13), ("ADDED", "a/last", 14)]
SHARING_A_VERSION = [("DELETED", f"a/{name}", 11) for name in "pqr"]


def narrow(pods=(P, Q, R), resource=PODS):
    return synced_informer(Scope(resource, selector("a")), pods, 10)


def wide(pods=(P, Q, R), version=10, resource=PODS, **scope):
    return synced_informer(Scope(resource, **scope), pods, version)


def in_state(informer, state):
    informer.mark(Health(state, "trouble"))
    return informer


def hear(informer, events):
    for event in events:
        tell(informer, *event)


def move(leaving, *candidates):
    return [successor for _, successor in hand_over(leaving, lambda _: [leaving, *candidates])]


@pytest.mark.parametrize("has_read", [True, False], ids=["read", "unread"])
@pytest.mark.parametrize("successor_heard", range(4))
@pytest.mark.parametrize("leaving_heard", range(4))
@pytest.mark.parametrize("events", [EVENTS, SHARING_A_VERSION], ids=["plain", "shared"])
def test_each_event_comes_once_whichever_informer_is_ahead(events, leaving_heard, successor_heard, has_read):
    leaving, successor = narrow(), wide()
    watcher = subscribe(leaving, WATCH)
    hear(leaving, events[:leaving_heard])
    hear(successor, events[:successor_heard])
    before = drained(watcher) if has_read else []
    assert move(leaving, successor) == [successor]
    hear(successor, [*events[successor_heard:], ("ADDED", "b/elsewhere", 20)])
    assert (before + drained(watcher), watcher.ended) == (events, False)
    assert not leaving.contents.broadcaster.subscriptions


@pytest.mark.parametrize(
    ("pods", "expected"),
    [
        pytest.param([P, Q, R, pod_at("b", "p", 15)], [], id="no change"),
        pytest.param([P, Q, R, pod_at("a", "s", 15)], [("ADDED", "a/s", 15)], id="added"),
        pytest.param([pod_at("a", "p", 15), Q], [("DELETED", "a/r", 10), ("MODIFIED", "a/p", 15)], id="both"),
        pytest.param(
            [pod_at("a", "p", 15, uid="other"), Q, R],
            [("DELETED", "a/p", 10), ("ADDED", "a/p", 15)],
            id="recreated",
        ),
        pytest.param(
            [pod_at("a", "p", 5, node="default"), Q, R], [("MODIFIED", "a/p", 5)], id="changed body"
        ),
    ],
)
def test_successor_that_loaded_later_gives_the_difference(pods, expected):
    leaving, successor = narrow(), wide(pods, 20)
    watcher = subscribe(leaving, WATCH)
    move(leaving, successor)
    tell(successor, "ADDED", "a/last", 21)
    assert drained(watcher) == [*expected, ("ADDED", "a/last", 21)]


def test_watcher_must_list_again_if_the_successor_shows_another_history():
    leaving, restored = narrow(), wide([pod_at("a", "p", 7), Q, R], 20)
    watcher = subscribe(leaving, WATCH)
    assert (move(leaving, restored), watcher.ended, watcher.error.code) == ([], True, 410)


@pytest.mark.parametrize(
    "unfit",
    [
        pytest.param(new_informer(), id="not loaded"),
        pytest.param(in_state(wide(), State.FORBIDDEN), id="forbidden"),
        pytest.param(in_state(wide(), State.MISSING), id="missing"),
        pytest.param(wide([], selector=selector(labels="app")), id="other selector"),
        pytest.param(wide(metadata_only=True), id="metadata only"),
    ],
)
def test_watcher_stays_until_an_informer_can_take_it(unfit):
    leaving, fit = narrow(), in_state(wide(), State.DISCONNECTED)
    watcher = subscribe(leaving, WATCH)
    assert (move(leaving, unfit), watcher.ended) == ([], False)
    assert move(leaving, unfit, fit) == [fit]


def test_narrower_successor_takes_a_watcher_before_it_has_copied_the_objects():
    leaving, successor = wide(), new_informer(Scope(PODS, selector("a")))
    watcher = subscribe(leaving, WATCH)
    copying = successor.succeed(leaving)
    assert (move(leaving, successor), drained(watcher)) == ([successor], [])
    list(copying)
    hear(successor, EVENTS)
    assert drained(watcher) == EVENTS


def test_custom_object_that_the_successor_loaded_under_a_newer_schema_is_sent_again():
    leaving = narrow(resource=WIDGETS)
    watcher = subscribe(leaving, WIDGET_WATCH)
    move(leaving, wide([pod_at("a", "p", 5, node="default"), Q, R], resource=WIDGETS))
    assert drained(watcher) == [("MODIFIED", "a/p", 5)]


@pytest.mark.parametrize(
    ("state", "successor_loaded_at", "is_watched", "expected"),
    [
        (State.SYNCED, 20, True, 20),
        (State.DISCONNECTED, 20, True, 20),
        (State.SYNCED, 10, True, 0),
        (State.SYNCED, 20, False, 0),
        (State.FORBIDDEN, 20, True, 0),
    ],
)
def test_informer_stays_only_for_events_that_its_watchers_would_lose(
    state, successor_loaded_at, is_watched, expected
):
    leaving, successor = in_state(narrow(), state), wide(version=successor_loaded_at)
    if is_watched:
        subscribe(leaving, WATCH)
    assert version_to_reach(leaving, lambda _: [successor]) == expected


def test_running_informer_stops_only_when_the_wider_one_has_reached_its_version():
    stages = [None, new_informer(), synced_informer(version=9), synced_informer(version=10)]
    assert [must_linger(stages[-1], wider) for wider in stages] == [True, True, True, False]
