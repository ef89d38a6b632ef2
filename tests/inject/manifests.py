import yaml

from cachesvc.inject.sidecar import Sidecar
from cachesvc.inject.workloads import inject

SIDECAR = Sidecar("team/cachesvc:1", "resources: [v1/pods]\n")
ACCOUNT_PATH = "/var/run/secrets/kubernetes.io/serviceaccount"
ADDRESS = [
    {"name": "KUBERNETES_SERVICE_HOST", "value": "127.0.0.1"},
    {"name": "KUBERNETES_SERVICE_PORT", "value": "17443"},
    {"name": "KUBERNETES_SERVICE_PORT_HTTPS", "value": "17443"},
]
CLIENT_MOUNT = {"name": "cachesvc-client", "mountPath": ACCOUNT_PATH, "readOnly": True}


def container(name="manager", **fields):
    return {"name": name, "image": "app:1", **fields}


def variable(name, value):
    return {"name": name, "value": value}


def token_volume(**fields):
    """As a pod mounts in place of the automatic one."""
    authority = {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt", "mode": 0o444}]}
    namespace = {"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}, "mode": 0o444}
    sources = [
        {"serviceAccountToken": {"path": "token"}},
        {"configMap": authority},
        {"downwardAPI": {"items": [namespace]}},
    ]
    return {"name": "token", "projected": {"sources": sources, **fields}}


def workload(name="operator", kind="Deployment", metadata=(), **spec):
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, **dict(metadata)},
        "spec": {"template": {"spec": {"containers": [container()], **spec}}},
    }


def stream_of(*manifests):
    return yaml.dump_all(manifests, Dumper=yaml.CSafeDumper)


def injected_text(text, sidecar=SIDECAR, only=()):
    """Every use also shows that a second run changes nothing."""
    once = inject(text if isinstance(text, bytes) else text.encode(), sidecar, only).text
    assert inject(once.encode(), sidecar, only).text == once
    return once


def injected(*manifests, **options):
    return list(yaml.load_all(injected_text(stream_of(*manifests), **options), yaml.CSafeLoader))


def notes(*manifests):
    return inject(stream_of(*manifests).encode(), SIDECAR).notes


def pod_of(manifest):
    return manifest["spec"]["template"]["spec"]


def injected_pod(**spec):
    return pod_of(injected(workload(**spec))[-1])


def sidecar_of(pod):
    (sidecar,) = (each for each in pod["initContainers"] if each["name"] == "cachesvc")
    return sidecar
