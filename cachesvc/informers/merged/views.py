"""The merged views that the entries call for, and how a namespace joins or leaves them."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from cachesvc import clock
from cachesvc.informers.entries.entry import Members
from cachesvc.informers.entries.manager import Manager
from cachesvc.informers.entries.status import MergedView
from cachesvc.informers.entries.tenants import FIRST_MEMBERS_TIMEOUT
from cachesvc.informers.feed import serving_informer
from cachesvc.informers.informer.record import record
from cachesvc.informers.merged.health import ViewHealth, assess, names_namespaces
from cachesvc.informers.merged.pauses import Pauses
from cachesvc.informers.merged.view import View
from cachesvc.informers.reads.readable import Holdup
from cachesvc.informers.reflector.lookups import Lookup
from cachesvc.informers.reflector.resolver import Confirmation
from cachesvc.kube import MalformedError, Reason, Resource, Scope, Selector, Status
from cachesvc.kube.encoding import WireFormat
from cachesvc.kube.fields import OWNER
from cachesvc.kube.observations import Observation, Present, namespace_of, subjects_of
from cachesvc.store import StoredObject
from cachesvc.upstream.discovery import NotServedError, check_cacheable
from cachesvc.upstream.errors import UpstreamError

# Assessing a view takes a look at every member, which would double the cost of a small list.
_HEALTH_LIFETIME = 0.1
_EVERYTHING = Selector()
_NO_VERSION = Holdup(Reason.FORBIDDEN, cause="no member has synced; see cachesvc status")

Group = TypeVar("Group", bound=Hashable)


class Views:
    def __init__(self, manager: Manager) -> None:
        self.registry, self.tenants = manager.registry, manager.tenants
        self.pauses = Pauses(self._is_absent)
        self._manager = manager
        self._starts_with_views = any(entry.merges for entry in self.registry.config.entries)
        self._views: dict[Scope, View] = {}
        # By group and resource, under each name that the objects have. Those that hold the most come first.
        self._by_subject: dict[str, list[View]] = {}
        # Both with their time: how each view stood, and why discovery could not describe its resource.
        self._health: dict[View, tuple[float, ViewHealth]] = {}
        self._undescribed: dict[View, tuple[float, Holdup]] = {}
        self.tenants.listeners.append(self)
        self.registry.on_sweep.append(self.sweep)

    @property
    def awaits_names(self) -> bool:
        """Until discovery has resolved the file's names, any resource may turn out to be merged."""
        return self._starts_with_views and not self._manager.table.file_is_published

    def status_of(self, scope: Scope) -> MergedView:
        return self._views[scope].status()

    def showing(self, resource: Resource) -> Sequence[View]:
        """In whichever API version."""
        return self._by_subject.get(resource.group_resource, ())

    def health_of(
        self,
        view: View,
        now: float,
        selector: Selector = _EVERYTHING,
        confirmations: Mapping[str, Confirmation] | None = None,
    ) -> ViewHealth:
        is_shared = confirmations is None and not names_namespaces(selector)
        at, health = self._health.get(view, (-math.inf, None))
        if not (is_shared and health) or health.holdups or now - at > _HEALTH_LIFETIME:
            health = assess(
                view, self.tenants, selector, confirmations or {}, now, self.registry.config.max_staleness
            )
            if is_shared:
                self._health[view] = (now, health)
        return health

    def least_version(self, view: View) -> int:
        """One that the cluster has reached, for a view that has no member to tell."""
        return 0 if view.informers else self.tenants.namespaces.version

    def open(self, view: View, arrived: float) -> Holdup | None:
        """For a read of a view that has started. Returns why it is not open."""
        if view.wire_format is None:
            if (failure := self._undescribed.get(view)) and failure[0] >= arrived:
                return failure[1]
            lookup, describe = Lookup(view.scope.resource, "", view), partial(self._describe, view)
            ask = partial(self.registry.shared.lookups.start, lookup, describe, is_urgent=True)
            return Holdup(Reason.NOT_SYNCED, FIRST_MEMBERS_TIMEOUT, ask=ask)
        if not view.is_open:
            view.open(self.least_version(view))
        return None if view.is_open else _NO_VERSION

    def record(self, resource: Resource, observation: Observation, now: float) -> None:
        """For the namespaces in which no informer would: a member that has lost its own, or one to come."""
        namespace, is_write = (
            namespace_of(observation),
            isinstance(observation, Present) and observation.written,
        )
        for view in self.showing(resource):
            if stand_in := view.stand_ins.get(namespace):
                record(stand_in, resource, observation, now)
            elif namespace and namespace not in view.members:
                for members in view.entries:
                    # Where the sidecar is refused, only a write is worth another try.
                    if is_write or namespace not in members.requests:
                        self.tenants.note_write(members, namespace, now)

    def note_entries(self) -> None:
        wanted: dict[Scope, list[Members]] = {}
        for entry, members in self.tenants.entries.items():
            if entry.config.merges:
                wanted.setdefault(entry.scope, []).append(members)
        wanted = {scope: each for scope, each in wanted.items() if not all(it.is_retired for it in each)}
        for scope in self._views.keys() - wanted.keys():
            self._views.pop(scope).close(
                Status(410, f"the merged view of {scope} was removed or changed; list again")
            )
        self._by_subject, self._undescribed = {}, {}
        self._health.clear()
        for scope in sorted(wanted, key=_narrowness):
            view = self._views[scope] = self._views.get(scope) or View(
                scope, self.registry, self._health.clear
            )
            view.entries = wanted[scope]
            for namespace in sorted(
                set().union(*(each.entered for each in view.entries)) - view.members.keys()
            ):
                self._follow([view], namespace)
            view.has_started = view.has_started or not any(each.is_starting for each in view.entries)
            for name in subjects_of(scope.resource):
                self._by_subject.setdefault(name, []).append(view)

    def note_namespace(self, namespace: str) -> None:
        self._health.clear()
        self._follow(list(self._views.values()), namespace)

    def sweep(self, now: float) -> None:
        for view in self._views.values():
            view.sweep(now)
            watchers = view.contents.watchers
            if watchers and watchers.subscriptions:
                self._manager.on_demand.note_use(view.scope.resource)
            if watchers and not view.informers and self.health_of(view, now).is_too_stale:
                watchers.end_all()
        self.pauses.sweep(now)

    async def _describe(self, view: View) -> None:
        """An empty list needs its kind. The first member corrects the guess at how objects look."""
        resource = view.scope.resource
        try:
            check_cacheable(info := await self._manager.discovery.describe(resource), "any")
        except (UpstreamError, MalformedError) as error:
            reason = Reason.MISSING if isinstance(error, NotServedError) else Reason.NOT_SYNCED
            self._undescribed[view] = (clock.now(), Holdup(reason, cause=str(error)))
        else:
            view.wire_format = view.wire_format or WireFormat.guess(resource, info.kind)
        self.registry.changes.wake()

    def _follow(self, views: list[View], namespace: str) -> None:
        members = [it for it in views if any(namespace in each.entered for each in it.entries)]
        joining = {it: self._objects_of(it, namespace) for it in members if namespace not in it.members}
        leaving = {
            it: it.contents.objects.select(Selector(namespace=namespace))[0]
            for it in views
            if it not in members and namespace in it.members
        }
        for view in owned_first(joining):
            view.join(namespace, self._version_for(view))
            if view.has_started:
                self.pauses.note_join(namespace, view.id, bool(joining[view]), clock.now())
        for view in reversed(owned_first(leaving)):
            view.leave(namespace, self._version_for(view))
            if view.has_started:
                self.pauses.note_leave(namespace, view.id, clock.now())

    def _objects_of(self, view: View, namespace: str) -> list[StoredObject]:
        """What it is about to show of a namespace that joins. Before its start, no client can tell."""
        selector = view.scope.selector._replace(namespace=namespace)
        informer = serving_informer(self.registry, replace(view.scope, selector=selector))
        return (
            informer.contents.select(selector)[0]
            if view.has_started and informer and informer.contents
            else []
        )

    def _version_for(self, view: View) -> int:
        # Events may be kept in another etcd than Namespaces, with versions of its own.
        return 0 if view.scope.resource.plural == "events" else self.tenants.namespaces.version

    def _is_absent(self, resource: Resource, key: str) -> bool:
        namespace = key.partition("/")[0]
        views = (
            it for it in self.showing(resource) if namespace in it.members and namespace not in it.dropped
        )
        found = [key in it.contents.objects.by_key for it in views]
        return bool(found) and not any(found)


def owned_first(groups: Mapping[Group, Sequence[StoredObject]]) -> list[Group]:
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
