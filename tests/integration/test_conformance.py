"""Details of the apiserver's answers on which its own clients, and Kubernetes' conformance tests, rely."""

import pytest

from tests.support.managed import CACHED_ONLY, configmaps_in, managed_sidecar, turn_with
from tests.support.objects import configmap, crd, custom, install_crd
from tests.support.parity import METADATA, METADATA_LIST, PROTOBUF, Pair, minor_version, pages, url


@pytest.fixture(scope="module")
def writable(cluster, tmp_path_factory):
    with managed_sidecar(cluster, tmp_path_factory.mktemp("conformance"), allowWrites=True) as sidecar:
        yield sidecar


@pytest.fixture
def sidecar(writable):
    with turn_with(writable):
        yield writable


@pytest.fixture
def maps(api, namespace):
    for name in "abcde":
        api.post(configmaps_in(namespace), configmap(name)).ok()
    return configmaps_in(namespace)


def test_expired_token_offers_the_rest_of_the_list_as_it_is_now(api, sidecar, namespace, maps):
    first = sidecar.add("v1/configmaps", namespace)
    token = sidecar.get(url(maps, limit=2), CACHED_ONLY).json["metadata"]["continue"]
    sidecar.remove(first)
    sidecar.add("v1/configmaps", namespace)
    sidecar.delete(f"{maps}/b").ok()
    sidecar.delete(f"{maps}/c").ok()
    sidecar.post(maps, configmap("bb")).ok()

    expired = sidecar.get(url(maps, limit=2, continue_=token))
    assert (expired.status, expired.json["reason"]) == (410, "Expired")
    second = sidecar.get(url(maps, limit=2, continue_=expired.json["metadata"]["continue"])).ok()
    assert (second.names, second.json["metadata"]["remainingItemCount"]) == (["bb", "d"], 1)
    assert [
        page.names for page in pages(sidecar, url(maps, continue_=second.json["metadata"]["continue"]))
    ] == [["e"]]


def test_metadata_client_that_prefers_protobuf_decodes_list_items_with_no_kind(sidecar, namespace, maps):
    def as_client_go(form):
        return {"Accept": f"{form.replace('application/json', PROTOBUF)},{form},application/json"}

    sidecar.add("v1/configmaps", namespace)
    listed, got = (
        sidecar.get(maps, as_client_go(METADATA_LIST)),
        sidecar.get(f"{maps}/a", as_client_go(METADATA)),
    )
    assert (listed.outcome, listed.json["kind"]) == ("hit", "PartialObjectMetadataList")
    assert listed.json["items"][0] == {"metadata": got.json["metadata"]}


@pytest.mark.parametrize("path", ["/livez/ping", "/readyz/etcd", "/healthz/ping", "/cachesvc/live/healthz"])
def test_path_below_a_probe_is_the_apiservers(api, sidecar, path):
    ours, theirs = sidecar.get(path), api.get(path.removeprefix("/cachesvc/live"))
    assert (ours.status, ours.body, ours.outcome) == (200, theirs.body, "discovery")


def test_every_answer_keeps_itself_out_of_shared_http_caches(api, sidecar, namespace, maps):
    sidecar.add("v1/configmaps", namespace)
    expected = api.get(f"{maps}/a").headers.get_all("Cache-Control")
    unchanged = {"If-None-Match": sidecar.get(f"{maps}/a").headers["ETag"]}
    answers = [sidecar.get(path) for path in (maps, f"{maps}/a", f"{maps}/absent")]
    with sidecar.watch(f"{maps}?watch=1") as watch:
        for answer in (*answers, sidecar.get(f"{maps}/a", unchanged), watch):
            assert answer.headers.get_all("Cache-Control") == expected


@pytest.mark.parametrize("odd", ["unknown=1", "timeout=.5s1s", "limit=-1", "watch=0&watch=0"])
def test_parameter_that_we_do_not_know_does_not_let_a_read_reach_a_stale_cache(sidecar, namespace, maps, odd):
    sidecar.add("v1/configmaps", namespace)
    sidecar.post(maps, configmap("written")).ok()
    listed = sidecar.get(f"{maps}?{odd}&resourceVersion=0").ok()
    assert (listed.outcome, listed.names[-1]) == ("parameter", "written")
    assert "resourceVersion" not in sidecar.hop.requests[-1].query


def test_selectable_fields_of_a_crd_are_hits_and_its_other_fields_are_refused(api, sidecar, group, namespace):
    if minor_version(api) < 31:
        pytest.skip("selectableFields came in 1.31")
    types = {"colour": "string", "size": "integer", "lit": "boolean", "other": "string"}
    spec = {"type": "object", "properties": {name: {"type": each} for name, each in types.items()}}
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    selectable = [{"jsonPath": f".spec.{name}"} for name in ("colour", "size", "lit")]
    install_crd(api, crd(group, schema=schema, subresources={}, selectableFields=selectable))
    path, pair = f"/apis/{group}/v1/namespaces/{namespace}/widgets", Pair(api, sidecar)
    api.post(path, custom(group, "set", colour="red", size=10**15, lit=False)).ok()
    api.post(path, custom(group, "unset")).ok()
    sidecar.add(f"{group}/v1/widgets", namespace)
    for terms in ("spec.colour=red", f"spec.size={10**15},spec.lit=false"):
        pair.same(url(path, fieldSelector=terms), None)  # It may outwait the question to the apiserver.
        assert pair.same(url(path, fieldSelector=terms)).names == ["set"]
    assert pair.same(url(path, fieldSelector="spec.size=,spec.lit!=false")).names == ["unset"]
    pair.same(url(path, fieldSelector="spec.other=x"), "parameter", status=400)


def test_resource_slices_are_selected_by_node_and_driver(api, sidecar, namespace):
    path, pair = "/apis/resource.k8s.io/v1/resourceslices", Pair(api, sidecar)
    if api.get(path).status == 404:
        pytest.skip("ResourceSlices came to v1 in 1.34")
    driver, pool = f"{namespace}.example.com", {"name": "p", "generation": 1, "resourceSliceCount": 1}
    for name, where in {"local": {"nodeName": "n1"}, "shared": {"allNodes": True}}.items():
        spec = {"driver": driver, "pool": pool, **where}
        api.post(path, {"metadata": {"name": f"{namespace}-{name}"}, "spec": spec}).ok()
    sidecar.add("resource.k8s.io/v1/resourceslices")
    for node, name in {"n1": "local", "": "shared"}.items():
        selected = pair.same(url(path, fieldSelector=f"spec.driver={driver},spec.nodeName={node}"))
        assert selected.names == [f"{namespace}-{name}"]
