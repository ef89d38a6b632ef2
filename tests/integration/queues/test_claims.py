"""A worker's loop of `next` and `done`."""

import contextlib
import resource
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.objects import configmap
from tests.support.waiting import wait_until
from tests.support.workers import QUEUES


@pytest.fixture
def queue(api, stage, here, maps):
    """Its one key, `a`, is waiting."""
    api.post(maps, configmap("a")).ok()
    return stage.queue(here("configmaps"))


def change(api, sidecar, maps, name, value):
    sidecar.catch_up(maps, api.patch(f"{maps}/{name}", {"data": {"value": value}}).ok().version)


def test_claim_holds_the_object_as_the_apiserver_has_it(api, queue, namespace, maps):
    claim = queue.next()
    expected = {"namespace": namespace, "name": "a", "attempt": 1, "gone": False}
    expected |= {"expiresIn": claim["expiresIn"], "triggers": [{"cause": "start"}]}
    assert claim == {"id": claim["id"], **expected, "object": api.get(f"{maps}/a").json}
    assert [queue.done(claim).status, queue.done(claim).status, queue.renew(claim).status] == [204, 410, 410]
    queue.assert_empty()


def test_triggers_during_a_claim_merge_and_wait_for_its_end(api, queue, maps):
    claim = queue.next()
    for value in "123":
        change(api, queue.sidecar, maps, "a", value)
    queue.assert_empty()
    queue.done(claim)
    claim = queue.next()
    assert claim["object"]["data"] == {"value": "3"}
    queue.done(claim)
    queue.assert_empty()


def test_waiting_worker_gets_a_new_object_and_one_that_left_gets_none(api, queue, maps):
    queue.finish()
    leaver = queue.sidecar.connect()
    leaver.request("POST", f"{queue.url}/next")
    queue.assert_empty()
    leaver.close()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(queue.next)
        api.post(maps, configmap("b")).ok()
        assert (waiting.result()["name"], waiting.result()["attempt"]) == ("b", 1)


def test_errors_count_attempts_until_a_success(queue, namespace):
    error = 'no "luck"\n\x1b[31mforged line'
    for attempt in (1, 2, 3):
        claim = queue.next()
        assert claim["attempt"] == attempt
        queue.done(claim, error=error)
    assert queue.status["failing"] == [{"namespace": namespace, "name": "a", "attempts": 3, "error": error}]
    assert "\x1b" not in queue.sidecar.log
    assert [line for line in queue.sidecar.log.splitlines() if "forged" in line and "luck" not in line] == []
    queue.done(queue.next(), requeueAfter="1ms")
    assert queue.next()["attempt"] == 1
    assert queue.status["failing"] == []
    counted = {"error": 3, "requeue": 1, "success": 0}
    for outcome, count in counted.items():
        assert queue.sidecar.metric("cachesvc_queue_claims_total", queue=queue.name, outcome=outcome) == count
    assert queue.sidecar.metric("cachesvc_queue_work_seconds_count", queue=queue.name) == 4
    assert queue.sidecar.metric("cachesvc_queue_claimed", queue=queue.name) == 1


def test_change_cuts_a_requeue_short(api, queue, maps):
    queue.done(queue.next(), requeueAfter="1h")
    queue.assert_empty()
    assert queue.status["delayed"] == 1
    change(api, queue.sidecar, maps, "a", "new")
    assert queue.finish() == ["a"]
    assert queue.status["delayed"] == 0


def test_claim_expires_unless_it_is_renewed(api, stage, here, maps):
    api.post(maps, configmap("a")).ok()
    queue = stage.queue(here("configmaps"), claimTimeout="1s")
    claim, until = queue.next(), time.monotonic() + 1.2
    while time.monotonic() < until:
        assert queue.renew(claim).status == 204
        queue.assert_empty()
    assert queue.next()["attempt"] == 2
    assert queue.done(claim).status == 410


def test_outside_trigger_outlives_an_earlier_claim(queue, namespace):
    assert queue.trigger(namespace, "a", after="1h").status == 202
    assert queue.trigger(namespace, "a", after="500ms").status == 202
    queue.finish()
    assert queue.finish() == ["a"]
    assert queue.status["delayed"] == 1
    assert [queue.trigger(namespace, "b").status, queue.trigger("elsewhere", "a").status] == [404, 404]


def test_changes_go_before_the_first_load(api, stage, here, maps):
    for name in "abcd":
        api.post(maps, configmap(name)).ok()
    queue = stage.queue(here("configmaps")).wait_for(depth=4)
    change(api, queue.sidecar, maps, "c", "new")
    assert queue.finish(4) == ["c", "a", "b", "d"]


def test_resync_brings_each_key_round_again(api, stage, here, maps):
    for name in "abc":
        api.post(maps, configmap(name)).ok()
    queue = stage.queue(here("configmaps"), resync="600ms")
    assert [sorted(queue.finish(3)) for _ in range(3)] == [["a", "b", "c"]] * 3


def test_bad_requests_name_their_cause_and_leave_the_claim_open(queue):
    claim, post = queue.next(), queue.sidecar.post
    done = f"/cachesvc/v1/claims/{claim['id']}/done"
    for path, body, code, cause in [
        (done, b"{", 400, "the body must be"),
        (done, b"[]", 400, "the body must be"),
        (done, {"requeue": True}, 400, "requeue"),
        (done, {"requeueAfter": 30}, 400, "requeueAfter"),
        (done, {"requeueAfter": "soon"}, 400, "requeueAfter"),
        (done, {"children": [], "error": "both"}, 400, "cannot come with children"),
        (done, {"retry": False}, 400, "goes with error"),
        (done, {"children": [configmap("c")]}, 400, "not under the queue's `children`"),
        (done, {"children": [{}] * 1001}, 400, "1000"),
        (done, {"events": [{"type": "Info", "reason": "Why"}]}, 400, "events[0].type"),
        (f"{queue.url}/keys", {"name": "x" * 70_000}, 413, "64 KiB"),
        (f"{queue.url}/next?wait=soon", None, 400, "wait"),
        (f"{queue.url}/keys", {}, 400, "name"),
        (f"{queue.url}/keys", {"name": "a", "after": "-1s"}, 400, "after"),
        (f"{QUEUES}/other/next", None, 404, queue.name),
    ]:
        status = post(path, body).json
        assert (status["kind"], status["code"]) == ("Status", code)
        assert cause in status["message"]
    assert queue.sidecar.get(f"{queue.url}/next").status == 405
    assert post(f"{queue.url}/next", None, {"Authorization": "Bearer other"}).status == 403
    assert post(done, {"status": {}}, {"Authorization": "Bearer other"}).status == 403
    assert queue.done(claim, error="x" * 70_000).status == 204


def test_one_waiting_worker_too_many_gets_429(queue):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(2048, hard)), hard))
    queue.finish()
    with contextlib.ExitStack() as waiting:
        for _ in range(1000):
            waiting.enter_context(contextlib.closing(queue.sidecar.connect())).request(
                "POST", f"{queue.url}/next"
            )
        refusal = wait_until(lambda: (response := queue.ask("0s")).status != 204 and response)
        assert (refusal.json["code"], refusal.headers["Retry-After"]) == (429, "1")
    wait_until(lambda: queue.ask("0s").status == 204)


def test_reload_keeps_claims_and_deletions_while_the_sources_change(api, stage, queue, here, maps):
    claim = queue.next()
    api.post(maps, configmap("b")).ok()
    api.delete(f"{maps}/b").ok()
    queue.wait_for(depth=1)
    stage.configure(queue.spec | {"maxBackoff": "1m"}, {"name": "second", "for": here("secrets")})
    wait_until(lambda: len(stage.sidecar.get(QUEUES).json["items"]) == 2)
    stage.configure(queue.spec | {"for": here("configmaps", metadataOnly=True)})
    wait_until(lambda: len(stage.sidecar.get(QUEUES).json["items"]) == 1)
    gone = queue.next()
    assert (gone["name"], gone["gone"]) == ("b", True)
    queue.assert_empty()
    assert queue.done(claim).status == 204
    assert (again := queue.next())["name"] == "a"
    assert (again["gone"], again["object"]["kind"]) == (False, "PartialObjectMetadata")
    assert [each["resource"] for each in stage.sidecar.informers()] == ["configmaps"]
    assert [each for each in stage.sidecar.samples() if each.labels.get("queue") == "second"] == []


def test_routes_are_in_the_openapi_description(stage):
    document = stage.sidecar.get("/cachesvc/v1/openapi.json").ok().json
    paths = document["paths"]
    # Generated clients name their types for these.
    assert {"Claim", "Done", "FailingKey", "QueueList", "QueueView", "Trigger"} <= set(
        document["components"]["schemas"]
    )
    posted = ["queues/{name}/next", "queues/{name}/keys", "claims/{id}/done", "claims/{id}/renew"]
    assert ["post" in paths[f"/cachesvc/v1/{path}"] for path in posted] == [True] * 4
    assert "get" in paths[f"{QUEUES}/{{name}}/keys"]
    assert list(paths[QUEUES]) == ["get"]
