"""Built-in objects of other shapes than a pod's."""

import base64
import random

from benchmarks.data.parts import digest, managed, timestamp, uid
from benchmarks.data.pods import node_name
from benchmarks.data.workloads import Workload

ZONES = ("zone-a", "zone-b", "zone-c", "zone-d")
_IMAGES = 50  # As many as a kubelet reports.
_CONDITIONS = {"MemoryPressure": "False", "DiskPressure": "False", "PIDPressure": "False", "Ready": "True"}


def node(number: int, workloads: list[Workload]) -> dict:
    rng, name = random.Random(f"node {number}"), node_name(number)
    labels = {"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": ZONES[number % len(ZONES)]}
    capacity = {"cpu": "16", "memory": f"{rng.randrange(60, 64)}Gi", "pods": "110"}
    beat = {"lastHeartbeatTime": timestamp(rng.randrange(86_400)), "lastTransitionTime": timestamp(0)}
    images = (each.spec["containers"][0]["image"] for each in rng.choices(workloads, k=_IMAGES))
    status = {
        "capacity": capacity,
        "allocatable": capacity,
        "conditions": [{"type": kind, "status": value} | beat for kind, value in _CONDITIONS.items()],
        "addresses": [{"type": "Hostname", "address": name}],
        "nodeInfo": {"machineID": digest(rng)[:32], "bootID": uid(rng), "kubeletVersion": "v1.34.3"},
        "images": [
            {
                "names": [f"{image.partition(':')[0]}@sha256:{digest(rng)}", image],
                "sizeBytes": rng.getrandbits(28),
            }
            for image in images
        ],
    }
    return _object(rng, "Node", {"name": name, "labels": labels}, {"status": status})


def secret(name: str, namespace: str, size: int) -> dict:
    """Its bytes are random, as a key's or an archive's are."""
    rng = random.Random(f"secret {name}")
    content = {"data": {"key": base64.b64encode(rng.randbytes(size)).decode()}}
    return _object(rng, "Secret", {"name": name, "namespace": namespace}, content) | {"type": "Opaque"}


def event(workload: Workload, number: int) -> dict:
    rng, name = random.Random(f"event {workload.name} {number}"), workload.replica_set
    about = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "namespace": workload.namespace}
    content = {"involvedObject": about | {"uid": workload.owner_uid}, "source": {"component": "replicaset"}}
    metadata = {"name": f"{name}.{digest(rng)[:16]}", "namespace": workload.namespace}
    return _object(rng, "Event", metadata, content) | {
        "type": "Normal",
        "reason": "SuccessfulCreate",
        "message": f"Created pod: {name}-{number}",
        "count": 1,
        "lastTimestamp": timestamp(rng.randrange(3600)),
    }


def _object(rng: random.Random, kind: str, metadata: dict, content: dict) -> dict:
    fields = [managed("bench", "v1", 0, content)]
    metadata = metadata | {"uid": uid(rng), "creationTimestamp": timestamp(0), "managedFields": fields}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata} | content
