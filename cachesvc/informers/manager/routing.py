"""Finds the informers that a request concerns, without looking at any others."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cachesvc.informers.informer import Informer
from cachesvc.kube import Reason, Resource
from cachesvc.kube.fields import OWNER, is_selectable
from cachesvc.kube.observations import subjects_of


class Route(NamedTuple):
    """The informers of a read's resource and namespace, those that keep the most first."""

    informers: Sequence[Informer]
    if_none: Reason
    # Field paths that only the cache can select by.
    indexes: frozenset[str] = frozenset({OWNER})


_NO_INFORMER = Route((), Reason.NO_INFORMER)
_OTHER_VERSION = Route((), Reason.UNCOVERED_VERSION)


class Routes:
    def __init__(self, informers: Iterable[Informer]) -> None:
        by_resource: dict[Resource, list[Informer]] = defaultdict(list)
        self._by_subject: dict[str, list[Informer]] = {}
        for informer in sorted(informers, key=lambda each: each.scope.drop_managed_fields):
            by_resource[informer.scope.resource].append(informer)
            self._by_subject.setdefault(informer.scope.resource.group_resource, []).append(informer)
        self._routes = {resource: _by_namespace(resource, each) for resource, each in by_resource.items()}

    def find(self, resource: Resource, namespace: str) -> Route:
        routes = self._routes.get(resource)
        if routes is None:
            return _OTHER_VERSION if resource.group_resource in self._by_subject else _NO_INFORMER
        return routes.get(namespace) or routes[""]

    def concerned_by(self, resource: Resource) -> Sequence[Informer]:
        """Those that hold the objects behind `resource`, in whichever version."""
        return [each for subject in subjects_of(resource) for each in self._by_subject.get(subject, ())]


def _by_namespace(resource: Resource, informers: list[Informer]) -> dict[str, Route]:
    paths = {path for informer in informers for path in informer.settings.indexes}
    indexes = frozenset({OWNER, *(path for path in paths if not is_selectable(resource, path))})
    members: dict[str, list[Informer]] = {"": []} | {each.scope.selector.namespace: [] for each in informers}
    for informer in informers:
        own = informer.scope.selector.namespace
        for namespace in [own] if own else members:
            members[namespace].append(informer)
    return {
        namespace: Route(each, Reason.UNCOVERED_NAMESPACE, indexes) for namespace, each in members.items()
    }
