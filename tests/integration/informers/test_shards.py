"""`shardSelector` and `defaults` on an apiserver that ignores shards."""

import pytest

from tests.support.objects import configmap
from tests.support.parity import METADATA_LIST, url
from tests.support.shards import END, UID, only, place_of, shard_range
from tests.support.sidecar import CACHED_ONLY, INFORMERS
from tests.support.waiting import wait_until
from tests.support.watching import Collection, changes_until

LOWER, QUARTER = shard_range(UID, 0, END // 2), shard_range(UID, 0, END // 4)


def below(end, items):
    return [each for each in items if place_of(each["metadata"]["uid"]) < end]


@pytest.mark.parametrize("resource", ["v1/configmaps", "v1/pods"], ids=["streamed", "paged"])
def test_informer_keeps_its_range_alone_and_covers_narrower_ones(api, sidecar, namespace, resource):
    things = Collection(api, resource, namespace)
    for number in range(30):
        things.create(f"before-{number}")
    informer = sidecar.add(resource, namespace, shardSelector=LOWER)
    for number in range(30):
        things.create(f"after-{number}")
    everything = api.get(things.path).json["items"]
    kept = sidecar.wait_for(informer, objects=len(below(END // 2, everything)))
    assert kept["shardSelector"] == LOWER
    sidecar.catch_up(
        url(things.path, shardSelector=LOWER),
        max(int(it["metadata"]["resourceVersion"]) for it in below(END // 2, everything)),
    )
    for shard, end in ((LOWER, END // 2), (QUARTER, END // 4)):
        listed = sidecar.get(url(things.path, shardSelector=shard), CACHED_ONLY).ok().json
        assert (listed["items"], listed["metadata"]["shardInfo"]) == (
            below(end, everything),
            {"selector": shard},
        )
    metadata = sidecar.get(url(things.path, shardSelector=LOWER), {"Accept": METADATA_LIST}).ok().json
    assert metadata["metadata"]["shardInfo"] == {"selector": LOWER}
    assert sidecar.get(things.path).outcome == "uncovered-selector"
    assert (
        sidecar.get(url(things.path, shardSelector=shard_range(UID, 0, END))).outcome == "uncovered-selector"
    )


def test_own_writes_outside_the_range_hold_no_list_back(api, start_sidecar, namespace):
    sidecar = start_sidecar(allowWrites=True)
    maps = Collection(api, "v1/configmaps", namespace).cache_in(sidecar, shardSelector=LOWER)
    written = []
    for number in range(20):
        written.append(sidecar.post(maps.path, configmap(f"m{number:02}")).ok().json["metadata"])
        listed = sidecar.get(url(maps.path, shardSelector=LOWER), CACHED_ONLY).ok().json["items"]
        assert [it["metadata"] for it in listed] == [it for it in written if place_of(it["uid"]) < END // 2]


def test_forwarded_watch_keeps_to_the_range_that_the_cache_listed(api, sidecar, namespace):
    pods = Collection(api, "v1/pods", namespace)
    start = pods.version()
    for number in range(30):
        pods.create(f"p{number:02}")
    pods.cache_in(sidecar)
    expected = [it["metadata"]["name"] for it in below(END // 2, api.get(pods.path).json["items"])]
    with sidecar.watch(pods.watch_url(resourceVersion=start, shardSelector=LOWER)) as watch:
        assert [it["object"]["metadata"]["name"] for it in changes_until(watch, expected[-1])] == expected
        assert watch.outcome == "version-too-old"


def test_default_range_of_namespaces_covers_those_inside_and_passes_nodes_by(
    api, start_sidecar, new_namespace
):
    inside, outside = (Collection(api, "v1/configmaps", new_namespace()) for _ in range(2))
    inside.create("a")
    outside.create("b")
    queue = {"name": "maps", "for": "v1/configmaps"}
    sidecar = start_sidecar("v1/nodes", defaults={"shardSelector": only(inside.namespace)}, queues=[queue])
    outcomes = [sidecar.get(path).outcome for path in (inside.path, outside.path, "/api/v1/nodes")]
    assert outcomes == ["hit", "uncovered-selector", "hit"]
    assert wait_until(lambda: sidecar.metric("cachesvc_queue_depth")) == 1


def test_default_namespaces_bound_every_source_of_informers(api, start_sidecar, new_namespace):
    own, other = new_namespace(), new_namespace()
    sidecar = start_sidecar(
        "v1/configmaps",
        "v1/nodes",
        {"resource": "v1/services", "namespaces": ["*"]},
        defaults={"namespaces": [own], "dropManagedFields": True},
        onDemand=["pods", "persistentvolumes"],
    )
    sidecar.add("v1/endpoints")
    sidecar.add("v1/namespaces")
    for place in ("", f"/namespaces/{other}", f"/namespaces/{own}"):
        sidecar.get(f"/api/v1{place}/pods").ok()
    sidecar.get("/api/v1/persistentvolumes").ok()
    informers = sidecar.informers()
    assert sorted((each["resource"], each["namespace"]) for each in informers) == [
        *[("configmaps", own), ("endpoints", own), ("namespaces", ""), ("nodes", "")],
        *[("persistentvolumes", ""), ("pods", own), ("services", "")],
    ]
    assert all(each["dropManagedFields"] for each in informers)
    assert "WARNING" not in sidecar.log


def test_range_of_namespaces_is_refused_for_a_cluster_scoped_entry(sidecar):
    refusal = sidecar.post(INFORMERS, {"resource": "v1/nodes", "shardSelector": only("a")})
    assert (refusal.status, "shard by uid" in refusal.json["message"]) == (400, True)
