"""What a merged read must wait for: its members' fences, and the minimum version that it names."""

from weakref import WeakKeyDictionary

from cachesvc.informers.consistency.fences import Barrier, Fences
from cachesvc.informers.consistency.unknown_outcomes import Subject
from cachesvc.informers.informer import Informer, State
from cachesvc.informers.manager.registry import Registry
from cachesvc.kube import Selector


class Progress:
    """What earlier reads have found out about members' informers."""

    def __init__(self, registry: Registry) -> None:
        # A consistent list showed no difference at this version. A reloaded informer starts afresh.
        self.passed: WeakKeyDictionary[Fences, int] = WeakKeyDictionary()
        self._registry = registry
        # The barrier on which a read gave up, and its selector.
        self._stuck: dict[Informer, tuple[Barrier, Selector]] = {}

    def note_stuck(self, host: Informer, barrier: Barrier, selector: Selector) -> None:
        self._stuck[host] = (barrier, selector)
        self._registry.shared.lookups.set_aside(host.scope.resource, host.scope.selector.namespace)

    def is_stuck(self, host: Informer) -> bool:
        """Until it has passed the barrier on which a read gave up."""
        if host not in self._stuck:
            return False
        so_far, selector = self._stuck[host]
        # One that is no longer wanted may still run, until another can take over.
        running = self._registry.routes.find(host.scope.resource, host.scope.selector.namespace).informers
        if host in running and (barrier := _barrier_of(host, selector, so_far)):
            self._stuck[host] = (barrier, selector)
            return True
        del self._stuck[host]
        self._registry.shared.lookups.take_back(host.scope.resource, host.scope.selector.namespace)
        return False

    def tidy(self) -> None:
        """No read waits for a stuck member, so none would ask on its behalf."""
        for host in filter(self.is_stuck, list(self._stuck)):
            self._registry.resolver_of(host).resolve(self._stuck[host][0].unknown, is_urgent=False)


class Barriers:
    """For one read. Fences that are raised after it has arrived do not concern it."""

    def __init__(self, selector: Selector, least_version: int, arrived: float, progress: Progress) -> None:
        self.held: dict[Informer, Barrier] = {}
        # The highest version that a member or a consistent list has shown the cluster to have reached.
        self.reached = 0
        self._selector = selector
        self._least = least_version
        self._arrived = arrived
        self._progress = progress
        # Those that are behind the minimum version, and were given an unknown outcome to resolve.
        self._asked: set[Informer] = set()
        self._given_up: set[Informer] = set()

    def review(self, hosts: list[Informer], now: float) -> None:
        """Leaves in `held` those of `hosts` that cannot answer yet."""
        before, self.held = self.held, {}
        for host in hosts if self._least else [each for each in hosts if each.fences.pending]:
            so_far = before.get(host) or Barrier(self._arrived)
            if host not in self._asked and self._is_behind(host):
                if self._progress.is_stuck(host):  # Another fence would only put off its recovery.
                    self.held[host] = so_far
                    continue
                self._asked.add(host)
                host.fences.unknown.add(Subject(host.scope.selector.namespace), now)
                so_far = Barrier(now)
            if barrier := _barrier_of(host, self._selector_for(host), so_far):
                self.held[host] = barrier
            elif host in self._asked:
                self._progress.passed[host.fences] = max(host.version, host.fences.known.highest)
            self.reached = max(self.reached, host.version, host.fences.known.highest)

    def may_be_healthy(self, host: Informer) -> bool:
        is_stuck = host in self._given_up or self._progress.is_stuck(host)
        return host.health.state is State.SYNCED and not is_stuck

    def give_up_on(self, host: Informer) -> None:
        self._given_up.add(host)
        self._progress.note_stuck(host, self.held[host], self._selector_for(host))

    def _selector_for(self, host: Informer) -> Selector:
        return Selector() if host in self._asked else self._selector

    def _is_behind(self, host: Informer) -> bool:
        has_reached = host.replica is None or host.replica.position.has_reached(self._least)
        return not has_reached and self._progress.passed.get(host.fences, 0) < self._least


def _barrier_of(host: Informer, selector: Selector, so_far: Barrier) -> Barrier | None:
    if host.replica is None or not host.fences.pending:
        return None
    selector = selector._replace(namespace=host.scope.selector.namespace).within(host.scope.selector)
    return host.fences.barrier_for_list(selector, host.replica.store.objects, so_far)
