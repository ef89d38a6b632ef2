"""Small custom resources, for queues to work through."""

import uuid

import msgspec

from benchmarks.data.parts import timestamp
from benchmarks.stage import Stage


def greeting_name(number: int) -> str:
    return f"greeting-{number}"


def seed_greetings(stage: Stage, group: str, namespace: str, count: int) -> None:
    """Makes a namespace, and puts Greetings with no status straight into etcd."""
    stage.api.post("/api/v1/namespaces", {"metadata": {"name": namespace}}).ok()
    with stage.driver.start("seed", etcd=stage.cluster.etcd_url) as job:
        job.finish(_record(group, namespace, greeting_name(number)) for number in range(count))


def _record(group: str, namespace: str, name: str) -> bytes:
    metadata = {
        "name": name,
        "namespace": namespace,
        "uid": uuid.uuid5(uuid.NAMESPACE_URL, f"{group}/{namespace}/{name}"),
        "generation": 1,
        "creationTimestamp": timestamp(0),
    }
    item = {
        "apiVersion": f"{group}/v1",
        "kind": "Greeting",
        "metadata": metadata,
        "spec": {"message": f"Hello from {name}"},
    }
    return f"/registry/{group}/greetings/{namespace}/{name} ".encode() + msgspec.json.encode(item) + b"\n"
