"""Label and field selectors."""

import re

import pytest

from cachesvc.kube.fields import _SELECTABLE
from tests.integration.parity import samples
from tests.support.objects import configmap, crd, custom, install_crd, pod
from tests.support.parity import Pair, url
from tests.support.pki import Authority

EVERYTHING = "bare blank db web web-2 web.3 web0"


@pytest.mark.parametrize("resource", ["v1/configmaps", "gadgets"])
@pytest.mark.parametrize(
    ("selector", "names"),
    [
        ("", EVERYTHING),
        (" ", EVERYTHING),
        ("app=web", "web web-2"),
        (" app == web , tier ", "web"),
        ("app=", "blank"),
        ("app!=web", "bare blank db web.3 web0"),
        ("app in (web,db,web)", "db web web-2"),
        ("app in ()", "blank"),
        ("app in (db,)", "blank db"),
        ("app notin (web,db)", "bare blank web.3 web0"),
        ("app notin ()", "bare db web web-2 web.3 web0"),
        ("!app", "bare web0"),
        ("n>2", "db web-2"),
        ("n<010", "web web-2"),
        ("example.com/team=a", "web"),
        ("in in (notin)", "blank"),
        ("app=web,app=db", ""),
    ],
)
def test_label_selector_picks_what_the_apiserver_picks(same, world, resource, selector, names):
    assert same(url(world.path(resource), labelSelector=selector)).names == names.split()


@pytest.mark.parametrize(
    "selector",
    [
        *("=", "a=b,", ",a", "a b", "a=b=c", "!a=b", "a in b", "a in (b", "a in (b c)", "a>b", "a>-1", "a>"),
        *("a/b/c", "/a", "A.com/a", "-a", "a=-", "é", "a=" + "b" * 64, "a" * 64, f"n>{2**63}"),
    ],
)
def test_malformed_label_selector_gets_the_apiservers_400(same, world, selector):
    same(url(world.path("v1/configmaps"), labelSelector=selector), "parameter", status=400)


@pytest.mark.parametrize(
    "selector", ["app in (db,,)", "app in (,,)", "app in (,,,db)", "app\0=web", "app=web\0"]
)
def test_label_selector_that_versions_dispute_gets_this_versions_answer(same, world, selector):
    same(url(world.path("v1/configmaps"), labelSelector=selector), outcome=None)


@pytest.mark.parametrize(
    ("resource", "field"),
    [
        pytest.param(resource, field, id=f"{resource}-{field.path}")
        for resource, fields in _SELECTABLE.items()
        for field in fields
        # Older clusters do not serve these, so they have a test of their own.
        if not resource.endswith(("/resourceslices", "/clustertrustbundles"))
    ],
)
def test_built_in_field_picks_what_the_apiserver_picks(same, api, world, minor, resource, field):
    path = world.path(resource)
    if resource == "v1/services" and minor < 31:
        same(url(path, fieldSelector=f"{field.path}=x"), "parameter", status=400)
        return
    items = api.get(path).json["items"]
    values = {value_at(item, field.source or field.path) for item in items}
    matched = set()
    for value in values | {"", "false", "0", "False", "00", "fd00::1", "nope"}:
        escaped = re.sub(r"[\\,=]", r"\\\g<0>", value)
        matched.add(len(same(url(path, fieldSelector=f"{field.path}={escaped}")).names))
        same(url(path, fieldSelector=f"{field.path}!={escaped}"), status=200)
    assert len(matched) > 1


def test_trust_bundles_are_selected_by_signer(api, start_sidecar, group):
    path = "/apis/certificates.k8s.io/v1/clustertrustbundles"
    if api.get(path).status == 404:
        pytest.skip("this apiserver has no v1 ClusterTrustBundles")
    for name, signer in {group: "", f"{group}:a:one": f"{group}/a"}.items():
        api.post(path, samples.named(name, spec={"signerName": signer, "trustBundle": Authority().pem})).ok()
    pair = Pair(api, start_sidecar("certificates.k8s.io/v1/clustertrustbundles"))
    for term in ("=", "!=", f"={group}/a", f"!={group}/a"):
        assert pair.same(url(path, fieldSelector=f"spec.signerName{term}")).names


def value_at(node, path):
    for step in path.split("."):
        node = (node or {}).get(step)
    return "" if node is None else str(node).lower() if isinstance(node, bool) else str(node)


def test_unset_boolean_matches_false(same, world):
    assert same(url(world.path("v1/pods"), fieldSelector="spec.hostNetwork=false")).names == ["bare", "db"]


@pytest.mark.parametrize("resource", ["v1/podtemplates", "widgets"])
@pytest.mark.parametrize("everywhere", [False, True])
@pytest.mark.parametrize(
    "selector",
    [
        *("metadata.name=web", "metadata.name==web", "metadata.name!=web", "metadata.name=", ","),
        *("metadata.name=web,metadata.name=web", "metadata.name=web,metadata.name=db", "metadata.name= web"),
        *("metadata.namespace={}", "metadata.namespace!={}", "metadata.namespace={}0", "metadata.namespace="),
        "metadata.namespace={}-b,metadata.name=web",
    ],
)
def test_name_and_namespace_pick_what_the_apiserver_picks(same, world, resource, everywhere, selector):
    path = world.path(resource, "" if everywhere else None)
    same(url(path, fieldSelector=selector.format(world.namespace)), status=200)


@pytest.mark.parametrize("value", ["a/b", "..", ".", "a%b", "../web"])
@pytest.mark.parametrize("field", ["metadata.name", "metadata.namespace"])
@pytest.mark.parametrize("everywhere", [False, True])
def test_selecting_by_an_impossible_name_gets_the_apiservers_answer(same, world, field, value, everywhere):
    same(url(world.path("widgets", "" if everywhere else None), fieldSelector=f"{field}={value}"), None)


@pytest.mark.parametrize(
    "resource",
    [
        *("v1/nodes", "v1/namespaces", "certificates.k8s.io/v1/certificatesigningrequests"),
        *("scheduling.k8s.io/v1/priorityclasses", "gadgets"),
    ],
)
@pytest.mark.parametrize("selector", ["metadata.namespace=", "metadata.namespace!=a", "metadata.namespace=a"])
def test_namespace_field_of_a_cluster_scoped_resource_is_left_to_the_apiserver(
    same, world, resource, selector
):
    same(url(world.path(resource), fieldSelector=selector), "parameter")


@pytest.mark.parametrize("resource", ["v1/pods", "widgets"])
@pytest.mark.parametrize(
    "selector",
    [
        "spec.nope=1",
        "metadata.uid=1",
        "metadata.name",
        " metadata.name=a",
        "metadata.name=a=b",
        "metadata.name=\\a",
    ],
)
def test_unsupported_or_malformed_field_gets_the_apiservers_400(same, world, resource, selector):
    same(url(world.path(resource), fieldSelector=selector), "parameter", status=400)


def test_field_that_only_the_apiserver_knows_is_forwarded(same, world):
    found = same(url(world.path("v1/events"), fieldSelector="source=scheduler"), "parameter")
    assert found.names == ["bare"]


def test_labels_and_fields_combine(same, world):
    path = url(world.path("v1/pods"), labelSelector="app", fieldSelector="status.phase!=Running")
    assert same(path).names == ["db"]


def test_selectable_field_of_a_crd_is_answered_as_by_the_apiserver(
    same, api, sidecar, group, namespace, minor
):
    spec = {"type": "object", "properties": {"colour": {"type": "string"}}}
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    selectable = [{"jsonPath": ".spec.colour"}]
    install_crd(api, crd(group, schema=schema, subresources={}, selectableFields=selectable))
    path = f"/apis/{group}/v1/namespaces/{namespace}/widgets"
    for colour in ("red", "blue"):
        api.post(path, custom(group, colour, colour=colour)).ok()
    sidecar.add(f"{group}/v1/widgets")
    outcome, status = ("hit", 200) if minor >= 31 else ("parameter", 400)
    same(url(path, fieldSelector="spec.colour=red"), outcome, status=status)


def test_owner_uid_is_a_field_that_only_the_cache_selects_by(api, sidecar, namespace):
    path = f"/api/v1/namespaces/{namespace}/configmaps"
    for name, uids in {"a": "1", "b": "21", "c": "2", "d": ""}.items():
        owners = [{"apiVersion": "example.com/v1", "kind": "Owner", "name": uid, "uid": uid} for uid in uids]
        api.post(path, configmap(name, ownerReferences=owners)).ok()
    sidecar.add("v1/configmaps", namespace)
    owned = url(path, fieldSelector="metadata.ownerReferences.uid=1")
    assert api.get(owned).status == 400
    assert (sidecar.get(owned).outcome, sidecar.get(owned).names) == ("hit", ["a", "b"])
    assert sidecar.get(url(path, fieldSelector="metadata.ownerReferences.uid!=1")).names == ["c", "d"]


def test_index_matches_any_value_of_a_list_and_is_never_forwarded(api, sidecar, namespace, audit):
    path = f"/api/v1/namespaces/{namespace}/pods"
    for name, secrets in {"a": "xy", "b": "y", "c": ""}.items():
        volumes = [{"name": each, "secret": {"secretName": each}} for each in secrets]
        api.post(path, pod(name, volumes=volumes)).ok()
    sidecar.add("v1/pods", namespace, indexes=["spec.volumes.secret.secretName"])
    for secret, names in {"x": ["a"], "y": ["a", "b"], "z": [], "": ["c"]}.items():
        indexed = url(path, fieldSelector=f"spec.volumes.secret.secretName={secret}")
        assert sidecar.get(indexed).names == names
    refused = sidecar.get(indexed, {"Cache-Control": "no-cache"})
    assert (refused.status, refused.outcome) == (400, "live")
    assert not audit.requests("secretName")
