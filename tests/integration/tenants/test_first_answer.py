"""A merged view gives no empty or fresh-looking list for trouble that is no one tenant's."""

from tests.integration.tenants.test_membership import MAPS, filled
from tests.support.hop import informer_watch
from tests.support.objects import crd, install_crd
from tests.support.tenants import selectors_of, warnings_of
from tests.support.waiting import wait_until


def test_a_required_resource_that_is_missing_does_not_empty_the_other_views(api, stage, tenancy, group):
    filled(api, tenancy, "a")
    sidecar = stage.merge("v1/configmaps", f"{group}/v1/widgets")
    refused = sidecar.get(MAPS)
    assert (refused.status, refused.outcome) == (503, "missing")
    assert f"{group}/v1/widgets" in refused.json["message"]
    install_crd(api, crd(group))
    assert wait_until(lambda: sidecar.get(MAPS).ok()).names == ["a"]


def test_a_refused_cluster_wide_informer_is_no_refusal_of_the_members(api, stage, tenancy):
    member = filled(api, tenancy, "a")
    # The members share it until its refusal comes, and then need some time for their own.
    for path in (MAPS, member.path):
        stage.hop.on(lambda seen, path=path: seen.from_sidecar and seen.path == path, delay=0.7)
    whole_cluster = {"resource": "v1/configmaps", "namespaces": ["*"], "optional": True}
    assert stage.merge("v1/configmaps", whole_cluster).get(MAPS).ok().names == ["a"]


def test_a_reload_that_replaces_the_view_gives_no_empty_list(api, stage, tenancy):
    member = filled(api, tenancy, "a")
    assert stage.merge("v1/configmaps").get(MAPS).ok().names == ["a"]
    stage.hop.on(lambda seen: seen.from_sidecar and seen.path == member.path, delay=0.5)
    sidecar = stage.merge({"resource": "v1/configmaps", "dropManagedFields": True})
    assert sidecar.get(MAPS).ok().names == ["a"]


def test_a_view_whose_members_are_all_refused_has_their_age(api, stage, tenancy, operator):
    member = filled(api, tenancy, "a")
    sidecar = stage.merge("v1/configmaps")
    sidecar.get(MAPS).ok()
    operator.revoke(member.namespace)
    stage.hop.cut(lambda seen: informer_watch(seen) and member.namespace in seen.path)
    wait_until(lambda: "(forbidden)" in warnings_of(sidecar.get(MAPS)))
    wait_until(lambda: sidecar.get(MAPS, {"Cache-Control": "max-age=1"}).status == 503, timeout=8)
    assert int(sidecar.get(MAPS).ok().headers["Age"]) > 1


def test_a_default_selector_passes_by_a_cluster_scoped_crd_that_comes_later(api, stage, group):
    widgets, sidecar = f"/apis/{group}/v1/widgets", stage.merge(f"{group}/v1/widgets")
    definition = crd(group)
    definition["spec"]["scope"] = "Cluster"
    install_crd(api, definition)
    wait_until(lambda: not selectors_of(sidecar), timeout=10)
    assert sidecar.get(widgets).status == 403


def test_a_name_with_no_version_is_not_forwarded_before_it_has_resolved(api, stage, group):
    widgets, sidecar = f"/apis/{group}/v1/widgets", stage.merge(f"widgets.{group}")
    assert sidecar.get(widgets).status == 503
    install_crd(api, crd(group))
    assert wait_until(lambda: sidecar.get(widgets).ok()).outcome == "hit"
