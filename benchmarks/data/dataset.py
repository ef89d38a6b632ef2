"""Which objects exist, and the reads that find them. The same count always gives the same objects."""

import functools
import random
from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.data.parts import timestamp, uid
from benchmarks.data.pods import node_name, pod, pod_name
from benchmarks.data.widgets import API_VERSION, GROUP, widget, widget_name
from benchmarks.data.workloads import workload

PODS = "/api/v1/pods"
# These stay fixed as the cluster grows, so that each LIST returns as much at every size.
PODS_PER_WORKLOAD = 20
PODS_PER_NODE = 50
PODS_PER_NAMESPACE = 200
_PODS_PER_WIDGET = 5
# Reads spread over this many objects, so that no server gets by on a few hot ones, or on remembered paths.
_SAMPLE = 10_000


@dataclass(frozen=True)
class Read:
    path: str
    want: str  # Text that the answer must hold.


EVERYTHING = Read(PODS, '"PodList"')


def namespace_of(pod_number: int) -> str:
    return f"team-{pod_number // PODS_PER_NAMESPACE}"


class Dataset:
    def __init__(self, pods: int) -> None:
        self.pods = pods
        self.widgets = pods // _PODS_PER_WIDGET
        self.nodes = pods // PODS_PER_NODE
        self.workloads = [
            workload(number // PODS_PER_WORKLOAD, namespace_of(number))
            for number in range(0, pods, PODS_PER_WORKLOAD)
        ]

    def records(self) -> Iterator[tuple[str, dict]]:
        """Every object, with its key in etcd."""
        for number in range(self.pods):
            namespace = namespace_of(number)
            if number % PODS_PER_NAMESPACE == 0:
                yield f"/registry/namespaces/{namespace}", _namespace(namespace)
            item = pod(self.workloads[number // PODS_PER_WORKLOAD], number, number % self.nodes)
            yield f"/registry/pods/{namespace}/{item['metadata']['name']}", item
            if number % _PODS_PER_WIDGET == 0:
                item = widget(number // _PODS_PER_WIDGET, namespace)
                yield f"/registry/{GROUP}/widgets/{namespace}/{item['metadata']['name']}", item

    def pod(self, number: int) -> Read:
        name = pod_name(self.workloads[number // PODS_PER_WORKLOAD], number)
        return Read(f"/api/v1/namespaces/{namespace_of(number)}/pods/{name}", f'"{name}"')

    def write_paths(self, count: int) -> list[str]:
        """Pods to write to. None is in the first namespace, which is kept quiet for idle watchers."""
        numbers = random.Random(0).choices(range(PODS_PER_NAMESPACE, self.pods), k=count)
        return [self.pod(number).path for number in numbers]

    def get_pod(self) -> list[Read]:
        return self._pod_reads

    @functools.cached_property
    def _pod_reads(self) -> list[Read]:
        return [self.pod(number) for number in _sample(range(self.pods))]

    def get_widget(self) -> list[Read]:
        places = [(namespace_of(n * _PODS_PER_WIDGET), widget_name(n)) for n in _sample(range(self.widgets))]
        return [
            Read(f"/apis/{API_VERSION}/namespaces/{namespace}/widgets/{name}", f'"{name}"')
            for namespace, name in places
        ]

    def list_by_label(self) -> list[Read]:
        return [Read(f"{PODS}?labelSelector=app%3D{w.name}", w.replica_set) for w in _sample(self.workloads)]

    def list_by_label_in_namespace(self) -> list[Read]:
        return [
            Read(f"/api/v1/namespaces/{w.namespace}/pods?labelSelector=app%3D{w.name}", w.replica_set)
            for w in _sample(self.workloads)
        ]

    def list_by_owner(self) -> list[Read]:
        """Finds the same pods as `list_by_label`, read for read."""
        return [
            Read(f"{PODS}?fieldSelector=metadata.ownerReferences.uid%3D{w.owner_uid}", w.replica_set)
            for w in _sample(self.workloads)
        ]

    def list_by_node(self) -> list[Read]:
        names = map(node_name, _sample(range(self.nodes)))
        return [Read(f"{PODS}?fieldSelector=spec.nodeName%3D{name}", f'"{name}"') for name in names]


def _sample(population: range | list) -> list:
    return random.Random(0).sample(population, min(_SAMPLE, len(population)))


def _namespace(name: str) -> dict:
    metadata = {"name": name, "uid": uid(random.Random(name)), "creationTimestamp": timestamp(0)}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata, "status": {"phase": "Active"}}
