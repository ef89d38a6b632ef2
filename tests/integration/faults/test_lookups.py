"""The requests that find out what a write did must neither starve reads nor add to an apiserver's trouble."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support.faults import refusal
from tests.support.hop import informer_watch
from tests.support.objects import configmap
from tests.support.sidecar import CACHED_ONLY
from tests.support.waiting import wait_until

# How long a real one tries lookups is tested without a cluster.
IMPATIENT_SIDECAR = """
import runpy
from cachesvc.informers.reflector import background
background._LOOKUP_FAILURE_TIMEOUT = 1.0
runpy.run_module("cachesvc", run_name="__main__")
"""


def lookup(seen):
    return seen.from_sidecar and "metadata.name" in seen.query.get("fieldSelector", "")


def test_lists_hit_while_later_deletes_keep_their_outcome_unknown(case):
    names = [f"n{number}" for number in range(150)]
    case.create(*names, labels={"app": "x"})
    case.sidecar.add(case.resource, case.namespace, labelSelector="app=x")
    case.on(lambda seen: seen.from_sidecar and not seen.is_watch, response_delay=0.03)
    deleted, stop = [], threading.Event()

    def delete_in_turn():
        while names and not stop.wait(0.005):
            case.sidecar.delete(f"{case.path}/{names[-1]}").ok()
            deleted.append(names.pop())

    def list_hits():
        gone, listed = set(deleted), case.sidecar.get(f"{case.path}?labelSelector=app=x").ok()
        assert gone.isdisjoint(listed.names)
        return listed.outcome == "hit"

    with ThreadPoolExecutor() as pool:
        deleting, hits = pool.submit(delete_in_turn), 0
        wait_until(lambda: deleted)
        while names and hits < 3:
            hits += list_hits() and bool(names)
        stop.set()
        deleting.result()
    assert hits == 3


def test_throttled_lookup_waits_as_told_while_the_watch_goes_on(case):
    case.create("a")
    watch = case.start().watch()
    assert case.sidecar.post(case.path, configmap("a")).status == 409
    case.on(lambda seen: seen.method == "GET", answer=refusal(429, retry_after=30))
    assert [case.sidecar.get(f"{case.path}/a").status for _ in range(8)] == [429] * 8
    case.create("b")
    watch.wait_for(1)
    assert len(case.seen(lookup)) <= 1


def test_outcome_that_no_lookup_can_tell_is_found_by_a_list_beside_the_open_watch(own_case, monkeypatch):
    monkeypatch.setattr("tests.support.sidecar.CACHESVC", [sys.executable, "-c", IMPATIENT_SIDECAR])
    case = own_case(allowWrites=True)
    case.create("a")
    watch = case.start().watch()
    case.on(lookup, answer=refusal(500))
    assert case.sidecar.post(case.path, configmap("a")).status == 409
    wait_until(lambda: case.sidecar.get(case.path, CACHED_ONLY).ok(), timeout=60, interval=0.1)
    assert [seen.open for seen in case.seen(informer_watch)] == [True]
    case.create("b")
    case.assert_converges(watch)
    assert watch.summary == [("ADDED", "b")]
