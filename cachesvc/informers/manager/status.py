"""How each informer stands, as a value for the admin API and the metrics."""

from dataclasses import dataclass, replace

from cachesvc import clock
from cachesvc.informers.informer import State
from cachesvc.informers.informer.informer import Counts
from cachesvc.informers.manager.wants import Registration, Source
from cachesvc.kube import Scope


@dataclass(frozen=True)
class InformerStatus:
    scope: Scope
    # The first of those that want it.
    source: Source
    holders: list[str]
    indexes: list[str]
    required: bool
    # The ids of the entries with a selector or a merged view of which it is a member.
    selectors: list[str]
    # Nothing but those wants it.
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
    informer, wants = registration.informer, registration.wants
    status = InformerStatus(
        scope=registration.scope,
        source=wants[0].source,
        holders=sorted({want.holder for want in wants if want.holder}),
        indexes=sorted({path for want in wants for path in want.indexes}),
        required=registration.is_required,
        selectors=sorted(
            {want.selection for want in wants if want.selection and want.scope.selector.namespace}
        ),
        is_only_a_member=bool(registration.scope.selector.namespace)
        and all(want.selection for want in wants),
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
    if registration.is_shared or (replica := informer.replica) is None:
        return status
    return replace(
        status,
        objects=len(replica.store.objects),
        bytes=replica.store.bytes,
        history_bytes=replica.history.bytes,
        snapshots=len(replica.snapshots),
        snapshot_bytes=replica.snapshots.bytes,
        watchers=status.watchers + len(replica.broadcaster.subscriptions),
    )
