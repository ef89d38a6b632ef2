"""A scope that another informer covers opens no watch and stores nothing."""

from tests.support.objects import configmap
from tests.support.waiting import wait_until

MINE = {"owner": "me"}


def test_overlapping_scopes_open_one_watch_and_leave_none(
    api, sidecar, namespace, maps, audit, upstream_watches
):
    api.post(maps, configmap("a", MINE)).ok()
    wide = sidecar.add("v1/configmaps", labelSelector=f"owner in (me,{namespace})")
    narrow = [
        sidecar.add("v1/configmaps", namespace, labelSelector="owner=me", **more)
        for more in (
            {},
            {"metadataOnly": True},
            {"dropManagedFields": True},
            {"fieldSelector": "metadata.name=a"},
        )
    ]
    for informer in map(sidecar.informer, narrow):
        assert (informer["sharedWith"], informer["objects"], informer["bytes"]) == (wide, 0, 0)
    url = f"{maps}?watch=1&labelSelector=owner=me"
    with sidecar.watch(url) as first, sidecar.watch(url) as second:
        assert first.wait_for(1) == second.wait_for(1)
    assert len(upstream_watches()) == 1
    assert len([e for e in audit.requests(namespace) if e["verb"] == "watch"]) == 1
    for informer in [*narrow, wide]:
        sidecar.remove(informer)
    wait_until(lambda: upstream_watches() == [])


def test_watcher_of_a_shared_scope_sees_only_its_own_part(api, sidecar, namespace, maps):
    sidecar.add("v1/configmaps", namespace)
    sidecar.add("v1/configmaps", namespace, labelSelector="owner=me")
    with sidecar.watch(f"{maps}?watch=1&labelSelector=owner=me") as watch:
        api.post(maps, configmap("theirs")).ok()
        api.post(maps, configmap("mine", MINE)).ok()
        api.patch(f"{maps}/mine", {"metadata": {"labels": None}}).ok()
        api.patch(f"{maps}/theirs", {"metadata": {"labels": MINE}}).ok()
        watch.wait_for(3)
        assert watch.summary == [("ADDED", "mine"), ("DELETED", "mine"), ("ADDED", "theirs")]


def test_informer_that_keeps_less_stands_in_for_no_other(sidecar, namespace, upstream_watches):
    sidecar.add("v1/configmaps", namespace, metadataOnly=True)
    sidecar.add("v1/configmaps", namespace, labelSelector="owner=me")
    assert [informer["sharedWith"] for informer in sidecar.informers()] == [None, None]
    assert len(upstream_watches()) == 2


def test_older_of_two_equivalent_scopes_keeps_the_watch(sidecar, namespace, upstream_watches):
    older = sidecar.add("v1/configmaps", namespace, labelSelector="owner=me,owner")
    before = upstream_watches()
    newer = sidecar.add("v1/configmaps", namespace, labelSelector="owner=me")
    assert newer == older or sidecar.informer(newer)["sharedWith"] == older
    assert upstream_watches() == before


def test_shared_scope_lends_its_indexes_until_it_goes(api, sidecar, namespace, maps):
    api.post(maps, configmap("a", data={"color": "red"})).ok()
    sidecar.add("v1/configmaps", namespace)
    narrow = sidecar.add("v1/configmaps", namespace, labelSelector="owner=me", indexes=["data.color"])
    assert sidecar.get(f"{maps}?fieldSelector=data.color=red").names == ["a"]
    sidecar.remove(narrow)
    assert sidecar.get(f"{maps}?fieldSelector=data.color=red").status == 400


def test_confirm_beats_trust(sidecar, namespace, maps):
    sidecar.add("v1/configmaps", namespace, notFound="trust")
    assert sidecar.get(f"{maps}/nope").outcome == "hit"
    careful = sidecar.add("v1/configmaps", namespace, metadataOnly=True)
    assert sidecar.get(f"{maps}/nope").outcome == "not-found"
    sidecar.remove(careful)
    assert sidecar.get(f"{maps}/nope").outcome == "hit"
