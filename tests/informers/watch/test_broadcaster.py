import json

from hypothesis import given
from hypothesis import strategies as st

from cachesvc import clock
from cachesvc.store import history
from tests.support.parts import drained, store_of, subscribe, synced_informer, tell
from tests.support.strategies import NAMES, pod_at

STATES = st.dictionaries(NAMES, st.tuples(st.sampled_from("xy"), st.sampled_from(["u1", "u2"])))


def add(informer, namespace, name, **content):
    tell(informer, "ADDED", f"{namespace}/{name}", informer.version + 1, **content)


def test_watcher_of_one_object_namespace_or_label_is_not_woken_by_others():
    informer = synced_informer()
    urls = [
        "namespaces/a/pods?watch=1",
        "pods?watch=1&fieldSelector=metadata.name=p",
        "pods?watch=1&labelSelector=k=v",
    ]
    watchers = [subscribe(informer, f"/api/v1/{url}") for url in urls]
    add(informer, "b", "q")
    assert [each.caught_up for each in watchers] == [True] * 3
    add(informer, "a", "p", labels={"k": "v"})
    assert [[event.object.key for event in each.drain()] for each in watchers] == [["a/p"]] * 3


def test_only_a_watcher_with_unread_events_falls_off_the_history(monkeypatch):
    monkeypatch.setattr(history, "MAX_BYTES", 20_000)
    informer = synced_informer()
    stuck = subscribe(informer, "/api/v1/namespaces/a/pods?watch=1")
    quiet = subscribe(informer, "/api/v1/namespaces/b/pods?watch=1")
    for number in range(100):
        add(informer, "a", f"p{number}")
    assert (stuck.dropped, quiet.ended, quiet.version) == (True, False, informer.version)
    assert informer.contents.history.bytes <= 20_000


def test_watcher_that_fails_is_dropped_and_the_others_get_the_event():
    informer = synced_informer()
    watchers = [subscribe(informer, "/api/v1/pods?watch=1") for _ in range(3)]
    watchers[1].listen(lambda: 1 / 0)
    add(informer, "a", "p")
    assert (informer.version, [each.ended for each in watchers]) == (2, [False, True, False])
    assert [[event.object.key for event in each.drain()] for each in watchers] == [["a/p"], [], ["a/p"]]


def test_history_keeps_75_seconds_and_then_raises_its_floor():
    informer, began = synced_informer(), clock.now()
    for number in range(1000):
        add(informer, "a", f"p{number}")
    informer.contents.broadcaster.evict(began + 74)
    assert informer.contents.history.floor == 1
    informer.contents.broadcaster.evict(clock.now() + 76)
    log = informer.contents.history
    assert log.floor > 1
    assert log.at(log.position_after(log.floor)).version == log.floor + 1


def test_eviction_takes_all_the_deletions_that_share_a_version_or_none():
    names = [f"p{number}" for number in range(600)]
    informer = synced_informer(pods=[pod_at("a", name, 1) for name in names])
    for name in names:
        tell(informer, "DELETED", f"a/{name}", 2)
    assert len(drained(subscribe(informer, "/api/v1/pods?watch=1&resourceVersion=2"))) == 599
    informer.sweep(clock.now() + history.KEEP_SECONDS + 1)
    # The apiserver sends none of them either, whereas a part would pass for the whole.
    assert informer.contents.history.floor == 2
    assert drained(subscribe(informer, "/api/v1/pods?watch=1&resourceVersion=2")) == []


@given(STATES, STATES)
def test_difference_of_a_relist_brings_a_watcher_to_the_new_state_deletions_first(before, after):
    def pods(state, version):
        return [pod_at("a", name, version(name), {"app": app}, uid=uid) for name, (app, uid) in state.items()]

    old = pods(before, lambda name: 5)
    new = pods(after, lambda name: 5 if before.get(name) == after[name] else 200 - ord(name))
    informer = synced_informer(pods=old, version=10)
    watcher = subscribe(informer, "/api/v1/pods?watch=1&labelSelector=app=x")
    informer.replace(store_of(informer, new), 100, began=0)

    def visible(state):
        return {pod["metadata"]["name"]: pod for pod in state if pod["metadata"]["labels"]["app"] == "x"}

    seen, events = visible(old), list(filter(None, watcher.drain()))
    for event in events:
        pod = json.loads(event.object.body())
        known = seen.pop(pod["metadata"]["name"], None)
        assert (known and known["metadata"]["uid"]) == (
            None if event.type == b"ADDED" else pod["metadata"]["uid"]
        )
        assert (event.version == 10) == (event.type == b"DELETED")
        if event.type != b"DELETED":
            seen[pod["metadata"]["name"]] = pod
    assert seen == visible(new)
    assert [event.version for event in events] == sorted(event.version for event in events)
