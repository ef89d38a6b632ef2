"""Finds the informers that a request concerns, without looking at any others."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from cachesvc.informers.informer import Informer
from cachesvc.kube import Reason, Resource
from cachesvc.kube.fields import OWNER, is_selectable
from cachesvc.kube.observations import subjects_of


class Route(Struct):
    """The informers of a read's resource and namespace, those that keep the most first."""

    informers: Sequence[Informer]
    if_none: Reason
    # Field paths that only the cache can select by.
    indexes: frozenset[str] = frozenset({OWNER})
    # What `informers_for` has made of it, for the next ordinary read.
    candidates: Any = None

    def through(self, informers: Sequence[Informer]) -> "Route":
        return Route(informers, self.if_none, self.indexes)


_NO_INFORMER = Route((), Reason.NO_INFORMER)
_OTHER_VERSION = Route((), Reason.UNCOVERED_VERSION)


class _Places:
    """The informers of one resource."""

    def __init__(self, resource: Resource) -> None:
        # Each with the paths that it indexes.
        self.by_namespace: dict[str, dict[Informer, frozenset[str]]] = {}
        # Each is made when a read first needs it after a change.
        self.routes: dict[str, Route] = {}
        self._indexes: Counter[str] = Counter()
        self._resource = resource

    def add(self, informer: Informer) -> None:
        informers = self.by_namespace.setdefault(informer.scope.selector.namespace, {})
        self._indexes.update(informer.settings.indexes)
        self._indexes -= Counter(informers.get(informer, ()))
        informers[informer] = informer.settings.indexes
        self.routes.clear()

    def remove(self, informer: Informer) -> None:
        namespace = informer.scope.selector.namespace
        self._indexes -= Counter(self.by_namespace[namespace].pop(informer))
        if not self.by_namespace[namespace]:
            del self.by_namespace[namespace]
        self.routes.clear()

    def make_route(self, namespace: str) -> Route:
        indexes = frozenset({OWNER, *(it for it in self._indexes if not is_selectable(self._resource, it))})
        informers = sorted(self.holding(namespace), key=lambda each: each.scope.drop_managed_fields)
        route = self.routes[namespace] = Route(informers, Reason.UNCOVERED_NAMESPACE, indexes)
        return route

    def holding(self, namespace: str) -> list[Informer]:
        return [each for place in dict.fromkeys([namespace, ""]) for each in self.by_namespace.get(place, ())]


class Routes:
    def __init__(self) -> None:
        self._places: dict[Resource, _Places] = {}
        self._versions: dict[str, set[Resource]] = {}

    def add(self, informer: Informer) -> None:
        """Also for one whose indexes have changed."""
        resource = informer.scope.resource
        self._places[resource] = self._places.get(resource) or _Places(resource)
        self._places[resource].add(informer)
        self._versions.setdefault(resource.group_resource, set()).add(resource)

    def remove(self, informer: Informer) -> None:
        resource = informer.scope.resource
        self._places[resource].remove(informer)
        if not self._places[resource].by_namespace:
            del self._places[resource]
            self._versions[resource.group_resource].remove(resource)
            if not self._versions[resource.group_resource]:
                del self._versions[resource.group_resource]

    def find(self, resource: Resource, namespace: str) -> Route:
        if places := self._places.get(resource):
            place = namespace if namespace in places.by_namespace else ""
            return places.routes.get(place) or places.make_route(place)
        return _OTHER_VERSION if resource.group_resource in self._versions else _NO_INFORMER

    def follow(self, resource: Resource) -> bool:
        return not self._versions.keys().isdisjoint(subjects_of(resource))

    def concerned_by(self, resource: Resource, namespace: str = "") -> list[Informer]:
        """Those that hold the objects behind `resource`, in whichever version, in this namespace or any."""
        found = [
            self._places[each] for name in subjects_of(resource) for each in self._versions.get(name, ())
        ]
        if namespace:
            return [each for places in found for each in places.holding(namespace)]
        return [each for places in found for some in places.by_namespace.values() for each in some]
