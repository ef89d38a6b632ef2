"""Objects that an old Kubernetes stored lack fields that the apiserver fills in when it reads them."""

import base64
import json
import uuid

import pytest

from tests.support.client import Client
from tests.support.parity import Pair, minor_version
from tests.support.versions import version_of
from tests.support.watching import Collection

SERVICE = {"clusterIP": "None", "selector": {"app": "web"}}
CLAIM = {
    "accessModes": ["ReadWriteOnce"],
    "resources": {"requests": {"storage": "1Gi"}},
    "dataSource": {"kind": "PersistentVolumeClaim", "name": "original"},
}
CONDITION = {"type": "Resizing", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}


def store_in_etcd(cluster, key, stored):
    """Through the apiserver, the defaults would be stored too."""
    pair = {"key": key, "value": json.dumps(stored)}
    encoded = {name: base64.b64encode(text.encode()).decode() for name, text in pair.items()}
    return int(Client(cluster.etcd_url).post("/v3/kv/put", encoded).ok().json["header"]["revision"])


@pytest.mark.parametrize(
    ("kind", "prefix", "spec", "defaulted"),
    [
        ("Service", "services/specs", SERVICE, {"clusterIPs", "ipFamilies", "ipFamilyPolicy"}),
        ("PersistentVolumeClaim", "persistentvolumeclaims", CLAIM, {"dataSourceRef"}),
    ],
    ids=["Service", "PersistentVolumeClaim"],
)
def test_hit_lacks_read_time_defaults_only_while_the_apiservers_events_do(
    cluster, api, sidecar, namespace, kind, prefix, spec, defaulted
):
    collection = Collection(api, f"v1/{kind.lower()}s", namespace)
    path, same = f"{collection.path}/old", Pair(api, sidecar).same
    metadata = {"name": "old", "namespace": namespace, "uid": str(uuid.uuid4())}
    stored = {"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec}
    version = store_in_etcd(cluster, f"/registry/{prefix}/{namespace}/old", stored)
    collection.cache_in(sidecar)
    assert defaulted <= same(path).json["spec"].keys()

    with api.watch(collection.watch_url(resourceVersion=version)) as direct:
        api.patch(f"{path}/status", {"status": {"conditions": [CONDITION]}}).ok()
        [event] = direct.wait_for(1)
    sidecar.catch_up(collection.path, version_of(event))
    cached = sidecar.get(path)
    assert (cached.outcome, cached.json) == ("hit", event["object"])
    lacking = api.get(path).json["spec"].keys() - cached.json["spec"].keys()
    assert lacking == (defaulted if minor_version(api) < 38 else set())

    sidecar.catch_up(collection.path, collection.edit("old", labels={"defaults": "stored"}))
    assert defaulted <= same(path).json["spec"].keys()
