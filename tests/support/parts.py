"""The sidecar's pure parts, put together without a server."""

from unittest.mock import Mock

from cachesvc import clock
from cachesvc.informers.informer import Health, Informer, State
from cachesvc.informers.informer.informer import Settings
from cachesvc.informers.informer.schema import Schema
from cachesvc.informers.reads.decision import decide
from cachesvc.informers.reads.informer import informers_for
from cachesvc.informers.reads.readable import ReadState
from cachesvc.informers.registry.routing import Route
from cachesvc.kube.encoding import WireFormat
from cachesvc.kube.fields import parse_fields, selectable_fields
from cachesvc.kube.labels import parse_labels
from cachesvc.kube.negotiation import parse_accept
from cachesvc.kube.paths import parse_path
from cachesvc.kube.query import parse_query
from cachesvc.kube.reasons import Reason
from cachesvc.kube.request import parse_cache_control, parse_read
from cachesvc.kube.resources import Resource
from cachesvc.kube.scope import Scope, Selector
from cachesvc.kube.wire import Event, parse_page
from cachesvc.store.store import Store
from tests.support.strategies import encoded, pod_at

PODS = Resource("", "v1", "pods")
POD_FORMAT = WireFormat("v1", "Pod", "PodList")
WIDGETS = Resource("example.com", "v1", "widgets")
WIDGET_FORMAT = WireFormat("example.com/v1", "Widget", "WidgetList", typed_items=True, always_continue=True)


def selector(namespace="", labels="", fields=""):
    return Selector(namespace, parse_labels(labels), parse_fields(fields))


def read_of(url, accept="", cache_control="", own_identity=True):
    path, _, query = url.partition("?")
    headers = parse_accept(accept.encode()), parse_cache_control(cache_control.encode())
    return parse_read(parse_path(path), parse_query(query.encode()), *headers, own_identity)


def decided(url, *informers, state=None, if_none=Reason.UNCOVERED_NAMESPACE, **headers):
    """The first decision on a read or, with its `state`, a later one. No request is made."""
    read, now = read_of(url, **headers), clock.now()
    candidates = informers_for(read, Route(informers, if_none), Mock())
    return decide(read, candidates, state or ReadState(now), now)


def store_of(informer, pods):
    store = Store(informer.fields.extractor)
    for pod in pods:
        store.put(informer.admit(encoded(pod), may_be_stored=True))
    return store


def page_of(pods, version):
    metadata = {"resourceVersion": str(version)}
    return parse_page(encoded({"kind": "PodList", "metadata": metadata, "items": pods}))


def new_informer(scope=None, **settings):
    return Informer(scope or Scope(PODS), Settings(**settings))


def synced_informer(scope=None, pods=(), version=1, **settings):
    """With WIDGETS for its resource, it takes the same `pods` for custom objects."""
    informer = new_informer(scope, **settings)
    resource = informer.scope.resource
    wire_format = WIDGET_FORMAT if resource == WIDGETS else POD_FORMAT
    informer.describe(Schema.of(informer.scope, True, wire_format, "v1"), selectable_fields(resource))
    informer.replace(store_of(informer, pods), version, began=0)
    informer.mark(Health(State.SYNCED))
    return informer


def tell(informer, kind, key, version, **content):
    """Applies one event of the apiserver's, for a key such as `a/p`."""
    informer.apply(Event(kind, encoded(pod_at(*key.split("/"), version, **content))))


def subscribe(informer, url):
    read = read_of(url)
    return informer.contents.broadcaster.subscribe(read.scope, read.query.version or None)


def drained(subscription):
    return [(each.type.decode(), each.object.key, each.version) for each in subscription.drain() if each]
