"""Running pods, as admission, the scheduler and the kubelet leave them."""

import random

from benchmarks.data.parts import digest, managed, suffix, timestamp, uid
from benchmarks.data.workloads import Workload

_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
_TOKEN_PATH = "/var/run/secrets/kubernetes.io/serviceaccount"
_TOKEN_SOURCES = [
    {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
    {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
    {
        "downwardAPI": {
            "items": [
                {"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}}
            ]
        }
    },
]
_TOLERATIONS = [
    {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    for key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
]


def node_name(node: int) -> str:
    return f"ip-10-0-{node // 250}-{node % 250 + 2}.cluster.internal"


def pod_name(workload: Workload, number: int) -> str:
    return f"{workload.replica_set}-{suffix(random.Random(number), 5)}"


def pod(workload: Workload, number: int, node: int) -> dict:
    rng = random.Random(f"pod {number}")
    created = rng.randrange(90 * 86_400)
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": workload.replica_set}
    owner |= {"uid": workload.owner_uid, "controller": True, "blockOwnerDeletion": True}
    template = {
        "generateName": f"{workload.replica_set}-",
        "labels": workload.labels,
        "annotations": workload.annotations,
        "ownerReferences": [owner],
    }
    token = {"name": f"kube-api-access-{suffix(rng, 5)}", "mountPath": _TOKEN_PATH, "readOnly": True}
    spec = _admitted(workload.spec, token) | {"nodeName": node_name(node)}
    status = _status(rng, workload, spec, node, created)
    metadata = template | {
        "name": pod_name(workload, number),
        "namespace": workload.namespace,
        "uid": uid(rng),
        "generation": 1,
        "creationTimestamp": timestamp(created),
        "managedFields": [
            managed("kube-controller-manager", "v1", created, {"metadata": template, "spec": workload.spec}),
            managed("kubelet", "v1", created + rng.randrange(2, 40), {"status": status}),
        ],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status}


def _admitted(spec: dict, token: dict) -> dict:
    volume = {"name": token["name"], "projected": {"sources": _TOKEN_SOURCES, "defaultMode": 420}}
    return spec | {
        "containers": [c | {"volumeMounts": [*c.get("volumeMounts", ()), token]} for c in spec["containers"]],
        "volumes": [*spec.get("volumes", ()), volume],
        "tolerations": _TOLERATIONS,
        "priority": 0,
        "preemptionPolicy": "PreemptLowerPriority",
    }


def _status(rng: random.Random, workload: Workload, spec: dict, node: int, created: int) -> dict:
    host_ip = f"10.0.{node // 250}.{node % 250 + 2}"
    pod_ip = f"10.{128 + node // 250}.{node % 250}.{rng.randrange(2, 255)}"
    started = created + rng.randrange(1, 30)
    times = map(timestamp, (started, created, started + 5, started + 5, created))
    return {
        "phase": "Running",
        "conditions": [
            {"type": name, "status": "True", "lastProbeTime": None, "lastTransitionTime": time}
            for name, time in zip(_CONDITIONS, times, strict=True)
        ],
        "hostIP": host_ip,
        "hostIPs": [{"ip": host_ip}],
        "podIP": pod_ip,
        "podIPs": [{"ip": pod_ip}],
        "startTime": timestamp(created),
        "containerStatuses": [
            _container_status(rng, container, image_digest, started)
            for container, image_digest in zip(spec["containers"], workload.image_digests, strict=True)
        ],
        "qosClass": "Burstable",
    }


def _container_status(rng: random.Random, container: dict, image_digest: str, started: int) -> dict:
    status = {
        "name": container["name"],
        "state": {"running": {"startedAt": timestamp(started)}},
        "ready": True,
        "started": True,
        "restartCount": 0,
        "image": container["image"],
        "imageID": f"{container['image'].partition(':')[0]}@sha256:{image_digest}",
        "containerID": f"containerd://{digest(rng)}",
        "volumeMounts": [mount | {"recursiveReadOnly": "Disabled"} for mount in container["volumeMounts"]],
    }
    if rng.random() < 0.1:
        ended = {"exitCode": 137, "reason": "OOMKilled", "containerID": f"containerd://{digest(rng)}"}
        ended |= {"startedAt": timestamp(started - 1), "finishedAt": timestamp(started)}
        status |= {"restartCount": rng.randint(1, 9), "lastState": {"terminated": ended}}
    return status
