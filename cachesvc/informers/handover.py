"""Moves watchers from a stopped or refused informer to others, with no event lost or repeated."""

from collections.abc import Callable, Iterable

from cachesvc.informers.decision import why_uncovered
from cachesvc.informers.informer import Informer
from cachesvc.kube.request import Read
from cachesvc.kube.scope import Selector
from cachesvc.store.diff import View, difference
from cachesvc.store.history import Gap
from cachesvc.store.stored import StoredObject


def hand_over(leaving: Informer, candidates_for: Callable[[Read], Iterable[Informer]]) -> None:
    """Watchers that no other informer can take stay where they are."""
    gaps: dict[tuple[Informer, Selector], Gap] = {}
    for subscription in list(leaving.feed.subscriptions):
        read = subscription.read
        able = (each for each in candidates_for(read) if _can_take(each, leaving, read))
        heir = next(able, None)
        if heir is None:
            continue
        subscription.queue(subscription.unread(), subscription.view)
        leaving.feed.detach(subscription)
        reached = leaving.version
        if reached < heir.feed.history.floor:
            if (heir, read.selector) not in gaps:
                changes = difference(_matching(leaving, read.selector), _matching(heir, read.selector))
                gaps[heir, read.selector] = Gap(leaving.version, heir.version, changes)
            subscription.queue(
                [gaps[heir, read.selector]], View(Selector(), subscription.view.only_new_generations)
            )
            reached = heir.version
        subscription.start = max(subscription.start, reached)
        heir.feed.attach(subscription)


def _can_take(heir: Informer, leaving: Informer, read: Read) -> bool:
    if not heir.version or heir.refused or why_uncovered(heir, read):
        return False
    return leaving.version >= heir.feed.history.floor or (leaving.loaded and heir.loaded)


def _matching(informer: Informer, selector: Selector) -> dict[str, StoredObject]:
    selector = selector.within(informer.scope.selector)
    return {stored.key: stored for stored in informer.store.candidates(selector) if selector.matches(stored)}
