"""A forwarded watch moves to the cache. The oracle is the same watch, made straight to the apiserver."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.sync.client import connect

from tests.support.managed import LIVE, managed_sidecar
from tests.support.parity import METADATA, PROTOBUF
from tests.support.waiting import wait_until
from tests.support.watching import STREAMING_LIST, Collection, changes_until, churn

TABLE = "application/json;as=Table;g=meta.k8s.io;v=v1"


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture(scope="module")
def direct_sidecar(cluster, tmp_path_factory):
    with managed_sidecar(cluster, tmp_path_factory.mktemp("moving"), behind_hop=False) as sidecar:
        yield sidecar


def cached_by_agent(sidecar, namespace):
    watchers = sidecar.get("/cachesvc/v1/watchers").ok().json["items"]
    return {each["userAgent"]: each["cached"] for each in watchers if namespace in each["path"]}


def test_watches_move_under_churn_with_exactly_the_apiservers_events(api, direct_sidecar, namespace, stack):
    sidecar, maps = direct_sidecar, Collection(api, "v1/configmaps", namespace)
    for name in "zy":
        maps.create(name, {"app": "web"})
    start = {"resourceVersion": maps.version()}
    moving = {
        "resumed": (start, {}),
        "selected": (start | {"labelSelector": "app=web"}, {}),
        "metadata": (start, {"Accept": METADATA}),
        "no-version": ({}, {}),
        "streaming": (STREAMING_LIST | {"allowWatchBookmarks": "true"}, {}),
    }
    staying = {"live": LIVE, "table": {"Accept": TABLE}, "other": {"Impersonate-User": "system:apiserver"}}
    staying["other"]["Impersonate-Group"] = "system:masters"
    pairs = {
        name: [
            stack.enter_context(each.watch(maps.watch_url(**params), headers | {"User-Agent": name}))
            for each in (sidecar, api)
        ]
        for name, (params, headers) in moving.items()
    }
    for name, headers in staying.items():
        stack.enter_context(sidecar.watch(maps.watch_url(**start), headers | {"User-Agent": name}))
    address = sidecar.url.replace("http", "ws", 1) + maps.watch_url(**start)
    socket = stack.enter_context(connect(address, proxy=None, user_agent_header="socket", max_queue=None))
    assert not any(cached_by_agent(sidecar, namespace).values())

    with ThreadPoolExecutor() as pool:
        churning = pool.submit(churn, [maps], seed=1, steps=40)
        maps.cache_in(sidecar)
        churning.result()
    maps.edit("z", annotations={"moves": "all"})
    expected = dict.fromkeys([*moving, "socket"], True) | dict.fromkeys(staying, False)
    wait_until(lambda: cached_by_agent(sidecar, namespace) == expected)
    assert sidecar.metric("cachesvc_forwarded_watches") == len(staying)
    churn([maps], seed=2, steps=10)
    maps.create("last", {"app": "web"})
    for name, (watch, oracle) in pairs.items():
        assert changes_until(watch, "last") == changes_until(oracle, "last"), name
    events = pairs["resumed"][1].events
    assert [json.loads(socket.recv(30)) for _ in events] == events
    assert pairs["no-version"][0].events == pairs["no-version"][1].events


def test_quiet_watch_stays_forwarded_until_it_has_had_what_came_and_went(api, sidecar, namespace, stack):
    pods = Collection(api, "v1/pods", namespace)
    start = pods.create("a")
    late = sidecar.hop.on(lambda seen: seen.is_watch and not seen.from_sidecar, held=True)
    watch = stack.enter_context(sidecar.watch(pods.watch_url(resourceVersion=start)))
    pods.create("brief")
    pods.delete("brief")
    pods.cache_in(sidecar)
    assert cached_by_agent(sidecar, namespace) == {"watcher": False}
    late.held = False
    pods.create("b")
    changes_until(watch, "b")
    assert watch.summary == [("ADDED", "brief"), ("MODIFIED", "brief"), ("DELETED", "brief"), ("ADDED", "b")]
    wait_until(lambda: cached_by_agent(sidecar, namespace) == {"watcher": True})


def test_protobuf_watch_ends_so_that_its_client_can_resume_in_json(api, direct_sidecar, namespace, stack):
    pods = Collection(api, "v1/pods", namespace)
    connection = stack.enter_context(contextlib.closing(direct_sidecar.connect()))
    url = pods.watch_url(resourceVersion=pods.create("a"))
    connection.request("GET", url, headers={"Accept": f"{PROTOBUF}, */*"})
    binary = connection.getresponse()
    assert "protobuf" in binary.headers["Content-Type"]
    pods.cache_in(direct_sidecar)
    assert binary.read() == b""


def test_moved_watch_ends_at_its_timeout(api, sidecar, namespace):
    maps = Collection(api, "v1/configmaps", namespace)
    # The apiserver would never end this one.
    sidecar.hop.on(
        lambda seen: not seen.from_sidecar, rewrite_query=lambda it: it | {"timeoutSeconds": "600"}
    )
    with sidecar.watch(maps.watch_url(resourceVersion=maps.version(), timeoutSeconds=1)) as watch:
        maps.cache_in(sidecar).create("a")
        assert (watch.outcome, watch.wait_for_end()) == ("no-informer", "clean")
