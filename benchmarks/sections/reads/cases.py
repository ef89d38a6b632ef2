"""The reads that are timed, and their targets."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from itertools import pairwise

from benchmarks.data.dataset import (
    EVENTS_PER_WORKLOAD,
    EVERYTHING,
    PODS,
    PODS_PER_NAMESPACE,
    PODS_PER_NODE,
    PODS_PER_WORKLOAD,
    Dataset,
    Read,
    gets,
    lists,
)
from benchmarks.data.kinds import ZONES
from benchmarks.data.parts import WORDS
from benchmarks.data.widgets import API_VERSION
from benchmarks.stage import POD_RESOURCE, WIDGET_RESOURCE, with_query

COMMON_RESOURCES: list[str | dict] = [POD_RESOURCE, WIDGET_RESOURCE, "v1/secrets"]
OTHER_RESOURCES: list[str | dict] = [
    {"resource": POD_RESOURCE, "indexes": ["spec.containers.name"]},
    WIDGET_RESOURCE,
    "v1/secrets",
    "v1/events",
    "v1/nodes",
]
_METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
_METADATA_LIST = _METADATA.replace("Metadata;", "MetadataList;")
_CURL = "curl/8.5.0"
_STREAMING = "watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"
_IN_NAMESPACE = "/api/v1/namespaces/{}/pods"
_WIDGETS = f"/apis/{API_VERSION}/widgets"


@dataclass(frozen=True)
class Listener:
    tls: bool = False
    unix: bool = False
    flags: tuple[str, ...] = ()


_PLAIN, _TLS, _UNIX, _LOGGED = (
    Listener(),
    Listener(tls=True),
    Listener(unix=True),
    Listener(flags=("--access-log",)),
)


@dataclass(frozen=True)
class Case:
    title: str
    reads: list[Read]
    objects: int | None  # In each answer, unless that varies.
    _: KW_ONLY
    target: float = 10
    gain: float | None = None  # The target against an earlier commit.
    listener: Listener = _PLAIN
    accept: str = ""
    agent: str = ""
    equivalent: list[Read] | None = None  # What the apiserver is asked, if it would refuse the reads.
    headline: bool = False  # Also beside the apiserver's default and kubectl proxy.
    charted: bool = False
    long: bool = False  # Timed one answer at a time.


_get = partial(Case, objects=1, target=3)


def common(data: Dataset) -> list[Case]:
    pod, by_label = data.get_pod(), data.list_by_label()
    namespace = lists(_IN_NAMESPACE, data.namespaces)
    label, node = f"LIST by label ({PODS_PER_WORKLOAD} pods)", f"LIST by spec.nodeName ({PODS_PER_NODE} pods)"
    whole = f"a namespace ({PODS_PER_NAMESPACE} pods)"
    pages = [Read(f"{PODS}?limit=500", EVERYTHING.want, "paged")]
    return [
        _get("GET one pod", pod, target=7, gain=1.8, headline=True, charted=True),
        _get("GET one pod over TLS", pod, target=6, listener=_TLS, charted=True),
        _get("GET one pod, indented for curl", pod, target=6, agent=_CURL),
        _get("GET one pod with the access log on", pod, target=5, listener=_LOGGED),
        _get("GET one pod's metadata", pod, target=7, accept=_METADATA),
        _get("GET one custom resource", data.get_widget()),
        _get("GET a 500 KB Secret", gets("secrets", data.large_secrets())),
        Case(label, by_label, PODS_PER_WORKLOAD, gain=1.25, headline=True, charted=True),
        Case(f"{label} over TLS", by_label, PODS_PER_WORKLOAD, listener=_TLS),
        Case(f"{label} in one namespace", data.list_by_label_in_namespace(), PODS_PER_WORKLOAD),
        Case(node, data.list_by_node(), PODS_PER_NODE, gain=1.15, charted=True),
        Case("LIST by !app (no pods)", lists(f"{PODS}?labelSelector=!app"), 0),
        Case("LIST by tier notin (no pods)", lists(f"{PODS}?labelSelector=tier notin (web,batch,data)"), 0),
        Case(
            "LIST by status.phase!=Running (no pods)", lists(f"{PODS}?fieldSelector=status.phase!=Running"), 0
        ),
        Case(f"LIST {whole}", namespace, PODS_PER_NAMESPACE),
        Case(f"LIST the metadata of {whole}", namespace, PODS_PER_NAMESPACE, accept=_METADATA_LIST),
        Case("LIST everything", [EVERYTHING], data.pods, long=True, headline=True, charted=True),
        Case("LIST everything in pages of 500", pages, data.pods, long=True),
        _streamed("Stream everything over TLS", [EVERYTHING], data.pods, listener=_TLS, long=True),
    ]


def others(data: Dataset) -> list[Case]:
    by_label, names = data.list_by_label(), [each.name for each in data.workloads]
    namespace, owners = lists(_IN_NAMESPACE, data.namespaces), [each.owner_uid for each in data.workloads]
    pairs = [f"{first},{second}" for first, second in pairwise(names)]
    pod_names = [read.want.strip('"') for read in data.get_pod()]
    workload = partial(Case, objects=PODS_PER_WORKLOAD)
    return [
        _get("GET one pod on a unix socket", data.get_pod(), listener=_UNIX),
        _get("GET a 2 KB Secret", gets("secrets", data.secrets())),
        _get("GET a 500 KB Secret over TLS", gets("secrets", data.large_secrets()), listener=_TLS),
        _get("GET a 500 KB Secret's metadata", gets("secrets", data.large_secrets()), accept=_METADATA),
        _get("GET an Event", gets("events", data.events())),
        _get("GET a Node", gets("nodes", data.node_objects())),
        workload("LIST by label on a unix socket", by_label, listener=_UNIX),
        workload("LIST by label, indented for curl", by_label, agent=_CURL),
        Case(
            "LIST by app in (a,b)", lists(f"{PODS}?labelSelector=app in ({{}})", pairs), 2 * PODS_PER_WORKLOAD
        ),
        Case(
            "LIST a namespace by app,tier!=web",
            lists(f"{_IN_NAMESPACE}?labelSelector=app,tier!=web", data.namespaces),
            None,
        ),
        Case("LIST by metadata.name", lists(f"{PODS}?fieldSelector=metadata.name={{}}", pod_names), 1),
        workload(
            "LIST by spec.serviceAccountName",
            lists(f"{PODS}?fieldSelector=spec.serviceAccountName={{}}", names),
        ),
        workload("LIST by the index of owners", data.list_by_owner(), equivalent=by_label),
        workload(
            "LIST by an index of container names",
            lists(f"{PODS}?fieldSelector=spec.containers.name={{}}", names),
            equivalent=by_label,
        ),
        Case(
            "LIST custom resources by label",
            lists(f"{_WIDGETS}?labelSelector=owner={{}}", WORDS, '"items"'),
            None,
        ),
        Case("LIST all custom resources", lists(_WIDGETS, want='"items"'), data.widgets, long=True),
        Case("LIST a namespace's Secrets", lists("/api/v1/namespaces/{}/secrets", data.namespaces), None),
        Case("LIST all Secrets by type", lists("/api/v1/secrets?fieldSelector=type=Opaque"), None, long=True),
        Case(
            "LIST an object's Events",
            lists("/api/v1/events?fieldSelector=involvedObject.uid={}", owners),
            EVENTS_PER_WORKLOAD,
        ),
        Case(
            "LIST a zone's Nodes",
            lists("/api/v1/nodes?labelSelector=topology.kubernetes.io/zone={}", ZONES),
            None,
        ),
        Case(
            "LIST the metadata of everything",
            [Read(PODS, 'List"')],
            data.pods,
            accept=_METADATA_LIST,
            long=True,
        ),
        Case("LIST a namespace over TLS", namespace, PODS_PER_NAMESPACE, listener=_TLS),
        _streamed("Stream a namespace", namespace, PODS_PER_NAMESPACE),
        _streamed("Stream a namespace on a WebSocket", namespace, PODS_PER_NAMESPACE, "websocket"),
    ]


def _streamed(title: str, reads: list[Read], objects: int, manner: str = "stream", **options: object) -> Case:
    """A streaming list, as far as the bookmark that ends it."""

    def watches(query: str, events: int) -> list[Read]:
        return [replace(r, path=with_query(r.path, query), manner=manner, events=events) for r in reads]

    # On an old etcd the apiserver refuses these, but a plain watch starts with the same events.
    plain = watches("watch=1", objects)
    # Under another name, or the plain reads of later cases would be forwarded as those of a watching program.
    return Case(
        title, watches(_STREAMING, objects + 1), objects, agent="watcher", equivalent=plain, **options
    )
