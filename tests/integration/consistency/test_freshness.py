"""Each request chooses between the cache and the apiserver."""

import pytest

from tests.support.managed import CACHED_ONLY, LIVE, configmaps_in
from tests.support.objects import configmap
from tests.support.waiting import wait_until

OLD, NEW = {"n": "old"}, {"n": "new"}


@pytest.fixture
def maps(cache_configmaps):
    return cache_configmaps(configmap("a", data=OLD))


@pytest.fixture
def unseen(api, maps):
    """A change that the cache has not seen."""
    maps.stream.held = True
    return api.patch(maps.url("a"), {"data": NEW}).ok()


def data_of(response):
    return response.json.get("items", [response.json])[0]["data"]


def test_plain_read_is_the_caches_and_reaches_no_apiserver(sidecar, maps, unseen, audit):
    for response in (sidecar.get(maps.url("a")), sidecar.get(maps.path)):
        assert (response.outcome, data_of(response)) == ("hit", OLD)
        assert int(response.headers["Cachesvc-Informer-Version"]) < unseen.version
        assert response.headers["Age"].isdigit()
        assert "Warning" not in response.headers
    assert audit.requests(maps.path) == []


@pytest.mark.usefixtures("unseen")
@pytest.mark.parametrize(
    ("prefix", "headers"), [("", LIVE), ("/cachesvc/live", None)], ids=["header", "path"]
)
def test_live_reads_are_the_apiservers(sidecar, maps, prefix, headers):
    for url in (maps.path, f"{maps.path}?resourceVersion=0", maps.url("a")):
        response = sidecar.get(prefix + url, headers)
        assert response.headers["Cache-Status"] == "cachesvc; fwd=bypass; detail=live"
        assert data_of(response) == NEW
        assert "Age" not in response.headers
    with sidecar.watch(f"{prefix}{maps.path}?watch=1", headers) as watch:
        assert (watch.outcome, watch.wait_for(1)[0]["object"]["data"]) == ("live", NEW)
    assert not any("resourceVersion" in seen.query for seen in sidecar.hop.requests if not seen.from_sidecar)


def test_live_prefix_is_a_whole_server_url(api, sidecar, maps):
    assert sidecar.get("/cachesvc/live/api/v1").json == api.get("/api/v1").json
    with maps.expect_shown("new"):
        assert sidecar.post(f"/cachesvc/live{maps.path}", configmap("new")).status == 201


@pytest.mark.usefixtures("unseen")
def test_max_age_takes_the_cache_only_while_it_is_young_enough(sidecar, maps):
    wait_until(lambda: int(sidecar.get(maps.path).headers["Age"]) >= 1)
    lenient = sidecar.get(maps.url("a"), {"Cache-Control": "max-age=3600"})
    assert (lenient.outcome, data_of(lenient)) == ("hit", OLD)
    assert sidecar.get(maps.url("a"), {"Cache-Control": "max-age=0, only-if-cached"}).status == 504
    strict = sidecar.get(maps.url("a"), {"Cache-Control": "max-age=3600, max-age=0"})
    assert (strict.outcome, data_of(strict)) == ("too-stale", NEW)
    maps.stream.held = False
    wait_until(lambda: touch_and_read(sidecar, maps).outcome == "hit")


def touch_and_read(sidecar, maps):
    sidecar.post(maps.path, {"metadata": {"generateName": "tick-"}}).ok()
    return sidecar.get(maps.path, {"Cache-Control": "max-age=0"})


def test_malformed_cache_control_errs_towards_fresh(sidecar, maps):
    expected = {
        "NO-CACHE": "live",
        "max-age=3600, no-cache": "live",
        "max-age=soon": "live",
        "max-age=-1": "live",
        "max-age": "live",
        'max-age="3600': "live",
        "no cache": "live",
        'max-age="3600"': "hit",
        f"max-age={'9' * 40}": "hit",
        'unknown, other="a, no-cache",,': "hit",
        "": "hit",
    }
    outcomes = {text: sidecar.get(maps.url("a"), {"Cache-Control": text}).ok().outcome for text in expected}
    assert outcomes == expected


def test_only_if_cached_gets_the_cache_or_504_and_never_the_apiserver(sidecar, maps, unseen):
    sidecar.hop.requests.clear()
    assert data_of(sidecar.get(maps.url("a"), CACHED_ONLY)) == OLD
    for url, reason in {
        maps.url("nope"): "not-found",
        maps.url(f"a?resourceVersion={unseen.version}"): "version-ahead",
        configmaps_in("default"): "uncovered-namespace",
        "/api/v1/secrets": "no-informer",
        "/api/v1/secrets?watch=1": "no-informer",
        "/api/v1": "discovery",
    }.items():
        response = sidecar.get(url, CACHED_ONLY)
        assert (response.status, response.json["kind"], response.outcome) == (504, "Status", reason)
    assert sidecar.hop.requests == []


@pytest.mark.parametrize("url", ["/a?", "?resourceVersionMatch=NotOlderThan&"], ids=["get", "list"])
def test_minimum_version_is_forwarded_until_the_cache_reaches_it(sidecar, maps, unseen, url):
    url = f"{maps.path}{url}resourceVersion={unseen.version}"
    early = sidecar.get(url)
    assert (early.outcome, data_of(early)) == ("version-ahead", NEW)
    maps.stream.held = False
    sidecar.catch_up(maps.path, unseen.version)
    late = sidecar.get(url)
    assert (late.outcome, data_of(late)) == ("hit", NEW)


def test_minimum_version_gives_a_direct_writer_its_own_writes(api, sidecar, maps):
    maps.stream.lag = 0.02
    outcomes = set()
    for n in range(10):
        written = api.patch(maps.url("a"), {"data": {"n": str(n)}})
        read = sidecar.get(maps.url(f"a?resourceVersion={written.version}"))
        assert read.json == written.json
        outcomes.add(read.outcome)
    assert "hit" in outcomes


def test_etag_gives_304_until_the_object_changes(api, sidecar, maps):
    etag = sidecar.get(maps.url("a")).headers["ETag"]
    same = sidecar.get(maps.url("a"), {"If-None-Match": f'"other", {etag}'})
    assert (same.status, same.body, same.outcome, same.headers["ETag"]) == (304, b"", "hit", etag)
    sidecar.catch_up(maps.path, api.patch(maps.url("a"), {"data": NEW}).version)
    changed = sidecar.get(maps.url("a"), {"If-None-Match": etag})
    assert (changed.status, data_of(changed)) == (200, NEW)
    assert changed.headers["ETag"] != etag


def test_etag_does_not_hide_the_clients_own_write(sidecar, maps):
    etag = sidecar.get(maps.url("a")).headers["ETag"]
    maps.stream.held = True
    sidecar.patch(maps.url("a"), {"data": NEW}).ok()
    assert data_of(sidecar.get(maps.url("a"), {"If-None-Match": etag})) == NEW


def test_object_that_the_cache_lacks_is_confirmed_with_one_request(api, sidecar, maps):
    maps.stream.held = True
    api.post(maps.path, configmap("new")).ok()
    for name in ("new", "nope"):
        sidecar.hop.requests.clear()
        response, actual = sidecar.get(maps.url(name)), api.get(maps.url(name))
        assert (response.status, response.json, response.outcome) == (actual.status, actual.json, "not-found")
        assert len(sidecar.hop.requests) == 1


def test_trusted_absence_is_answered_locally(api, sidecar, cache_configmaps):
    maps = cache_configmaps(notFound="trust")
    sidecar.hop.requests.clear()
    response = sidecar.get(maps.url("nope"))
    assert (response.status, response.json, response.outcome) == (404, api.get(maps.url("nope")).json, "hit")
    assert sidecar.hop.requests == []


def test_trusted_absence_yields_to_a_minimum_version(api, sidecar, cache_configmaps):
    maps = cache_configmaps(notFound="trust")
    maps.stream.held = True
    created = api.post(maps.path, configmap("new"))
    assert sidecar.get(maps.url("new")).status == 404
    assert sidecar.get(maps.url(f"new?resourceVersion={created.version}")).json == created.json
