"""The merged views that the entries call for, and the writes that must wait when their members change."""

from collections.abc import Callable
from dataclasses import replace

from cachesvc import clock
from cachesvc.informers.manager.registry import Registry
from cachesvc.informers.manager.selections import Members
from cachesvc.informers.manager.selector_status import SelectorStatus
from cachesvc.informers.manager.tenants import Tenants
from cachesvc.informers.merged.barriers import Progress
from cachesvc.informers.merged.footprint import Footprint
from cachesvc.informers.merged.survey import Survey, survey
from cachesvc.informers.merged.view import View
from cachesvc.kube import Resource, Scope, Status

# A client's watches hear of a join or a leave one after the other. A ReplicaSet controller that sees its
# ReplicaSet and no pods makes more. Nothing is owed to a namespace that has left, so that pause is long.
PAUSE_AFTER_JOIN = 1.0
PAUSE_AFTER_LEAVE = 30.0
# A survey looks at every member, which would double the cost of a small list.
_SURVEY_LIFETIME = 0.1


class Views:
    def __init__(self, registry: Registry, tenants: Tenants, note_use: Callable[[Resource], None]) -> None:
        # Those that hold the most come first.
        self.by_resource: dict[Resource, list[View]] = {}
        self.progress = Progress(registry)
        self._registry = registry
        self._tenants = tenants
        self._note_use = note_use
        self._views: dict[Scope, tuple[View, Footprint]] = {}
        self._surveys: dict[View, Survey] = {}
        # By namespace and view: until when writes are refused, and after what.
        self._pauses: dict[str, dict[str, tuple[float, str]]] = {}
        tenants.listeners.append(self)

    def with_view(self, status: SelectorStatus) -> SelectorStatus:
        return replace(status, view=self._views[status.scope][0].status()) if status.is_merged else status

    def survey_of(self, view: View, now: float, is_exact: bool = False) -> Survey:
        found = self._surveys.get(view)
        # No read waits for a member without an informer, so only a warning tells of its writes.
        is_recent = found and now - found.at <= _SURVEY_LIFETIME and found.hosts_lost == view.hosts_lost
        if found is None or is_exact or found.is_too_stale or not is_recent:
            found = self._surveys[view] = survey(
                view, self._tenants, now, self._registry.config.max_staleness
            )
        return found

    def refusal_of_write(self, namespace: str) -> Status | None:
        until, change = max(self._pauses[namespace].values()) if namespace in self._pauses else (0, "")
        if (left := until - clock.now()) <= 0:
            return None
        # With no Retry-After, since a client would then send the same write again without a new look.
        return Status(
            503,
            f"the write was not sent: the namespace {namespace} has just {change} the merged views, and"
            f" the client's watches may not agree on that yet; writes there resume in {left:.1f} s",
        )

    def note_entries(self) -> None:
        wanted: dict[Scope, list[Members]] = {}
        for selection, members in self._tenants.entries.items():
            if selection.entry.merges:
                wanted.setdefault(selection.scope, []).append(members)
        wanted = {scope: each for scope, each in wanted.items() if not all(it.is_retired for it in each)}
        for scope in self._views.keys() - wanted.keys():
            view, footprint = self._views.pop(scope)
            view.close(Status(410, f"the merged view of {scope} was removed or changed; list again"))
            footprint.close()
        self.by_resource, self._surveys = {}, {}
        for scope in sorted(wanted, key=_narrowness):
            if scope not in self._views:
                view = View(scope, self._registry)
                self._views[scope] = (view, Footprint(view.state))
            view = self._views[scope][0]
            view.entries = wanted[scope]
            for namespace in sorted(
                set().union(*(each.entered for each in view.entries)) - view.feeds.keys()
            ):
                self._follow(view, namespace)
            view.has_started = view.has_started or not any(each.is_starting for each in view.entries)
            self.by_resource.setdefault(scope.resource, []).append(view)

    def note_namespace(self, namespace: str) -> None:
        self._surveys.clear()
        for view, _ in self._views.values():
            self._follow(view, namespace)

    def tidy(self, now: float) -> None:
        self.progress.tidy()
        for view, _ in self._views.values():
            view.tidy(now)
            watchers = view.state.watchers
            if watchers and watchers.subscriptions:
                self._note_use(view.scope.resource)
            if watchers and not view.hosts and self.survey_of(view, now).is_too_stale:
                watchers.end_all()
        self._pauses = {name: each for name, each in self._pauses.items() if max(each.values())[0] > now}

    def _follow(self, view: View, namespace: str) -> None:
        is_member = any(namespace in each.entered for each in view.entries)
        if is_member == (namespace in view.feeds):
            return
        # Events may be kept in another etcd than Namespaces, with versions of its own.
        version = 0 if view.scope.resource.plural == "events" else self._tenants.namespaces.version
        (view.join if is_member else view.leave)(namespace, version)
        if view.has_started:
            pause, change = (PAUSE_AFTER_JOIN, "entered") if is_member else (PAUSE_AFTER_LEAVE, "left")
            self._pauses.setdefault(namespace, {})[view.id] = (clock.now() + pause, change)


def _narrowness(scope: Scope) -> tuple[int, bool, bool]:
    """A read of metadata stays with a view of metadata when a view of whole objects is added."""
    selector = scope.selector
    terms = len(selector.labels) + len(selector.fields) + bool(selector.shard)
    return terms, not scope.metadata_only, scope.drop_managed_fields
