"""The defaults about namespaces pass a cluster-scoped CRD by, until it is made again as namespaced."""

import pytest

from tests.support.objects import crd, custom, install_crd
from tests.support.sidecar import INFORMERS
from tests.support.waiting import wait_until
from tests.support.workers import QueueClient

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


@pytest.mark.parametrize("source", ["queue", "file", "api", "on-demand"])
def test_only_the_tenants_objects_are_shown(api, start_sidecar, tenancy, group, source):
    member, outsider = tenancy.create("a"), tenancy.create("b", joined=False)
    definition, resource, widgets = crd(group), f"{group}/v1/widgets", f"/apis/{group}/v1/widgets"
    install_crd(api, definition | {"spec": definition["spec"] | {"scope": "Cluster"}})
    config = {
        "queue": {"queues": [{"name": "q", "for": resource}]},
        "on-demand": {"onDemand": [f"*.{group}"]},
    }
    defaults = {"namespaceSelector": tenancy.selector, "allNamespaces": "merge"}
    sidecar = start_sidecar(*[resource] * (source == "file"), defaults=defaults, **config.get(source, {}))
    if source == "api":
        sidecar.post(f"{INFORMERS}?wait=30s", {"resource": resource}).ok()
    wait_until(lambda: sidecar.get(widgets).outcome == "hit")

    api.delete(f"{CRDS}/widgets.{group}").ok()
    wait_until(lambda: sidecar.get(widgets).status == 404)
    wait_until(lambda: api.get(f"{CRDS}/widgets.{group}").status == 404)
    install_crd(api, definition)
    for namespace, name in ((outsider, "theirs"), (member, "ours")):
        api.post(f"/apis/{group}/v1/namespaces/{namespace}/widgets", custom(group, name)).ok()
    if source == "queue":  # With no read, only the informer can notice.
        queue = QueueClient(sidecar, "q")
        assert queue.finish() == ["ours"]
        queue.assert_empty()
    assert wait_until(lambda: sidecar.get(widgets).ok().names) == ["ours"]
