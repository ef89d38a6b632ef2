"""Moves watchers from a stopped or refused informer to others, with no event lost or repeated."""

from collections.abc import Callable, Iterable

from cachesvc.informers.decision import why_uncovered
from cachesvc.informers.informer import Informer
from cachesvc.informers.reflector import Reflector
from cachesvc.kube.request import Read
from cachesvc.kube.scope import Selector
from cachesvc.kube.status import Status
from cachesvc.store.diff import View, difference
from cachesvc.store.history import Gap
from cachesvc.store.stored import StoredObject


def hand_over(leaving: Informer, candidates_for: Callable[[Read], Iterable[Reflector]]) -> None:
    """Watchers that no other informer can take stay where they are."""
    gaps: dict[tuple[Informer, Selector], Gap] = {}
    for subscription in list(leaving.feed.subscriptions):
        read = subscription.read
        taker = next((each for each in candidates_for(read) if _can_take(each.informer, leaving, read)), None)
        if taker is None:
            continue
        heir, reached = taker.informer, leaving.version
        subscription.queue(subscription.unread(), subscription.view)
        if reached < heir.feed.history.floor:
            if (heir, read.selector) not in gaps:
                changes = difference(_matching(leaving, read.selector), _matching(heir, read.selector))
                gaps[heir, read.selector] = Gap(reached, heir.version, changes)
            gap, reached = gaps[heir, read.selector], heir.version
            if gap.shows_rewind:
                subscription.end(Status(410, "the cluster's history has changed, as after an etcd restore"))
                continue
            subscription.queue([gap], View(Selector(), subscription.view.only_new_generations))
        leaving.feed.detach(subscription)
        subscription.start = max(subscription.start, reached)
        heir.feed.attach(subscription)
        if subscription.start > heir.version:
            taker.settler.verify_start(subscription)


def _can_take(heir: Informer, leaving: Informer, read: Read) -> bool:
    if not heir.version or heir.refused or why_uncovered(heir, read):
        return False
    return leaving.version >= heir.feed.history.floor or (leaving.loaded and heir.loaded)


def _matching(informer: Informer, selector: Selector) -> dict[str, StoredObject]:
    candidates, remaining = informer.store.select(selector.within(informer.scope.selector))
    return {stored.key: stored for stored in candidates if remaining.matches(stored)}
