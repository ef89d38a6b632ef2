"""What all the reflectors of the process have in common."""

import asyncio
from collections.abc import Callable, Sequence

from cachesvc.informers.informer import Informer
from cachesvc.informers.reflector.door import WIDTH, Door
from cachesvc.informers.reflector.lookups import Lookups
from cachesvc.informers.reflector.surveys import Surveys
from cachesvc.informers.reflector.turns import RefusedTurns
from cachesvc.kube import Resource
from cachesvc.upstream.client import Upstream

LAG_INTERVAL = 15.0
# Exact lists may be read from etcd, and each check holds a copy of its store's keys.
_VERIFIED_AT_ONCE = 4


class Shared:
    def __init__(
        self, upstream: Upstream, concerned_by: Callable[[Resource, str], Sequence[Informer]]
    ) -> None:
        self.upstream = upstream
        self.door = Door()
        # Silent watches queue here while still open. It is narrower, so that they never fill the other.
        self.reopening = Door(WIDTH // 4)
        self.lookups = Lookups()
        self.surveys = Surveys()
        # They hear what an informer's resource is before it loads anything, and may stop it.
        self.survey_listeners: list[Callable[[Informer], None]] = []
        self.refused_turns = RefusedTurns()
        self.verifying = asyncio.Semaphore(_VERIFIED_AT_ONCE)
        self._concerned_by = concerned_by
        self._lag_asked_at: dict[Resource, float] = {}

    def informers_of(self, resource: Resource, namespace: str) -> list[Informer]:
        """Those that hold objects of this namespace, or of any if it is empty."""
        return [each for each in self._concerned_by(resource, namespace) if each.scope.resource == resource]

    def claim_lag_request(self, resource: Resource, now: float) -> bool:
        """One request serves all the informers of a resource."""
        self._lag_asked_at = {each: at for each, at in self._lag_asked_at.items() if now - at < LAG_INTERVAL}
        is_due = resource not in self._lag_asked_at
        self._lag_asked_at.setdefault(resource, now)
        return is_due
