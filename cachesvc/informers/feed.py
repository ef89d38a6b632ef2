"""Hands one informer's changes to its watchers."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator

from cachesvc import clock
from cachesvc.informers.subscription import Subscription
from cachesvc.kube.fields import NAME, NAMESPACE
from cachesvc.kube.labels import Operator
from cachesvc.kube.scope import Scope, Selector
from cachesvc.kube.status import Status
from cachesvc.store import history
from cachesvc.store.diff import View
from cachesvc.store.history import Change, Gap, History

log = logging.getLogger(__name__)

# A write to a socket costs far more than an event, so after waking many watchers the next events
# wait to share one. A lone watcher, or a lone event, is never held.
_HOLD_PER_WATCHER = 0.0005
_LONGEST_HOLD = 0.05
_TIMER_RESOLUTION = 0.001

# Whether it is a label, and its key or path.
_Facet = tuple[bool, str]
_ANY: _Facet = (False, "")


class Feed:
    def __init__(self, scope: Scope) -> None:
        self.history = History()
        self.dropped = 0
        self._scope = scope
        self.subscriptions: set[Subscription] = set()
        self._interests: dict[_Facet, dict[str, set[Subscription]]] = {}
        self._waking: list[Subscription] = []
        self._quiet_until = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def attach(self, subscription: Subscription, has_current_state: bool = False) -> None:
        """Its start must not be below the history's floor."""
        read = subscription.read
        subscription.view = View(read.selector.within(self._scope.selector), read.query.predicate is not None)
        subscription.history = self.history
        subscription.cursor = None if has_current_state else self.history.position_after(subscription.start)
        subscription.leave = self.detach
        self.subscriptions.add(subscription)
        facet, values = _interest(subscription.view.selector)
        for value in values:
            self._interests.setdefault(facet, {}).setdefault(value, set()).add(subscription)
        subscription.wake()

    def detach(self, subscription: Subscription) -> None:
        self.subscriptions.remove(subscription)
        facet, values = _interest(subscription.view.selector)
        by_value = self._interests[facet]
        for value in values:
            by_value[value].remove(subscription)
            if not by_value[value]:
                del by_value[value]
        if not by_value:
            del self._interests[facet]

    def publish(self, entry: Change | Gap, now: float) -> None:
        position = self.history.end
        self.history.append(entry, now)
        if self.subscriptions:
            for audience in self._audiences(entry) if isinstance(entry, Change) else [self.subscriptions]:
                for subscription in audience:
                    if subscription.cursor is None:
                        subscription.cursor = position
                        self._waking.append(subscription)
            if self._waking and self._timer is None:
                if self._quiet_until - now > _TIMER_RESOLUTION:
                    self._timer = asyncio.get_running_loop().call_later(self._quiet_until - now, self._wake)
                else:
                    self._wake()
        if self.history.bytes > history.MAX_BYTES:
            self.evict(now)

    def evict(self, now: float) -> None:
        if not self.history.evict(now):
            return
        for subscription in list(self.subscriptions):
            if subscription.cursor is not None and subscription.cursor < self.history.start:
                log.warning("dropped a watcher of %s that stopped reading or fell behind", self._scope)
                self._drop(subscription)

    def end_all(self, error: Status | None = None) -> None:
        for subscription in list(self.subscriptions):
            subscription.end(error)

    def _audiences(self, change: Change) -> Iterator[set[Subscription]]:
        for (is_label, name), by_value in self._interests.items():
            if not name:
                yield by_value[""]
                continue
            for stored in filter(None, (change.old, change.new)):
                found = stored.labels.get(name, ()) if is_label else stored.field(name)
                for value in (found,) if isinstance(found, str) else found:
                    if value in by_value:
                        yield by_value[value]

    def _wake(self) -> None:
        self._timer = None
        self._quiet_until = clock.now() + min(_LONGEST_HOLD, _HOLD_PER_WATCHER * len(self._waking))
        waking, self._waking = self._waking, []
        for subscription in waking:
            try:
                if not (subscription.push and subscription.push()):
                    subscription.wake()
            except Exception:
                log.exception("dropped a watcher of %s that failed unexpectedly", self._scope)
                self._drop(subscription)

    def _drop(self, subscription: Subscription) -> None:
        """Nothing that goes wrong with one watcher may reach the informer or the others."""
        self.dropped += 1
        subscription.end()
        with contextlib.suppress(Exception):
            subscription.on_drop()


def _interest(selector: Selector) -> tuple[_Facet, tuple[str, ...]]:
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
