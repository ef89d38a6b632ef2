"""CRDs may come late, go, and come back as something else."""

import pytest

from tests.support.managed import CACHED_ONLY, INFORMERS
from tests.support.objects import CRDS, crd, custom, install_crd
from tests.support.waiting import wait_until


@pytest.fixture
def widgets(group, namespace):
    return f"/apis/{group}/v1/namespaces/{namespace}/widgets"


def remove_crd(api, group):
    api.delete(f"{CRDS}/widgets.{group}").ok()
    wait_until(lambda: api.get(f"{CRDS}/widgets.{group}").status == 404)


def test_readiness_awaits_a_required_crd_and_says_so(api, start_sidecar, group, widgets):
    optional = {"resource": f"{group}/v1/gadgets", "optional": True}
    sidecar = start_sidecar(f"widgets.{group}", optional, "v1/limitranges", wait=False)
    states = {"widgets": "missing", "gadgets": "missing", "limitranges": "synced"}
    wait_until(lambda: {each["resource"]: each["state"] for each in sidecar.informers()} == states)
    unready = sidecar.get("/readyz")
    assert unready.status == 503
    for text in (unready.body.decode(), sidecar.log):
        assert f"is missing: the apiserver does not serve widgets.{group}" in text
    assert sidecar.get("/api/v1/limitranges").outcome == "hit"

    install_crd(api, crd(group))
    assert "gadgets (not required) is missing" in sidecar.wait_ready().get("/readyz").body.decode()
    assert sidecar.get(widgets).outcome == "hit"


def test_crd_is_followed_as_it_is_created_deleted_and_recreated_with_another_scope(
    api, sidecar, group, widgets
):
    everywhere = f"/apis/{group}/v1/widgets"
    informer = sidecar.post(INFORMERS, {"resource": f"{group}/v1/widgets"}).json["items"][0]["id"]
    assert group in sidecar.wait_for(informer, state="missing")["error"]
    absent = sidecar.get(widgets)
    assert (absent.status, absent.body, absent.outcome) == (404, api.get(widgets).body, "missing")

    install_crd(api, crd(group))
    api.post(widgets, custom(group, "old")).ok()
    sidecar.wait_for(informer, state="synced", objects=1, error=None)
    assert sidecar.get(everywhere.replace("/v1/", "/v2/")).outcome == "uncovered-version"

    with sidecar.watch(f"{everywhere}?watch=1") as watch:
        remove_crd(api, group)
        sidecar.wait_for(informer, state="missing")
        assert sidecar.get(everywhere).status == 404

        install_crd(api, crd(group, scope="Cluster"))
        created = api.post(everywhere, custom(group, "new"))
        sidecar.wait_for(informer, state="synced", objects=1)
        assert watch.wait_for_end() == "clean"
        assert watch.summary == [("ADDED", "old"), ("DELETED", "old"), ("ERROR", None)]
    assert sidecar.get(everywhere, CACHED_ONLY).json["items"] == [created.json]
    assert sidecar.get(f"{everywhere}/new", CACHED_ONLY).json == created.json
    assert sidecar.get(widgets).status == api.get(widgets).status == 404


def test_crd_recreated_with_another_schema_unseen_leaves_nothing_of_its_old_life(
    api, sidecar, group, widgets
):
    install_crd(api, crd(group))
    for name in ("gone", "reborn"):
        api.post(widgets, custom(group, name, color="red")).ok()
    stream = sidecar.tap(group)
    sidecar.add(f"{group}/v1/widgets")
    with sidecar.watch(f"{widgets}?watch=1") as watch:
        watch.wait_for(2)
        stream.held = True
        remove_crd(api, group)
        spec = {"type": "object", "properties": {"size": {"type": "integer", "default": 1}}}
        schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
        install_crd(api, crd(group, schema=schema, subresources={}))
        created = api.post(widgets, custom(group, "reborn")).ok()
        sidecar.hop.rules.clear()
        sidecar.hop.cut()
        wait_until(lambda: sidecar.get(widgets, CACHED_ONLY).ok().json["items"] == [created.json])
        watch.wait_for(5)
        assert watch.summary[2:] == [("DELETED", "gone"), ("DELETED", "reborn"), ("ADDED", "reborn")]


def test_informer_added_by_a_name_that_resolves_later_keeps_its_first_id(api, sidecar, group, widgets):
    first_id = sidecar.post(INFORMERS, {"resource": f"Widget.{group}"}).json["items"][0]["id"]
    install_crd(api, crd(group))
    sidecar.wait_for(first_id, state="synced", version="v1", resource="widgets")
    assert sidecar.get(widgets).outcome == "hit"
    sidecar.remove(first_id)
    assert sidecar.informers() == []
