"""The merged views that the entries call for, and how a namespace joins or leaves them."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import TypeVar

from cachesvc import clock
from cachesvc.informers.entries.members import Members
from cachesvc.informers.entries.on_demand import OnDemand
from cachesvc.informers.entries.status import MergedView
from cachesvc.informers.entries.table import Table
from cachesvc.informers.entries.tenants import FIRST_MEMBERS_TIMEOUT
from cachesvc.informers.feed import serving_informer
from cachesvc.informers.informer.record import record
from cachesvc.informers.merged.health import health_of
from cachesvc.informers.merged.pauses import Pauses
from cachesvc.informers.merged.reads import candidates_among
from cachesvc.informers.merged.view import View
from cachesvc.informers.reads.readable import Candidates, Holdup
from cachesvc.kube import Read, Reason, Resource, Scope, Selector, Status
from cachesvc.kube.fields import OWNER
from cachesvc.kube.observations import Observation, Present, namespace_of, subjects_of
from cachesvc.store import StoredObject

_NO_NAMES = Holdup(
    Reason.NOT_SYNCED, FIRST_MEMBERS_TIMEOUT, cause="the apiserver's discovery has not answered yet"
)

Group = TypeVar("Group", bound=Hashable)


class Views:
    def __init__(self, table: Table, on_demand: OnDemand) -> None:
        self.pauses = Pauses(self._is_absent)
        self._table, self._tenants, self._on_demand = table, table.tenants, on_demand
        self._starts_with_views = any(entry.merges for entry in table.registry.config.entries)
        self._views: dict[Scope, View] = {}
        # By group and resource, under each name that the objects have. Those that hold the most come first.
        self._by_subject: dict[str, list[View]] = {}
        self._tenants.listeners.append(self)
        table.registry.on_sweep.append(self._sweep)

    def status_of(self, scope: Scope) -> MergedView:
        return self._views[scope].status()

    def showing(self, resource: Resource) -> Sequence[View]:
        """In whichever API version."""
        return self._by_subject.get(resource.group_resource, ())

    def candidates_for(self, read: Read) -> Candidates | None:
        """For a read of all namespaces. None if no view shows its resource."""
        # Until discovery has resolved the file's names, any resource may turn out to be merged.
        if self._starts_with_views and not self._table.file_is_published:
            return Candidates((), _NO_NAMES, is_merged=True)
        if views := self.showing(read.target.resource):
            self._on_demand.note_use(read.target.resource)
            return candidates_among(views, read)
        return None

    def record(self, resource: Resource, observation: Observation, now: float) -> None:
        """For the namespaces in which no informer would: a member that has lost its own, or one to come."""
        for view in self.showing(resource):
            if stand_in := view.stand_ins.get(namespace := namespace_of(observation)):
                record(stand_in, resource, observation, now)
            elif namespace and namespace not in view.members:
                is_write = isinstance(observation, Present) and observation.written
                for members in view.entries:
                    # Where the sidecar is refused, only a write is worth another try.
                    if is_write or namespace not in members.requests:
                        self._tenants.note_write(members, namespace, now)

    def note_entries(self) -> None:
        wanted: dict[Scope, list[Members]] = {}
        for entry, members in self._tenants.entries.items():
            if entry.config.merges:
                wanted.setdefault(entry.scope, []).append(members)
        wanted = {scope: each for scope, each in wanted.items() if not all(it.is_retired for it in each)}
        for scope in self._views.keys() - wanted.keys():
            reason = Status(410, f"the merged view of {scope} was removed or changed; list again")
            self._views.pop(scope).close(reason)
        self._by_subject = {}
        for scope in sorted(wanted, key=_narrowness):
            view = self._views[scope] = self._views.get(scope) or View(scope, self._tenants)
            view.entries, view.health = wanted[scope], None
            entered = {namespace for each in view.entries for namespace in each.entered}
            for namespace in sorted(entered - view.members.keys()):
                self._follow([view], namespace)
            view.has_started = view.has_started or not any(each.is_starting for each in view.entries)
            for name in subjects_of(scope.resource):
                self._by_subject.setdefault(name, []).append(view)

    def note_namespace(self, namespace: str) -> None:
        self._follow(self._views.values(), namespace)

    def _sweep(self, now: float) -> None:
        for view in self._views.values():
            view.sweep(now)
            if (watchers := view.contents.watchers) and watchers.subscriptions:
                self._on_demand.note_use(view.scope.resource)
                if not view.informers and health_of(view, Selector(), now).is_too_stale:
                    watchers.end_all()
        self.pauses.sweep(now)

    def _follow(self, views: Collection[View], namespace: str) -> None:
        joining, leaving = {}, {}
        for view in views:
            view.health, feed = None, view.members.get(namespace)
            has_entered = any(namespace in each.entered for each in view.entries)
            if has_entered and not feed:
                joining[view] = _objects_to_come(view, namespace)
            elif feed and not has_entered:
                leaving[view] = feed.last_seen.values()
        for view in owned_first(joining):
            view.join(namespace, self._version_for(view))
            if view.has_started:
                self.pauses.note_join(namespace, view.id, bool(joining[view]), clock.now())
        for view in reversed(owned_first(leaving)):
            view.leave(namespace, self._version_for(view))
            if view.has_started:
                self.pauses.note_leave(namespace, view.id, clock.now())

    def _version_for(self, view: View) -> int:
        # Events may be kept in another etcd than Namespaces, with versions of its own.
        return 0 if view.scope.resource.plural == "events" else self._tenants.namespaces.version

    def _is_absent(self, resource: Resource, key: str) -> bool:
        namespace, views = key.partition("/")[0], self.showing(resource)
        knowing = [it for it in views if namespace in it.members and namespace not in it.dropped]
        return bool(knowing) and not any(key in each.contents.objects for each in knowing)


def _objects_to_come(view: View, namespace: str) -> list[StoredObject]:
    """What it is about to show of a namespace that joins. Before its start, no client can tell."""
    scope = view.scope.in_namespace(namespace)
    informer = serving_informer(view.registry, scope) if view.has_started else None
    return informer.contents.select(scope.selector)[0] if informer and informer.contents else []


def owned_first(groups: Mapping[Group, Collection[StoredObject]]) -> list[Group]:
    """Each comes before those that own its objects, so that no client sees an owner without them."""
    group_of = {stored.uid: group for group, objects in groups.items() for stored in objects}
    owned: dict[Group, list[Group]] = {group: [] for group in groups}
    for group, objects in groups.items():
        for owner in {group_of.get(uid) for stored in objects for uid in stored.field(OWNER)}:
            if owner is not None:
                owned[owner].append(group)
    order: list[Group] = []

    def place(group: Group) -> None:
        if group in owned:
            for each in owned.pop(group):
                place(each)
            order.append(group)

    for group in groups:
        place(group)
    return order


def _narrowness(scope: Scope) -> tuple[int, bool, bool]:
    """A read of metadata stays with a view of metadata when a view of whole objects is added."""
    selector = scope.selector
    terms = len(selector.labels) + len(selector.fields) + bool(selector.shard)
    return terms, not scope.metadata_only, scope.drop_managed_fields
