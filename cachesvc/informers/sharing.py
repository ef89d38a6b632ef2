"""Which scopes need a watch of their own."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from cachesvc.kube.resources import Resource
from cachesvc.kube.scope import Scope


def plan_sharing(scopes: Sequence[Scope], refused: Collection[Scope]) -> dict[Scope, Scope]:
    """Maps each scope, given oldest first, to the one that serves it. A refused one serves no other."""
    age = {scope: place for place, scope in enumerate(scopes)}
    by_place: dict[tuple[Resource, str], list[Scope]] = defaultdict(list)
    for scope in scopes:
        if scope not in refused:
            by_place[scope.resource, scope.selector.namespace].append(scope)

    def covering(scope: Scope) -> Iterator[Scope]:
        for namespace in {"", scope.selector.namespace}:
            others = by_place[scope.resource, namespace]
            yield from (other for other in others if other != scope and other.covers(scope))

    def yields_to(scope: Scope, other: Scope) -> bool:
        return scope in refused or age[other] < age[scope] or not scope.covers(other)

    roots = {scope for scope in scopes if not any(yields_to(scope, other) for other in covering(scope))}
    return {
        scope: scope
        if scope in roots
        else min(roots.intersection(covering(scope)), key=age.__getitem__, default=scope)
        for scope in scopes
    }
