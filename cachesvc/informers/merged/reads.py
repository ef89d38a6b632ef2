"""What a read of a merged view waits for. Its answer is whole, or it is an error: it is never forwarded."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from cachesvc.informers.answers import ObjectHit, Origin, Reject
from cachesvc.informers.entries.tenants import FIRST_MEMBERS_TIMEOUT
from cachesvc.informers.fences.wait import FenceWait
from cachesvc.informers.informer import Health, Informer, State
from cachesvc.informers.informer.informer import Settings
from cachesvc.informers.merged.health import MEMBERSHIP, PATIENCE, ViewHealth, holdup_in, sources_of
from cachesvc.informers.merged.log import Reader
from cachesvc.informers.merged.view import View
from cachesvc.informers.merged.views import Views
from cachesvc.informers.merged.watchers import Watchers
from cachesvc.informers.reads.decision import bypass_of, later_page_of
from cachesvc.informers.reads.informer import LONGEST_WAIT, index_in, unknown_list_kind
from cachesvc.informers.reads.readable import Candidates, Holdup, ReadState
from cachesvc.informers.watch.subscription import Subscription
from cachesvc.kube import Form, Read, Reason, Selector, Status, Verb
from cachesvc.kube.encoding import WireFormat
from cachesvc.kube.fields import NAME, NAMESPACE
from cachesvc.kube.request import strictest
from cachesvc.store import Objects, StoredObject
from cachesvc.store.snapshots import Snapshots

# A second watch loses no event, so it gets this long before a list takes its place.
_RELIST_AFTER = 1.0
_NO_NAMES = Holdup(
    Reason.NOT_SYNCED, FIRST_MEMBERS_TIMEOUT, cause="the apiserver's discovery has not answered yet"
)
_STARTING = holdup_in(MEMBERSHIP, Reason.NOT_SYNCED, "has yet to load", FIRST_MEMBERS_TIMEOUT)
_CHANGING = holdup_in(MEMBERSHIP, Reason.NOT_SYNCED, "is changing", FIRST_MEMBERS_TIMEOUT)
_OUT_OF_TOUCH = holdup_in(MEMBERSHIP, Reason.TOO_STALE, "has been out of touch for longer than maxStaleness")


def views_for(read: Read, views: Views) -> Candidates | None:
    """For a read of all namespaces. None if no view shows its resource, in any API version."""
    if views.awaits_names:
        return Candidates((), _NO_NAMES, is_merged=True)
    if not (showing := views.showing(read.target.resource)):
        return None
    readables = [ReadableView(each, views) for each in showing if each.scope.resource == read.target.resource]
    # An entry that names no version has none until discovery has seen its CRD.
    if_none = (
        Reason.UNCOVERED_VERSION if any(it.scope.resource.version for it in showing) else Reason.NO_INFORMER
    )
    return Candidates(
        readables, _never_answered(read) or (None if readables else Holdup(if_none)), is_merged=True
    )


def _never_answered(read: Read) -> Holdup | None:
    """Unlike an informer, a view takes a live read, and a watch with `sendInitialEvents=false`."""
    query, reason = read.query, bypass_of(read)
    if reason is Reason.PARAMETER or (read.bypass is Reason.LIVE and not read.freshness.only_if_cached):
        reason = Reason.FORMAT if read.form is None else None if _is_plain(read) else Reason.PARAMETER
    is_valid = query.understood and not query.continue_token and query.send_initial_events is None
    # A version with a limit means exactly that version too.
    is_exact = read.verb is Verb.LIST and is_valid and query.version and query.version_match in ("", "Exact")
    if reason is Reason.PARAMETER and is_exact:
        # As for a version that was compacted away, on which client-go lists again with none.
        problem = f"the merged view cannot show exactly version {query.version}"
        return Holdup(
            Reason.VERSION_TOO_OLD, status=Status(410, f"{problem}; list again with no resourceVersion")
        )
    return Holdup(reason) if reason else None


def _is_plain(read: Read) -> bool:
    query = read.query
    if not query.understood or read.target.odd:
        return False
    if read.verb is Verb.LIST:
        return query.is_plain_list() and bool(query.page or not query.continue_token)
    if query.send_initial_events is False:
        query = replace(query, send_initial_events=True)
    return query.is_plain_watch()


class ReadableView:
    def __init__(self, view: View, views: Views) -> None:
        self._view = view
        self._views = views
        self._registry, self._tenants = views.registry, views.tenants
        self._health: ViewHealth | None = None

    def rank(self, read: Read, now: float) -> tuple[int, ...]:
        """By its scope alone, so that a list and the watch that follows it always meet the same view."""
        return (not self._why_uncovered(read),)

    def holdups(self, read: Read, state: ReadState, now: float) -> list[Holdup]:
        view, views = self._view, self._views
        if reason := self._why_uncovered(read):
            return [Holdup(reason)]
        view.catch_up()
        if not view.has_started:
            return views.health_of(view, now).holdups or [_STARTING]
        if _takes_current_state(read):
            behind = self._members_behind(read, state, now)
            is_exact = read.freshness.max_age is not None or bool(state.confirmations)
            self._health = views.health_of(
                view, now, read.selector, state.confirmations if is_exact else None
            )
            holdups = [*self._health.holdups, *behind, *(() if self._tenants.is_settled else [_CHANGING])]
        else:
            self._health = views.health_of(view, now, read.selector)
            holdups = [_OUT_OF_TOUCH] if self._health.is_too_stale else []
        if holdups:
            return holdups
        last = views.open(view, state.arrived) or self._unselectable(read) or self._list_kind(read)
        last = last or self._reach_version(read)
        return [last] if last else []

    @property
    def snapshots(self) -> Snapshots:
        return self._view.contents.snapshots

    @property
    def wire_format(self) -> WireFormat:
        assert self._view.wire_format
        return self._view.wire_format

    @property
    def object_count(self) -> int:
        return len(self._view.contents.objects.by_key)

    def origin(self, read: Read, now: float) -> Origin:
        assert self._health
        health, watchers, reader = self._health, self._watchers, Reader(read.program, read.scope)
        # A version is given out only with the state that it stands for.
        version = watchers.give_version(reader, now) if _takes_current_state(read) else watchers.log.version
        return Origin(
            self._view.id, version, int(now - health.as_of), health.is_disconnected, health.warnings
        )

    def object_hit(self, read: Read, now: float) -> ObjectHit:
        raise AssertionError("a GET names a namespace, and so goes to that member's informer")

    def select(self, selector: Selector) -> tuple[list[StoredObject], Selector]:
        return self._view.contents.select(selector)

    def subscribe(self, read: Read, shown: Sequence[StoredObject] | None) -> Subscription | Reject:
        reader, version = Reader(read.program, read.scope), read.query.version or 0
        if shown is not None:
            return self._watchers.subscribe_after(reader, shown)
        problem = f"the merged view does not know what a client at version {version} has seen; list again"
        return self._watchers.resume(reader, version) or Reject(Reason.VERSION_TOO_OLD, Status(410, problem))

    @property
    def _watchers(self) -> Watchers:
        assert self._view.contents.watchers
        return self._view.contents.watchers

    def _why_uncovered(self, read: Read) -> Reason | None:
        scope = self._view.scope
        if not scope.selector.covers(read.selector):
            return Reason.UNCOVERED_SELECTOR
        fields = read.selector.within(scope.selector).fields
        needs_bodies = read.form is Form.FULL or not all(term.path.startswith("metadata.") for term in fields)
        return Reason.METADATA_ONLY if scope.metadata_only and needs_bodies else None

    def _unselectable(self, read: Read) -> Holdup | None:
        view, sample = self._view, self._view.sample
        if all(term.path in (NAME, NAMESPACE) for term in read.selector.within(view.scope.selector).fields):
            return None
        # With no object there is nothing to get wrong, and no informer to ask about a CRD's fields.
        if self.wire_format.is_custom and not view.members:
            return None
        # A member may share an informer that holds more, which must not change what the view can select by.
        indexes = frozenset(path for each in view.entries for path in each.entry.config.indexes)
        model = Informer(view.scope, Settings(indexes))
        for field in sample.fields.selectable if sample and not view.scope.metadata_only else ():
            if field.path not in model.fields.paths:
                model.learn_field(field.path, selectable=True)
        reason = model.why_uncovered(read.selector, read.form is not Form.FULL)
        if reason is Reason.PARAMETER and sample and (paths := sample.unasked_fields(read.selector)):
            ask = partial(self._registry.resolver_of(sample).ask_about, paths)
            return Holdup(Reason.NOT_SYNCED, FIRST_MEMBERS_TIMEOUT, informer=sample, ask=ask)
        return Holdup(reason) if reason else None

    def _list_kind(self, read: Read) -> Holdup | None:
        view, sample = self._view, self._view.sample
        if not (sample and sample.schema and self._registry.runs(sample)) or view.scope.metadata_only:
            return None
        view.wire_format = sample.schema.wire_format
        return unknown_list_kind(read, sample, self._registry)

    def _reach_version(self, read: Read) -> Holdup | None:
        """Every member has been confirmed for the read's minimum version, if the cluster has that."""
        least, log = read.query.version or 0, self._watchers.log
        if least <= log.version or not _takes_current_state(read):
            return None
        sources = (informer for _, informer, _ in sources_of(self._view, self._tenants, read.selector))
        shown = [max(each.version, each.fences.known.highest) for each in sources]
        if least <= (reached := max(log.version, self._views.least_version(self._view), *shown)):
            log.note_bookmark(least)
            return None
        # In the apiserver's words, on which client-go lists again with no version.
        cause = {"reason": "ResourceVersionTooLarge", "message": "Too large resource version"}
        message = f"Timeout: Too large resource version: {least}, current: {reached}"
        status = Status(504, message, details={"causes": [cause], "retryAfterSeconds": 1})
        return Holdup(Reason.VERSION_AHEAD, status=status)

    def _members_behind(self, read: Read, state: ReadState, now: float) -> list[Holdup]:
        view, namespaces = self._view, self._tenants.namespaces
        is_live = read.freshness.live or (
            read.means_current_state(strictest(each.entry.config.plain_reads for each in view.entries))
            and not index_in(read, self._registry.routes.find(read.target.resource, ""))
        )
        wants_proof = is_live or read.query.version or read.freshness.max_age is not None
        is_membership_sure = namespaces.informer is None or (
            namespaces.feed.informer and not namespaces.informer.fences
        )
        if is_membership_sure and not (wants_proof or view.stand_ins or view.has_fences):
            return []  # As for most reads, which then need no look at each member.
        members = (
            _MemberRead(self._views, view, read, state, *it)
            for it in sources_of(view, self._tenants, read.selector)
        )
        return [holdup for each in members if (holdup := each.unconfirmed(is_live, now) or each.fenced())]


class _MemberRead:
    """A merged read's part in one member, or in the Namespaces."""

    def __init__(
        self,
        views: Views,
        view: View,
        read: Read,
        state: ReadState,
        namespace: str,
        informer: Informer,
        health: Health,
    ) -> None:
        self._registry, self._tenants, self._view = views.registry, views.tenants, view
        self._read, self._state = read, state
        self._namespace, self._informer, self._health = namespace, informer, health

    def unconfirmed(self, is_live: bool, now: float) -> Holdup | None:
        """A confirmation raises fences for all that differs, so the read must pass those afterwards."""
        informer, state, freshness = self._informer, self._state, self._read.freshness
        if (earlier := state.confirmations.get(self._namespace)) and earlier.fences is informer.fences:
            return None
        least = self._read.query.version or 0
        is_too_old = self._is_too_old(informer.age(now), now - informer.heard_at)
        is_behind = least and not (informer.contents and informer.contents.position.has_reached(least))
        if not (is_live or is_behind or is_too_old):
            return None
        resolver = self._registry.resolver_of(informer) if self._registry.runs(informer) else None
        if resolver and (found := resolver.confirmation):
            is_recent = not (is_too_old and self._is_too_old(now - found.at, now - found.at))
            if found.at >= state.arrived or (is_recent and found.version >= least and not is_live):
                state.confirmations[self._namespace] = found
                state.fence_waits.pop(self._namespace, None)
                return None
        if not self._is_refused():
            reason = Reason.TOO_STALE if is_live or is_too_old else Reason.VERSION_AHEAD
            holdup = self._holdup(
                reason, "could not be confirmed in time", 0 if freshness.only_if_cached else PATIENCE
            )
            return holdup._replace(informer=informer, ask=resolver.confirm) if resolver else holdup
        # Only a read that sets its own limit fails for a refusal, or one tenant could stop all.
        is_limited = freshness.live or self._is_too_old(informer.age(now), silence=0)
        return self._holdup(Reason.TOO_STALE, "is refused, so it may be stale", 0) if is_limited else None

    def fenced(self) -> Holdup | None:
        state, fences = self._state, self._informer.fences
        if not fences:
            return None
        wait = state.fence_waits.setdefault(
            self._namespace, FenceWait(state.arrived, LONGEST_WAIT, _RELIST_AFTER)
        )
        selectors, objects = self._selected()
        if not wait.holds_list(fences, selectors, objects):
            return None
        problem = "is behind what a client has written or seen"
        if self._is_refused():
            # Nothing can settle a mere doubt there, so only a change that is certain counts.
            is_written = any(fences.known.block_list(each, objects, state.arrived) for each in selectors)
            if not (is_written or any(map(fences.unknown.is_certain, wait.unknown))):
                return None
            problem += "; permit it again, or take it out of the entry"
        return self._holdup(Reason.FENCE, problem, PATIENCE)._replace(informer=self._informer, fence=wait)

    def _holdup(self, reason: Reason, problem: str, patience: float) -> Holdup:
        return holdup_in(self._namespace, reason, problem, patience, self._health.error)

    def _is_too_old(self, age: float, silence: float) -> bool:
        max_age = self._read.freshness.max_age
        # A healthy watch may be silent for longer than a short maxStaleness.
        max_silence = (
            self._informer.settings.max_staleness if self._health.state is State.SYNCED else math.inf
        )
        return (max_age is not None and int(age) > max_age) or silence > max_silence

    def _is_refused(self) -> bool:
        """A watch stays open when its permission is taken away, so a lookup may be the first to tell."""
        lookups, scope = self._registry.shared.lookups, self._informer.scope
        places = (self._namespace, scope.selector.namespace)
        return self._health.refused or any(lookups.are_forbidden(scope.resource, each) for each in places)

    def _selected(self) -> tuple[list[Selector], Objects]:
        """What the read takes from this informer."""
        informer, wanted = self._informer, self._read.selector
        if self._namespace == MEMBERSHIP:
            feed = self._tenants.namespaces.feed
            names = tuple(term._replace(path=NAME) for term in wanted.fields if term.path == NAMESPACE)
            labels = (each.entry.selector for each in self._view.entries)
            selectors = [each._replace(fields=names) for each in labels if each is not None]
        else:
            feed = self._view.members[self._namespace]
            selectors = [wanted._replace(namespace=self._namespace).within(informer.scope.selector)]
        return selectors, informer.contents.store.objects if informer.contents else feed.last_seen


def _takes_current_state(read: Read) -> bool:
    return read.wants_state and not later_page_of(read)
