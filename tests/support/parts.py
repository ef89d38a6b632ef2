"""The sidecar's pure parts, put together without a server."""

from cachesvc.informers.informer import Informer, State
from cachesvc.kube.encoding import Shape
from cachesvc.kube.fields import parse_fields, selectable_fields
from cachesvc.kube.freshness import Freshness
from cachesvc.kube.labels import parse_labels
from cachesvc.kube.negotiation import parse_accept
from cachesvc.kube.paths import parse_path
from cachesvc.kube.query import parse_query
from cachesvc.kube.request import parse_read
from cachesvc.kube.resources import Resource, ResourceInfo
from cachesvc.kube.scope import Scope, Selector
from cachesvc.store.store import Store
from tests.support.strategies import encoded

PODS = Resource("", "v1", "pods")
POD_SHAPE = Shape("v1", "Pod", "PodList")


def selector(namespace="", labels="", fields=""):
    return Selector(namespace, parse_labels(labels), parse_fields(fields))


def read_of(url):
    path, _, query = url.partition("?")
    return parse_read(parse_path(path), parse_query(query.encode()), parse_accept(b""), Freshness(), True)


def store_of(informer, pods):
    store = Store(informer.intake.layout)
    for pod in pods:
        store.put(informer.intake.admit(encoded(pod), informer.store.objects))
    return store


def synced_informer(scope=None, pods=(), version=1):
    informer = Informer(scope or Scope(PODS))
    info = ResourceInfo(PODS, "Pod", True, frozenset({"list", "watch"}))
    informer.describe(info, POD_SHAPE, selectable_fields(PODS))
    informer.replace(store_of(informer, pods), version, began=0)
    informer.mark(State.SYNCED)
    return informer
