"""How each informer and entry stands. The admin API's JSON is these records, and the metrics read them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from cachesvc import clock
from cachesvc.bodies import Body, OfResource, resource_fields
from cachesvc.informers.entries.members import Members
from cachesvc.informers.entries.tenants import Tenants
from cachesvc.informers.informer import State
from cachesvc.informers.informer.informer import Counts
from cachesvc.informers.registry.requests import Registration, Source
from cachesvc.kube import Scope


class InformerView(OfResource):
    id: str
    namespace: str = Field(description="Empty for all.")
    label_selector: str
    field_selector: str
    shard_selector: str
    metadata_only: bool
    drop_managed_fields: bool
    indexes: list[str]
    source: Source = Field(description="The first of file, api and on-demand that wants it.")
    holders: list[str]
    selectors: list[str] = Field(description="The ids of the entries of which its namespace is a member.")
    state: State
    error: str | None
    objects: int = Field(description="0 for a shared informer, which stores nothing.")
    bytes: int
    history_bytes: int
    snapshot_bytes: int
    resource_version: str
    age_seconds: float = Field(description="Since it last heard from the apiserver.")
    lag_seconds: float = Field(description="How far its watch is known to be behind.")
    watchers: int
    shared_with: str | None = Field(description="The id of the wider informer that serves it.")

    required: bool = Field(exclude=True)
    is_discovered: bool = Field(exclude=True)
    # Nothing but its `selectors` requests it.
    is_only_a_member: bool = Field(exclude=True)
    snapshots: int = Field(exclude=True)
    fences: int = Field(exclude=True)
    events: int = Field(exclude=True)
    relists: int = Field(exclude=True)
    mismatches: int = Field(exclude=True)
    dropped_watchers: int = Field(exclude=True)


def status_of(registration: Registration) -> InformerView:
    scope, informer, requests = registration.scope, registration.informer, registration.requests
    selector, is_shared = scope.selector, registration.is_shared
    # A shared one has the wider informer's state, version and age, and no counts.
    contents, counts = (None, Counts()) if is_shared else (informer.contents, informer.counts)
    member_of = {request.member_of if selector.namespace else "" for request in requests}
    return InformerView(
        **resource_fields(scope.resource),
        id=scope.id,
        namespace=selector.namespace,
        label_selector=selector.label_text,
        field_selector=selector.field_text,
        shard_selector=selector.shard_text,
        metadata_only=scope.metadata_only,
        drop_managed_fields=scope.drop_managed_fields,
        indexes=sorted({path for request in requests for path in request.indexes}),
        source=requests[0].source,
        holders=sorted({request.holder for request in requests} - {""}),
        selectors=sorted(member_of - {""}),
        state=informer.health.state,
        error=informer.health.error,
        objects=len(contents.store.objects) if contents else 0,
        bytes=contents.store.bytes if contents else 0,
        history_bytes=contents.history.bytes if contents else 0,
        snapshot_bytes=contents.snapshots.bytes if contents else 0,
        resource_version=str(informer.version or ""),
        age_seconds=round(clock.now() - informer.heard_at, 3),
        lag_seconds=round(informer.lag.seconds, 3),
        watchers=counts.watchers_awaiting_sync + (len(contents.broadcaster.subscriptions) if contents else 0),
        shared_with=informer.scope.id if is_shared else None,
        required=registration.is_required,
        is_discovered=informer.schema is not None,
        is_only_a_member="" not in member_of,
        snapshots=len(contents.snapshots) if contents else 0,
        fences=0 if is_shared else len(informer.fences),
        events=counts.events,
        relists=counts.relists,
        mismatches=counts.mismatches,
        dropped_watchers=counts.dropped_watchers,
    )


# There may be thousands at once, and a model would cost three times as much.
@dataclass(slots=True)
class MemberView:
    namespace: str
    informer: Annotated[str, Field(description="The id of its informer.")]
    state: State
    error: str | None
    # Until then it waits for its own informer, or for another required entry's.
    entered: Annotated[bool, Field(description="Merged views and queues show it.")]


class MergedView(Body):
    # Entries that differ only in their namespaces share one view, and so one id.
    id: str
    resource_version: str
    objects: int
    history_bytes: int
    snapshot_bytes: int
    watchers: int

    dropped_watchers: int = Field(exclude=True)


class SelectorView(OfResource):
    id: str
    namespace_selector: str | None
    namespaces: list[str] = Field(description="Those that the entry names.")
    label_selector: str
    field_selector: str
    metadata_only: bool
    source: Source
    holders: list[str]
    started: bool = Field(description="Its first members have entered, but for refused or late ones.")
    error: str | None = Field(description="Why the Namespaces cannot be followed, or that they are too many.")
    members: list[MemberView]
    refused: list[str] = Field(description="The members that are forbidden, missing or oversized.")
    merged: MergedView | None

    required: bool = Field(exclude=True)
    is_over_limit: bool = Field(exclude=True)

    @property
    def is_synced(self) -> bool:
        """Every namespace that it selects has entered, and is synced."""
        members_are = all(each.entered and each.state is State.SYNCED for each in self.members)
        return self.started and not self.is_over_limit and members_are


def selector_statuses(
    tenants: Tenants, view_of: Callable[[Scope], MergedView], only_id: str | None = None
) -> Iterator[SelectorView]:
    """Entries with one id, as from several holders, make one. One that is removed meanwhile is left out."""
    by_id: dict[str, list[Members]] = {}
    for entry, members in tenants.entries.items():
        if only_id in (None, entry.id):
            by_id.setdefault(entry.id, []).append(members)
    for found in by_id.values():
        if alike := [
            each for each in found if tenants.entries.get(each.entry) is each and not each.is_retired
        ]:
            yield _status_of(alike, tenants, view_of)


def _status_of(
    alike: list[Members], tenants: Tenants, view_of: Callable[[Scope], MergedView]
) -> SelectorView:
    entry, namespaces = alike[0].entry, tenants.namespaces.informer
    scopes = {namespace: request.scope for each in alike for namespace, request in each.requests.items()}
    entered = {namespace for each in alike for namespace in each.entered}
    healths = {namespace: tenants.registry.health_of(scopes[namespace]) for namespace in sorted(scopes)}
    trouble = namespaces.health.error if namespaces and entry.selector is not None else None
    return SelectorView(
        **resource_fields(entry.scope.resource),
        id=entry.id,
        namespace_selector=entry.config.namespace_selector,
        namespaces=sorted(filter(None, entry.named)),
        label_selector=entry.scope.selector.label_text,
        field_selector=entry.scope.selector.field_text,
        metadata_only=entry.scope.metadata_only,
        source=min((each.entry.source for each in alike), key=list(Source).index),
        holders=sorted({each.entry.holder for each in alike} - {""}),
        started=not all(each.is_starting for each in alike),
        error=alike[0].error or trouble,
        members=[
            MemberView(name, scopes[name].id, it.state, it.error, name in entered)
            for name, it in healths.items()
        ],
        refused=[namespace for namespace, health in healths.items() if health.refused],
        merged=view_of(entry.scope) if entry.config.merges else None,
        required=any(each.entry.is_required for each in alike),
        is_over_limit=bool(alike[0].excess),
    )
