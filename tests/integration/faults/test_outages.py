"""The apiserver cannot be reached."""

import time

from tests.integration.faults.cases import SHORTEST_BACKOFF
from tests.support.waiting import wait_until


def test_the_cache_answers_with_a_warning_and_the_rest_gets_503(own_case):
    case = own_case(allowWrites=True)
    case.create("a")
    watch = case.start().watch()
    sidecar = case.sidecar
    case.hop.go_down()
    case.wait_for_state("disconnected")

    for path in (case.path, f"{case.path}/a"):
        read = sidecar.get(path).ok()
        assert read.outcome == "hit"
        assert read.headers["Warning"].startswith("299 ")
    assert [sidecar.get(probe).status for probe in ("/livez", "/readyz")] == [200, 200]
    for response in (
        sidecar.get(f"{case.path}/unknown"),
        sidecar.get(f"/cachesvc/live{case.path}"),
        sidecar.get("/api/v1/pods?watch=1"),
        sidecar.delete(f"{case.path}/a"),
    ):
        assert (response.status, response.json["kind"]) == (503, "Status")
        assert int(response.headers["Retry-After"]) > 0

    case.churn("b")
    case.hop.come_up()
    case.assert_missed_nothing(watch)
    case.wait_for_state("synced")
    assert "Warning" not in case.cached().headers


def test_past_max_staleness_watches_end_and_reads_are_forwarded(own_case):
    case = own_case(maxStaleness="3s", watchIdleTimeout="500ms")
    case.create("a")
    case.start()
    watch = wait_until(case.watch)
    failing = case.on(lambda seen: seen.from_sidecar, delay=600)
    case.end()
    case.create("b")

    assert watch.wait_for_end() == "clean"
    assert case.informer["ageSeconds"] >= 3
    assert "ERROR" not in dict(watch.summary)
    listed = case.sidecar.get(case.path)
    assert (listed.outcome, listed.names) == ("too-stale", ["a", "b"])
    assert case.watch_from(listed.version).outcome == "too-stale"

    failing.times = 0
    case.hop.go_down()
    assert case.sidecar.get(f"{case.path}/a").status == 503
    case.hop.come_up()
    wait_until(lambda: case.cached().names == ["a", "b"])


def test_a_sidecar_that_starts_first_says_why_it_is_not_ready_and_syncs_later(
    hop, start_behind_hop, api, namespace
):
    hop.go_down()
    # One name is spelt in full, and the other needs discovery.
    entries = [{"resource": name, "namespaces": [namespace]} for name in ("v1/configmaps", "deploy")]
    sidecar = start_behind_hop(*entries, wait=False)
    path = f"/api/v1/namespaces/{namespace}/configmaps"
    api.post(path, {"metadata": {"name": "a"}}).ok()

    assert sidecar.get("/livez").status == 200
    wait_until(lambda: b"cannot connect to the apiserver" in sidecar.get("/readyz").body)
    ready = sidecar.get("/readyz")
    assert ready.status == 503
    assert b"configmaps" in ready.body
    assert sidecar.get(path).status == 503
    with sidecar.watch(f"{path}?watch=1") as watch:
        assert watch.status == 200
        hop.come_up()
        sidecar.wait_ready()
        watch.wait_for(1)
        assert watch.summary == [("ADDED", "a")]
    assert sidecar.get(f"/apis/apps/v1/namespaces/{namespace}/deployments").outcome == "hit"


def test_informers_that_are_cut_together_come_back_at_different_times(new_case):
    cases = [new_case().add() for _ in range(12)]
    for case in cases:
        case.wait_for_state("synced")
    hop = cases[0].hop
    earlier = {case: len(case.seen(bool)) for case in cases}
    cut_at = time.monotonic()
    hop.cut()
    wait_until(lambda: all(len(case.seen(bool)) > earlier[case] for case in cases))
    delays = [case.seen(bool)[earlier[case]].at - cut_at for case in cases]
    assert min(delays) >= SHORTEST_BACKOFF
    assert max(delays) - min(delays) > 0.1
