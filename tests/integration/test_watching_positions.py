"""Where a watch starts, how it says where it stands, and how it ends."""

import pytest

from tests.support.objects import crd, install_crd
from tests.support.parity import METADATA, minor_version
from tests.support.versions import FUTURE_VERSION, version_of
from tests.support.watching import STREAMING_LIST, Collection, changes_until, churn

INITIAL_EVENTS_END = {"k8s.io/initial-events-end": "true"}


@pytest.fixture
def configmaps(api, sidecar, namespace):
    """Holds `a` and `b`, which were there before the informer."""
    collection = Collection(api, "v1/configmaps", namespace)
    collection.create("a", {"app": "web"})
    collection.create("b", {"app": "db"})
    return collection.cache_in(sidecar)


@pytest.mark.parametrize("params", [{}, {"resourceVersion": 0}, {"labelSelector": "app!=db"}])
def test_watch_without_a_version_begins_with_the_current_objects(api, sidecar, configmaps, params):
    path = configmaps.watch_url(**params)
    with sidecar.watch(path) as cached, api.watch(path) as direct:
        direct.wait_for(1)
        configmaps.create("last")
        assert changes_until(cached, "last") == changes_until(direct, "last")
    assert (cached.outcome, cached.summary[0]) == ("hit", ("ADDED", "a"))


@pytest.mark.parametrize("accept", ["application/json", METADATA], ids=["full", "metadata"])
def test_streaming_list_ends_its_initial_events_with_a_bookmark(api, sidecar, configmaps, accept):
    path, headers = configmaps.watch_url(allowWatchBookmarks=1, **STREAMING_LIST), {"Accept": accept}
    with sidecar.watch(path, headers) as cached, api.watch(path, headers) as direct:
        *initial, bookmark = cached.wait_for(3)[:3]
        if minor_version(api) >= 34:
            *expected, theirs = direct.wait_for(3)[:3]
            theirs["object"]["metadata"]["resourceVersion"] = str(version_of(bookmark))
            assert [*initial, bookmark] == [*expected, theirs]
        elif minor_version(api) < 32:
            assert direct.status == 422  # The sidecar offers streaming lists where the apiserver does not.
        later = configmaps.create("last")
        assert changes_until(cached, "last")[:2] == initial
    assert (cached.outcome, [name for _, name in cached.summary[:3]]) == ("hit", ["a", "b", None])
    assert bookmark["object"]["metadata"]["annotations"] == INITIAL_EVENTS_END
    assert max(map(version_of, initial)) <= version_of(bookmark) < later


def test_streaming_list_has_no_bookmark_unless_asked(sidecar, configmaps):
    with sidecar.watch(configmaps.watch_url(**STREAMING_LIST)) as watch:
        configmaps.create("last")
        watch.wait_for(3)
    assert watch.summary == [("ADDED", "a"), ("ADDED", "b"), ("ADDED", "last")]


def test_streaming_list_takes_its_version_as_a_minimum(sidecar, configmaps):
    sidecar.catch_up(configmaps.path, version := configmaps.edit("a", labels={"app": "new"}))
    path = configmaps.watch_url(allowWatchBookmarks=1, resourceVersion=1, **STREAMING_LIST)
    with sidecar.watch(path) as watch:
        first, _, bookmark = watch.wait_for(3)[:3]
    assert (watch.outcome, version_of(first)) == ("hit", version)
    assert version_of(bookmark) >= version


def test_streaming_list_from_a_future_version_gets_the_apiservers_refusal(api, sidecar, configmaps):
    path = configmaps.watch_url(allowWatchBookmarks=1, resourceVersion=FUTURE_VERSION, **STREAMING_LIST)
    cached, direct = sidecar.get(path), api.get(path)
    assert (cached.outcome, cached.status) == ("version-ahead", direct.status)
    ours, theirs = (each.json.get("object", each.json) for each in (cached, direct))
    assert (ours["code"], ours["reason"]) == (theirs["code"], theirs["reason"])


def test_watch_resumes_after_any_event_that_it_was_sent(sidecar, configmaps):
    with sidecar.watch(configmaps.watch_url(resourceVersion=sidecar.get(configmaps.path).version)) as watch:
        churn([configmaps], seed=6, steps=25)
        configmaps.create("last")
        events = changes_until(watch, "last")
    assert len(events) > 15
    for place, event in enumerate(events[:-1], 1):
        with sidecar.watch(configmaps.watch_url(resourceVersion=version_of(event))) as resumed:
            assert (resumed.outcome, changes_until(resumed, "last")) == ("hit", events[place:])


def test_watch_from_before_the_history_is_forwarded(api, sidecar, namespace):
    collection = Collection(api, "v1/configmaps", namespace)
    start = collection.create("a")
    collection.create("b")
    with sidecar.watch(collection.cache_in(sidecar).watch_url(resourceVersion=start)) as watch:
        collection.create("last")
        watch.wait_for(2)
    assert (watch.outcome, watch.summary) == ("version-too-old", [("ADDED", "b"), ("ADDED", "last")])


def test_watch_too_old_for_the_apiserver_too_gets_200_and_then_410(api, sidecar, group):
    install_crd(api, crd(group))
    path = Collection(api, f"{group}/v1/widgets").cache_in(sidecar).watch_url(resourceVersion=1)
    cached, direct = sidecar.get(path), api.get(path)
    assert (cached.status, cached.outcome, cached.json) == (200, "version-too-old", direct.json)
    assert (cached.json["type"], cached.json["object"]["code"]) == ("ERROR", 410)


def test_too_old_watch_by_an_index_gets_200_and_then_410(sidecar, configmaps):
    answer = sidecar.get(
        configmaps.watch_url(resourceVersion=1, fieldSelector="metadata.ownerReferences.uid=1")
    )
    assert (answer.status, answer.json["type"], answer.json["object"]["code"]) == (200, "ERROR", 410)


def test_watch_from_ahead_of_the_informer_is_a_hit(sidecar, configmaps, new_namespace):
    new_namespace()
    with sidecar.watch(configmaps.watch_url(resourceVersion=configmaps.version())) as watch:
        configmaps.create("last")
        watch.wait_for(1)
    assert (watch.outcome, watch.summary) == ("hit", [("ADDED", "last")])


def test_watch_from_ahead_of_a_lagging_informer_skips_what_the_client_has(
    api, hop, start_behind_hop, namespace
):
    collection = Collection(api, "v1/configmaps", namespace)
    lag = hop.on(lambda seen: seen.is_watch)
    sidecar = start_behind_hop({"resource": "v1/configmaps", "namespaces": [namespace]})
    lag.held = True
    collection.create("a")
    with sidecar.watch(collection.watch_url(resourceVersion=collection.create("b"))) as watch:
        collection.create("last")
        assert int(watch.headers["Cachesvc-Informer-Version"]) < collection.version()
        lag.held = False
        watch.wait_for(1)
    assert (watch.outcome, watch.summary) == ("hit", [("ADDED", "last")])


def test_watch_from_ahead_of_the_cluster_gets_410_where_the_apiserver_is_silent(api, sidecar, namespace):
    pods = Collection(api, "v1/pods", namespace).cache_in(sidecar)
    direct = api.get(pods.watch_url(resourceVersion=FUTURE_VERSION, timeoutSeconds=1))
    assert (direct.status, direct.body) == (200, b"")
    cached = sidecar.get(pods.watch_url(resourceVersion=FUTURE_VERSION))
    assert (cached.status, cached.json["type"], cached.json["object"]["code"]) == (200, "ERROR", 410)


def test_timeout_ends_a_quiet_watch_cleanly_with_no_bytes(sidecar, configmaps):
    answer = sidecar.get(configmaps.watch_url(resourceVersion=configmaps.version(), timeoutSeconds=1))
    assert (answer.status, answer.outcome, answer.body) == (200, "hit", b"")


def test_bookmark_before_the_deadline_passes_events_that_the_watcher_does_not_select(sidecar, configmaps):
    start = sidecar.get(configmaps.path).version
    sidecar.catch_up(configmaps.path, unselected := configmaps.edit("b", labels={"n": "1"}))
    params = {"labelSelector": "app=web", "allowWatchBookmarks": "true"}
    with sidecar.watch(configmaps.watch_url(resourceVersion=start, timeoutSeconds=3, **params)) as watch:
        assert watch.wait_for_end() == "clean"
    [bookmark] = watch.events
    assert version_of(bookmark) >= unselected
    metadata = {"resourceVersion": str(version_of(bookmark))}
    assert bookmark == {
        "type": "BOOKMARK",
        "object": {"kind": "ConfigMap", "apiVersion": "v1", "metadata": metadata},
    }
    configmaps.edit("a", labels={"n": "1"})
    with sidecar.watch(configmaps.watch_url(resourceVersion=version_of(bookmark), **params)) as resumed:
        resumed.wait_for(1)
    assert (resumed.outcome, resumed.summary) == ("hit", [("MODIFIED", "a")])


def test_bookmark_is_never_behind_the_watchers_start(sidecar, configmaps, new_namespace):
    new_namespace()
    start = configmaps.version()
    path = configmaps.watch_url(resourceVersion=start, allowWatchBookmarks=1, timeoutSeconds=3)
    with sidecar.watch(path) as watch:
        assert version_of(watch.wait_for(1)[0]) >= start


def test_watch_is_accepted_before_the_first_sync(api, hop, start_behind_hop, namespace):
    collection = Collection(api, "v1/configmaps", namespace)
    collection.create("a")
    lag = hop.on(lambda seen: seen.from_sidecar and seen.path == collection.path, held=True)
    sidecar = start_behind_hop({"resource": "v1/configmaps", "namespaces": [namespace]}, wait=False)
    with sidecar.watch(collection.watch_url(allowWatchBookmarks=1, **STREAMING_LIST)) as watch:
        listed = sidecar.get(f"{collection.path}?timeout=1s")
        assert (listed.outcome, listed.names) == ("not-synced", ["a"])
        assert (watch.status, watch.events) == (200, [])
        lag.held = False
        watch.wait_for(2)
    assert (watch.outcome, watch.summary[:2]) == ("hit", [("ADDED", "a"), ("BOOKMARK", None)])
