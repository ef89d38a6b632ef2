"""Which objects exist, and the reads that find them. The same count always gives the same objects."""

import functools
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from urllib.parse import quote

from benchmarks.data import kinds
from benchmarks.data.parts import key_of, timestamp, uid
from benchmarks.data.pods import node_name, pod, pod_name
from benchmarks.data.widgets import API_VERSION, GROUP, widget, widget_name
from benchmarks.data.workloads import workload

PODS = "/api/v1/pods"
# These stay fixed as the cluster grows, so that each LIST returns as much at every size.
PODS_PER_WORKLOAD = 20
PODS_PER_NODE = 50
PODS_PER_NAMESPACE = 200
EVENTS_PER_WORKLOAD = 4
_PODS_PER_WIDGET = 5
# Reads spread over this many objects, so that no server gets by on a few hot ones, or on remembered paths.
_SAMPLE = 10_000
_LARGE_SECRETS = 8


@dataclass(frozen=True)
class Read:
    path: str
    want: str  # Text that the answer must hold.
    manner: str = ""  # To take more than one body: "paged", "stream" or "websocket".
    events: int = 0  # How many to take from a watch.
    apply: str = ""  # A body makes it a server-side apply.


EVERYTHING = Read(PODS, '"PodList"')


def namespace_of(pod_number: int) -> str:
    return f"team-{pod_number // PODS_PER_NAMESPACE}"


class Dataset:
    def __init__(self, pods: int) -> None:
        self.pods = pods
        self.widgets = pods // _PODS_PER_WIDGET
        self.nodes = pods // PODS_PER_NODE
        self.namespaces = [namespace_of(number) for number in range(0, pods, PODS_PER_NAMESPACE)]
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
        others = {
            "minions": self.node_objects(),
            "secrets": self.secrets() + self.large_secrets(),
            "events": self.events(),
        }
        for stored_as, items in others.items():
            yield from ((f"/registry/{stored_as}/{key_of(item)}", item) for item in items)

    def node_objects(self) -> list[dict]:
        return [kinds.node(number, self.workloads) for number in range(self.nodes)]

    def secrets(self) -> list[dict]:
        return [kinds.secret(each.name, each.namespace, 1500) for each in self.workloads]

    def large_secrets(self) -> list[dict]:
        """Each is 500 KB as JSON."""
        return [kinds.secret(f"bundle-{number}", "default", 375_000) for number in range(_LARGE_SECRETS)]

    def events(self) -> list[dict]:
        return [kinds.event(each, number) for each in self.workloads for number in range(EVENTS_PER_WORKLOAD)]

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


def gets(plural: str, items: list[dict]) -> list[Read]:
    """A GET of each of these objects of the core group."""

    def read(name: str, namespace: str = "", **_: object) -> Read:
        return Read(f"/api/v1{namespace and '/namespaces/'}{namespace}/{plural}/{name}", f'"{name}"')

    return [read(**item["metadata"]) for item in _sample(items)]


def lists(path: str, values: Iterable[str] = ("",), want: str = 'List"') -> list[Read]:
    """A LIST for each value, which takes the place of `{}` in the path."""
    return [Read(quote(path.format(value), safe="/?&="), want) for value in _sample(list(values))]


def _sample(population: range | list) -> list:
    return random.Random(0).sample(population, min(_SAMPLE, len(population)))


def _namespace(name: str) -> dict:
    metadata = {"name": name, "uid": uid(random.Random(name)), "creationTimestamp": timestamp(0)}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata, "status": {"phase": "Active"}}
