"""What a merged read must wait for: its members' fences, and the minimum version that it names."""

from weakref import WeakKeyDictionary

from cachesvc.informers.consistency.fences import Barrier, Fences
from cachesvc.informers.consistency.unknown_outcomes import Subject
from cachesvc.informers.informer import Informer
from cachesvc.kube import Selector

# A member that has failed reads for this long is in trouble, and the others are answered without it.
STUCK_AFTER = 2.0


class Progress:
    """What earlier reads have found out about members' informers. A reloaded one starts afresh."""

    def __init__(self) -> None:
        # A consistent list showed no difference at this version.
        self.passed: WeakKeyDictionary[Fences, int] = WeakKeyDictionary()
        # The barrier on which a read gave up, its selector, and when.
        self.failed: WeakKeyDictionary[Fences, tuple[Barrier, Selector, float]] = WeakKeyDictionary()

    def is_stuck(self, host: Informer, now: float) -> bool:
        if (failed := self.failed.get(host.fences)) is None:
            return False
        if (barrier := _barrier_of(host, failed[1], failed[0])) is None:
            del self.failed[host.fences]
            return False
        self.failed[host.fences] = (barrier, *failed[1:])
        return now - failed[2] > STUCK_AFTER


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

    def review(self, hosts: list[Informer], now: float) -> None:
        """Leaves in `held` those of `hosts` that cannot answer yet."""
        before, self.held = self.held, {}
        for host in hosts if self._least else [each for each in hosts if each.fences.pending]:
            so_far = before.get(host) or Barrier(self._arrived)
            if host not in self._asked and self._is_behind(host):
                self._asked.add(host)
                host.fences.unknown.add(Subject(host.scope.selector.namespace), now)
                so_far = Barrier(now)
            if barrier := _barrier_of(host, self._selector_for(host), so_far):
                self.held[host] = barrier
            elif host in self._asked:
                self._progress.passed[host.fences] = max(host.version, host.fences.known.highest)
            self.reached = max(self.reached, host.version, host.fences.known.highest)

    def give_up(self, now: float) -> None:
        for host, barrier in self.held.items():
            self._progress.failed.setdefault(host.fences, (barrier, self._selector_for(host), now))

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
