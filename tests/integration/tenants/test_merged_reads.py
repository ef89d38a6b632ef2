"""A merged view answers as the apiserver would if the cluster had only the members."""

import json
import uuid

import pytest
from websockets.sync.client import connect

from tests.integration.tenants.test_membership import MAPS, PODS, WATCHER
from tests.support.objects import crd, custom, install_crd, pod
from tests.support.parity import METADATA_LIST, url
from tests.support.sidecar import LIVE
from tests.support.tenants import SELECTORS, selectors_of, warnings_of
from tests.support.watching import STREAMING_LIST, Collection

SCALERS = "/apis/autoscaling/v{}/horizontalpodautoscalers"


def test_lists_equal_the_apiservers_without_the_other_namespaces(api, stage, tenancy):
    # The apiserver sorts `a-b/x` before `a/x`.
    members, outsider = [tenancy.create("a"), tenancy.create("a-b")], tenancy.create("c", joined=False)
    for namespace in (*members, outsider):
        for name, app in zip("xyz", ("web", "db", "web"), strict=True):
            body = pod(name, {"app": app}, nodeName=f"node-{name}", hostname=app)
            api.post(f"/api/v1/namespaces/{namespace}/pods", body).ok()
    sidecar = stage.merge({"resource": "v1/pods", "indexes": ["spec.hostname"]})

    def expected(headers=None, **params):
        items = api.get(url(PODS, **params), headers).ok().json["items"]
        return [each for each in items if each["metadata"]["namespace"] in members]

    for params in (
        {},
        {"labelSelector": "app=web"},
        {"labelSelector": "app notin (web)"},
        {"fieldSelector": "spec.nodeName=node-x", "labelSelector": "app in (web,db)"},
        {"fieldSelector": f"metadata.namespace={members[0]},metadata.name!=x"},
        {"fieldSelector": "metadata.name=y"},
    ):
        response = sidecar.get(url(PODS, **params)).ok()
        assert (response.outcome, warnings_of(response)) == ("hit", "")
        assert response.json["items"] == expected(**params) != []
    metadata = {"Accept": METADATA_LIST}
    assert sidecar.get(PODS, metadata).ok().json["items"] == expected(metadata)
    dropping = {"Accept": "application/json; drop=metadata.managedFields"}
    assert sidecar.get(PODS, dropping).ok().json["items"] == expected(dropping)
    by_index = sidecar.get(url(PODS, fieldSelector="spec.hostname=db")).ok()
    assert by_index.json["items"] == expected(labelSelector="app=db")

    whole, first = expected(), sidecar.get(url(PODS, limit=4)).ok().json
    sidecar.patch(f"/api/v1/namespaces/{members[0]}/pods/z", {"metadata": {"labels": {"app": "db"}}}).ok()
    assert sidecar.get(url(PODS, labelSelector="app=db")).ok().names == ["y", "y", "z"]
    rest = sidecar.get(url(PODS, limit=4, **{"continue": first["metadata"]["continue"]})).ok().json
    assert first["items"] + rest["items"] == whole


def test_no_read_of_all_namespaces_is_forwarded(stage, tenancy):
    tenancy.create("a")
    sidecar = stage.merge({"resource": "v1/configmaps", "labelSelector": "app=web"}, SCALERS.format(2)[6:])
    covered = url(MAPS, labelSelector="app=web")
    assert sidecar.get(covered).ok().outcome == "hit"
    assert (
        sidecar.get(covered, LIVE).ok().outcome
        == sidecar.get(f"/cachesvc/live{covered}").ok().outcome
        == "hit"
    )
    table = {"Accept": "application/json;as=Table;v=v1;g=meta.k8s.io"}
    for path, headers, reason, fix in [
        (MAPS, None, "uncovered-selector", "selectors"),
        (covered, table, "format", "-o json"),
        (covered, {"Impersonate-User": "someone"}, "other-identity", "impersonation"),
        (f"{covered}&fieldSelector=data.x=y", None, "parameter", "indexes"),
        (covered, table | LIVE, "format", "-o json"),
        (covered.replace("/v1/", "/v1/namespaces//"), None, "parameter", "parameters"),
        (SCALERS.format(1), None, "uncovered-version", "API version"),
    ]:
        response = sidecar.get(path, headers)
        assert (response.status, response.outcome) == (400, reason)
        assert fix in response.json["message"]


def test_streaming_lists_websockets_and_predicates_work_across_members(api, stage, tenancy):
    one, two = (Collection(api, "v1/configmaps", tenancy.create(suffix)) for suffix in "ab")
    one.create("x")
    two.create("y")
    sidecar = stage.merge("v1/configmaps")
    version = sidecar.get(MAPS, {"User-Agent": "socket"}).ok().version
    by_labels = url(MAPS, watch=1, resourceVersion=version, **{"cachesvc.predicate": "labels"})
    with (
        sidecar.watch(url(MAPS, watch=1, allowWatchBookmarks="true", **STREAMING_LIST)) as streamed,
        connect(
            sidecar.url.replace("http", "ws", 1) + by_labels, proxy=None, user_agent_header="socket"
        ) as socket,
    ):
        streamed.wait_for(3)
        one.edit("x", annotations={"only": "this"})
        two.edit("y", labels={"new": "label"})
        event = json.loads(socket.recv(30))
    assert (event["type"], event["object"]["metadata"]["name"]) == ("MODIFIED", "y")
    assert streamed.summary[:3] == [("ADDED", "x"), ("ADDED", "y"), ("BOOKMARK", None)]
    assert streamed.events[2]["object"]["metadata"]["annotations"] == {"k8s.io/initial-events-end": "true"}


def test_a_view_with_no_members_is_empty_and_its_watch_gets_the_first(api, stage, tenancy):
    group = f"g{uuid.uuid4().hex[:8]}.example.com"
    schema = {
        "type": "object",
        "properties": {"spec": {"type": "object", "properties": {"color": {"type": "string"}}}},
    }
    install_crd(
        api,
        crd(
            group,
            schema={"openAPIV3Schema": schema},
            subresources={},
            selectableFields=[{"jsonPath": ".spec.color"}],
        ),
    )
    widgets, sidecar = f"/apis/{group}/v1/widgets", stage.merge(f"{group}/v1/widgets")
    empty = sidecar.get(widgets, WATCHER).ok()
    assert {**empty.json, "metadata": None} == {**api.get(widgets).json, "metadata": None}
    with sidecar.watch(url(widgets, watch=1, resourceVersion=empty.version)) as watch:
        namespace = tenancy.create("a", joined=False)
        made = api.post(
            f"/apis/{group}/v1/namespaces/{namespace}/widgets", custom(group, "x", color="red")
        ).ok()
        tenancy.join(namespace)
        assert watch.wait_for(1) == [{"type": "ADDED", "object": made.json}]
    by_color = [
        sidecar.get(url(widgets, fieldSelector=f"spec.color={color}")).ok().names for color in ("red", "blue")
    ]
    assert by_color == [["x"], []]


@pytest.mark.parametrize("params", [{"limit": 500}, {"resourceVersionMatch": "Exact"}])
def test_a_list_of_an_exact_version_gets_410_as_if_that_were_compacted(stage, tenancy, params):
    tenancy.create("a")
    sidecar = stage.merge("v1/configmaps")
    response = sidecar.get(url(MAPS, resourceVersion=sidecar.get(MAPS).ok().version, **params))
    assert (response.status, response.json["reason"]) == (410, "Expired")


def test_a_watch_without_initial_events_gets_only_what_follows(api, stage, tenancy):
    (maps := Collection(api, "v1/configmaps", tenancy.create("a"))).create("before")
    sidecar = stage.merge("v1/configmaps")
    path = url(MAPS, watch=1, sendInitialEvents="false", resourceVersionMatch="NotOlderThan")
    with sidecar.watch(path) as watch:
        version = maps.create("first")
        maps.create("second")
        watch.wait_for(2)
    with sidecar.watch(f"{path}&resourceVersion={version}") as resumed:
        resumed.wait_for(1)
    assert (
        watch.summary == [("ADDED", "first"), *resumed.summary] == [("ADDED", "first"), ("ADDED", "second")]
    )


def test_a_hit_carries_the_apiservers_deprecation_warning(api, stage, tenancy, group):
    install_crd(api, crd(group, deprecated=True, deprecationWarning="use v2"))
    tenancy.create("a")
    widgets, sidecar = f"/apis/{group}/v1/widgets", stage.merge(f"{group}/v1/widgets")
    assert warnings_of(sidecar.get(widgets).ok()) == warnings_of(api.get(widgets)) != ""


def test_a_read_that_could_start_a_view_is_not_forwarded_while_discovery_fails(api, stage, tenancy, group):
    Collection(api, "v1/configmaps", tenancy.create("a")).create("x")
    install_crd(api, crd(group))
    sidecar = stage.merge(onDemand=["configmaps", "pods", f"widgets.{group}"])
    # What discovery has said of a built-in resource is remembered.
    stage.hop.on(lambda seen: seen.path == f"/apis/{group}/v1", times=1, answer=(500, {}, b"{}"))
    assert sidecar.get(f"/apis/{group}/v1/widgets").status == 503
    assert sidecar.get(MAPS, LIVE).ok().names == ["x"]
    assert sidecar.get(PODS, {"Accept": "application/json;as=Table;v=v1;g=meta.k8s.io"}).status == 400
    stage.reload()
    for selector in selectors_of(sidecar):
        sidecar.delete(f"{SELECTORS}/{selector['id']}")


def test_a_read_that_comes_before_discovery_is_not_forwarded(api, hop, start_behind_hop, tenancy):
    Collection(api, "v1/configmaps", tenancy.create("a")).create("x")
    hop.on(lambda seen: seen.from_sidecar, times=1, delay=1)
    defaults = {"namespaceSelector": tenancy.selector, "allNamespaces": "merge"}
    listed = start_behind_hop("cm", defaults=defaults, wait=False).get(MAPS).ok()
    assert (listed.outcome, listed.names) == ("hit", ["x"])


def test_a_read_starts_a_view_on_demand_and_nothing_outside_the_members(api, stage, tenancy):
    member, outsider = tenancy.create("a"), tenancy.create("b", joined=False)
    Collection(api, "v1/configmaps", member).create("x")
    sidecar = stage.merge(onDemand=["configmaps", "pods"])
    for headers in ({"Accept": METADATA_LIST}, None):
        listed = sidecar.get(MAPS, headers).ok()
        assert (listed.outcome, listed.names) == ("hit", ["x"])
    assert sidecar.get(f"/api/v1/namespaces/{outsider}/pods").ok().outcome == "no-informer"
    assert {(it["resource"], it["namespace"]) for it in sidecar.informers()} == {
        ("namespaces", ""),
        ("configmaps", member),
    }
    for selector in selectors_of(sidecar):
        assert (selector["source"], sidecar.delete(f"{SELECTORS}/{selector['id']}").status) == (
            "on-demand",
            204,
        )
