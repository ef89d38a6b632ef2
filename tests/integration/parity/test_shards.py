"""`shardSelector` beside an apiserver that has the feature. `make test-newest` runs these."""

import pytest

from cachesvc.localcluster.cluster import LocalCluster
from tests.support.client import Client
from tests.support.managed import managed_sidecar
from tests.support.objects import crd, install_crd
from tests.support.parity import METADATA_LIST, Pair, minor_version, pages, url
from tests.support.shards import END, NAMESPACE, UID, only, shard_range
from tests.support.waiting import wait_until
from tests.support.watching import STREAMING_LIST, Collection, churn

SHARDS = [
    shard_range(UID, 0, END // 2),
    f"{shard_range(UID, END // 2, END)}||{shard_range(UID, 0, END // 8)}",
    " " + shard_range(UID, 5, END // 2).replace("'", '"').replace(" ", ""),
    shard_range(UID, 0, 1),
    only("default"),
    only("kube-public"),
    shard_range(NAMESPACE, 0, END),
]
MISTAKES = [
    *(" ", "true", "shardRange(", f"{SHARDS[0]} && {SHARDS[0]}", f"{SHARDS[0]} || {only('a')}"),
    *(shard_range(UID, 5, 5), shard_range(UID, 0, END + 1), shard_range("object.metadata.name", 0, 5)),
    f"shardRange({UID}, '0x0', '0x8')",
]


@pytest.fixture(scope="module")
def sharding(api, tmp_path_factory):
    """A pair, and collections of a built-in and a custom resource that its sidecar caches."""
    if minor_version(api) < 38:
        pytest.skip("before 1.38, shardSelector is absent, or some lists lack shardInfo")
    folder = tmp_path_factory.mktemp("sharding")
    with LocalCluster(folder) as cluster:
        own = Client.admin_of(cluster)
        install_crd(own, crd("shards.example.com"))
        with managed_sidecar(cluster, folder / "sidecar", behind_hop=False) as sidecar:
            collections = [
                Collection(own, it, "default") for it in ("v1/pods", "shards.example.com/v1/widgets")
            ]
            for each in collections:
                for number in range(20):
                    each.create(f"n{number}", {"odd": str(number % 2)})
                sidecar.add(each.resource)
            yield Pair(own, sidecar), collections


def test_lists_and_errors(sharding):
    pair, collections = sharding
    for each in collections:
        pair.sidecar.catch_up(each.path, each.edit("n0", annotations={"listed": "yes"}))
        for shard in SHARDS:
            for path in (each.path, each.path.replace("/namespaces/default", "")):
                pair.same(url(path, shardSelector=shard), status=200)
            pair.same(url(each.path, shardSelector=shard, labelSelector="odd=1"))
            pair.same(url(each.path, shardSelector=shard), headers={"Accept": METADATA_LIST})
            ours, theirs = (
                pages(it, url(each.path, shardSelector=shard, limit=3)) for it in (pair.sidecar, pair.api)
            )
            assert [it for page in ours for it in page.json["items"]] == [
                it for page in theirs for it in page.json["items"]
            ]
            assert ours[0].json["metadata"].keys() - {"continue"} == theirs[0].json["metadata"].keys() - {
                "continue"
            }
        pair.same(url(each.path, shardSelector=""), status=200)
        pair.same(url(each.path, shardSelector=f"({SHARDS[0]})"), "parameter", status=200)
        for mistake in MISTAKES:
            for watch in ("false", "true"):
                assert (
                    pair.same(url(each.path, shardSelector=mistake, watch=watch), "parameter").status >= 400
                )


@pytest.mark.parametrize("start", [{}, STREAMING_LIST | {"allowWatchBookmarks": "true"}])
def test_events(sharding, start):
    pair, collections = sharding
    for each in collections:
        pair.sidecar.catch_up(each.path, each.edit("n0", annotations={"watched": str(len(start))}))
        path = each.watch_url(shardSelector=SHARDS[1], **start)
        with pair.sidecar.watch(path) as ours, pair.api.watch(path) as theirs:
            churn([each], seed=len(start), steps=40)
            last = pair.api.get(url(each.path, shardSelector=SHARDS[1], labelSelector="odd")).json["items"][0]
            version = str(each.edit(last["metadata"]["name"], annotations={"last": str(len(start))}))

            def changes(watch, version=version):
                events = [it for it in watch.events if it["type"] != "BOOKMARK"]
                assert events[-1]["object"]["metadata"]["resourceVersion"] == version
                return sorted(events, key=lambda it: int(it["object"]["metadata"]["resourceVersion"]))

            assert wait_until(lambda: changes(ours)) == wait_until(lambda: changes(theirs))
            assert ours.outcome == "hit"
