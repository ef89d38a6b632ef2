"""A watch through the sidecar delivers what a direct one does."""

import contextlib

import pytest

from tests.support.faults import list_page
from tests.support.loading import load_in_pages
from tests.support.objects import CRDS, crd, install_crd
from tests.support.parity import METADATA, TABLE, url
from tests.support.watching import Collection, changes_until, churn

LAST = {"app": "web", "n": "5"}


@pytest.fixture
def configmaps(api, sidecar, namespace):
    return Collection(api, "v1/configmaps", namespace).cache_in(sidecar)


@pytest.fixture
def assert_same_events(api, sidecar):
    """Watches each (path, headers) on both sides while the block runs. It must end by creating `last`."""

    @contextlib.contextmanager
    def compare(requests, outcome="hit", sidecar=sidecar):
        with contextlib.ExitStack() as stack:
            pairs = [[stack.enter_context(c.watch(*each)) for c in (sidecar, api)] for each in requests]
            yield
            for request, (cached, direct) in zip(requests, pairs, strict=True):
                assert changes_until(cached, "last") == changes_until(direct, "last"), request
                assert (cached.outcome, cached.headers["Content-Type"]) == (outcome, "application/json")
                assert "BOOKMARK" not in [kind for kind, _ in cached.summary]

    return compare


def views_of(path, version):
    selectors = [
        {},
        *({"labelSelector": each} for each in ("app=web", "app!=db", "app in (web,db),n", "n>2")),
        *({"fieldSelector": each} for each in ("metadata.name!=a", "metadata.name=last")),
    ]
    paths = [url(path, watch=1, resourceVersion=version, **selector) for selector in selectors]
    return [*((each, None) for each in paths), *((each, {"Accept": METADATA}) for each in paths[:2])]


@pytest.mark.parametrize("resource", ["v1/configmaps", "v1/pods"])
def test_churn_gives_the_same_events(api, sidecar, namespace, assert_same_events, resource):
    collection = Collection(api, resource, namespace)
    churn([collection], seed=1, steps=8)
    collection.cache_in(sidecar)
    with assert_same_events(views_of(collection.path, collection.version())):
        churn([collection], seed=2, steps=80)
        collection.create("last", LAST)


def test_churn_after_a_paged_load_gives_the_same_events(
    api, hop, start_behind_hop, namespace, assert_same_events
):
    pods = Collection(api, "v1/pods", namespace)
    churn([pods], seed=1, steps=8)
    load_in_pages(hop, api, pods.path)
    paged = start_behind_hop({"resource": pods.resource, "namespaces": [namespace]})
    assert any(map(list_page, hop.requests))
    with assert_same_events(views_of(pods.path, pods.version()), sidecar=paged):
        churn([pods], seed=2, steps=30)
        pods.create("last", LAST)


@pytest.mark.parametrize("scope", ["Namespaced", "Cluster"])
def test_churn_of_a_custom_resource_gives_the_same_events(
    api, sidecar, group, new_namespace, assert_same_events, scope
):
    install_crd(api, crd(group, scope=scope))
    everywhere = Collection(api, f"{group}/v1/widgets").cache_in(sidecar)
    parts = [everywhere]
    if scope == "Namespaced":
        parts = [Collection(api, everywhere.resource, new_namespace()) for _ in range(2)]
    version = everywhere.version()
    with assert_same_events(views_of(everywhere.path, version) + views_of(parts[0].path, version)[:2]):
        churn(parts, seed=3, steps=80)
        parts[0].create("last", LAST)
    api.delete(f"{CRDS}/widgets.{group}").ok()


def test_churn_through_a_filtered_informer_gives_the_same_events(api, sidecar, namespace, assert_same_events):
    collection = Collection(api, "v1/configmaps", namespace).cache_in(sidecar, labelSelector="app")
    version = collection.version()
    paths = [
        collection.watch_url(resourceVersion=version, labelSelector=each) for each in ("app", "app=web,n")
    ]
    with assert_same_events([(path, None) for path in paths]):
        churn([collection], seed=4, steps=60)
        collection.create("last", LAST)


def test_churn_through_a_metadata_informer_gives_the_same_events(api, sidecar, namespace, assert_same_events):
    collection = Collection(api, "v1/pods", namespace).cache_in(sidecar, metadataOnly=True)
    with assert_same_events(views_of(collection.path, collection.version())[-2:]):
        churn([collection], seed=8, steps=30)
        collection.create("last", LAST)


def test_churn_through_a_forwarded_watch_gives_the_same_events(api, namespace, assert_same_events):
    collection = Collection(api, "v1/configmaps", namespace)
    live = {"Cache-Control": "no-cache"}
    with assert_same_events([(collection.watch_url(resourceVersion=collection.version()), live)], "live"):
        churn([collection], seed=5, steps=30)
        collection.create("last")


def test_leaving_a_selector_is_deleted_with_the_old_body_and_the_new_version(sidecar, configmaps):
    start = configmaps.create("a", {"app": "db"})
    with sidecar.watch(configmaps.watch_url(resourceVersion=start, labelSelector="app=web")) as watch:
        configmaps.edit("a", labels={"app": "web"})
        left_at = configmaps.edit("a", labels={"app": "db"})
        entered, left = watch.wait_for(2)
    assert (entered["type"], left["type"]) == ("ADDED", "DELETED")
    assert left["object"]["metadata"] == entered["object"]["metadata"] | {"resourceVersion": str(left_at)}


def test_field_that_changes_moves_a_pod_in_and_out_of_a_watch(api, sidecar, namespace, assert_same_events):
    pods = Collection(api, "v1/pods", namespace).cache_in(sidecar)
    selectors = ["status.phase=Pending", "status.phase!=Running", "status.phase=Pending,spec.nodeName="]
    version = pods.version()
    with assert_same_events(
        [(pods.watch_url(resourceVersion=version, fieldSelector=s), None) for s in selectors]
    ):
        pods.create("a")
        for phase in ("Running", "Failed"):
            api.patch(f"{pods.path}/a/status", {"status": {"phase": phase}}).ok()
        pods.create("last")


def test_every_spelling_of_a_watch_gives_the_same_events(configmaps, assert_same_events):
    legacy = configmaps.path.replace("/v1/", "/v1/watch/")
    paths = [
        *(f"{configmaps.path}?{query}" for query in ("watch", "watch=", "watch=true", "watch=no")),
        *(f"{configmaps.path}?watch=1&{query}" for query in ("pretty=1", "limit=1", "timeout=5m")),
        *(f"{configmaps.path}?watch=1&timeoutSeconds={seconds}" for seconds in (0, 10**9)),
        *(legacy, f"{legacy}/", f"{legacy}?watch=0", f"{legacy}/last"),
        f"{legacy}/last?fieldSelector=metadata.name%3Dlast",
    ]
    version = configmaps.version()
    requests = [(url(path, resourceVersion=version), None) for path in paths]
    with assert_same_events([*requests, (requests[0][0], {"User-Agent": "curl/8"})]):
        configmaps.create("a")
        configmaps.create("last")


def test_watch_for_a_table_is_forwarded(sidecar, configmaps):
    with sidecar.watch(
        configmaps.watch_url(resourceVersion=configmaps.version()), {"Accept": TABLE}
    ) as watch:
        configmaps.create("a")
        [event] = watch.wait_for(1)
    assert (watch.outcome, event["object"]["rows"][0]["cells"][0]) == ("format", "a")


def test_many_watchers_share_one_upstream_watch(api, sidecar, namespace, audit):
    collection = Collection(api, "v1/configmaps", namespace).cache_in(sidecar)
    with contextlib.ExitStack() as stack:
        watches = [stack.enter_context(sidecar.watch(collection.watch_url())) for _ in range(40)]
        collection.create("a")
        for watch in watches:
            watch.wait_for(1)
            assert (watch.outcome, watch.summary) == ("hit", [("ADDED", "a")])
        assert len(audit.open_watches(namespace)) == 1


def test_watch_by_an_index_follows_its_value(api, sidecar, namespace):
    collection = Collection(api, "v1/configmaps", namespace).cache_in(sidecar, indexes=["data.colour"])
    with sidecar.watch(collection.watch_url(fieldSelector="data.colour=red")) as watch:
        collection.create("a")
        for data in ({"colour": "red"}, {"size": "1"}, {"colour": "blue"}):
            api.patch(f"{collection.path}/a", {"data": data}).ok()
        watch.wait_for(3)
    assert watch.summary == [("ADDED", "a"), ("MODIFIED", "a"), ("DELETED", "a")]


def test_generation_predicate_drops_status_and_metadata_changes(api, sidecar, group, namespace):
    install_crd(api, crd(group))
    widgets = Collection(api, f"{group}/v1/widgets", namespace).cache_in(sidecar)
    with sidecar.watch(widgets.watch_url(**{"cachesvc.predicate": "generation"})) as watch:
        widgets.create("a", finalizers=["example.com/hold"])
        widgets.edit("a", labels={"app": "web"})
        api.patch(f"{widgets.path}/a/status", {"status": {"ready": True}}).ok()
        api.patch(f"{widgets.path}/a", {"spec": {"size": 2}}).ok()
        widgets.delete("a")
        widgets.edit("a", finalizers=None)
        events = watch.wait_for(4)
    seen = [(event["type"], event["object"]["metadata"]["generation"]) for event in events]
    assert seen == [("ADDED", 1), ("MODIFIED", 2), ("MODIFIED", 3), ("DELETED", 3)]


def test_generation_predicate_passes_objects_without_a_generation(sidecar, configmaps):
    with sidecar.watch(configmaps.watch_url(**{"cachesvc.predicate": "generation"})) as watch:
        configmaps.create("a")
        configmaps.edit("a", labels={"app": "web"})
        assert watch.wait_for(2)[1]["type"] == "MODIFIED"


@pytest.mark.parametrize("query", ["watch=1&cachesvc.predicate=status", "cachesvc.predicate=generation"])
def test_misused_predicate_is_refused(sidecar, query):
    answer = sidecar.get(f"/api/v1/configmaps?{query}", {"User-Agent": "watcher"})
    assert (answer.status, answer.outcome) == (400, "parameter")


def test_largest_object_that_the_apiserver_accepts_is_served_whole(
    api, sidecar, configmaps, assert_same_events
):
    # JSON spells each of these characters in six bytes; a YAML body lets a whole megabyte of them in.
    def create(name, size):
        body = f"metadata: {{name: {name}}}\ndata: {{a: '{'<' * size}'}}".encode()
        return api.post(configmaps.path, body, {"Content-Type": "application/yaml"})

    assert create("too-large", (1 << 20) + 1).status == 422
    with assert_same_events([(configmaps.watch_url(resourceVersion=configmaps.version()), None)]):
        create("last", 1 << 20).ok()
    cached = sidecar.get(f"{configmaps.path}/last")
    assert (cached.outcome, len(cached.body) > 6 << 20) == ("hit", True)
    assert cached.json == api.get(f"{configmaps.path}/last").json
    assert sidecar.get(configmaps.path).json["items"] == api.get(configmaps.path).json["items"]
    configmaps.delete("last")
