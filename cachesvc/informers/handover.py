"""Moves watchers from a stopped or refused informer to others, with no event lost or repeated."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from cachesvc.informers.decision import why_uncovered
from cachesvc.informers.informer import Informer
from cachesvc.informers.reflector import Reflector
from cachesvc.kube.request import Read
from cachesvc.kube.scope import Selector
from cachesvc.kube.status import Status
from cachesvc.store.diff import View, difference
from cachesvc.store.history import Gap
from cachesvc.store.stored import StoredObject

_Candidates = Callable[[Read], Iterable[Reflector]]


def version_to_reach(leaving: Informer, candidates_for: _Candidates) -> int | None:
    """Where the history of an heir begins, if `leaving` may still have events to come from before that."""
    takers = (_taker(leaving, each.read, candidates_for) for each in leaving.feed.subscriptions)
    floor = max((each.informer.feed.history.floor for each in takers if each), default=0)
    behind = floor > max(leaving.complete_version, leaving.quiet_until)
    return floor if behind and leaving.loaded and not leaving.refused else None


def hand_over(leaving: Informer, candidates_for: _Candidates) -> None:
    """Watchers that no other informer can take stay where they are."""
    gaps: dict[tuple[Informer, Selector], Gap] = {}
    for subscription in list(leaving.feed.subscriptions):
        read = subscription.read
        if (taker := _taker(leaving, read, candidates_for)) is None:
            continue
        heir = taker.informer
        if (heir, read.selector) not in gaps:
            gaps[heir, read.selector] = _gap(leaving, heir, read.selector)
        gap = gaps[heir, read.selector]
        if gap.shows_rewind:
            subscription.end(Status(410, "the cluster's history has changed, as after an etcd restore"))
            continue
        subscription.queue(subscription.unread(), subscription.view)
        if gap.changes or gap.version > gap.before:
            subscription.queue([gap], View(Selector(), subscription.view.only_new_generations))
        leaving.feed.detach(subscription)
        subscription.start = max(subscription.start, gap.version)
        heir.feed.attach(subscription)
        if subscription.start > heir.version:
            taker.settler.verify_start(subscription)


def _gap(leaving: Informer, heir: Informer, selector: Selector) -> Gap:
    """What a watcher must be told before it can go on in the heir's history."""
    overlap = leaving.complete_version >= heir.feed.history.floor
    if not (leaving.loaded and heir.loaded) or (overlap and not heir.is_custom):
        return Gap(leaving.version, leaving.version, [])
    same_form = replace(leaving.scope, selector=heir.scope.selector) == heir.scope
    changes = difference(_matching(leaving, selector), _matching(heir, selector), same_form)
    if overlap:  # One of the two may have loaded under a newer schema.
        return Gap(leaving.version, leaving.version, [change for change in changes if change.is_refresh])
    return Gap(leaving.version, heir.version, changes)


def _taker(leaving: Informer, read: Read, candidates_for: _Candidates) -> Reflector | None:
    return next((each for each in candidates_for(read) if _can_take(each.informer, leaving, read)), None)


def _can_take(heir: Informer, leaving: Informer, read: Read) -> bool:
    if heir is leaving or not heir.version or heir.refused or why_uncovered(heir, read):
        return False
    return leaving.version >= heir.feed.history.floor or (leaving.loaded and heir.loaded)


def _matching(informer: Informer, selector: Selector) -> dict[str, StoredObject]:
    candidates, remaining = informer.store.select(selector.within(informer.scope.selector))
    return {stored.key: stored for stored in candidates if remaining.matches(stored)}
