"""docs/metrics.md names exactly the series that a sidecar exposes."""

import re

from prometheus_client.parser import text_string_to_metric_families

from tests.integration.deploying.kubelet import ROOT

INFORMER_LABELS = {"id", "group", "version", "resource", "namespace"}


def test_page_lists_every_metric_with_its_type_and_labels(start_sidecar, namespace):
    entry = {"resource": "v1/configmaps", "namespaces": [namespace]}
    sidecar = start_sidecar(entry | {"allNamespaces": "merge"}, queues=[{"name": "maps", "for": entry}])
    sidecar.get(f"/api/v1/namespaces/{namespace}/configmaps").ok()
    exposed = {}
    for family in text_string_to_metric_families(sidecar.get("/metrics").ok().body.decode()):
        name = f"{family.name}_total" if family.type == "counter" else family.name
        if name.startswith("cachesvc_"):
            exposed[name] = (family.type, {label for s in family.samples for label in s.labels} - {"le"})

    rows = re.findall(
        r"^\| `(cachesvc_\w+)` \| (\w+) \|([^|]*)\|", (ROOT / "docs/metrics.md").read_text(), re.M
    )
    documented = {}
    for name, kind, labels in rows:
        common = INFORMER_LABELS if name.startswith("cachesvc_informer_") else set()
        common = {"queue"} if name.startswith("cachesvc_queue_") else common
        documented[name] = (kind, common | set(re.findall(r"`(\w+)`", labels)))
    assert documented == exposed
