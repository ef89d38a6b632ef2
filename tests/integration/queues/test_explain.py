"""Asking a running sidecar why a key ran."""

import base64
import json
import time

import pytest

from tests.integration.queues import apps
from tests.support.by_hand import Wire, head
from tests.support.commands import cachesvc
from tests.support.objects import configmap, custom
from tests.support.waiting import wait_until


def test_worker_that_stamps_a_child_is_named_and_slowed(
    api, stage, here, kinds, namespace, widgets, tmp_path
):
    api.post(widgets, custom(kinds, "a")).ok()
    queue = stage.queue(here("widgets"), children=[here("secrets")])

    def stamp(claim):
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}}
        return {"children": [secret | {"stringData": {"at": f"hunter2hunter2!{time.time()}"}}]}

    def writes():
        return sum(seen.method == "PATCH" for seen in stage.hop.requests)

    with apps.working(lambda: queue, stamp, workers=2):
        wait_until(lambda: queue.status["hot"])
        began, before = time.monotonic(), writes()
        explained = cachesvc(tmp_path, "explain", queue.name, f"{namespace}/a", "--url", stage.sidecar.url)
        keys = stage.sidecar.get(f"{queue.url}/keys?namespace={namespace}&name=a").ok()
        # The first may be that of a claim from before.
        wait_until(lambda: writes() >= before + 4)
        assert writes() - before - 2 <= time.monotonic() - began

    manager, child = f"cachesvc-{queue.name}", f"v1/secrets {namespace}/s"
    assert explained.stdout.startswith(f"{namespace}/a has been hot for ")
    assert f"  cause    MODIFIED {child} by {manager}: data.at\n" in explained.stdout
    assert f"  wrote    PATCH {child}: 200\n" in explained.stdout
    assert stage.sidecar.log.count(f"{manager} keeps changing data.at of {child}") == 1
    assert f'cachesvc_queue_hot_keys{{queue="{queue.name}"}} 1' in stage.sidecar.get("/metrics").body.decode()
    status = cachesvc(tmp_path, "status", "--url", stage.sidecar.url).stdout
    assert f"{queue.name}: {namespace}/a has been hot for " in status
    everything = json.dumps([explained.stdout, keys.json, status, stage.sidecar.log])
    assert "hunter2" not in everything
    assert base64.b64encode(b"hunter2hunter2!").decode() not in everything


def test_restarted_worker_gets_its_key_back_at_once(api, stage, here, namespace, maps):
    api.post(maps, configmap("a", data={"old": "value"})).ok()
    queue = stage.queue(here("configmaps"), claimTimeout="1h")
    first = queue.next("20s&worker=w1")
    assert (first["triggers"], round(first["expiresIn"], -1)) == ([{"cause": "start"}], 3600)
    assert queue.ask("10ms&worker=w2").status == 204
    assert queue.status["oldestClaim"]["waitingFor"].startswith("the worker w1,")
    second = queue.next("20s&worker=w1")
    assert (second["attempt"], second["triggers"]) == (2, [{"cause": "retry"}])
    assert (queue.done(first).status, queue.done(second).status) == (410, 204)

    api.patch(f"{maps}/a?fieldManager=me", {"data": {"new": "value"}}).ok()
    event = {"cause": "event", "type": "MODIFIED", "resource": "v1/configmaps", "namespace": namespace}
    assert queue.next()["triggers"] == [event | {"name": "a"}]
    (key,) = stage.sidecar.get(f"{queue.url}/keys?namespace={namespace}&name=a").ok().json["items"]
    history = [
        (each["outcome"], each["worker"], each["triggers"][0].get("manager")) for each in key["claims"]
    ]
    assert history == [("open", "", "me"), ("success", "w1", None), ("error", "w1", None)]


def test_next_may_say_why_the_open_claim_failed(api, stage, here, maps):
    api.post(maps, configmap("a")).ok()
    queue = stage.queue(here("configmaps"))

    def attempt_and_error(body):
        claim = stage.sidecar.post(f"{queue.url}/next?worker=w", body).ok().json
        return claim["attempt"], "".join(each["error"] for each in queue.status["failing"])

    assert attempt_and_error({"error": "of no claim"}) == (1, "")
    assert attempt_and_error({"error": "out of ink"}) == (2, "out of ink")
    unexplained = "its worker asked for another key without being done with this one"
    assert attempt_and_error({"not": "understood"}) == (3, unexplained)


@pytest.mark.parametrize(
    "framing", [{"Transfer-Encoding": "chunked"}, {"Content-Length": 5 << 20}], ids=["endless", "large"]
)
def test_no_body_keeps_a_worker_from_a_key_or_from_renewing(api, stage, here, maps, framing):
    api.post(maps, configmap("a")).ok()
    queue = stage.queue(here("configmaps"))

    def post(path):
        with Wire(stage.sidecar) as wire:
            wire.send(head("POST", path, framing))
            return wire.response().ok()

    assert post(f"{queue.url}/next?worker=w").json["attempt"] == 1
    claim = post(f"{queue.url}/next?worker=w").json
    assert claim["attempt"] == 2
    assert post(f"/cachesvc/v1/claims/{claim['id']}/renew").status == 204


def test_next_asks_for_the_body_that_says_why_the_open_claim_failed(api, stage, here, maps):
    api.post(maps, configmap("a")).ok()
    queue = stage.queue(here("configmaps"))
    stage.sidecar.post(path := f"{queue.url}/next?worker=w", None).ok()
    with Wire(stage.sidecar) as wire:
        wire.send(head("POST", path, {"Transfer-Encoding": "chunked", "Expect": "100-continue"}))
        assert wire.read(25) == b"HTTP/1.1 100 Continue\r\n\r\n"
        wire.send(b'10\r\n{"error":"late"}\r\n0\r\n\r\n')
        assert wire.response().json["attempt"] == 2
    assert [each["error"] for each in queue.status["failing"]] == ["late"]


def test_all_keys_can_be_triggered_and_listed(api, stage, here, namespace, maps):
    for name in "ab":
        api.post(maps, configmap(name)).ok()
    queue = stage.queue(here("configmaps"))
    queue.finish(2)

    def listed(query):
        response = stage.sidecar.get(f"{queue.url}/keys?{query}")
        return (
            [each["name"] for each in response.json["items"]] if response.status == 200 else response.status
        )

    assert stage.sidecar.post(f"{queue.url}/keys", {"all": True, "name": "a"}).status == 400
    assert stage.sidecar.post(f"{queue.url}/keys", {"all": True}).status == 202
    assert queue.next()["triggers"] == [{"cause": "request"}]
    queries = [
        "",
        "state=claimed",
        "state=waiting",
        "namespace=other",
        f"namespace={namespace}&name=c",
        "state=x",
    ]
    assert [sorted(it) if type(it) is list else it for it in map(listed, queries)] == [
        *(["a", "b"], ["a"], ["b"], [], []),
        400,
    ]


def test_change_that_races_a_read_brings_the_key_back(
    api, stage, here, new_namespace, namespace, maps, tmp_path
):
    api.post(maps, configmap("a")).ok()
    secrets = f"/api/v1/namespaces/{(elsewhere := new_namespace())}/secrets"
    api.post(secrets, {"metadata": {"name": "old"}}).ok()
    late, source = stage.tap(secrets), {"resource": "v1/secrets", "namespaces": [elsewhere], "whenRead": True}
    queue = stage.queue(here("configmaps"), watches=[source])

    def run(path, headers=None):
        claim = queue.next()
        response = stage.sidecar.get(f"/cachesvc/claimed/{claim['id']}{path}", headers)
        assert queue.done(claim).status == 204
        return [each.get("name") for each in claim["triggers"]], response.status, response.outcome

    late.held = True
    api.patch(f"{secrets}/old", {"metadata": {"labels": {"changed": "before-the-read"}}}).ok()
    assert run(f"{secrets}/old") == ([None], 200, "hit")
    queue.assert_empty()
    late.held = False
    assert run(f"{secrets}/new") == (["old"], 404, "not-found")
    api.post(secrets, {"metadata": {"name": "new"}}).ok()
    assert run(f"{secrets}?labelSelector=changed", {"Cache-Control": "no-cache"}) == (["new"], 200, "live")
    api.delete(f"{secrets}/new").ok()
    api.delete(f"{secrets}/old").ok()
    assert run(f"/api/v1/namespaces/{namespace}/secrets/outside")[0] == ["old"]

    explained = cachesvc(tmp_path, "explain", queue.name, f"{namespace}/a", "--url", stage.sidecar.url).stdout
    assert f"  v1/secrets {namespace}/outside: NOT followed" in explained


def test_forwarded_read_at_an_old_version_cannot_miss_a_change_that_has_passed(
    api, stage, here, namespace, maps
):
    api.post(maps, configmap("a")).ok()
    secrets = f"/api/v1/namespaces/{namespace}/secrets"
    old = api.post(secrets, {"metadata": {"name": "s"}}).ok().version
    queue = stage.queue(here("configmaps"), watches=[here("secrets", whenRead=True, metadataOnly=True)])
    claim = queue.next()
    api.patch(f"{secrets}/s", {"stringData": {"a": "new"}}).ok()
    as_metadata = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}
    wait_until(lambda: stage.sidecar.get(f"{secrets}/s", as_metadata).version != old)

    def sent_for(path):
        before = len(stage.hop.requests)
        stage.sidecar.get(f"/cachesvc/claimed/{claim['id']}{secrets}{path}").ok()
        return [seen.query for seen in stage.hop.requests[before:]]

    # With no version the apiserver reads consistently.
    for path in ("/s?resourceVersion=0", f"/s?resourceVersion={old}", "?resourceVersion=0"):
        assert not any(sent_for(path))
    sent_for(f"?labelSelector=!x&resourceVersion={old}&resourceVersionMatch=Exact")
    queue.done(claim)
    assert queue.next()["triggers"] == [{"cause": "resync"}]


def test_queue_is_not_idle_while_the_event_of_a_write_is_late(stage, here, maps):
    late, queue = stage.tap(maps), stage.queue(here("configmaps"))

    def why():
        response = stage.sidecar.get(f"{queue.url}/idle")
        return "idle" if response.status == 204 else response.json["message"].partition(": ")[2]

    wait_until(lambda: why() == "idle")
    for write in (
        lambda: stage.sidecar.post(maps, configmap("a")),
        lambda: stage.sidecar.delete(f"{maps}/a"),
    ):
        late.held = True
        write().ok()
        assert why() == "the events of some writes have yet to arrive"
        late.held = False
        claim = queue.next()
        assert why() == "keys waiting: 0, claimed: 1"
        queue.done(claim)
        wait_until(lambda: why() == "idle")
