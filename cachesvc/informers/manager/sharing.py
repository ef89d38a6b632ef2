"""Which scopes need a watch of their own."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from cachesvc.kube import Resource, Scope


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


class Progress(NamedTuple):
    """How far a running informer has come."""

    loaded: bool = False
    refused: bool = False
    version: int = 0
    # Its watchers may be owed events from before the history of the informer that would take them.
    owes_events: bool = False


def delay_handovers(plan: Mapping[Scope, Scope], running: Mapping[Scope, Progress]) -> dict[Scope, Scope]:
    """The plan for now: a running informer gives way only once a wider one has reached its version.

    That holds for one that is no longer wanted too, which the result then has as a key.
    """

    def progress(scope: Scope) -> Progress:
        return running.get(scope, Progress())

    def must_linger(scope: Scope, wider: Scope) -> bool:
        if not progress(wider).loaded:
            return running[scope].loaded or running[scope].refused
        return progress(wider).version < running[scope].version and not running[scope].refused

    def successor(scope: Scope) -> Scope | None:
        if scope in plan:
            return plan[scope]
        able = (each for each in plan.values() if each.covers(scope) and not progress(each).refused)
        return None if running[scope].refused else next(able, None)

    lingering = [
        scope
        for scope in running
        if running[scope].owes_events
        or ((wider := successor(scope)) and wider != scope and must_linger(scope, wider))
    ]
    delayed = {**plan, **{scope: scope for scope in lingering}}
    for scope, wider in plan.items():
        if scope not in running and scope != wider and not progress(wider).loaded:
            # Until the wider one has loaded, one that lingers serves it better.
            delayed[scope] = next(
                (each for each in lingering if running[each].loaded and each.covers(scope)), wider
            )
    return delayed
