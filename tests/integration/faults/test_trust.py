"""Knowing that the cache is right, how far behind it is, and that it fits."""

import contextlib
import itertools
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support.faults import refusal
from tests.support.hop import informer_watch
from tests.support.mirror import by_name
from tests.support.objects import configmap
from tests.support.waiting import wait_until

RECENT = {"Cache-Control": "max-age=2"}


@contextlib.contextmanager
def busy(case):
    stop = threading.Event()

    def write():
        for _ in itertools.takewhile(lambda _: not stop.wait(0.1), range(900)):
            case.modify("busy")

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        try:
            yield
        finally:
            stop.set()
        writing.result()


def verify(case):
    (verdict,) = case.sidecar.post("/cachesvc/v1/verify", None).ok().json["items"]
    return verdict


def test_lag_of_a_busy_resource_counts_as_age_and_a_healthy_one_shows_none(new_case):
    lagging, healthy = new_case(), new_case()
    lagging.on(informer_watch, lag=4)
    for case in (lagging, healthy):
        case.create("busy")
        case.start()
    with busy(lagging), busy(healthy):
        wait_until(lambda: lagging.informer["lagSeconds"] > 3, timeout=60, interval=0.2)
        assert int(lagging.cached().headers["Age"]) >= 3
        assert [lagging.sidecar.get(lagging.path, RECENT).outcome for _ in range(5)] == ["too-stale"] * 5
        assert lagging.metric("lag_seconds") > 3
        assert healthy.informer["lagSeconds"] < 3
        assert healthy.sidecar.get(healthy.path, RECENT).outcome == "hit"


def test_verify_names_and_repairs_the_events_that_a_hop_swallowed(case):
    case.create("changed", "deleted", "recreated", "same")
    stream = case.on(informer_watch, times=1)
    watch = case.start().watch()
    assert verify(case)["result"] == "match"
    stream.edit = lambda line: line if b'"last"' in line else b""
    case.create("added")
    case.modify("changed")
    for name in ("deleted", "recreated"):
        case.delete(name)
    case.create("recreated", "last")
    watch.wait_for(1)

    verdict = verify(case)
    names = [each["key"].partition("/")[2] for each in verdict["mismatches"]]
    assert (verdict["result"], names) == ("mismatch", ["added", "changed", "deleted", "recreated"])
    assert by_name(case.cached().json["items"]) == case.truth()
    watch.wait_for(6)
    assert sorted(watch.summary[1:]) == [
        *(("ADDED", "added"), ("ADDED", "recreated"), ("DELETED", "deleted"), ("DELETED", "recreated")),
        ("MODIFIED", "changed"),
    ]
    assert (case.metric("mismatches_total"), case.metric("relists_total"), watch.ended) == (4, 0, None)
    assert verify(case)["result"] == "match"


def test_verify_refreshes_a_changed_body_and_calls_it_no_mismatch(case):
    case.create("a", data={"field": "new"})
    case.on(informer_watch, times=1, edit=lambda line: line.replace(b'"new"', b'"old"'))
    verdict = verify(case.start())
    assert (verdict["result"], verdict["changedBodies"]) == ("match", [f"{case.namespace}/a"])
    assert by_name(case.cached().json["items"]) == case.truth()


def test_verify_raises_no_alarm_behind_lag_and_never_passes_what_it_could_not_check(case):
    case.create("busy")
    case.on(informer_watch, lag=0.5)
    with busy(case.start()):
        assert [verify(case)["result"] for _ in range(5)] == ["match"] * 5
    case.on(lambda seen: seen.query.get("resourceVersionMatch") == "Exact", answer=refusal(500))
    assert verify(case)["result"] == "unchecked"


def test_verify_interval_repairs_with_nobody_asking(own_case):
    case = own_case(verifyInterval="1s")
    stream = case.on(informer_watch, times=1)
    case.start()
    stream.edit = lambda line: b"" if b'"swallowed"' in line else line
    case.create("swallowed", "last")
    wait_until(lambda: case.cached().names == ["last", "swallowed"])
    assert case.metric("mismatches_total") == 1


def test_informer_that_does_not_fit_is_forwarded_until_a_reload_gives_it_room(
    api, start_sidecar, new_namespace
):
    large, small = (f"/api/v1/namespaces/{new_namespace()}/configmaps" for _ in range(2))
    for number in range(32):
        api.post(large, configmap(f"c{number}", data={"noise": secrets.token_urlsafe(700_000)})).ok()
    entries = [{"resource": "v1/configmaps", "namespaces": [path.split("/")[4]]} for path in (large, small)]
    sidecar = start_sidecar(*entries, maxMemory="100Mi")
    assert [(each["state"], each["objects"]) for each in sidecar.informers()] == [
        ("oversized", 0),
        ("synced", 0),
    ]
    forwarded = sidecar.get(f"{large}/c0")
    assert (forwarded.outcome, forwarded.json) == ("oversized", api.get(f"{large}/c0").json)
    assert sidecar.get(small).outcome == "hit"
    sidecar.write_config({"resources": entries, "maxMemory": "300Mi"})
    wait_until(lambda: sidecar.get(f"{large}/c0").outcome == "hit")
    api.delete(large).ok()
