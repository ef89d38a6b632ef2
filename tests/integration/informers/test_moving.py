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


def test_quiet_watches_move_unless_a_change_is_still_to_come(
    api, direct_sidecar, sidecar, new_namespace, stack
):
    """One test, so that the short watches that settle each case run side by side."""
    quiet, late = (Collection(api, "v1/pods", new_namespace()) for _ in range(2))
    start = max(pods.create("a") for pods in (quiet, late))

    def watch(pods, name, **params):
        url = pods.watch_url(**{"resourceVersion": start} | params)
        return stack.enter_context(sidecar.watch(url, {"User-Agent": name}))

    def exact_list(seen):
        return seen.path == late.path and seen.query.get("resourceVersionMatch") == "Exact"

    def resumed_late(seen):
        return seen.is_watch and seen.path == late.path and seen.query.get("resourceVersion") == str(start)

    # As if the apiserver's watch cache lagged behind etcd.
    sidecar.hop.on(resumed_late, edit=lambda _: b"")
    resumed, from_state = watch(quiet, "resumed"), watch(quiet, "state", resourceVersion=0)
    behind = watch(late, "behind")
    connection = stack.enter_context(contextlib.closing(direct_sidecar.connect()))
    connection.request("GET", quiet.watch_url(resourceVersion=start), headers={"Accept": f"{PROTOBUF}, */*"})
    binary = connection.getresponse()
    assert "protobuf" in binary.headers["Content-Type"]
    late.delete("a")
    for pods, through in ((late, sidecar), (quiet, sidecar), (quiet, direct_sidecar)):
        pods.cache_in(through)

    binary.read()  # It ends, so that its client can resume in JSON.
    wait_until(lambda: any(exact_list(seen) and not seen.open for seen in sidecar.hop.requests))
    wait_until(lambda: cached_by_agent(sidecar, quiet.namespace) == {"resumed": True, "state": True})
    quiet.create("b")
    for each, before in ((resumed, []), (from_state, [("ADDED", "a")])):
        changes_until(each, "b")
        assert each.summary == [*before, ("ADDED", "b")]
    assert (cached_by_agent(sidecar, late.namespace), behind.events) == ({"behind": False}, [])


def test_moved_watch_ends_at_its_timeout(api, sidecar, namespace):
    maps = Collection(api, "v1/configmaps", namespace)
    # The apiserver would never end this one.
    sidecar.hop.on(
        lambda seen: not seen.from_sidecar, rewrite_query=lambda it: it | {"timeoutSeconds": "600"}
    )
    with sidecar.watch(maps.watch_url(resourceVersion=maps.version(), timeoutSeconds=1)) as watch:
        maps.cache_in(sidecar).create("a")
        assert (watch.outcome, watch.wait_for_end()) == ("no-informer", "clean")
