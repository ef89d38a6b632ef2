"""Finds the members that a merged read must not wait for: those that the others keep overtaking."""

import heapq
import random
from functools import partial
from typing import NamedTuple

from cachesvc.informers.informer import Informer, State
from cachesvc.informers.manager.registry import Registry
from cachesvc.informers.merged.barriers import Barriers
from cachesvc.informers.merged.controls import MOST_IN_A_ROUND, PAUSE, Controls
from cachesvc.informers.reads.waiting import LONGEST_WAIT

# Patience is counted in round trips as well as in seconds, so load stretches it.
_ROUNDS = 5
# A large member's list takes long. Each page is up to four times the last, and this pays for the next.
_LISTED_FOR_A_ROUND = 25
# As long as the apiserver waits for a version.
_CONTROL_TIMEOUT = 3.0


class _Start(NamedTuple):
    at: float
    round: int
    listed: int


class Trial:
    """For one read: how long each member that holds it back has had to confirm."""

    def __init__(self, registry: Registry, controls: Controls, barriers: Barriers) -> None:
        self._registry = registry
        self._controls = controls
        self._barriers = barriers
        self._starts: dict[Informer, _Start] = {}

    @property
    def is_under_way(self) -> bool:
        return bool(self._starts)

    def overtaken(self, suspects: list[Informer], hosts: list[Informer], now: float) -> list[Informer]:
        """Called again and again while the read waits for `suspects`, which are among `hosts`."""
        self._starts = {
            host: self._starts.get(host) or _Start(now, self._controls.begun, host.counts.listed)
            for host in suspects
            if not self._is_in_line(host)
        }
        if self._controls.is_due(now) and any(now - each.at >= PAUSE for each in self._starts.values()):
            self._begin_round(hosts)
        return [
            host
            for host, start in self._starts.items()
            if now - start.at >= LONGEST_WAIT
            and self._controls.answered - start.round
            >= _ROUNDS + (host.counts.listed - start.listed) // _LISTED_FOR_A_ROUND
        ]

    def _is_in_line(self, host: Informer) -> bool:
        """It needs a list that the sidecar has yet to send, which is no fault of its own."""
        return bool(self._barriers.held[host].unknown) and not self._registry.resolver_of(host).has_asked

    def _begin_round(self, hosts: list[Informer]) -> None:
        def doubt(host: Informer) -> tuple[float, ...]:
            # One that only waits in line has done nothing wrong. Chance keeps a failed round from recurring.
            standing = (
                host.health.state is not State.SYNCED,
                host in self._starts,
                host in self._barriers.held,
            )
            is_last = host.scope.selector.namespace == self._controls.last_answering
            return *standing, not is_last, random.random()

        # The apiserver's watch cache must have the awaited writes too, or its lag would look like a member's.
        version = max(host.lag.awaited_write for host in self._starts)
        self._controls.begin(
            {
                host.scope.selector.namespace: partial(
                    self._registry.resolver_of(host).listwatch.list_nothing, version, _CONTROL_TIMEOUT
                )
                for host in heapq.nsmallest(MOST_IN_A_ROUND, hosts, key=doubt)
            }
        )
