"""Labelled namespaces, and a few small custom resources for each."""

import uuid
from collections.abc import Iterable, Mapping

import msgspec

from benchmarks.data.parts import timestamp
from benchmarks.stage import Stage

GROUP = "tenants.example.com"
PLANS = f"/apis/{GROUP}/v1/plans"
PLANS_EACH = 5


def plan_path(namespace: str, number: int) -> str:
    return f"/apis/{GROUP}/v1/namespaces/{namespace}/plans/plan-{number}"


def seed_namespaces(stage: Stage, labels: Mapping[str, dict]) -> None:
    kind = {"apiVersion": "v1", "kind": "Namespace", "status": {"phase": "Active"}}
    _seed(stage, (_record(f"namespaces/{name}", kind, name=name, labels=own) for name, own in labels.items()))


def seed_plans(stage: Stage, namespaces: Iterable[str]) -> None:
    """Each has its namespace's name as the label `owner`."""

    def plan(namespace: str, name: str) -> bytes:
        kind = {"apiVersion": f"{GROUP}/v1", "kind": "Plan", "spec": {"message": f"Hello from {name}"}}
        metadata = {"name": name, "namespace": namespace, "labels": {"owner": namespace}, "generation": 1}
        return _record(f"{GROUP}/plans/{namespace}/{name}", kind, **metadata)

    _seed(stage, (plan(each, f"plan-{number}") for each in namespaces for number in range(PLANS_EACH)))


def _seed(stage: Stage, records: Iterable[bytes]) -> None:
    with stage.driver.start("seed", etcd=stage.cluster.etcd_url) as job:
        job.finish(records)


def _record(key: str, content: dict, **metadata: object) -> bytes:
    metadata |= {"uid": uuid.uuid5(uuid.NAMESPACE_URL, key), "creationTimestamp": timestamp(0)}
    return f"/registry/{key} ".encode() + msgspec.json.encode(content | {"metadata": metadata}) + b"\n"
