"""Appends an informer's changes to its history, and tells the subscriptions that they may concern."""

import contextlib
import logging
from collections.abc import Callable, Iterator

from cachesvc.informers.watch.subscription import Link, Subscription
from cachesvc.kube import Scope, Selector, Status
from cachesvc.kube.selector_index import SelectorIndex
from cachesvc.store import Change, History, RelistDiff, history

log = logging.getLogger(__name__)


class Broadcaster:
    def __init__(self, scope: Scope, history: History, count_drop: Callable[[], None]) -> None:
        self.history = history
        self.subscriptions: set[Subscription] = set()
        self._scope = scope
        self._count_drop = count_drop
        self._by_selector: dict[Selector, set[Subscription]] = {}
        self._selectors = SelectorIndex()

    def subscribe(self, scope: Scope, start: int | None) -> Subscription:
        """`start` must not be below the history's floor. None means the current state."""
        if start is None:
            return self._add(Subscription(scope, self.history.version, self._link(scope), None))
        return self._add(Subscription(scope, start, self._link(scope), self.history.position_after(start)))

    def take_over(self, subscription: Subscription, diff: RelistDiff) -> None:
        subscription.move(self._link(subscription.scope), diff)
        self._add(subscription)

    def publish(self, item: Change | RelistDiff, now: float) -> None:
        position, failed = self.history.end, []
        self.history.append(item, now)
        audiences = self._audiences(item) if isinstance(item, Change) else [self.subscriptions]
        # A copy, since a listener may end its subscription.
        for subscription in [each for audience in audiences for each in audience if each.cursor is None]:
            try:
                subscription.note_change_at(position)
            except Exception:
                log.exception("dropped a watcher of %s that failed unexpectedly", self._scope)
                failed.append(subscription)
        for subscription in failed:
            with contextlib.suppress(Exception):
                subscription.drop()
        if self.history.is_over_cap:
            self.evict(now)

    def evict(self, now: float, most: int = history.MAX_BYTES) -> None:
        if self.history.evict(now, most):
            for subscription in [each for each in self.subscriptions if each.has_lost_its_place]:
                log.warning("dropped a watcher of %s that stopped reading or fell behind", self._scope)
                subscription.drop()

    def end_all(self, error: Status | None = None) -> None:
        for subscription in list(self.subscriptions):
            subscription.end(error)

    def _link(self, scope: Scope) -> Link:
        return Link(self.history, scope.selector.within(self._scope.selector), self._remove)

    def _add(self, subscription: Subscription) -> Subscription:
        self.subscriptions.add(subscription)
        if subscription.selector not in self._by_selector:
            self._selectors.add(subscription.selector)
        self._by_selector.setdefault(subscription.selector, set()).add(subscription)
        return subscription

    def _remove(self, subscription: Subscription) -> None:
        if subscription.dropped:
            self._count_drop()
        self.subscriptions.remove(subscription)
        (alike := self._by_selector[subscription.selector]).remove(subscription)
        if not alike:
            del self._by_selector[subscription.selector]
            self._selectors.remove(subscription.selector)

    def _audiences(self, change: Change) -> Iterator[set[Subscription]]:
        states = [each for each in (change.new, change.old) if each] if self.subscriptions else []
        for selector in {each for stored in states for each in self._selectors.may_match(stored)}:
            if any(map(selector.matches, states)):
                yield self._by_selector[selector]
