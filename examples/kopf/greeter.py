"""A kopf operator that keeps its objects in cachesvc. Run it with `kopf run --standalone -A greeter.py`."""

import os
import time

import kopf
import urllib3
from kubernetes import client, config

NAME = "greeter"
MANAGED_BY = "app.kubernetes.io/managed-by"
RETRY_DELAY = 2

# Unlike load_incluster_config, these follow KUBECONFIG to the sidecar.
cached = config.new_client_from_config(context="cached")
live = config.new_client_from_config(context="live")


@kopf.on.login()
def login(**kwargs):
    # In a pod, kopf's own login prefers the service account and so goes around the sidecar.
    return kopf.login_with_kubeconfig(**kwargs)


@kopf.on.startup()
def configure(settings, **_):
    # A handler's `labels=` filters in this process. Only a selector that is sent can be a hit.
    settings.watching.label_selectors["configmaps"] = f"{MANAGED_BY}={NAME}"
    # Otherwise kopf also watches namespaces and CRDs, which the sidecar does not cache here.
    settings.scanning.disabled = True


# With OWN_CACHE=true it reads Greetings from an index of its own, as is usual with kopf.
if os.environ.get("OWN_CACHE") == "true":

    @kopf.index("example.com", "v1", "greetings")
    def greetings(namespace, name, body, **_):
        return {(namespace, name): dict(body)}


@kopf.on.resume("example.com", "v1", "greetings", backoff=RETRY_DELAY)
@kopf.on.create("example.com", "v1", "greetings", backoff=RETRY_DELAY)
@kopf.on.update("example.com", "v1", "greetings", backoff=RETRY_DELAY)
def greeting_changed(namespace, name, patch, greetings=None, **_):
    patch.status["observedGeneration"] = reconcile(namespace, name, greetings)


@kopf.on.event("v1", "configmaps")
def configmap_changed(namespace, name, logger, greetings=None, **_):
    # kopf never retries an event handler, so this one waits out a restart of the sidecar itself.
    for _attempt in range(30):
        try:
            reconcile(namespace, name, greetings)
            return
        except (urllib3.exceptions.HTTPError, client.ApiException) as error:
            logger.warning(error)
            time.sleep(RETRY_DELAY)


def reconcile(namespace, name, index):
    """Returns the generation that it acted on. With no index, its reads take the place of one."""
    core = client.CoreV1Api(cached)
    current = find(core.read_namespaced_config_map, name, namespace)
    if index is None:
        # The ConfigMap may be gone because its owner is, which the cache may not know yet.
        read = client.CustomObjectsApi(cached if current else live).get_namespaced_custom_object
        greeting = find(read, "example.com", "v1", namespace, "greetings", name)
    else:
        greeting = next(iter(index.get((namespace, name), ())), None)
    if greeting is None:
        return None

    data = {"message": greeting["spec"]["message"]}
    if current is None or current.data != data:
        body = {"apiVersion": "v1", "kind": "ConfigMap", "data": data}
        body["metadata"] = {"name": name, "labels": {MANAGED_BY: NAME}}
        kopf.append_owner_reference(body, owner=greeting)
        core.patch_namespaced_config_map(
            name,
            namespace,
            body,
            field_manager=NAME,
            force=True,
            _content_type="application/apply-patch+yaml",
        )
    return greeting["metadata"]["generation"]


def find(read, *args):
    try:
        return read(*args)
    except client.ApiException as error:
        if error.status != 404:
            raise
        return None
