"""What should exist for a Site. worker.py runs it.

Each Site gets a Deployment, a Service, and a ConfigMap with the certificate of an authority whose Secret is
in the namespace `platform`. A ConfigMap there stands in for its DNS record. No owner reference can reach
that, so it takes a finalizer.
"""

import base64
import hashlib

PLATFORM = "/api/v1/namespaces/platform"


def reconcile(claim, api):
    """Returns the body of `done`, or raises to be retried."""
    # `gone` may only mean out of this sidecar's scope, so it is never a reason to delete anything.
    if claim["gone"]:
        return {}
    site = claim["object"]
    if "deletionTimestamp" in site["metadata"]:
        api("DELETE", f"{PLATFORM}/configmaps/{record_name(site)}", ok=[404])
        return {}

    authority = site["spec"]["authority"]
    secret = api("GET", f"{PLATFORM}/secrets/{authority}", ok=[404]) or {}
    if not (encoded := secret.get("data", {}).get("ca.crt")):
        # No error, since the Secret's arrival is a trigger. No `children`, so what is running stays.
        return {"status": status(site, False, "NoAuthority", f"The Secret {authority} has no ca.crt")}

    is_new = publish_record(site, api)
    available, wanted = available_replicas(claim["children"]), site["spec"]["replicas"]
    is_ready, message = available >= wanted, f"{available} of {wanted} replicas are available"
    return {
        "children": children(site, base64.b64decode(encoded).decode()),
        "status": status(site, is_ready, "Available" if is_ready else "Deploying", message),
        "events": [{"type": "Normal", "reason": "Published", "message": site["spec"]["host"]}]
        if is_new
        else [],
    }


def children(site, certificate):
    name, spec = site["metadata"]["name"], site["spec"]
    labels = {"app.kubernetes.io/managed-by": "sites", "app.kubernetes.io/instance": name}
    settings = {"host": spec["host"], "ca.crt": certificate}
    # A new digest replaces the pods.
    digest = hashlib.sha256(f"{spec['host']}\n{certificate}".encode()).hexdigest()
    mount = {"name": "settings", "mountPath": "/etc/site"}
    pod = {
        "metadata": {"labels": labels, "annotations": {"example.com/settings": digest}},
        "spec": {
            "containers": [{"name": "site", "image": spec["image"], "volumeMounts": [mount]}],
            "volumes": [{"name": "settings", "configMap": {"name": name}}],
        },
    }
    deployment = {"replicas": spec["replicas"], "selector": {"matchLabels": labels}, "template": pod}
    service = {"selector": labels, "ports": [{"port": 80}]}
    metadata = {"name": name, "labels": labels}
    return [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": settings},
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": deployment},
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service},
    ]


def available_replicas(owned):
    deployments = (each for each in owned if each["kind"] == "Deployment")
    return sum(each.get("status", {}).get("availableReplicas", 0) for each in deployments)


def status(site, is_ready, reason, message):
    ready = {"type": "Ready", "status": str(is_ready), "reason": reason, "message": message}
    return {"observedGeneration": site["metadata"]["generation"], "conditions": [ready]}


def publish_record(site, api):
    """True if it was missing or wrong."""
    data = {"host": site["spec"]["host"], "target": "{name}.{namespace}.svc".format_map(site["metadata"])}
    record, records = {"metadata": {"name": record_name(site)}, "data": data}, f"{PLATFORM}/configmaps"
    if (current := api("GET", f"{records}/{record_name(site)}", ok=[404])) is None:
        api("POST", records, record)
    elif current.get("data") != data:
        api("PUT", f"{records}/{record_name(site)}", record)
    else:
        return False
    return True


def record_name(site):
    return f"dns-{site['metadata']['uid']}"
