"""Watchers move between wider and narrower informers, and lose and repeat nothing."""

import contextlib
import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.hop import informer_watch
from tests.support.managed import CACHED_ONLY, INFORMERS
from tests.support.objects import configmap
from tests.support.waiting import wait_until

MINE = {"owner": "me"}


@pytest.fixture
def add_wide(sidecar, namespace):
    return lambda: sidecar.add("v1/configmaps", namespace)


@pytest.fixture
def add_narrow(sidecar, namespace):
    return lambda: sidecar.add("v1/configmaps", namespace, labelSelector="owner=me")


@pytest.fixture
def mine(maps):
    return f"{maps}?labelSelector=owner=me"


@pytest.fixture
def compared_watch(api, sidecar, maps, mine):
    """A watch through the sidecar that must end up with the very events of one on the apiserver."""

    @contextlib.contextmanager
    def watching():
        url = f"{mine}&watch=1&resourceVersion={api.get(maps).version}"
        with sidecar.watch(url) as watch, api.watch(url) as actual:
            assert watch.outcome == "hit"
            yield watch
            api.post(maps, configmap("last", MINE)).ok()
            wait_until(lambda: watch.ended or ("ADDED", "last") in watch.summary)
            wait_until(lambda: ("ADDED", "last") in actual.summary)
            assert watch.events == actual.events
            assert not watch.ended

    return watching


@contextlib.contextmanager
def churning(api, maps):
    stop = threading.Event()

    def churn():
        for n in itertools.takewhile(lambda _: not stop.wait(0.005), range(2000)):
            api.post(maps, configmap(f"c{n}", MINE if n % 2 else {})).ok()
            api.patch(f"{maps}/c{n}", {"metadata": {"labels": {"owner": "me" if n % 3 else "them"}}}).ok()
            api.delete(f"{maps}/c{n}").ok()

    with ThreadPoolExecutor() as pool:
        work = pool.submit(churn)
        try:
            yield
        finally:
            stop.set()
        work.result()


def test_narrower_takes_over_with_no_miss_and_no_list(
    api, sidecar, maps, mine, add_wide, add_narrow, upstream_watches
):
    api.post(maps, configmap("mine", MINE)).ok()
    api.post(maps, configmap("theirs")).ok()
    wide, narrow = add_wide(), add_narrow()
    with sidecar.watch(f"{maps}?watch=1") as uncovered:
        sidecar.remove(wide)
        assert sidecar.get(mine, CACHED_ONLY).ok().json["items"] == api.get(mine).json["items"]
        assert uncovered.wait_for_end() == "clean"
    sidecar.wait_for(narrow, sharedWith=None, objects=1, state="synced")
    wait_until(lambda: ["labelSelector" in e["requestURI"] for e in upstream_watches()] == [True])
    assert "resourceVersion=" in upstream_watches()[0]["requestURI"]


def test_narrower_hands_over_to_a_new_wider_one(
    sidecar, add_wide, add_narrow, compared_watch, upstream_watches
):
    narrow = add_narrow()
    with compared_watch():
        wide = add_wide()
        sidecar.wait_for(narrow, sharedWith=wide, objects=0)
        assert sidecar.informer(wide)["watchers"] == 1
    wait_until(lambda: ["labelSelector" in e["requestURI"] for e in upstream_watches()] == [False])


def test_watcher_is_exact_across_handovers_both_ways_under_churn(
    api, sidecar, maps, add_wide, add_narrow, compared_watch
):
    def wait_for_more(watch):
        watch.wait_for(len(watch.events) + 5)

    narrow = add_narrow()
    with compared_watch() as watch:
        for _ in range(4):
            # Both must stand still for a moment, or a wider one that lags a little might never draw level.
            with churning(api, maps):
                wait_for_more(watch)
                wide = add_wide()
                wait_for_more(watch)
            sidecar.wait_for(narrow, sharedWith=wide)
            with churning(api, maps):
                wait_for_more(watch)
                sidecar.remove(wide)
                wait_for_more(watch)


def test_events_that_the_wider_never_received_come_from_its_successor(
    api, sidecar, maps, add_wide, add_narrow, compared_watch
):
    stream = sidecar.hop.on(informer_watch, times=1)
    wide, _ = add_wide(), add_narrow()
    with compared_watch() as watch:
        stream.held = True
        api.post(maps, configmap("brief", MINE)).ok()
        api.delete(f"{maps}/brief").ok()
        sidecar.remove(wide)
        watch.wait_for(2)


def test_narrower_serves_until_the_wider_has_reached_its_version(
    api, sidecar, namespace, maps, mine, add_narrow, compared_watch
):
    narrow, withheld = add_narrow(), []
    stream = sidecar.hop.on(informer_watch, edit=lambda line: withheld.append(line) or b"")

    def send_one_line_late(line):
        withheld.append(line)
        return withheld.pop(0)

    with compared_watch() as watch:
        entry = {"resource": "v1/configmaps", "namespaces": [namespace]}
        wide = sidecar.post(INFORMERS, entry).json["items"][0]["id"]
        wait_until(lambda: withheld)
        # The wider one's list is empty, so its first line ends the load. It then stays one event behind.
        stream.edit, stream.held = send_one_line_late, True
        api.post(maps, configmap("a", MINE)).ok()
        watch.wait_for(1)
        stream.held = False
        sidecar.wait_for(wide, state="synced")
        # Any change of informers makes the sidecar plan their sharing again.
        sidecar.post(INFORMERS, entry).ok()
        assert sidecar.informer(narrow)["sharedWith"] is None
        assert sidecar.get(mine, CACHED_ONLY).names == ["a"]
        stream.edit = lambda line: (withheld.pop() if withheld else b"") + line
        api.post(maps, configmap("b", MINE)).ok()
        sidecar.wait_for(narrow, sharedWith=wide)


def test_watcher_of_a_lagging_narrower_gets_every_event_from_before_the_wider_began(
    api, sidecar, maps, add_wide, add_narrow, compared_watch
):
    for name in ("changed", "deleted", "same"):
        api.post(maps, configmap(name, MINE)).ok()
    stream = sidecar.hop.on(informer_watch, times=1)
    narrow = add_narrow()
    with compared_watch():
        stream.held = True
        api.patch(f"{maps}/changed", {"data": {"n": "1"}}).ok()
        api.post(maps, configmap("brief", MINE)).ok()
        api.post(maps, configmap("theirs")).ok()
        api.delete(f"{maps}/brief").ok()
        api.delete(f"{maps}/deleted").ok()
        sidecar.wait_for(narrow, sharedWith=add_wide())


def test_large_store_is_taken_over_whole(
    api, cluster, sidecar, maps, mine, add_wide, add_narrow, compared_watch
):
    # One connection, because a TLS handshake for each would cost more than the writes.
    with contextlib.closing(api.connect()) as connection:
        for n in range(520):
            headers = {"Authorization": f"Bearer {cluster.token}"}
            connection.request("POST", maps, json.dumps(configmap(f"c{n}", MINE)), headers)
            connection.getresponse().read()
    wide, narrow = add_wide(), add_narrow()
    with compared_watch():
        sidecar.remove(wide)
        api.delete(f"{maps}/c0").ok()
    sidecar.wait_for(narrow, state="synced", objects=520)
    assert sidecar.get(mine, CACHED_ONLY).json["items"] == api.get(mine).json["items"]
