"""The benchmark's controller on a queue, in Python. Like the others, it makes its own writes."""

import json
import os
from functools import partial
from http.client import HTTPConnection, HTTPException
from threading import Thread


def reconcile(claim, api):
    if claim["gone"]:
        return
    namespace, name, greeting = claim["namespace"], claim["name"], claim["object"]
    metadata, data = greeting["metadata"], {"message": greeting["spec"]["message"]}
    children = f"/api/v1/namespaces/{namespace}/configmaps"
    child = api("GET", f"{children}/{name}")
    if child is None:
        owner = {"apiVersion": "example.com/v1", "kind": "Greeting", "name": name, "uid": metadata["uid"]}
        owner |= {"controller": True, "blockOwnerDeletion": True}
        api("POST", children, {"metadata": {"name": name, "ownerReferences": [owner]}, "data": data})
    elif child.get("data") != data:
        api("PATCH", f"{children}/{name}", {"data": data}, "merge-patch+json")
    status = {"observedGeneration": metadata["generation"]}
    if greeting.get("status") != status:
        path = f"/apis/example.com/v1/namespaces/{namespace}/greetings/{name}/status"
        api("PATCH", path, {"status": status}, "merge-patch+json")


def call(connection, method, path, body=None, media="json", claim=None):
    """Gives None for an empty answer, and for a GET of what does not exist."""
    headers = {"Content-Type": f"application/{media}"} | ({"Cachesvc-Claim": claim} if claim else {})
    connection.request(method, path, body and json.dumps(body).encode(), headers)
    answer = (response := connection.getresponse()).read()
    if response.status >= 300 and (method, response.status) != ("GET", 404):
        raise HTTPException(f"{method} {path}: {response.status} {answer.decode()}")
    return json.loads(answer) if response.status in (200, 201) else None


def work():
    api = partial(call, HTTPConnection(os.environ["CACHESVC_URL"].removeprefix("http://"), timeout=60))
    while True:
        if claim := api("POST", "/cachesvc/v1/queues/greetings/next"):
            try:
                result = reconcile(claim, partial(api, claim=claim["id"]))
            except HTTPException as error:
                result = {"error": str(error)}
            api("POST", f"/cachesvc/v1/claims/{claim['id']}/done", result)


if __name__ == "__main__":
    for _ in range(int(os.environ["WORKERS"])):
        Thread(target=work).start()
