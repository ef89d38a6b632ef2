"""An operator with a custom child, a referenced Secret and a finalizer. Run as many replicas as you like.

For each Site it keeps a Route, which changes with the Site's certificate, and a record in the operator's own
namespace. An owner reference cannot cross namespaces, so removing the record takes a finalizer.
"""

import hashlib
import os

import worker

API_VERSION = "example.com/v1"
FINALIZER = "example.com/record"
LABELS = {"app.kubernetes.io/managed-by": "sites"}
RECORDS = f"/api/v1/namespaces/{os.environ.get('POD_NAMESPACE', 'default')}/configmaps"


def reconcile(claim, api):
    # `gone` may only mean out of this sidecar's scope, so it is never a reason to delete anything.
    if claim["gone"]:
        return
    site = claim["object"]
    finalizers = site["metadata"].get("finalizers", [])
    if "deletionTimestamp" in site["metadata"]:
        if FINALIZER in finalizers:
            api("DELETE", f"{RECORDS}/{record_name(site)}")
            set_finalizers(api, site, [each for each in finalizers if each != FINALIZER])
        return
    # The finalizer goes on before the record exists, so no crash can leave a record behind.
    if FINALIZER not in finalizers:
        site = set_finalizers(api, site, [*finalizers, FINALIZER])

    secret_name = site["spec"]["secretName"]
    secret = api("GET", f"/api/v1/namespaces/{claim['namespace']}/secrets/{secret_name}")
    if not (certificate := secret and secret.get("data", {}).get("tls.crt")):
        # No error, and no retry: the Secret's creation or change is a trigger.
        set_status(api, site, ready=False, message=f"Waiting for tls.crt in the Secret {secret_name}")
        return
    apply(api, path_of(site, "routes"), route(site, certificate))
    apply(api, f"{RECORDS}/{record_name(site)}", record(site))
    set_status(api, site, ready=True, message=f"Serving {site['spec']['host']}")


def route(site, certificate):
    owner = {"apiVersion": API_VERSION, "kind": "Site", "controller": True}
    owner |= {"name": site["metadata"]["name"], "uid": site["metadata"]["uid"]}
    return {
        "apiVersion": API_VERSION,
        "kind": "Route",
        "metadata": {"name": owner["name"], "labels": LABELS, "ownerReferences": [owner]},
        "spec": site["spec"] | {"certificateHash": hashlib.sha256(certificate.encode()).hexdigest()},
    }


def record(site):
    data = {"host": site["spec"]["host"], "site": "{namespace}/{name}".format_map(site["metadata"])}
    metadata = {"name": record_name(site), "labels": LABELS}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def record_name(site):
    return f"site-{site['metadata']['uid']}"


def path_of(site, resource):
    metadata = site["metadata"]
    return f"/apis/{API_VERSION}/namespaces/{metadata['namespace']}/{resource}/{metadata['name']}"


def apply(api, path, wanted):
    """Reads first, since a read is a hit and a write always reaches the apiserver."""
    if not contains(api("GET", path), wanted):
        api("PATCH", f"{path}?fieldManager=sites&force=true", wanted, "apply-patch+yaml")


def contains(current, wanted):
    if isinstance(current, dict) and isinstance(wanted, dict):
        return all(contains(current.get(key), value) for key, value in wanted.items())
    if isinstance(current, list) and isinstance(wanted, list):
        return all(item in current for item in wanted)
    return current == wanted


def set_finalizers(api, site, finalizers):
    # A merge patch replaces the whole list. The version keeps it from undoing someone else's change.
    metadata = {"resourceVersion": site["metadata"]["resourceVersion"], "finalizers": finalizers}
    return api("PATCH", path_of(site, "sites"), {"metadata": metadata}, "merge-patch+json")


def set_status(api, site, **status):
    status["observedGeneration"] = site["metadata"]["generation"]
    if site.get("status") != status:
        body = {"metadata": {"resourceVersion": site["metadata"]["resourceVersion"]}, "status": status}
        api("PATCH", f"{path_of(site, 'sites')}/status", body, "merge-patch+json")


if __name__ == "__main__":
    worker.run("sites", reconcile, workers=4)
