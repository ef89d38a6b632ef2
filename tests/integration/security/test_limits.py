import contextlib
import json
import select

import pytest

from tests.support.by_hand import WEBSOCKET, Wire, ask, head, refusal
from tests.support.managed import INFORMERS
from tests.support.objects import configmap
from tests.support.waiting import wait_until

KIB, MIB = 1 << 10, 1 << 20
CHUNKED = {"Transfer-Encoding": "chunked"}


def head_of_size(size, path):
    return head("GET", path, {"Padding": "a" * (size - len(head("GET", path, {"Padding": ""})))})


def test_head_of_64_kib_is_served_and_a_longer_one_is_refused(sidecar, configmaps):
    assert ask(sidecar, head_of_size(64 * KIB, f"{configmaps}/sample")).outcome == "hit"
    assert refusal(ask(sidecar, head_of_size(64 * KIB + 32, f"{configmaps}/sample"))) == 431


@pytest.mark.parametrize(
    "unfinished",
    [
        b"GET /" + b"a" * 65 * KIB,
        b"GET /livez HTTP/1.1\r\nName: " + b"a" * 65 * KIB,
        b"GET /livez HTTP/1.1\r\n" + b"a: b\r\n" * 11 * KIB,
    ],
    ids=["target", "one-header", "many-headers"],
)
def test_endless_head_is_refused_before_it_ends(sidecar, metrics_listener, unfinished):
    for listener in (sidecar, metrics_listener):
        assert refusal(ask(listener, unfinished)) == 431


def test_endless_trailer_is_refused_before_it_ends(sidecar, configmaps):
    request = head("POST", configmaps, CHUNKED) + b"2\r\n{}\r\n0\r\nName: " + b"a" * MIB
    assert refusal(ask(sidecar, request)) == 431


def test_head_limit_is_for_each_request_not_each_connection(sidecar):
    with Wire(sidecar) as wire:
        wire.send(head_of_size(30 * KIB, "/livez") * 4)
        assert [wire.response().status for _ in range(4)] == [200] * 4


def test_websocket_has_the_same_head_limit(sidecar, configmaps):
    def handshake(size):
        return ask(sidecar, head("GET", f"{configmaps}?watch=1", WEBSOCKET | {"Padding": "a" * size}))

    assert handshake(60 * KIB).status == 101
    assert refusal(handshake(64 * KIB)) == 431


@pytest.mark.parametrize("expect", [{}, {"Expect": "100-continue"}])
def test_oversized_body_is_refused_before_any_of_it_is_sent(sidecar, configmaps, forwarded, expect):
    for path, limit in [(configmaps, 4 * MIB), (INFORMERS, 64 * KIB)]:
        assert refusal(ask(sidecar, head("POST", path, {"Content-Length": limit + 1} | expect))) == 413
    assert forwarded() == []


def test_chunked_body_is_refused_once_past_the_limit(sidecar, configmaps, forwarded):
    for path, limit in [(configmaps, 4 * MIB), (INFORMERS, 64 * KIB)]:
        unfinished = head("POST", path, CHUNKED) + b"%x\r\n" % (2 * limit) + b" " * (limit + 1)
        assert refusal(ask(sidecar, unfinished)) == 413
    assert forwarded() == []


def test_client_that_sends_its_whole_oversized_body_still_reads_the_refusal(sidecar, configmaps):
    assert refusal(sidecar.post(configmaps, b" " * 16 * MIB)) == 413


def test_body_at_the_limit_is_accepted(sidecar, upstream, entry):
    upstream.on(lambda seen: seen.path == "/large", answer=(201, {}, b"{}"))
    assert sidecar.post("/large", b" " * 4 * MIB).status == 201
    assert sidecar.post(INFORMERS, json.dumps(entry).encode().ljust(64 * KIB)).status == 200


def test_largest_object_that_the_apiserver_accepts_is_served_whole(sidecar, api, configmaps):
    # The apiserver spells each of these in six bytes, so the object is 6 MiB on the wire.
    created = sidecar.post(configmaps, configmap("largest", data={"a": "<" * MIB})).ok()
    assert api.post(configmaps, configmap("larger", data={"a": "<" * (MIB + 1)})).status == 422
    sidecar.catch_up(configmaps, created.version)
    cached = sidecar.get(f"{configmaps}/largest")
    assert (cached.outcome, cached.json) == ("hit", api.get(f"{configmaps}/largest").json)
    api.delete(f"{configmaps}/largest").ok()


def test_watchers_and_informers_are_limited_and_their_places_come_back(start_sidecar, entry, configmaps):
    sidecar = start_sidecar(entry, maxWatchers=2, maxInformers=2)
    watch = f"{configmaps}?watch=1"
    with contextlib.ExitStack() as stack:
        for path in (watch, f"/cachesvc/live{watch}"):
            assert stack.enter_context(sidecar.watch(path)).status == 200
        for headers in ({}, WEBSOCKET):
            response = ask(sidecar, head("GET", watch, headers))
            assert (refusal(response), response.headers["Retry-After"]) == (429, "1")
            assert "maxWatchers" in response.json["message"]
        assert sidecar.get(configmaps).ok().outcome == "hit"
    wait_until(lambda: ask(sidecar, head("GET", watch)).status == 200)

    [added] = sidecar.post(INFORMERS, entry | {"resource": "v1/pods"}).ok().json["items"]
    response = sidecar.post(INFORMERS, entry | {"resource": "v1/services"})
    assert refusal(response) == 429
    assert "maxInformers" in response.json["message"]
    sidecar.delete(f"{INFORMERS}/{added['id']}").ok()
    sidecar.post(INFORMERS, entry | {"resource": "v1/services"}).ok()


def test_idle_connections_to_the_metrics_listener_give_way_to_a_probe(metrics_listener):
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(Wire(metrics_listener)) for _ in range(110)]
        metrics_listener.get("/livez").ok()
        assert len(select.select([wire.socket for wire in idle], [], [], 0)[0]) >= 10


def test_made_up_paths_add_a_bounded_number_of_series(sidecar):
    def series():
        return {(sample.name, *sample.labels.values()) for sample in sidecar.samples()}

    shapes = [
        "/madeup{}",
        "/api/v1/madeup{}",
        "/api/madeup{}/pods?watch=1",
        "/apis/madeup{0}.test/v1/madeup{0}/a",
        "/api/v1/namespaces/madeup{}/configmaps",
        "/api/v1/namespaces/default/configmaps/madeup{}",
        "/api/v1/namespaces/default/pods/a/madeup{}",
        "/cachesvc/live/apis/apps/madeup{}/deployments",
        "/cachesvc/v1/informers/madeup{}",
        "/api/v1/namespaces/default/pods?labelSelector=madeup{}",
    ]
    before = series()
    with contextlib.closing(sidecar.connect()) as connection:
        for number in range(1000):
            connection.request(
                "GET", shapes[number % 10].format(number), headers={"User-Agent": f"madeup{number}"}
            )
            response = connection.getresponse()
            response.read()
            assert response.status < 500
    added = series() - before
    assert "madeup" not in str(added)
    # Nearly all are the latency histogram's buckets.
    assert 0 < len(added) < 120
    assert 0 < len(sidecar.get("/cachesvc/v1/misses").json["items"]) <= 50
