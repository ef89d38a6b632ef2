"""What a merged view's clients see as tenants join, leave, lag and fail."""

from tests.support.hop import informer_watch
from tests.support.objects import configmap
from tests.support.parity import url
from tests.support.tenants import selectors_of, warnings_of
from tests.support.versions import version_of
from tests.support.waiting import wait_until
from tests.support.watching import Collection

MAPS, PODS = "/api/v1/configmaps", "/api/v1/pods"
# The program that the tests' watches belong to.
WATCHER = {"User-Agent": "watcher"}


def follow(sidecar, path=MAPS, version=None, **params):
    version = version or sidecar.get(path, WATCHER).ok().version
    return sidecar.watch(url(path, watch=1, resourceVersion=version, **params))


def in_namespace(namespace, path=MAPS):
    return url(path, fieldSelector=f"metadata.namespace={namespace}")


def changes(watch):
    return [each for each in watch.summary if each[0] != "BOOKMARK"]


def filled(api, tenancy, suffix, **how):
    """A tenant's ConfigMaps, of which one is named after it."""
    maps = Collection(
        api, "v1/configmaps", tenancy.create(suffix, joined=False, granted=how.get("granted", True))
    )
    maps.create(suffix)
    if how.get("joined", True):
        tenancy.join(maps.namespace)
    return maps


def test_a_namespace_enters_and_leaves_all_views_together_and_writes_pause(api, stage, tenancy):
    first, later = filled(api, tenancy, "a"), filled(api, tenancy, "b", joined=False)
    Collection(api, "v1/pods", later.namespace).create("p")
    slow = stage.hop.on(lambda seen: seen.path.endswith(f"/{later.namespace}/pods"), held=True)
    sidecar = stage.merge("v1/configmaps", "v1/pods")
    with follow(sidecar, allowWatchBookmarks="true") as maps, follow(sidecar, PODS) as pods:
        assert sidecar.patch(f"{first.path}/a", {"data": {"first": "member"}}).status == 200
        tenancy.join(later.namespace)
        wait_until(lambda: sidecar.get(later.path).outcome == "hit")
        assert sidecar.get(in_namespace(first.namespace)).ok().names == ["a"]
        assert changes(maps) == [("MODIFIED", "a")]

        slow.held = False
        pods.wait_for(1)
        paused = sidecar.post(later.path, configmap("paused"))
        assert (paused.status, paused.headers["Retry-After"]) == (403, None)
        assert sidecar.get(MAPS).names == ["a", "b"]
        wait_until(lambda: maps.summary[-2:] == [("ADDED", "b"), ("BOOKMARK", None)])
        wait_until(lambda: sidecar.patch(f"{later.path}/b", {"data": {"now": "allowed"}}).ok())
        assert sidecar.get(MAPS).json["items"][1]["data"] == {"now": "allowed"}

        tenancy.leave(later.namespace)
        pods.wait_for(2)
        assert sidecar.get(MAPS).names == ["a"]
        wait_until(lambda: maps.summary[-2:] == [("DELETED", "b"), ("BOOKMARK", None)])
    assert pods.summary == [("ADDED", "p"), ("DELETED", "p")]
    added, deleted = (event["object"] for event in pods.events)
    assert version_of(deleted) > version_of(added) and deleted["spec"] == added["spec"]
    assert sidecar.post(later.path, configmap("paused")).status == 403
    assert sidecar.post(first.path, configmap("elsewhere")).status == 201
    assert api.get(later.path).names == ["b"]


def test_a_resume_loses_nothing_when_events_came_out_of_order(api, stage, tenancy):
    lagging, prompt = filled(api, tenancy, "a"), filled(api, tenancy, "b")
    tap, sidecar = stage.tap(lagging.namespace), stage.merge("v1/configmaps")
    before = sidecar.get(MAPS).ok().version
    with follow(sidecar, allowWatchBookmarks="true") as watch:
        tap.held = True
        lagging.edit("a", labels={"step": "1"})
        lower = lagging.edit("a", labels={"step": "2"})
        higher = prompt.edit("b", labels={"step": "3"})
        watch.wait_for(1)
        tap.held = False
        wait_until(lambda: len(changes(watch)) == 3 and watch.summary[-1][0] == "BOOKMARK")
    assert [version_of(each["object"]) for each in watch.events[-2:]] == [lower, higher]

    # A client at the higher version may have seen either of the lower ones, or neither.
    with follow(sidecar, version=higher) as resumed:
        prompt.create("end")
        wait_until(lambda: ("ADDED", "end") in resumed.summary)
    assert [version_of(each["object"]) for each in resumed.events[:-1]] == [lower]
    with follow(sidecar, version=before - 1) as unknown:
        unknown.wait_for_end()
    assert (unknown.status, [each["object"]["code"] for each in unknown.events]) == (200, [410])


def test_a_refused_member_is_named_and_never_looks_deleted(api, stage, tenancy, operator):
    good, revoked = filled(api, tenancy, "a"), filled(api, tenancy, "b")
    sidecar = stage.merge("v1/configmaps")
    sidecar.get(MAPS).ok()
    never = filled(api, tenancy, "c", granted=False)
    wait_until(lambda: selectors_of(sidecar)[0]["refused"])
    listed = sidecar.get(MAPS).ok()
    assert (listed.names, warnings_of(listed)) == (["a", "b"], "")
    with follow(sidecar) as watch:
        operator.revoke(revoked.namespace)
        stage.hop.cut(lambda seen: informer_watch(seen) and revoked.namespace in seen.path)
        stale = f"last known state of the namespace {revoked.namespace} (forbidden)"
        wait_until(lambda: stale in warnings_of(sidecar.get(MAPS)))
        assert selectors_of(sidecar)[0]["refused"] == [revoked.namespace, never.namespace]
        revoked.create("missed")
        sidecar.post(good.path, configmap("meanwhile")).ok()
        assert sidecar.get(MAPS).ok().names == ["a", "meanwhile", "b"]

        for each in (revoked, never):
            operator.grant(each.namespace)
        watch.wait_for(3)
    assert sorted(watch.summary) == [("ADDED", "c"), ("ADDED", "meanwhile"), ("ADDED", "missed")]
    wait_until(lambda: warnings_of(sidecar.get(MAPS)) == "")


def test_members_do_not_count_towards_max_informers(api, stage, tenancy, namespace):
    for suffix in "abc":
        filled(api, tenancy, suffix)
    sidecar = stage.merge("v1/configmaps", "v1/pods", maxInformers=2)
    assert sidecar.get(MAPS).ok().names == ["a", "b", "c"]
    sidecar.remove(sidecar.add("v1/secrets", namespace, wait=False, allNamespaces="forward"))


def test_a_reload_that_edits_the_entry_changes_only_the_members_that_differ(api, stage, tenancy):
    kept, dropped = filled(api, tenancy, "a"), filled(api, tenancy, "b", joined=False)
    filled(api, tenancy, "c")
    entry = {"resource": "v1/configmaps", "allNamespaces": "merge"}
    sidecar = stage.reload(resources=[entry | {"namespaces": [kept.namespace, dropped.namespace]}])
    with follow(sidecar) as watch:
        stage.merge({"resource": "v1/configmaps", "indexes": ["data.x"]}, "v1/pods")
        watch.wait_for(2)
        sidecar.patch(f"{kept.path}/a", {"data": {"x": "y"}}).ok()
        watch.wait_for(3)
    assert sorted(watch.summary) == [("ADDED", "c"), ("DELETED", "b"), ("MODIFIED", "a")]
    assert sidecar.get(url(MAPS, fieldSelector="data.x=y")).ok().names == ["a"]


def test_members_share_a_cluster_wide_informer_and_outlive_it(api, start_sidecar, tenancy):
    member, outsider = filled(api, tenancy, "a"), filled(api, tenancy, "b", joined=False)
    entry = {"resource": "v1/configmaps", "namespaceSelector": tenancy.selector, "allNamespaces": "merge"}
    sidecar = start_sidecar(entry)
    with follow(sidecar) as watch:
        wide = sidecar.add("v1/configmaps")
        sidecar.wait_for(selectors_of(sidecar)[0]["members"][0]["informer"], sharedWith=wide)
        outsider.create("unseen")
        member.create("shared")
        watch.wait_for(1)
        assert sidecar.get(MAPS).names == ["a", "shared"]
        sidecar.remove(wide)
        member.create("alone")
        watch.wait_for(2)
    assert watch.summary == [("ADDED", "shared"), ("ADDED", "alone")]


def test_an_outage_deletes_nothing_and_ends_in_503(api, stage, tenancy):
    maps = filled(api, tenancy, "a")
    sidecar = stage.merge("v1/configmaps")
    version = sidecar.get(MAPS, WATCHER).ok().version
    with follow(sidecar) as watch:
        stage.hop.go_down()
        try:
            stale = wait_until(
                lambda: "disconnected from" in warnings_of(it := sidecar.get(MAPS).ok()) and it
            )
            assert stale.names == ["a"]
            stage.merge("v1/configmaps", maxStaleness="100ms")
            assert watch.wait_for_end() == "clean"
            assert (sidecar.get(MAPS).status, watch.events) == (503, [])
            maps.create("missed")
            stage.merge("v1/configmaps")
        finally:
            stage.hop.come_up()
    with follow(sidecar, version=version) as resumed:
        resumed.wait_for(1)
    assert resumed.summary == [("ADDED", "missed")]


def test_quiet_members_reopen_their_watches_on_a_siblings_check(stage, operator, new_namespace):
    members = [new_namespace() for _ in range(4)]
    for namespace in members:
        operator.grant(namespace)
    entry = {"resource": "v1/secrets", "namespaces": members}
    sidecar = stage.reload(resources=[entry], watchIdleTimeout="300ms")
    wait_until(lambda: all(each["state"] == "synced" for each in sidecar.informers()))
    began = len(stage.hop.requests)

    def count(wanted):
        return sum(map(wanted, stage.hop.requests[began:]))

    def checks():
        return count(lambda seen: seen.query.get("limit") == "1")

    # Some must still ask, to notice a restore.
    wait_until(lambda: checks() and count(informer_watch) >= checks() + 3 * len(members))
