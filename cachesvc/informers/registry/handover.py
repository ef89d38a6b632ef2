"""Moves subscriptions from a stopped or refused informer to others, with no event lost or repeated."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from cachesvc.informers.informer import Contents, Informer
from cachesvc.informers.watch.subscription import Subscription
from cachesvc.kube import Scope, Selector, Status
from cachesvc.store import RelistDiff
from cachesvc.store.diff import difference

# The informers that hold a scope's resource and namespace.
Candidates = Callable[[Scope], Iterable[Informer]]


def must_linger(narrower: Informer, wider: Informer | None) -> bool:
    """A running informer stops only once the wider one has reached its version."""
    if not (wider and wider.version and wider.counts.loads):
        return bool(narrower.version and narrower.counts.loads) or narrower.health.refused
    return wider.version < narrower.version and not narrower.health.refused


def version_to_reach(leaving: Informer, candidates: Candidates) -> int:
    """Where a successor's history begins, if `leaving` may still have events to come from before that."""
    floor = max((contents.history.floor for _, _, contents in _moves(leaving, candidates)), default=0)
    is_behind = leaving.contents and leaving.health.may_serve and leaving.contents.position.complete < floor
    return floor if is_behind else 0


def hand_over(leaving: Informer, candidates: Candidates) -> list[tuple[Subscription, Informer]]:
    """Returns those that moved, and where to. Those that no other informer can take stay."""
    diffs: dict[tuple[Informer, Selector], RelistDiff] = {}
    moved = []
    for subscription, successor, contents in _moves(leaving, candidates):
        key = (successor, subscription.scope.selector)
        diff = diffs[key] = diffs.get(key) or _relist_diff(leaving, *key)
        if diff.shows_rewind:
            subscription.end(Status(410, "the cluster's history has changed, as after an etcd restore"))
        else:
            contents.broadcaster.take_over(subscription, diff)
            moved.append((subscription, successor))
    return moved


def _moves(leaving: Informer, candidates: Candidates) -> Iterator[tuple[Subscription, Informer, Contents]]:
    for subscription in list(leaving.contents.broadcaster.subscriptions) if leaving.contents else ():
        scope = subscription.scope
        for other in candidates(scope):
            if other.contents is None or other is leaving or other.health.refused:
                continue
            other.learn_fields_of(leaving)
            joins_up = leaving.version >= other.contents.history.floor or _are_whole(leaving, other)
            if joins_up and not other.why_uncovered(scope.selector, scope.metadata_only):
                yield subscription, other, other.contents
                break


def _relist_diff(leaving: Informer, successor: Informer, selector: Selector) -> RelistDiff:
    """What a subscriber must be told before it can go on in the successor's history."""
    assert leaving.contents and successor.contents
    overlap = leaving.contents.position.complete >= successor.contents.history.floor
    if not _are_whole(leaving, successor) or (overlap and not successor.is_custom):
        return RelistDiff(leaving.version, leaving.version, [])
    same_form = replace(leaving.scope, selector=successor.scope.selector) == successor.scope
    changes = difference(
        leaving.contents.matching(selector), successor.contents.matching(selector), same_form
    )
    if overlap:  # One of the two may have loaded under a newer schema.
        return RelistDiff(
            leaving.version, leaving.version, [change for change in changes if change.is_refresh]
        )
    return RelistDiff(leaving.version, successor.version, changes)


def _are_whole(*informers: Informer) -> bool:
    """One that succeeds a wider informer has its history before it has all its objects."""
    return all(each.counts.loads for each in informers)
