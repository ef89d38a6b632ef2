"""The benchmark's controller on a queue, with the examples' own worker."""

import os

from examples.sites import worker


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


if __name__ == "__main__":
    worker.run("greetings", reconcile, int(os.environ["WORKERS"]))
