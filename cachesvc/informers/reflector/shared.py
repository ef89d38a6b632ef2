"""What all the reflectors of the process have in common: their limits, and what they know of the cluster."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Callable, Sequence
from typing import NamedTuple

from cachesvc import clock
from cachesvc.informers.informer import Informer
from cachesvc.informers.reflector.lookups import Lookups
from cachesvc.kube import Resource
from cachesvc.kube.encoding import WireFormat
from cachesvc.kube.wire import ServerVersion
from cachesvc.upstream.client import Upstream
from cachesvc.upstream.discovery import Discovery, server_version
from cachesvc.upstream.errors import ApiError
from cachesvc.upstream.limiter import Limiter
from cachesvc.upstream.listwatch import ListWatch
from cachesvc.upstream.shared_requests import SharedRequests, has_failed

LAG_INTERVAL = 15.0
MOST_CONNECTING = 16
# The group of those that replace an idle watch. It is narrow, so that they never hold up a load.
IDLE = "idle"
# Nobody waits longer for another informer's request, which may hang.
PATIENCE = 1.0
# A refused informer's attempt makes four requests at most, so this keeps them under three a second.
REFUSED_SPACING = 1.5
# Exact lists may be read from etcd, and each check holds a copy of its store's keys.
VERIFIED_AT_ONCE = 4
# An upgrade nearly always cuts watches. This is for one that a load balancer has hidden.
_SERVER_VERSION_LIFETIME = 3600.0
# The apiserver's words when the WatchList feature is off, and when etcd is too old for it.
_NO_STREAMING = ("sendInitialEvents", "RequestWatchProgress")


class Sample(NamedTuple):
    """What a list of one object tells."""

    cluster_version: int
    # Without its kind.
    wire_format: WireFormat


class Streaming:
    """Whether the apiserver streams lists. Few informers try until that is known."""

    def __init__(self) -> None:
        self._is_refused = False
        self._works_for: set[Resource] = set()
        self._trials = Limiter(1, PATIENCE)

    def may_work_for(self, resource: Resource) -> bool:
        return resource in self._works_for or not self._is_refused

    def note_success(self, resource: Resource) -> None:
        self._works_for.add(resource)

    @contextlib.asynccontextmanager
    async def trial(self, resource: Resource) -> AsyncIterator[None]:
        is_known = self._is_refused or self._is_proven_for(resource)
        with contextlib.nullcontext() if is_known else await self._trials.acquire(resource) as permit:
            if permit and self._is_proven_for(resource):
                permit.release()
            try:
                yield
            except ApiError as error:
                self._is_refused |= any(each in error.status.message for each in _NO_STREAMING)
                raise

    def _is_proven_for(self, resource: Resource) -> bool:
        # One success proves little: a resource with no watch cache, as Events, streams on any etcd.
        return resource in self._works_for or len(self._works_for) > 1


class Shared:
    def __init__(
        self, upstream: Upstream, concerned_by: Callable[[Resource, str], Sequence[Informer]]
    ) -> None:
        self.upstream = upstream
        self.discovery = Discovery(upstream)
        self.streaming = Streaming()
        self.connecting = Limiter(
            MOST_CONNECTING, PATIENCE, lambda group: MOST_CONNECTING // (4 if group is IDLE else 1)
        )
        # Its permits are left to expire.
        self.refused = Limiter(1, REFUSED_SPACING)
        self.verifying = Limiter(VERIFIED_AT_ONCE)
        self.lookups = Lookups()
        # The custom resources that clients have listed. Their informers learn the list kind as they load.
        self.listed: set[Resource] = set()
        # It hears what an informer's resource is before that loads anything, and may stop it.
        self.on_discovery: Callable[[Informer], None] = lambda _: None
        self._concerned_by = concerned_by
        self._lag_asked_at: dict[Resource, float] = {}
        self._server_versions = SharedRequests[ServerVersion]()
        self._samples = SharedRequests[Sample](kept_for=60)
        self._release: str | None = None

    def informers_of(self, resource: Resource, namespace: str) -> list[Informer]:
        """Those that hold objects of this namespace, or of any if it is empty."""
        return [each for each in self._concerned_by(resource, namespace) if each.scope.resource == resource]

    def claim_lag_request(self, resource: Resource, now: float) -> bool:
        """One request serves all the informers of a resource."""
        self._lag_asked_at = {each: at for each, at in self._lag_asked_at.items() if now - at < LAG_INTERVAL}
        is_due = resource not in self._lag_asked_at
        self._lag_asked_at.setdefault(resource, now)
        return is_due

    async def server_version(self, since: float | None) -> ServerVersion:
        since = since or clock.now() - _SERVER_VERSION_LIFETIME
        found = await self._server_versions.answer(None, since, lambda: server_version(self.upstream))
        if self._release not in (None, found.git_version):
            self.streaming = Streaming()
        self._release = found.git_version
        return found

    async def sample(self, listwatch: ListWatch, since: float) -> Sample:
        """Each resource has its own, since it may be kept in an etcd of its own."""
        scope = listwatch.scope

        async def request() -> Sample:
            page = await listwatch.probe()
            return Sample(page.version, WireFormat.of(scope.resource.api_version, "", page))

        if siblings := self._samples.find(key := (scope.resource, scope.metadata_only), since):
            # That one's namespace may be forbidden, or hang.
            await asyncio.wait([siblings], timeout=PATIENCE)
            if siblings.done() and not has_failed(siblings):
                return siblings.result()
        return await self._samples.answer(key, math.inf, request)
