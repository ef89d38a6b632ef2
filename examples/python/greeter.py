"""A whole controller, with only Python's standard library. The sidecar runs with ../queue.yaml."""

import json
import os
import time
from urllib.request import urlopen

SIDECAR = os.environ.get("CACHESVC_URL", "http://127.0.0.1:8080")


def reconcile(claim):
    """Returns what should be. The sidecar writes whatever differs."""
    greeting = claim["object"]
    metadata = {"name": claim["name"], "labels": {"app.kubernetes.io/managed-by": "greeter"}}
    data = {"message": greeting["spec"]["message"]}
    return {
        "children": [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}],
        "status": {"observedGeneration": greeting["metadata"]["generation"]},
    }


def post(path, body):
    with urlopen(f"{SIDECAR}/cachesvc/v1/{path}", json.dumps(body).encode(), timeout=60) as response:
        return json.loads(response.read() or "null")


while True:
    try:
        if claim := post("queues/greetings/next?worker=greeter", {}):
            post(f"claims/{claim['id']}/done", {} if claim["gone"] else reconcile(claim))
    except Exception as error:
        # The key comes again: asking under the same name ends an open claim as an error.
        print(repr(error), flush=True)
        time.sleep(1)
