"""An informer answers only the requests that it covers."""

from urllib.parse import quote

from tests.support import parity
from tests.support.managed import configmaps_in
from tests.support.objects import configmap, pod

METADATA = {"Accept": parity.METADATA}
METADATA_LIST = {"Accept": parity.METADATA_LIST}


def assert_outcomes(api, sidecar, expected, headers=None):
    """Whoever answers, the content is the apiserver's."""
    outcomes = {}
    for url in expected:
        response, actual = sidecar.get(url, headers).ok(), api.get(url, headers).ok()
        assert response.json.get("items", response.json) == actual.json.get("items", actual.json), url
        outcomes[url] = response.outcome
    assert outcomes == expected


def test_each_namespace_has_an_informer_and_other_reads_start_none(api, sidecar, new_namespace, audit):
    first, second, other = new_namespace(), new_namespace(), new_namespace()
    for namespace in (first, second, other):
        api.post(configmaps_in(namespace), configmap("a")).ok()
    sidecar.add("v1/configmaps", first, second)
    expected = {
        configmaps_in(first): "hit",
        f"{configmaps_in(second)}/a": "hit",
        configmaps_in(other): "uncovered-namespace",
        f"{configmaps_in(other)}/a": "uncovered-namespace",
        f"/api/v1/configmaps?fieldSelector=metadata.namespace={other}": "uncovered-namespace",
        f"/api/v1/namespaces/{first}/secrets": "no-informer",
    }
    assert_outcomes(api, sidecar, expected)
    assert [(each["namespace"], each["objects"]) for each in sidecar.informers()] == [(first, 1), (second, 1)]
    assert [e for e in audit.requests(other) if e["verb"] == "watch"] == []


def test_label_selector_covers_the_requests_that_imply_it(api, sidecar, namespace, maps):
    for name in ("web", "db", "batch"):
        api.post(maps, configmap(name, {"tier": name, "owner": "me"})).ok()
    informer = sidecar.add("v1/configmaps", namespace, labelSelector="tier in (web,db)")
    selectors = {
        "tier in (db,web)": "hit",
        "tier=web": "hit",
        "owner=me,tier=db": "hit",
        "tier in (web,batch)": "uncovered-selector",
        "tier!=batch": "uncovered-selector",
        "tier": "uncovered-selector",
        "": "uncovered-selector",
    }
    expected = {f"{maps}?labelSelector={quote(text)}": outcome for text, outcome in selectors.items()}
    assert_outcomes(api, sidecar, expected | {f"{maps}/web": "hit", f"{maps}/batch": "not-found"})
    assert sidecar.informer(informer)["objects"] == 2


def test_field_selector_covers_the_requests_that_imply_it(api, sidecar, namespace):
    pods = f"/api/v1/namespaces/{namespace}/pods"
    for node in ("n1", "n2", "n3"):
        api.post(pods, pod(f"on-{node}", nodeName=node)).ok()
    sidecar.add("v1/pods", namespace, fieldSelector="spec.nodeName!=n3")
    selectors = {
        "spec.nodeName!=n3": "hit",
        "spec.nodeName=n1": "hit",
        "status.phase=Pending,spec.nodeName!=n3": "hit",
        "spec.nodeName=n3": "uncovered-selector",
        "spec.nodeName!=n1": "uncovered-selector",
        "status.phase=Pending": "uncovered-selector",
    }
    assert_outcomes(api, sidecar, {f"{pods}?fieldSelector={text}": each for text, each in selectors.items()})


def test_cluster_wide_informer_answers_for_one_namespace(api, sidecar, namespace, new_namespace, maps):
    for path in (maps, configmaps_in(new_namespace())):
        api.post(path, configmap("a", {"test": namespace})).ok()
    sidecar.add("v1/configmaps", labelSelector=f"test={namespace}")
    urls = [f"{path}?labelSelector=test={namespace}" for path in (maps, "/api/v1/configmaps")]
    assert_outcomes(api, sidecar, dict.fromkeys(urls, "hit"))
    assert [len(sidecar.get(url).names) for url in urls] == [1, 2]


def test_metadata_only_informer_answers_only_for_metadata(api, sidecar, namespace, maps):
    api.post(maps, configmap("a", data={"large": "x" * 1000})).ok()
    sidecar.add("v1/configmaps", namespace, metadataOnly=True)
    assert_outcomes(api, sidecar, {f"{maps}/a": "hit"}, METADATA)
    assert_outcomes(api, sidecar, {maps: "hit"}, METADATA_LIST)
    assert_outcomes(api, sidecar, {f"{maps}/a": "metadata-only", maps: "metadata-only"})


def test_drop_managed_fields_drops_nothing_else_and_loses_nothing_on_update(api, sidecar, namespace, maps):
    actual = api.post(maps, configmap("a", data={"n": "0"})).json
    sidecar.add("v1/configmaps", namespace, dropManagedFields=True)
    managed_fields = actual["metadata"].pop("managedFields")
    cached = sidecar.get(f"{maps}/a")
    assert (cached.outcome, cached.json) == ("hit", actual)
    assert api.put(f"{maps}/a", cached.json).json["metadata"]["managedFields"] == managed_fields


def test_informer_that_keeps_managed_fields_is_preferred(api, sidecar, namespace, maps):
    api.post(maps, configmap("a", {"owner": "me"})).ok()
    sidecar.add("v1/configmaps", namespace, dropManagedFields=True)
    whole = sidecar.add("v1/configmaps", namespace, labelSelector="owner=me")
    assert sidecar.informer(whole)["sharedWith"] is None
    assert_outcomes(api, sidecar, {f"{maps}/a": "hit", f"{maps}?labelSelector=owner=me": "hit"})
