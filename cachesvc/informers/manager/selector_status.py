"""How each entry with a `namespaceSelector` or a merged view stands, for the admin API and the metrics."""

from dataclasses import dataclass
from typing import NamedTuple

from cachesvc.informers.informer import State
from cachesvc.informers.manager.selections import Members
from cachesvc.informers.manager.tenants import Tenants
from cachesvc.informers.manager.wants import Source
from cachesvc.kube import Scope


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
    for selection, members in tenants.entries.items():
        if not members.is_retired and only_id in (None, selection.id):
            by_id.setdefault(selection.id, []).append(members)
    return [_status_of(alike, tenants) for alike in by_id.values()]


def _status_of(alike: list[Members], tenants: Tenants) -> SelectorStatus:
    selection, namespaces = alike[0].selection, tenants.namespaces.informer
    wants = {namespace: want for each in alike for namespace, want in each.wants.items()}
    members = []
    for namespace, want in sorted(wants.items()):
        health, has_entered = tenants.health_of(want.scope), any(namespace in it.entered for it in alike)
        members.append(
            MemberStatus(namespace, want.scope.id, health.state, health.error, health.refused, has_entered)
        )
    trouble = namespaces.health.error if namespaces and selection.selector is not None else None
    return SelectorStatus(
        id=selection.id,
        scope=selection.scope,
        namespace_selector=selection.entry.namespace_selector,
        namespaces=sorted(filter(None, selection.named)),
        source=min((each.selection.source for each in alike), key=list(Source).index),
        holders=sorted({each.selection.holder for each in alike} - {""}),
        required=any(each.selection.is_required for each in alike),
        has_started=not all(each.is_starting for each in alike),
        error=alike[0].error or trouble,
        is_over_limit=bool(alike[0].excess),
        members=members,
        is_merged=selection.entry.merges,
    )
