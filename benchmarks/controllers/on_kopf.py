"""The benchmark's controller on kopf, with indexes for a cache and no sidecar."""

import os

import kopf
from kubernetes import client, config

WORKERS = int(os.environ["WORKERS"])

configuration = client.Configuration()
config.load_kube_config(client_configuration=configuration)
configuration.connection_pool_maxsize = WORKERS
core = client.CoreV1Api(client.ApiClient(configuration))


@kopf.on.startup()
def configure(settings, **_):
    # This bounds the handlers. `worker_limit` would be unfair: each of its workers idles after its object.
    settings.execution.max_workers = WORKERS
    # The others post no Events, and do not watch namespaces and CRDs.
    settings.posting.enabled = False
    settings.scanning.disabled = True


@kopf.index("example.com", "v1", "greetings")
async def parents(name, uid, spec, **_):
    return {name: (uid, spec["message"])}


@kopf.index("v1", "configmaps")
async def children(name, body, **_):
    return {name: body.get("data", {}).get("message")}


@kopf.on.create("example.com", "v1", "greetings", backoff=1)
@kopf.on.update("example.com", "v1", "greetings", backoff=1)
def greeting_changed(namespace, name, uid, spec, meta, patch, children, **_):
    keep_child(namespace, name, uid, spec["message"], children)
    patch.status["observedGeneration"] = meta["generation"]


@kopf.on.event("v1", "configmaps")
def configmap_changed(namespace, name, parents, children, **_):
    for uid, message in parents.get(name, ()):
        keep_child(namespace, name, uid, message, children)


def keep_child(namespace, name, uid, message, children):
    data = {"message": message}
    if name not in children:
        owner = {"apiVersion": "example.com/v1", "kind": "Greeting", "name": name, "uid": uid}
        owner |= {"controller": True, "blockOwnerDeletion": True}
        body = {"metadata": {"name": name, "ownerReferences": [owner]}, "data": data}
        core.create_namespaced_config_map(namespace, body)
    elif message not in children[name]:
        core.patch_namespaced_config_map(name, namespace, {"data": data})
