"""An operator as a function: each Widget has a Deployment, a Service, and the ConfigMaps that it names."""

import contextlib
import http.client
import threading

from tests.support.objects import configmap

FINALIZER = "example.com/cleanup"
READY = {"type": "Ready", "status": "True", "reason": "Available", "message": ""}


def deployment(name):
    """As Go's types would send it, and with values that the apiserver respells or fills in."""
    container = {
        "name": "app",
        "image": "app:1",
        "ports": [{"containerPort": 80}],
        "env": [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "resources": {"requests": {"cpu": 0.5}},
        "volumeMounts": [],
    }
    template = {
        "metadata": {"creationTimestamp": None, "labels": {"app": name}},
        "spec": {"containers": [container], "hostNetwork": False},
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "creationTimestamp": None, "labels": {"app": name}},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": template, "strategy": {}},
        "status": {},
    }


def service(name):
    spec = {"clusterIP": "None", "selector": {"app": name}, "ports": [{"port": 80}]}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}


def sources(here):
    return [here("deployments") | {"resource": "apps/v1/deployments"}, here("services"), here("configmaps")]


def reconcile(claim):
    name, metadata = claim["name"], claim["object"]["metadata"]
    if claim["gone"] or "deletionTimestamp" in metadata:
        return {}
    return {
        "children": [deployment(name), service(name), configmap(name, data=claim["object"]["spec"])],
        "status": {"observedGeneration": metadata["generation"], "conditions": [READY]},
    }


@contextlib.contextmanager
def working(queue_of, function, workers=4):
    """Workers that outlast their sidecar. Gives the codes of their answers to `done`."""
    codes, stop = [], threading.Event()

    def work():
        while not stop.is_set():
            try:
                if (response := (queue := queue_of()).ask("100ms")).status == 200:
                    codes.append(queue.done(response.json, **function(response.json)).status)
                elif response.status != 204:
                    stop.wait(0.05)
            except (OSError, http.client.HTTPException):
                stop.wait(0.05)

    threads = [threading.Thread(target=work) for _ in range(workers)]
    for thread in threads:
        thread.start()
    try:
        yield codes
    finally:
        stop.set()
        for thread in threads:
            thread.join()
