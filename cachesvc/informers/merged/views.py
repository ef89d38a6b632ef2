"""The merged views that the entries call for, and how a namespace joins or leaves them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from cachesvc import clock
from cachesvc.informers.entries.entry import Members
from cachesvc.informers.entries.status import SelectorStatus
from cachesvc.informers.entries.tenants import Tenants
from cachesvc.informers.feed import serving_informer
from cachesvc.informers.informer.record import record
from cachesvc.informers.merged.footprint import Footprint
from cachesvc.informers.merged.ownership import owned_first
from cachesvc.informers.merged.pauses import Pauses
from cachesvc.informers.merged.survey import Survey, names_namespaces, survey
from cachesvc.informers.merged.view import View
from cachesvc.informers.registry.registry import Registry
from cachesvc.kube import Resource, Scope, Selector, Status
from cachesvc.kube.observations import Observation, Present, namespace_of, subjects_of
from cachesvc.store import StoredObject

# A survey looks at every member, which would double the cost of a small list.
_SURVEY_LIFETIME = 0.1
_EVERYTHING = Selector()


class Views:
    def __init__(self, registry: Registry, tenants: Tenants, note_use: Callable[[Resource], None]) -> None:
        # Those that hold the most come first.
        self.by_resource: dict[Resource, list[View]] = {}
        self.pauses = Pauses(self._is_absent)
        self._registry = registry
        self._tenants = tenants
        self._note_use = note_use
        self._views: dict[Scope, tuple[View, Footprint]] = {}
        # By group and resource, under each name that the objects have.
        self._by_subject: dict[str, list[View]] = {}
        self._surveys: dict[View, Survey] = {}
        tenants.listeners.append(self)

    def with_view(self, status: SelectorStatus) -> SelectorStatus:
        return replace(status, view=self._views[status.scope][0].status()) if status.is_merged else status

    def showing(self, resource: Resource) -> Sequence[View]:
        """In whichever API version."""
        return self._by_subject.get(resource.group_resource, ())

    def survey_of(
        self,
        view: View,
        now: float,
        selector: Selector = _EVERYTHING,
        confirmed: Mapping[str, float] | None = None,
    ) -> Survey:
        is_shared = confirmed is None and not names_namespaces(selector)
        found = self._surveys.get(view) if is_shared else None
        if not found or found.holdups or found.losses != view.losses or now - found.at > _SURVEY_LIFETIME:
            found = survey(
                view, self._tenants, selector, confirmed or {}, now, self._registry.config.max_staleness
            )
            if is_shared:
                self._surveys[view] = found
        return found

    def record(self, resource: Resource, observation: Observation, now: float) -> None:
        """For the namespaces in which no informer would: a member that has lost its own, or one to come."""
        namespace = namespace_of(observation)
        for view in self.showing(resource):
            if stand_in := view.stand_ins.get(namespace):
                record(stand_in, resource, observation, now)
            elif namespace not in view.feeds and isinstance(observation, Present) and observation.written:
                for members in view.entries:
                    self._tenants.note_write(members, namespace, now)

    def note_entries(self) -> None:
        wanted: dict[Scope, list[Members]] = {}
        for selection, members in self._tenants.entries.items():
            if selection.config.merges:
                wanted.setdefault(selection.scope, []).append(members)
        wanted = {scope: each for scope, each in wanted.items() if not all(it.is_retired for it in each)}
        for scope in self._views.keys() - wanted.keys():
            view, footprint = self._views.pop(scope)
            view.close(Status(410, f"the merged view of {scope} was removed or changed; list again"))
            footprint.close()
        self.by_resource, self._by_subject, self._surveys = {}, {}, {}
        for scope in sorted(wanted, key=_narrowness):
            if scope not in self._views:
                view = View(scope, self._registry)
                self._views[scope] = (view, Footprint(view.state))
            view = self._views[scope][0]
            view.entries = wanted[scope]
            for namespace in sorted(
                set().union(*(each.entered for each in view.entries)) - view.feeds.keys()
            ):
                self._follow([view], namespace)
            view.has_started = view.has_started or not any(each.is_starting for each in view.entries)
            self.by_resource.setdefault(scope.resource, []).append(view)
            for name in subjects_of(scope.resource):
                self._by_subject.setdefault(name, []).append(view)

    def note_namespace(self, namespace: str) -> None:
        self._surveys.clear()
        self._follow([view for view, _ in self._views.values()], namespace)

    def sweep(self, now: float) -> None:
        for view, _ in self._views.values():
            view.sweep(now)
            watchers = view.state.watchers
            if watchers and watchers.subscriptions:
                self._note_use(view.scope.resource)
            if watchers and not view.hosts and self.survey_of(view, now).is_too_stale:
                watchers.end_all()
        self.pauses.sweep(now)

    def _follow(self, views: list[View], namespace: str) -> None:
        members = [it for it in views if any(namespace in each.entered for each in it.entries)]
        joining = {it: self._objects_of(it, namespace) for it in members if namespace not in it.feeds}
        leaving = {
            it: it.state.objects.select(Selector(namespace=namespace))[0]
            for it in views
            if it not in members and namespace in it.feeds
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
        informer = serving_informer(self._registry, replace(view.scope, selector=selector))
        return (
            informer.contents.select(selector)[0]
            if view.has_started and informer and informer.contents
            else []
        )

    def _version_for(self, view: View) -> int:
        # Events may be kept in another etcd than Namespaces, with versions of its own.
        return 0 if view.scope.resource.plural == "events" else self._tenants.namespaces.version

    def _is_absent(self, resource: Resource, key: str) -> bool:
        namespace = key.partition("/")[0]
        views = (it for it in self.showing(resource) if namespace in it.feeds and namespace not in it.dropped)
        found = [key in it.state.objects.by_key for it in views]
        return bool(found) and not any(found)


def _narrowness(scope: Scope) -> tuple[int, bool, bool]:
    """A read of metadata stays with a view of metadata when a view of whole objects is added."""
    selector = scope.selector
    terms = len(selector.labels) + len(selector.fields) + bool(selector.shard)
    return terms, not scope.metadata_only, scope.drop_managed_fields
