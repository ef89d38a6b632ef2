"""A response that only looks different from its event must not pass for a changed body and cause a relist."""

from tests.support.managed import CACHED_ONLY, LIVE
from tests.support.objects import configmap, crd, install_crd, pod
from tests.support.parity import PROTOBUF
from tests.support.waiting import wait_until
from tests.support.watching import Collection

CLUSTER_SCOPED = ("Namespace", "Node", "CustomResourceDefinition")
METADATA = {"finalizers": ["example.com/keep"], "annotations": {"escaped": "<a> & \u2028 é \n  b"}}


def protobuf_field(number, value):
    return bytes([number << 3 | 2, len(value)]) + value


def relists_before_a_hit(sidecar, informer_id, path):
    """A changed body holds back lists until a relist."""
    wait_until(lambda: sidecar.get(path, CACHED_ONLY).outcome == "hit")
    return sidecar.metric("cachesvc_informer_relists_total", id=informer_id)


def samples(namespace, group):
    template = {"metadata": {"labels": {"a": "b"}}, "spec": pod("x")["spec"]}
    workload = {"spec": {"selector": {"matchLabels": {"a": "b"}}, "template": template}}
    subset = {"addresses": [{"ip": "10.0.0.1"}], "ports": [{"port": 1}]}
    target = {"kind": "Deployment", "name": "x", "apiVersion": "apps/v1"}
    return {
        "v1/pods": ("Pod", {"spec": template["spec"]}),
        "v1/secrets": ("Secret", {"stringData": {"a": "b"}}),
        "v1/serviceaccounts": ("ServiceAccount", {}),
        "v1/events": ("Event", {"involvedObject": {"namespace": namespace}}),
        "v1/endpoints": ("Endpoints", {"subsets": [subset]}),
        "v1/resourcequotas": ("ResourceQuota", {"spec": {"hard": {"count/jobs.batch": "1000m"}}}),
        "v1/namespaces": ("Namespace", {}),
        "v1/nodes": ("Node", {}),
        "apps/v1/deployments": ("Deployment", workload),
        "apps/v1/statefulsets": ("StatefulSet", workload),
        "apps/v1/controllerrevisions": ("ControllerRevision", {"revision": 1, "data": {"z": "<", "a": 1.0}}),
        "autoscaling/v2/horizontalpodautoscalers": (
            "HorizontalPodAutoscaler",
            {"spec": {"maxReplicas": 2, "scaleTargetRef": target}},
        ),
        "coordination.k8s.io/v1/leases": ("Lease", {"spec": {"renewTime": "2020-01-01T00:00:00.123456Z"}}),
        "apiextensions.k8s.io/v1/customresourcedefinitions": ("CustomResourceDefinition", crd(f"x{group}")),
        f"{group}/v1/widgets": (
            "Widget",
            {"spec": {"replicas": 1, "f": [1.0, 1e21, 1e-7, None, {}], "s": "<"}},
        ),
    }


def write_in_every_way(sidecar, path, body):
    """A request that is not checked is one that some kinds refuse, or that finds the object gone."""
    one = f"{path}/{body['metadata']['name']}"
    sidecar.post(f"{path}?pretty=true", body).ok()
    for _ in range(2):
        sidecar.patch(f"{one}?fieldManager=m&force=true", body, "application/apply-patch+yaml").ok()
    sidecar.patch(one, {"metadata": {"labels": {"k": "v"}}})
    sidecar.patch(f"{one}?dryRun=All", {"metadata": {"labels": {"k": "w"}}})
    sidecar.patch(f"{one}/status?pretty=true", {"metadata": {"labels": {"s": "v"}}, "status": {}})
    sidecar.patch(f"{one}/scale", {"spec": {"replicas": 2}})
    sidecar.get(f"{one}/status")
    sidecar.put(one, sidecar.get(f"{one}?pretty=true", LIVE).ok().json)
    sidecar.delete(one, {"dryRun": ["All"]})
    sidecar.delete(f"{one}?dryRun=All")
    sidecar.delete(f"{one}?pretty=true")
    sidecar.delete(one, {"gracePeriodSeconds": 0, "propagationPolicy": "Foreground"})
    sidecar.delete(one, {"propagationPolicy": "Background"})
    sidecar.get(one, LIVE)
    sidecar.patch(one, {"metadata": {"finalizers": None}})


def test_ordinary_writes_are_no_changed_body(rig, api, group, namespace):
    sidecar, _ = rig
    install_crd(api, crd(group))
    kinds = samples(namespace, group)
    within = {name: [] if kind in CLUSTER_SCOPED else [namespace] for name, (kind, _) in kinds.items()}
    informers = {name: sidecar.add(name, *within[name], wait=False) for name in kinds}
    for resource, (kind, content) in kinds.items():
        sidecar.wait_for(informers[resource], state="synced")
        path = Collection(api, resource, *within[resource]).path
        metadata = {"name": f"x{namespace}"} | content.get("metadata", {}) | METADATA
        body = content | {"apiVersion": resource.rpartition("/")[0], "kind": kind, "metadata": metadata}
        watch = f"{path}?watch=1&resourceVersion={api.get(path).ok().version}"
        with sidecar.watch(f"{watch}&pretty=true", LIVE), sidecar.watch(watch, LIVE):
            write_in_every_way(sidecar, path, body)
        assert relists_before_a_hit(sidecar, informers[resource], path) == 0, resource


def test_dry_run_delete_in_protobuf_is_no_changed_body(case):
    """Its response has a deletionTimestamp, at the version of the stored object, which has none."""
    case.api.post(case.path, configmap("a", finalizers=["example.com/keep"])).ok()
    case.start()
    # DeleteOptions{DryRun: ["All"]}, as client-go sends it.
    kind = protobuf_field(1, b"v1") + protobuf_field(2, b"DeleteOptions")
    options = b"k8s\0" + protobuf_field(1, kind) + protobuf_field(2, protobuf_field(5, b"All"))
    headers = {"Content-Type": PROTOBUF, "Accept": f"{PROTOBUF},application/json"}
    assert (
        b"deletionTimestamp" in case.sidecar.request("DELETE", f"{case.path}/a", options, headers).ok().body
    )
    assert "deletionTimestamp" not in case.api.get(f"{case.path}/a").json["metadata"]
    assert relists_before_a_hit(case.sidecar, case.id, case.path) == 0
