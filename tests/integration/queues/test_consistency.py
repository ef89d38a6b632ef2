"""What a claim promises while watches lag, break and are refused."""

import contextlib
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.faults import error_line, refusal
from tests.support.hop import informer_watch
from tests.support.objects import configmap, custom
from tests.support.sidecar import CACHED_ONLY, isolated_env
from tests.support.waiting import wait_until
from tests.support.workers import owned_by

LABEL = {"owner": "me"}


@pytest.fixture
def two_maps(api, maps):
    for name in "ab":
        api.post(maps, configmap(name, LABEL)).ok()


def test_key_waits_for_its_own_write_while_others_go_first(stage, here, maps, two_maps):
    watch = stage.tap(maps)
    queue = stage.queue(here("configmaps"))
    a, b = queue.next(), queue.next()
    watch.held = True
    written = queue.patch(a, f"{maps}/a", {"data": {"by": "me"}}).ok().json
    for claim in (a, b):
        queue.done(claim, requeueAfter="0s")
    assert queue.finish() == ["b"]
    queue.assert_empty()
    assert queue.status["depth"] == 1
    watch.held = False
    assert queue.next()["object"] == written


def test_key_behind_a_write_does_not_wait_out_a_silent_watch(stage, here, maps, two_maps):
    queue = stage.queue(here("configmaps", fieldSelector="metadata.name=a"))
    claim = queue.next()
    stage.hop.silence(lambda seen: informer_watch(seen) and seen.path == maps)
    written = queue.patch(claim, f"{maps}/a", {"data": {"by": "me"}}).ok().json
    queue.done(claim, requeueAfter="0s")
    assert queue.next("20s")["object"] == written


def test_key_that_an_event_frees_does_not_wait_behind_stuck_ones(api, stage, here, maps, namespace):
    stuck = 160
    api.post(maps, configmap("a")).ok()
    for number in range(stuck):
        api.post(maps, configmap(f"doomed-{number}", LABEL)).ok()
    tap = stage.tap(maps)
    queue = stage.queue(here("configmaps"))
    queue.finish(stuck + 1)
    # No deletion can be confirmed.
    stage.hop.on(lambda seen: seen.from_sidecar and not seen.is_watch, answer=refusal(500))
    api.delete(f"{maps}?labelSelector=owner").ok()
    queue.wait_for(depth=stuck).assert_empty()
    tap.held = True
    written = queue.sidecar.patch(f"{maps}/a", {"data": {"by": "me"}}).ok().json
    assert queue.trigger(namespace, "a").status == 202
    queue.assert_empty()
    tap.held = False
    # Its turn behind the others would come after 5 s.
    assert queue.next("3s")["object"] == written


def test_write_whose_response_was_lost_shows_in_the_next_claim(stage, here, maps, two_maps):
    watch = stage.tap(maps)
    queue = stage.queue(here("configmaps", fieldSelector="metadata.name=a"))
    claim, watch.lag = queue.next(), 0.3
    stage.hop.on(lambda seen: seen.method == "PATCH", lose_response=True)
    assert queue.patch(claim, f"{maps}/a", {"data": {"by": "me"}}).status == 502
    queue.done(claim, error="502")
    assert queue.next()["object"]["data"] == {"by": "me"}


def test_fence_on_a_whole_namespace_holds_every_key_and_loses_none(api, stage, here, maps):
    names = [f"map-{number:02}" for number in range(40)]
    for name in names:
        api.post(maps, configmap(name)).ok()
    queue = stage.queue(here("configmaps")).wait_for(depth=40)
    lookups = stage.hop.on(lambda seen: seen.method == "GET" and seen.path == maps, held=True)
    stage.hop.on(lambda seen: seen.method == "POST", lose_response=True)
    assert stage.sidecar.post(maps, configmap("unknown")).status == 502
    queue.assert_empty()
    queue.wait_for(depth=41)
    lookups.held = False
    assert sorted(queue.finish(41)) == [*names, "unknown"]


def test_claim_after_a_forwarded_list_is_no_older_than_it(api, stage, here, maps, two_maps):
    watch = stage.tap(maps)
    queue = stage.queue(here("configmaps")).wait_for(depth=2)
    watch.held = True
    changed = api.patch(f"{maps}/a", {"data": {"by": "another"}}).ok().json
    stage.sidecar.get(maps, {"Cache-Control": "no-cache"}).ok()
    assert queue.finish() == ["b"]
    queue.assert_empty()
    watch.held = False
    assert queue.next()["object"] == changed


def test_trigger_fences_the_other_informers_of_its_resource(api, stage, here, kinds, widgets, maps):
    parent = api.post(widgets, custom(kinds, "a")).ok().json
    slow = stage.hop.on(lambda seen: seen.is_watch and seen.query.get("labelSelector") == "owner=me")
    whole = {"resources": [here("configmaps", labelSelector="owner=me")]}
    queue = stage.queue(here("widgets"), whole, owns=[here("configmaps", metadataOnly=True)])
    queue.finish()
    url = f"{maps}?labelSelector=owner%3Dme"
    wait_until(lambda: stage.sidecar.get(url, CACHED_ONLY).ok())
    slow.held = True
    api.post(maps, configmap("child", LABEL, ownerReferences=owned_by(parent))).ok()
    queue.next()
    listed = stage.sidecar.get(url)
    assert (listed.names, listed.outcome) == (["child"], "fence")


def test_gone_means_deleted_or_out_of_scope_and_lasts_until_success(api, stage, here, maps, two_maps):
    queue = stage.queue(here("configmaps", labelSelector="owner=me"))
    queue.finish(2)
    api.delete(f"{maps}/a").ok()
    for attempt, result in ((1, {"error": "later"}), (2, {})):
        claim = queue.next()
        assert (claim["gone"], claim["attempt"], claim["object"]["metadata"]["name"]) == (True, attempt, "a")
        queue.done(claim, **result)
    api.patch(f"{maps}/b", {"metadata": {"labels": None}}).ok()
    claim = queue.next()
    assert (claim["name"], claim["gone"], claim["object"]["metadata"]["labels"]) == ("b", True, LABEL)


def test_key_that_was_recreated_behind_a_lagging_watch_is_not_gone(api, stage, here, maps, two_maps):
    watch = stage.tap(maps)
    queue = stage.queue(here("configmaps"))
    queue.finish(2)
    api.delete(f"{maps}/a").ok()
    queue.wait_for(depth=1)
    watch.held = True
    recreated = api.post(maps, configmap("a")).ok().json
    queue.assert_empty()
    watch.held = False
    claim = queue.next()
    assert (claim["gone"], claim["object"]) == (False, recreated)


def test_changes_that_only_a_relist_shows_are_triggers(api, stage, here, maps, two_maps):
    api.post(maps, configmap("untouched")).ok()
    watch = stage.tap(maps)
    queue = stage.queue(here("configmaps"))
    queue.finish(3)
    watch.held = True
    api.delete(f"{maps}/a").ok()
    api.patch(f"{maps}/b", {"data": {"new": "yes"}}).ok()
    stage.hop.rules.clear()
    stage.hop.end(watch.when, error_line(410))
    assert {claim["name"]: claim["gone"] for claim in (queue.next(), queue.next())} == {"a": True, "b": False}
    queue.assert_empty()


def test_outage_hands_out_nothing_and_loses_nothing(api, stage, here, maps, two_maps, namespace):
    """An informer that is too stale ends its subscriptions."""
    api.post(maps, configmap("untouched")).ok()
    queue = stage.queue(here("configmaps"))
    claim, *others = (queue.next() for _ in range(3))
    for other in others:
        queue.done(other)
    outage = stage.hop.on(lambda seen: seen.path == maps, answer=refusal(503))
    stage.hop.cut(outage.when)
    stage.configure(queue.spec, maxStaleness="1ms")
    queue.wait_for(state="syncing")
    queue.done(claim, requeueAfter="0s")
    queue.assert_empty()
    api.delete(f"{maps}/b").ok()
    api.post(maps, configmap("c")).ok()
    wait_until(lambda: stage.sidecar.informers()[0]["watchers"] == 0)
    outage.times = 0
    stage.configure(queue.spec)
    claims = {claim["name"]: claim["gone"] for claim in (queue.next() for _ in range(3))}
    assert claims == {"a": False, "b": True, "c": False}
    queue.assert_empty()


def test_handover_between_informers_triggers_nothing_and_loses_nothing(api, stage, here, maps, two_maps):
    queue = stage.queue(here("configmaps", labelSelector="owner=me"))
    queue.finish(2)
    for wider, is_shared in (([here("configmaps")], True), ([], False)):
        stage.configure(queue.spec, resources=wider)
        wait_until(
            lambda shared=is_shared: any(it["sharedWith"] for it in stage.sidecar.informers()) == shared
        )
        api.post(maps, configmap(f"outside-{len(wider)}")).ok()
        api.patch(f"{maps}/a", {"data": {"shared": str(is_shared)}}).ok()
        assert queue.finish() == ["a"]
        queue.assert_empty()


def test_late_workers_writes_are_refused_and_never_sent(api, stage, here, maps, two_maps):
    queue, sidecar = stage.queue(here("configmaps")), stage.sidecar
    claim = queue.next()
    prefix, header = f"/cachesvc/claimed/{claim['id']}", {"Cachesvc-Claim": claim["id"]}
    assert sidecar.post(f"{prefix}{maps}", configmap("by-prefix")).status == 201
    assert sidecar.post(maps, configmap("by-header"), header).status == 201
    # This write begins in time, and its body comes too late.
    slow = sidecar.connect()
    slow.request("POST", maps, None, header | {"Content-Length": "2"})
    sidecar.get("/livez").ok()
    queue.done(claim)
    slow.send(b"{}")
    late = [
        slow.getresponse(),
        sidecar.post(f"{prefix}{maps}", configmap("late")),
        sidecar.request("DELETE", f"{maps}/a", None, header),
        sidecar.request("DELETE", f"{maps}/a", None, header | {"Content-Length": "0"}),
        sidecar.post(maps, configmap("late"), {"Cachesvc-Claim": ""}),
    ]
    slow.close()
    assert [response.status for response in late] == [410] * 5
    writes = [seen for seen in stage.hop.requests if seen.method != "GET"]
    assert [(seen.path, "cachesvc-claim" in map(str.lower, seen.headers)) for seen in writes] == [
        (maps, False)
    ] * 2
    assert sidecar.get(f"{prefix}{maps}").names == ["a", "b", "by-header", "by-prefix"]


def test_kubectl_names_its_claim_in_the_servers_url(cluster, api, stage, here, maps, two_maps, tmp_path):
    queue = stage.queue(here("configmaps"))
    claim = queue.next()

    def label(value):
        command = [
            cluster.binaries / "kubectl",
            f"--server={stage.sidecar.url}/cachesvc/claimed/{claim['id']}",
        ]
        command += ["-n", claim["namespace"], "label", "--overwrite", "configmap/a", f"by={value}"]
        return subprocess.run(command, env=isolated_env(tmp_path), capture_output=True, text=True, timeout=60)

    assert label("me").returncode == 0
    queue.done(claim)
    assert "this claim has ended" in label("late").stderr
    assert api.get(f"{maps}/a").json["metadata"]["labels"]["by"] == "me"


@pytest.mark.parametrize("ending", ["done", "reload"])
def test_key_is_not_handed_out_while_a_claimed_write_is_in_flight(stage, here, maps, two_maps, ending):
    queue = stage.queue(here("configmaps", fieldSelector="metadata.name=a"))
    claim, rule = queue.next(), stage.hop.on(lambda seen: seen.method == "PATCH", held=True)
    with ThreadPoolExecutor() as pool:
        write = pool.submit(queue.patch, claim, f"{maps}/a", {"data": {"by": "me"}})
        wait_until(lambda: any(map(rule.when, stage.hop.requests)))
        try:
            if ending == "done":
                queue.done(claim, error="gave up")
            else:
                stage.configure(queue.spec | {"lease": f"{claim['namespace']}/lock"})
            wait_until(lambda: queue.renew(claim).status == 410)
            queue.assert_empty()
        finally:
            rule.held = False
        assert queue.next()["object"] == write.result().ok().json


def test_worker_that_stops_reading_a_writes_answer_does_not_keep_its_key(stage, here, maps, two_maps):
    queue = stage.queue(here("configmaps", fieldSelector="metadata.name=a"))
    claim, secrets = queue.next(), maps.replace("configmaps", "secrets")
    # More than the sockets can hold.
    rule = stage.hop.on(lambda seen: seen.method == "DELETE", edit=lambda body: body + b" " * (32 << 20))
    with contextlib.closing(stage.sidecar.connect()) as stalled:
        stalled.request("DELETE", secrets, None, {"Cachesvc-Claim": claim["id"]})
        wait_until(lambda: any(map(rule.when, stage.hop.requests)))
        queue.done(claim, error="gave up")
        assert queue.next()["attempt"] == 2
