"""Deployments that differ as real ones do: in images, settings, probes, volumes and sidecars."""

import random
from dataclasses import dataclass

from benchmarks.data.parts import WORDS, digest, suffix, uid

_SETTINGS = ("URL", "TIMEOUT", "POOL_SIZE", "TOPIC", "BUCKET", "API_KEY_ID")


@dataclass(frozen=True)
class Workload:
    name: str
    namespace: str
    replica_set: str
    owner_uid: str
    labels: dict
    annotations: dict
    spec: dict
    image_digests: list[str]


def workload(number: int, namespace: str) -> Workload:
    rng = random.Random(f"workload {number}")
    name = f"{rng.choice(WORDS)}-{rng.choice(('api', 'worker', 'web', 'sync'))}-{number}"
    template_hash = suffix(rng, 10)
    labels = {"app": name, "pod-template-hash": template_hash, "tier": rng.choice(("web", "batch", "data"))}
    annotations = {"prometheus.io/scrape": "true", "prometheus.io/port": str(rng.randrange(9000, 9100))}
    if rng.random() < 0.5:
        annotations["checksum/config"] = digest(rng)
    containers = [_container(rng, name)]
    if rng.random() < 0.2:
        containers.append(_base_container(rng, "proxy"))
    spec = {
        "containers": containers,
        "dnsPolicy": "ClusterFirst",
        "enableServiceLinks": True,
        "restartPolicy": "Always",
        "schedulerName": "default-scheduler",
        "securityContext": rng.choice(({}, {"runAsNonRoot": True, "runAsUser": rng.randrange(1000, 2000)})),
        "serviceAccount": name,
        "serviceAccountName": name,
        "terminationGracePeriodSeconds": rng.choice((30, 30, 60)),
    }
    if rng.random() < 0.4:
        spec["volumes"] = [{"name": "config", "configMap": {"name": f"{name}-config", "defaultMode": 420}}]
        containers[0]["volumeMounts"] = [{"name": "config", "mountPath": f"/etc/{name}", "readOnly": True}]
    digests = [digest(rng) for _ in containers]
    return Workload(name, namespace, f"{name}-{template_hash}", uid(rng), labels, annotations, spec, digests)


def _base_container(rng: random.Random, name: str) -> dict:
    memory = f"{rng.choice((64, 128, 256, 512))}Mi"
    return {
        "name": name,
        "image": f"registry.example.com/{name}:v{rng.randrange(4)}.{rng.randrange(30)}.{rng.randrange(10)}",
        "imagePullPolicy": "IfNotPresent",
        "resources": {
            "limits": {"memory": memory},
            "requests": {"cpu": f"{rng.choice((50, 100, 250, 500))}m", "memory": memory},
        },
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
    }


def _container(rng: random.Random, name: str) -> dict:
    port = rng.choice((3000, 8000, 8080, 8443))
    container = _base_container(rng, name) | {
        "env": [
            {"name": f"{word.upper()}_{rng.choice(_SETTINGS)}", "value": f"{word}-{suffix(rng, 8)}"}
            for word in rng.sample(WORDS, rng.randint(1, 6))
        ],
        "ports": [{"name": "http", "containerPort": port, "protocol": "TCP"}],
    }
    for probe in rng.sample(("livenessProbe", "readinessProbe"), rng.randint(0, 2)):
        container[probe] = {
            "httpGet": {"path": rng.choice(("/healthz", "/ready", "/ping")), "port": port, "scheme": "HTTP"},
            "failureThreshold": 3,
            "periodSeconds": rng.choice((5, 10, 30)),
            "successThreshold": 1,
            "timeoutSeconds": 1,
        }
    return container
