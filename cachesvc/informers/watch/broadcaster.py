"""Appends an informer's changes to its history, and tells the subscriptions that they may concern."""

import contextlib
import logging
from collections.abc import Callable, Iterator

from cachesvc.informers.watch.subscription import Link, Subscription
from cachesvc.kube import Scope, Selector, Status
from cachesvc.kube.fields import NAME, NAMESPACE
from cachesvc.kube.labels import Operator
from cachesvc.store import Change, Gap, History, history

log = logging.getLogger(__name__)

# Whether it is a label, and its key or path.
_Facet = tuple[bool, str]
_ANY: _Facet = (False, "")


class Broadcaster:
    def __init__(self, scope: Scope, history: History, count_drop: Callable[[], None]) -> None:
        self.history = history
        self.subscriptions: set[Subscription] = set()
        self._scope = scope
        self._count_drop = count_drop
        # Each subscription is indexed by one term of its selector, so a change finds it without a scan.
        self._by_term: dict[_Facet, dict[str, set[Subscription]]] = {}

    def subscribe(self, scope: Scope, start: int | None) -> Subscription:
        """`start` must not be below the history's floor. None means the current state."""
        if start is None:
            return self._add(Subscription(scope, self.history.version, self._link(scope), None))
        return self._add(Subscription(scope, start, self._link(scope), self.history.position_after(start)))

    def take_over(self, subscription: Subscription, gap: Gap) -> None:
        subscription.move(self._link(subscription.scope), gap)
        self._add(subscription)

    def publish(self, item: Change | Gap, now: float) -> None:
        position, failed = self.history.end, []
        self.history.append(item, now)
        for audience in self._audiences(item) if isinstance(item, Change) else [self.subscriptions]:
            for subscription in audience:
                try:
                    subscription.note_change_at(position)
                except Exception:
                    log.exception("dropped a watcher of %s that failed unexpectedly", self._scope)
                    failed.append(subscription)
        for subscription in failed:
            with contextlib.suppress(Exception):
                subscription.drop()
        if self.history.bytes > history.MAX_BYTES:
            self.evict(now)

    def evict(self, now: float) -> None:
        if self.history.evict(now):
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
        facet, values = _indexed_term(subscription.selector)
        for value in values:
            self._by_term.setdefault(facet, {}).setdefault(value, set()).add(subscription)
        return subscription

    def _remove(self, subscription: Subscription) -> None:
        if subscription.dropped:
            self._count_drop()
        self.subscriptions.remove(subscription)
        facet, values = _indexed_term(subscription.selector)
        by_value = self._by_term[facet]
        for value in values:
            by_value[value].remove(subscription)
            if not by_value[value]:
                del by_value[value]
        if not by_value:
            del self._by_term[facet]

    def _audiences(self, change: Change) -> Iterator[set[Subscription]]:
        for (is_label, name), by_value in self._by_term.items():
            if not name:
                yield by_value[""]
                continue
            for stored in filter(None, (change.old, change.new)):
                found = stored.labels.get(name, ()) if is_label else stored.field(name)
                for value in (found,) if isinstance(found, str) else found:
                    if value in by_value:
                        yield by_value[value]


def _indexed_term(selector: Selector) -> tuple[_Facet, tuple[str, ...]]:
    """One condition, likely the rarest, that every object the selector matches must meet."""
    equalities = sorted((term for term in selector.fields if not term.negated), key=lambda t: t.path != NAME)
    if equalities:
        return (False, equalities[0].path), (equalities[0].value,)
    if selector.namespace:
        return (False, NAMESPACE), (selector.namespace,)
    for key, operator, values in selector.labels:
        if operator is Operator.IN:
            return (True, key), values
    return _ANY, ("",)
