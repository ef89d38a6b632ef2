"""A whole controller, with only Python's standard library. The sidecar runs with ../queue.yaml."""

import json
import os
import time
from http.client import HTTPConnection, HTTPException

SIDECAR = os.environ.get("CACHESVC_URL", "http://127.0.0.1:8080").removeprefix("http://")


def reconcile(claim, root):
    """Raises to be retried. Paths start with `root`, so that a write is refused once the claim has ended."""
    namespace, name, greeting = claim["namespace"], claim["name"], claim["object"]
    metadata = greeting["metadata"]
    if claim["gone"] or "deletionTimestamp" in metadata:
        return  # The garbage collector deletes the ConfigMap, by its owner reference.

    path = f"{root}/api/v1/namespaces/{namespace}/configmaps/{name}"
    owner = {"apiVersion": "example.com/v1", "kind": "Greeting", "name": name, "uid": metadata["uid"]}
    marks = {
        "labels": {"app.kubernetes.io/managed-by": "greeter"},
        "ownerReferences": [owner | {"controller": True}],
    }
    data = {"message": greeting["spec"]["message"]}
    current = call("GET", path)
    if not (current and current.get("data") == data and marks.items() <= current["metadata"].items()):
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, **marks}, "data": data}
        call("PATCH", f"{path}?fieldManager=greeter&force=true", body, "apply-patch+yaml")

    status = {"observedGeneration": metadata["generation"]}
    if greeting.get("status") != status:
        path = f"{root}/apis/example.com/v1/namespaces/{namespace}/greetings/{name}/status"
        body = {"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status}
        call("PATCH", path, body, "merge-patch+json")


def call(method, path, body=None, media="json"):
    """Gives None for an empty answer, and for a GET of what does not exist."""
    sidecar = HTTPConnection(SIDECAR, timeout=60)
    sidecar.request(method, path, body and json.dumps(body), {"Content-Type": f"application/{media}"})
    response = sidecar.getresponse()
    if response.status >= 300 and (method, response.status) != ("GET", 404):
        raise HTTPException(f"{method} {path}: {response.status} {response.read().decode()}")
    return json.load(response) if response.status in (200, 201) else None


while True:
    try:
        if claim := call("POST", "/cachesvc/v1/queues/greetings/next"):
            try:
                result = reconcile(claim, f"/cachesvc/claimed/{claim['id']}")
            except Exception as error:
                result = {"error": repr(error)[:1000]}
            call("POST", f"/cachesvc/v1/claims/{claim['id']}/done", result)
    except (OSError, HTTPException) as error:
        # The sidecar is restarting, or the claim has ended. Either way the key will come again.
        print(error, flush=True)
        time.sleep(1)
