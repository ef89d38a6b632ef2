"""The sidecar's pure parts, put together without a server."""

from cachesvc.informers.informer import Health, Informer, State
from cachesvc.informers.informer.informer import Settings
from cachesvc.informers.informer.schema import Schema
from cachesvc.kube.encoding import WireFormat
from cachesvc.kube.fields import parse_fields, selectable_fields
from cachesvc.kube.freshness import Freshness
from cachesvc.kube.labels import parse_labels
from cachesvc.kube.negotiation import parse_accept
from cachesvc.kube.paths import parse_path
from cachesvc.kube.query import parse_query
from cachesvc.kube.request import parse_read
from cachesvc.kube.resources import Resource
from cachesvc.kube.scope import Scope, Selector
from cachesvc.store.store import Store
from tests.support.strategies import encoded

PODS = Resource("", "v1", "pods")
POD_FORMAT = WireFormat("v1", "Pod", "PodList")


def selector(namespace="", labels="", fields=""):
    return Selector(namespace, parse_labels(labels), parse_fields(fields))


def read_of(url):
    path, _, query = url.partition("?")
    return parse_read(parse_path(path), parse_query(query.encode()), parse_accept(b""), Freshness(), True)


def store_of(informer, pods):
    store = Store(informer.fields.extractor)
    for pod in pods:
        store.put(informer.admit(encoded(pod), may_be_stored=True))
    return store


def synced_informer(scope=None, pods=(), version=1, **settings):
    informer = Informer(scope or Scope(PODS), Settings(**settings))
    informer.describe(Schema.of(informer.scope, True, POD_FORMAT, "v1"), selectable_fields(PODS))
    informer.replace(store_of(informer, pods), version, began=0)
    informer.mark(Health(State.SYNCED))
    return informer
