"""A merged view answers as the apiserver would if the cluster had only the members."""

import json
import uuid

from websockets.sync.client import connect

from tests.support.objects import configmap, crd, custom, install_crd, pod
from tests.support.parity import METADATA_LIST, url
from tests.support.sidecar import LIVE
from tests.support.tenants import SELECTORS, selectors_of, warnings_of
from tests.support.waiting import wait_until
from tests.support.watching import STREAMING_LIST, Collection

MAPS, PODS = "/api/v1/configmaps", "/api/v1/pods"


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
    by_index = sidecar.get(url(PODS, fieldSelector="spec.hostname=db")).ok()
    assert by_index.json["items"] == expected(labelSelector="app=db")

    whole, first = expected(), sidecar.get(url(PODS, limit=4)).ok().json
    sidecar.patch(f"/api/v1/namespaces/{members[0]}/pods/z", {"metadata": {"labels": {"app": "db"}}}).ok()
    assert sidecar.get(url(PODS, labelSelector="app=db")).ok().names == ["y", "y", "z"]
    rest = sidecar.get(url(PODS, limit=4, **{"continue": first["metadata"]["continue"]})).ok().json
    assert first["items"] + rest["items"] == whole


def test_only_a_live_read_is_forwarded(stage, tenancy):
    tenancy.create("a")
    sidecar = stage.merge({"resource": "v1/configmaps", "labelSelector": "app=web"})
    covered = url(MAPS, labelSelector="app=web")
    assert sidecar.get(covered).ok().outcome == "hit"
    assert (live := sidecar.get(covered, LIVE)).status == 403 and live.outcome == "live"
    table = {"Accept": "application/json;as=Table;v=v1;g=meta.k8s.io"}
    for path, headers, reason, fix in [
        (MAPS, None, "uncovered-selector", "selectors"),
        (covered, table, "format", "-o json"),
        (covered, {"Impersonate-User": "someone"}, "other-identity", "impersonation"),
        (f"{covered}&fieldSelector=data.x=y", None, "parameter", "indexes"),
        (f"{covered}&resourceVersion=5&resourceVersionMatch=Exact", None, "parameter", "exact version"),
    ]:
        response = sidecar.get(path, headers)
        assert (response.status, response.outcome) == (400, reason)
        assert fix in response.json["message"]


def test_streaming_lists_websockets_and_predicates_work_across_members(api, stage, tenancy):
    one, two = (Collection(api, "v1/configmaps", tenancy.create(suffix)) for suffix in "ab")
    one.create("x")
    two.create("y")
    sidecar = stage.merge("v1/configmaps")
    version = sidecar.get(MAPS).ok().version
    by_labels = url(MAPS, watch=1, resourceVersion=version, **{"cachesvc.predicate": "labels"})
    with (
        sidecar.watch(url(MAPS, watch=1, allowWatchBookmarks="true", **STREAMING_LIST)) as streamed,
        connect(sidecar.url.replace("http", "ws", 1) + by_labels, proxy=None) as socket,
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
    empty = sidecar.get(widgets).ok()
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


def test_a_read_shows_earlier_writes_and_one_stuck_member_holds_up_no_other(api, stage, tenancy):
    stuck, healthy = tenancy.create("a"), tenancy.create("b")
    tap, sidecar = stage.tap(stuck), stage.merge("v1/configmaps")
    sidecar.get(MAPS).ok()
    for count in range(1, 21):
        sidecar.post(
            f"/api/v1/namespaces/{(stuck, healthy)[count % 2]}/configmaps", configmap(f"m{count}")
        ).ok()
        assert len(sidecar.get(MAPS).ok().names) == count

    tap.held = True
    sidecar.post(f"/api/v1/namespaces/{stuck}/configmaps", configmap("late", {"late": "yes"})).ok()
    assert warnings_of(sidecar.get(url(MAPS, labelSelector="!late")).ok()) == ""
    without = sidecar.get(MAPS).ok()
    assert "late" not in without.names and stuck in warnings_of(without)
    waits = sidecar.metric("cachesvc_fence_wait_seconds_count")
    assert stuck in warnings_of(sidecar.get(MAPS).ok())
    assert sidecar.metric("cachesvc_fence_wait_seconds_count") == waits
    sidecar.post(f"/api/v1/namespaces/{healthy}/configmaps", configmap("other")).ok()
    assert "other" in sidecar.get(MAPS).ok().names

    tap.held = False
    wait_until(lambda: "late" in sidecar.get(MAPS).ok().names)
    assert warnings_of(sidecar.get(MAPS)) == ""


def test_a_minimum_version_is_met_by_every_member_that_no_warning_names(api, stage, tenancy):
    quiet, busy = (Collection(api, "v1/configmaps", tenancy.create(suffix)) for suffix in "ab")
    tap, sidecar = stage.tap(quiet.namespace), stage.merge("v1/configmaps")
    sidecar.get(MAPS).ok()

    def at_least(version):
        return sidecar.get(url(MAPS, resourceVersion=version, resourceVersionMatch="NotOlderThan"))

    # No event ever takes the quiet member to this version.
    met = at_least(version := busy.create("x")).ok()
    assert (met.names, met.version >= version) == (["x"], True)

    tap.held = True
    quiet.create("y")
    behind = at_least(version := busy.create("z"))
    assert behind.ok().names == ["x", "z"]
    assert f"namespace {quiet.namespace} (behind a write or a version)" in warnings_of(behind)
    tap.held = False
    wait_until(lambda: not warnings_of(at_least(version).ok()))
    assert at_least(version).ok().names == ["y", "x", "z"]

    future = at_least(version + 10**6)
    assert (future.status, future.json["details"]["causes"][0]["reason"]) == (504, "ResourceVersionTooLarge")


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
