"""Watches over WebSocket, as Java clients make them."""

import asyncio
import json
import ssl

import pytest
import websockets
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.support.client import outcome_of
from tests.support.objects import crd, install_crd
from tests.support.parity import METADATA, PROTOBUF, url
from tests.support.waiting import wait_until
from tests.support.watching import STREAMING_LIST, Collection, churn

OPTIONS = {"proxy": None, "max_size": None, "max_queue": None, "open_timeout": 60}


@pytest.fixture
def configmaps(api, sidecar, namespace):
    return Collection(api, "v1/configmaps", namespace).cache_in(sidecar)


def dial(sidecar, path, headers=None, **options):
    address = sidecar.url.replace("http", "ws", 1) + path
    return connect(address, origin=sidecar.url, additional_headers=headers, **OPTIONS, **options)


@pytest.fixture
def direct_events(cluster):
    """Reads the apiserver's own socket with asyncio: the threaded client can lose its request over TLS."""
    tls = ssl.create_default_context(cafile=cluster.ca_file)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT

    async def read(path, count, headers):
        address = cluster.url.replace("http", "ws", 1) + path
        headers = {"Authorization": f"Bearer {cluster.token}"} | headers
        options = {"origin": cluster.url, "additional_headers": headers, "ssl": tls, **OPTIONS}
        async with asyncio.timeout(60), websockets.connect(address, **options) as socket:
            return [json.loads(await socket.recv()) for _ in range(count)]

    return lambda path, count, headers=None: asyncio.run(read(path, count, headers or {}))


def events_until(socket, name):
    events = []
    while not events or events[-1]["object"]["metadata"].get("name") != name:
        message = socket.recv(timeout=30)
        assert isinstance(message, str)
        events.append(json.loads(message))
    return events


@pytest.mark.parametrize(
    ("headers", "outcome"),
    [({}, "hit"), ({"Accept": METADATA}, "hit"), ({"Cache-Control": "no-cache"}, "live")],
    ids=["cached", "metadata", "forwarded"],
)
def test_churn_gives_the_same_messages(sidecar, direct_events, configmaps, headers, outcome):
    path = configmaps.watch_url(resourceVersion=configmaps.version(), labelSelector="app!=db")
    with dial(sidecar, path, headers) as cached:
        churn([configmaps], seed=7, steps=25)
        configmaps.create("last")
        events = events_until(cached, "last")
    assert events == direct_events(path, len(events), headers)
    assert outcome_of(cached.response.headers) == outcome


@pytest.mark.parametrize("prefix", ["", "/cachesvc/live"])
def test_large_event_is_one_message(api, sidecar, configmaps, prefix):
    text = "日本<" * 140_000
    with dial(sidecar, prefix + configmaps.watch_url(resourceVersion=configmaps.version())) as socket:
        api.post(configmaps.path, {"metadata": {"name": "large"}, "data": {"text": text}}).ok()
        [event] = events_until(socket, "large")
    assert event["object"]["data"] == {"text": text}
    configmaps.delete("large")


def test_streaming_list_sends_objects_and_then_its_bookmark(sidecar, configmaps):
    sidecar.catch_up(configmaps.path, configmaps.create("a"))
    with dial(sidecar, configmaps.watch_url(allowWatchBookmarks=1, **STREAMING_LIST)) as socket:
        assert [event["type"] for event in events_until(socket, None)] == ["ADDED", "BOOKMARK"]


@pytest.mark.parametrize("prefix", ["", "/cachesvc/live"])
def test_timeout_closes_the_socket_normally(sidecar, configmaps, prefix):
    path = configmaps.watch_url(resourceVersion=configmaps.version(), timeoutSeconds=1)
    with dial(sidecar, prefix + path) as socket:
        assert list(socket) == []
        assert socket.close_code == 1000


def test_too_old_watch_gets_the_apiservers_error_event(api, sidecar, direct_events, group):
    install_crd(api, crd(group))
    path = Collection(api, f"{group}/v1/widgets").cache_in(sidecar).watch_url(resourceVersion=1)
    with dial(sidecar, path) as cached:
        [event] = map(json.loads, cached)
    assert [event] == direct_events(path, 1)
    assert event["object"]["code"] == 410


@pytest.mark.parametrize("path", ["/api/v1/configmaps?watch=1&labelSelector=a+b", "/api/v1/nopes?watch=1"])
def test_refused_watch_gets_the_apiservers_status_as_its_handshake(sidecar, direct_events, path):
    with pytest.raises(InvalidStatus) as cached, dial(sidecar, path):
        pass
    with pytest.raises(InvalidStatus) as direct:
        direct_events(path, 0)
    ours, theirs = cached.value.response, direct.value.response
    assert (ours.status_code, json.loads(ours.body)) == (theirs.status_code, json.loads(theirs.body))


@pytest.mark.parametrize(("query", "accept", "code"), [("", "*/*", 400), ("?watch=1", PROTOBUF, 406)])
def test_only_a_watch_for_json_may_use_websocket(sidecar, configmaps, query, accept, code):
    with pytest.raises(InvalidStatus) as refusal, dial(sidecar, configmaps.path + query, {"Accept": accept}):
        pass
    assert refusal.value.response.status_code == code


def test_pings_are_answered_and_messages_ignored(sidecar, configmaps):
    with dial(sidecar, configmaps.watch_url(), subprotocols=["v4.channel.k8s.io"]) as socket:
        assert socket.subprotocol == "v4.channel.k8s.io"
        socket.send("hello")
        assert socket.ping().wait(30)
        configmaps.create("a")
        assert len(events_until(socket, "a")) == 1


def test_closing_the_socket_ends_a_cached_watch(sidecar, configmaps):
    def watchers():
        return [each["watchers"] for each in sidecar.informers() if each["namespace"] == configmaps.namespace]

    with dial(sidecar, configmaps.watch_url()):
        assert watchers() == [1]
    wait_until(lambda: watchers() == [0])


def test_closing_the_socket_ends_a_forwarded_watch_upstream(sidecar, configmaps, audit):
    path = url(f"/cachesvc/live{configmaps.path}", watch=1, labelSelector=f"only={configmaps.namespace}")
    with dial(sidecar, path):
        assert len(audit.open_watches("labelSelector=only")) == 1
    wait_until(lambda: not audit.open_watches("labelSelector=only"))
