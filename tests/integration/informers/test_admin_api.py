"""Adding, listing and removing informers at run time."""

import pytest

from tests.support.managed import INFORMERS, configmaps_in
from tests.support.objects import configmap
from tests.support.waiting import wait_until


@pytest.fixture
def entry(namespace):
    return {"resource": "v1/configmaps", "namespaces": [namespace]}


@pytest.fixture
def stalled_load(sidecar):
    """Holds every list and watch of ConfigMaps that the sidecar makes for itself."""
    return sidecar.hop.on(lambda seen: seen.from_sidecar and seen.path.endswith("/configmaps"), held=True)


def id_in(response):
    (informer,) = response.ok().json["items"]
    return informer["id"]


def test_informer_is_described_alike_by_every_route(api, sidecar, namespace, maps, entry):
    created = api.post(maps, configmap("a", {"owner": "me"}))
    entry |= {"labelSelector": "owner=me", "fieldSelector": "metadata.name!=b"}
    added = sidecar.post(f"{INFORMERS}?wait=60s", entry)
    assert added.status == 200
    expected = {
        "id": id_in(added),
        "group": "",
        "version": "v1",
        "resource": "configmaps",
        "namespace": namespace,
        "labelSelector": "owner=me",
        "fieldSelector": "metadata.name!=b",
        "source": "api",
        "state": "synced",
        "error": None,
        "objects": 1,
        "watchers": 0,
        "sharedWith": None,
    }
    for informer in (*added.json["items"], *sidecar.informers(), sidecar.informer(id_in(added))):
        assert {name: informer[name] for name in expected} == expected
        assert informer["bytes"] > 0
        assert informer["ageSeconds"] >= 0
        assert int(informer["resourceVersion"]) >= created.version


def test_adding_is_idempotent_however_the_resource_is_spelt(sidecar, namespace, upstream_watches):
    names = ("apps/v1/deployments", "deployments.apps", "deployments.v1.apps", "Deployment", "deploy")
    ids = [sidecar.add(name, namespace) for name in names]
    assert ids == [ids[0]] * len(names)
    wait_until(lambda: len(upstream_watches()) == 1)
    sidecar.remove(ids[0])
    assert sidecar.informers() == []


def test_adding_and_attaching_do_not_wait_for_the_sync(api, sidecar, maps, entry, stalled_load):
    for name in "abc":
        api.post(maps, configmap(name)).ok()
    added = sidecar.post(INFORMERS, entry)
    assert (added.status, added.json["items"][0]["state"]) == (202, "syncing")
    assert sidecar.post(f"{INFORMERS}?wait=50ms", entry).status == 202
    listed = sidecar.get(f"{maps}?timeout=1s")
    assert (listed.outcome, listed.names) == ("not-synced", ["a", "b", "c"])

    with sidecar.watch(f"{maps}?watch=1") as watch:
        with sidecar.watch(f"{maps}?watch=1"):
            sidecar.wait_for(id_in(added), watchers=2)
        sidecar.wait_for(id_in(added), watchers=1, state="syncing")
        assert (watch.status, watch.events) == (200, [])
        stalled_load.held = False
        watch.wait_for(3)
        api.post(maps, configmap("later")).ok()
        watch.wait_for(4)
        assert watch.summary == [("ADDED", name) for name in ("a", "b", "c", "later")]


def test_removing_before_the_sync_ends_its_watchers_and_its_load(sidecar, maps, entry, stalled_load):
    informer = id_in(sidecar.post(INFORMERS, entry))
    with sidecar.watch(f"{maps}?watch=1") as watch:
        wait_until(lambda: any(seen.path == maps for seen in sidecar.hop.requests))
        sidecar.remove(informer)
        assert (watch.wait_for_end(), watch.events) == ("clean", [])
    wait_until(lambda: not any(seen.open for seen in sidecar.hop.requests))


def test_removing_ends_watchers_cleanly_and_reads_are_forwarded(sidecar, namespace, maps, upstream_watches):
    informer = sidecar.add("v1/configmaps", namespace)
    with sidecar.watch(f"{maps}?watch=1") as watch:
        sidecar.remove(informer)
        assert (watch.wait_for_end(), watch.events) == ("clean", [])
    assert sidecar.get(maps).ok().outcome == "no-informer"
    for method in ("GET", "DELETE"):
        gone = sidecar.request(method, f"{INFORMERS}/{informer}")
        assert (gone.status, gone.json["reason"]) == (404, "NotFound")
    wait_until(lambda: upstream_watches() == [])


def test_each_namespace_of_an_entry_is_removed_on_its_own(sidecar, namespace, new_namespace):
    other = new_namespace()
    sidecar.remove(sidecar.add("v1/configmaps", namespace, other))
    assert [informer["namespace"] for informer in sidecar.informers()] == [other]
    assert sidecar.get(configmaps_in(other)).outcome == "hit"


def test_last_holders_release_stops_the_informer(sidecar, entry):
    (informer,) = {id_in(sidecar.post(f"{INFORMERS}?holder={name}", entry)) for name in ("a", "b", "a")}
    assert sidecar.informer(informer)["holders"] == ["a", "b"]
    for name in ("a", "a", "stranger"):
        assert sidecar.delete(f"{INFORMERS}/{informer}?holder={name}").status == 204
        assert sidecar.informer(informer)["holders"] == ["b"]
    assert sidecar.delete(f"{INFORMERS}/{informer}?holder=b").status == 204
    assert sidecar.informers() == []


def test_informer_added_without_a_holder_outlasts_named_ones(sidecar, entry):
    informer = id_in(sidecar.post(INFORMERS, entry))
    sidecar.post(f"{INFORMERS}?holder=a", entry).ok()
    sidecar.delete(f"{INFORMERS}/{informer}?holder=a").ok()
    assert len(sidecar.informers()) == 1


def test_removing_without_a_holder_overrides_all_holders(sidecar, entry):
    sidecar.remove(id_in(sidecar.post(f"{INFORMERS}?holder=a", entry)))
    assert sidecar.informers() == []


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"resource": None}, "resource"),
        ({"resource": 7}, "resource"),
        ({"resource": "v1/confgmaps"}, "configmaps"),
        ({"resource": "v1/nodes"}, "namespaces"),
        ({"namespace": "a"}, "namespaces"),
        ({"namespaces": "a"}, "namespaces"),
        ({"namespaces": []}, "namespaces"),
        ({"namespaces": ["Not/One"]}, "namespaces"),
        ({"labelSelector": "a in ("}, "labelSelector"),
        ({"fieldSelector": "a"}, "fieldSelector"),
        ({"metadataOnly": "yes"}, "metadataOnly"),
        ({"indexes": ["spec..x"]}, "indexes"),
        ({"metadataOnly": True, "indexes": ["data.x"]}, "indexes"),
        ({"notFound": "maybe"}, "notFound"),
        ({"notFound": "trust", "labelSelector": "a"}, "notFound"),
    ],
    ids=str,
)
def test_bad_entry_gets_a_status_that_names_the_key(sidecar, change, named):
    response = sidecar.post(INFORMERS, {"resource": "v1/configmaps", "namespaces": ["default"]} | change)
    assert (response.status, response.json["kind"], response.json["code"]) == (400, "Status", 400)
    assert named in response.json["message"]
    assert sidecar.informers() == []


@pytest.mark.parametrize(
    ("query", "body", "status", "named"),
    [
        pytest.param("", b"", 400, "JSON object", id="empty"),
        pytest.param("", b"resource: v1/pods", 400, "JSON object", id="yaml"),
        pytest.param("", b"[]", 400, "JSON object", id="array"),
        pytest.param("", b'{"resource": "\xff"}', 400, "JSON object", id="not-utf-8"),
        pytest.param("", b"[" * 60_000, 400, "JSON object", id="deep"),
        pytest.param("", b" " * 70_000, 413, "64 KiB", id="large"),
        pytest.param("?wait=soon", b'{"resource": "v1/pods"}', 400, "wait", id="wait"),
        pytest.param("?holder=", b'{"resource": "v1/pods"}', 400, "holder", id="holder"),
    ],
)
def test_bad_request_gets_a_status_that_says_why(sidecar, query, body, status, named):
    response = sidecar.post(INFORMERS + query, body)
    assert (response.status, response.json["kind"]) == (status, "Status")
    assert named in response.json["message"]
    assert sidecar.informers() == []


def test_entry_with_more_namespaces_than_max_informers_adds_none(sidecar):
    response = sidecar.post(INFORMERS, {"resource": "v1/pods", "namespaces": [f"n{n}" for n in range(501)]})
    assert response.status == 429
    assert "maxInformers" in response.json["message"]
    assert sidecar.informers() == []


def test_openapi_describes_every_route_and_field(sidecar, namespace):
    document = sidecar.get("/cachesvc/v1/openapi.json").ok().json
    assert {path: set(methods) for path, methods in document["paths"].items()} == {
        "/cachesvc/v1/selectors": {"get"},
        "/cachesvc/v1/selectors/{id}": {"get", "delete"},
        INFORMERS: {"get", "post"},
        f"{INFORMERS}/{{id}}": {"get", "delete"},
        **{f"/cachesvc/v1/{path}": {"get"} for path in ("misses", "reads", "watchers", "queues")},
        **{f"/cachesvc/v1/{path}": {"get"} for path in ("suggestion", "summary")},
        "/cachesvc/v1/queues/{name}/next": {"post"},
        "/cachesvc/v1/queues/{name}/keys": {"get", "post"},
        "/cachesvc/v1/queues/{name}/idle": {"get"},
        **{f"/cachesvc/v1/claims/{{id}}/{verb}": {"post"} for verb in ("done", "renew")},
        "/cachesvc/v1/verify": {"post"},
    }
    informer = sidecar.informer(sidecar.add("v1/configmaps", namespace))
    assert set(document["components"]["schemas"]["InformerView"]["properties"]) == set(informer)
    body = document["paths"][INFORMERS]["post"]["requestBody"]["content"]["application/json"]["schema"]
    assert body["required"] == ["resource"]
    assert {"namespaces", "labelSelector", "indexes", "notFound"} <= set(body["properties"])
