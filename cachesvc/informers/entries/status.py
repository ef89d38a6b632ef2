"""How each informer and entry stands, as a value for the admin API and the metrics."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from cachesvc import clock
from cachesvc.informers.entries.entry import Members
from cachesvc.informers.entries.tenants import Tenants
from cachesvc.informers.informer import State
from cachesvc.informers.informer.informer import Counts
from cachesvc.informers.registry.requests import Registration, Source
from cachesvc.kube import Scope


@dataclass(frozen=True)
class InformerStatus:
    scope: Scope
    # The first of those that request it.
    source: Source
    holders: list[str]
    indexes: list[str]
    required: bool
    # The ids of the entries with a selector or a merged view of which it is a member.
    selectors: list[str]
    # Nothing but those requests it.
    is_only_a_member: bool
    # The wider informer that serves it, whose state, version and age are given here.
    shared_with: Scope | None
    state: State
    error: str | None
    version: int
    age: float
    lag: float
    is_discovered: bool
    counts: Counts
    fences: int
    objects: int = 0
    bytes: int = 0
    history_bytes: int = 0
    snapshots: int = 0
    snapshot_bytes: int = 0
    watchers: int = 0


def status_of(registration: Registration) -> InformerStatus:
    informer, requests = registration.informer, registration.requests
    status = InformerStatus(
        scope=registration.scope,
        source=requests[0].source,
        holders=sorted({request.holder for request in requests if request.holder}),
        indexes=sorted({path for request in requests for path in request.indexes}),
        required=registration.is_required,
        selectors=sorted(
            {
                request.member_of
                for request in requests
                if request.member_of and request.scope.selector.namespace
            }
        ),
        is_only_a_member=bool(registration.scope.selector.namespace)
        and all(request.member_of for request in requests),
        shared_with=informer.scope if registration.is_shared else None,
        state=informer.health.state,
        error=informer.health.error,
        version=informer.version,
        age=clock.now() - informer.heard_at,
        lag=informer.lag.seconds,
        is_discovered=informer.schema is not None,
        counts=replace(informer.counts),
        fences=len(informer.fences),
        watchers=0 if registration.is_shared else informer.counts.watchers_awaiting_sync,
    )
    if registration.is_shared or (contents := informer.contents) is None:
        return status
    return replace(
        status,
        objects=len(contents.store.objects),
        bytes=contents.store.bytes,
        history_bytes=contents.history.bytes,
        snapshots=len(contents.snapshots),
        snapshot_bytes=contents.snapshots.bytes,
        watchers=status.watchers + len(contents.broadcaster.subscriptions),
    )


class MemberStatus(NamedTuple):
    namespace: str
    informer_id: str
    state: State
    error: str | None
    is_refused: bool
    # Views and queues show it. Until then it waits for its own informer, or for another required entry's.
    has_entered: bool


class ViewStatus(NamedTuple):
    """Entries that differ only in their namespaces share one view, and so one `id`."""

    id: str
    version: int
    objects: int
    history_bytes: int
    snapshot_bytes: int
    watchers: int
    dropped_watchers: int


@dataclass(frozen=True)
class SelectorStatus:
    id: str
    # With no namespace.
    scope: Scope
    namespace_selector: str | None
    # Those that the entry names.
    namespaces: list[str]
    source: Source
    holders: list[str]
    required: bool
    # Its first members have entered, but for those that are refused or late.
    has_started: bool
    # Why the Namespaces cannot be followed, or that too many are selected.
    error: str | None
    is_over_limit: bool
    members: list[MemberStatus]
    is_merged: bool
    view: ViewStatus | None = None

    @property
    def is_whole(self) -> bool:
        """Every namespace that it selects has entered."""
        return self.has_started and not self.is_over_limit and all(each.has_entered for each in self.members)

    @property
    def refused(self) -> list[MemberStatus]:
        return [each for each in self.members if each.is_refused]


def selector_statuses(tenants: Tenants, only_id: str | None = None) -> list[SelectorStatus]:
    """Without their views. Entries with one id, as from several holders, make one."""
    by_id: dict[str, list[Members]] = {}
    for entry, members in tenants.entries.items():
        if not members.is_retired and only_id in (None, entry.id):
            by_id.setdefault(entry.id, []).append(members)
    return [_status_of(alike, tenants) for alike in by_id.values()]


def _status_of(alike: list[Members], tenants: Tenants) -> SelectorStatus:
    entry, namespaces = alike[0].entry, tenants.namespaces.informer
    requests = {namespace: request for each in alike for namespace, request in each.requests.items()}
    members = []
    for namespace, request in sorted(requests.items()):
        health, has_entered = tenants.health_of(request.scope), any(namespace in it.entered for it in alike)
        members.append(
            MemberStatus(namespace, request.scope.id, health.state, health.error, health.refused, has_entered)
        )
    trouble = namespaces.health.error if namespaces and entry.selector is not None else None
    return SelectorStatus(
        id=entry.id,
        scope=entry.scope,
        namespace_selector=entry.config.namespace_selector,
        namespaces=sorted(filter(None, entry.named)),
        source=min((each.entry.source for each in alike), key=list(Source).index),
        holders=sorted({each.entry.holder for each in alike} - {""}),
        required=any(each.entry.is_required for each in alike),
        has_started=not all(each.is_starting for each in alike),
        error=alike[0].error or trouble,
        is_over_limit=bool(alike[0].excess),
        members=members,
        is_merged=entry.config.merges,
    )
