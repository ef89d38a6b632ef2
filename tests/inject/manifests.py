import yaml

from cachesvc.inject.sidecar import Sidecar
from cachesvc.inject.workloads import inject

SIDECAR = Sidecar("team/cachesvc:1", "resources: [v1/pods]\n")
ACCOUNT_PATH = "/var/run/secrets/kubernetes.io/serviceaccount"
ADDRESS = [
    {"name": "KUBERNETES_SERVICE_HOST", "value": "127.0.0.1"},
    {"name": "KUBERNETES_SERVICE_PORT", "value": "17443"},
]
CLIENT_MOUNT = {"name": "cachesvc-client", "mountPath": ACCOUNT_PATH, "readOnly": True}


def container(name="manager", **fields):
    return {"name": name, "image": "app:1", **fields}


def workload(name="operator", kind="Deployment", metadata=(), **spec):
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, **dict(metadata)},
        "spec": {"template": {"spec": {"containers": [container()], **spec}}},
    }


def injected_text(text, sidecar=SIDECAR, only=()):
    """Every use also shows that a second run changes nothing."""
    once = inject(text if isinstance(text, bytes) else text.encode(), sidecar, only).text
    assert inject(once.encode(), sidecar, only).text == once
    return once


def injected(*manifests, **options):
    return list(yaml.safe_load_all(injected_text(yaml.safe_dump_all(manifests), **options)))


def notes(*manifests):
    return inject(yaml.safe_dump_all(manifests).encode(), SIDECAR).notes


def pod_of(manifest):
    return manifest["spec"]["template"]["spec"]


def injected_pod(**spec):
    return pod_of(injected(workload(**spec))[-1])
