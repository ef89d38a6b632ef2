"""Objects for tests to create."""

from tests.support.waiting import wait_until

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def configmap(name, labels=None, data=None, **metadata):
    metadata = {"name": name, "labels": labels or {}, **metadata}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data or {}}


def pod(name, labels=None, **spec):
    spec = {"containers": [{"name": "app", "image": "app:1"}], **spec}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": labels or {}},
        "spec": spec,
    }


def custom(group, name, labels=None, kind="Widget", version="v1", **spec):
    metadata = {"name": name, "labels": labels or {}}
    return {"apiVersion": f"{group}/{version}", "kind": kind, "metadata": metadata, "spec": spec}


def crd(group, kind="Widget", scope="Namespaced", versions=("v1",), **version_fields):
    """A CRD that takes any content, with /status and /scale. The first version is stored."""
    plural = f"{kind.lower()}s"
    shared = {
        "served": True,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        "subresources": {
            "status": {},
            "scale": {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"},
        },
    } | version_fields
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"plural": plural, "singular": kind.lower(), "kind": kind},
            "versions": [{"name": name, "storage": name == versions[0], **shared} for name in versions],
        },
    }


def install_crd(api, definition):
    """Creates the CRD and waits until it is served and in discovery."""
    api.post(CRDS, definition).ok()
    spec = definition["spec"]
    plural = spec["names"]["plural"]
    for version in spec["versions"]:
        root = f"/apis/{spec['group']}/{version['name']}"
        wait_until(lambda root=root: api.get(f"{root}/{plural}").ok())
        wait_until(lambda root=root: plural in [r["name"] for r in api.get(root).ok().json["resources"]])
