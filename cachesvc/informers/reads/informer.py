"""Which reads one informer can answer exactly, and what the others wait for. No I/O."""

import math
from collections.abc import Sequence
from functools import partial

from msgspec import Struct

from cachesvc.informers.answers import ObjectHit, Origin
from cachesvc.informers.fences.wait import EVENT_HEAD_START, FenceWait
from cachesvc.informers.informer import Contents, Informer, State
from cachesvc.informers.informer.record import would_resolve
from cachesvc.informers.reads.decision import FOREIGN_PAGE, UNREADY, bypass_of, later_page_of
from cachesvc.informers.reads.readable import Candidates, Holdup, ReadState
from cachesvc.informers.registry.registry import Registry
from cachesvc.informers.registry.routing import Route
from cachesvc.informers.watch.subscription import Subscription
from cachesvc.kube import Read, Reason, Selector, Status
from cachesvc.kube.durations import parse_duration
from cachesvc.kube.encoding import WireFormat
from cachesvc.kube.negotiation import FULL
from cachesvc.kube.reasons import UNCOVERED
from cachesvc.kube.request import GET, LIST, WATCH
from cachesvc.store import StoredObject
from cachesvc.store.snapshots import Snapshots

# Watch lag is usually a few milliseconds. Past this, asking the apiserver is the quicker way.
LONGEST_WAIT = 0.25
# A LIST waits this long for an informer that is loading, so that nothing is fetched twice.
LONGEST_LOAD_WAIT = 10.0
# A read by index cannot be forwarded, and a slow answer is better than a 503.
_LONGEST_INDEX_WAIT = 5.0

# From the furthest from an answer to the closest. One informer that wants a read live outranks the rest.
_CLOSENESS = (
    *(Reason.UNCOVERED_SELECTOR, Reason.METADATA_ONLY, Reason.PARAMETER),
    *(*UNREADY, Reason.VERSION_TOO_OLD, None, Reason.LIVE),
)
_NOT_SERVING = {
    State.SYNCING: Reason.NOT_SYNCED,
    State.MISSING: Reason.MISSING,
    State.FORBIDDEN: Reason.FORBIDDEN,
    State.OVERSIZED: Reason.OVERSIZED,
}
_DISCONNECTED = State.DISCONNECTED


def informers_for(read: Read, route: Route, registry: Registry) -> Candidates:
    index = index_in(read, route) if read.selector.fields else None
    reason = bypass_of(read) if read.query.continue_token else read.bypass
    is_ordinary = route.informers and not (reason or index)
    candidates: Candidates | None = route.candidates if is_ordinary else None
    if candidates is None:
        if not (route.informers or reason or later_page_of(read)):
            reason = Reason.LIVE if read.means_current_state("cached") and not index else route.if_none
        candidates = Candidates(
            _readable(route, registry, bool(index)), Holdup(reason) if reason else None, index
        )
        if is_ordinary:
            route.candidates = candidates
    return candidates


def _readable(route: Route, registry: Registry, is_by_index: bool) -> list["ReadableInformer"]:
    return [ReadableInformer(each, registry, is_by_index) for each in route.informers]


def awaiting_informer(read: Read, candidates: Candidates) -> Candidates:
    """For a read whose informer is about to start. Forwarding a LIST or WATCH would fetch it all twice."""
    is_uncovered = candidates.holdup and candidates.holdup.reason in UNCOVERED
    if read.verb is GET or read.freshness.only_if_cached or not is_uncovered:
        return candidates
    return Candidates(
        (), Holdup(Reason.NOT_SYNCED, within_timeout(read, LONGEST_LOAD_WAIT)), candidates.index
    )


def unknown_list_kind(read: Read, informer: Informer, registry: Registry) -> Holdup | None:
    """A CRD may give its lists any kind. Clients that only watch never make the sidecar ask for it."""
    if (
        informer.schema is None
        or informer.schema.knows_list_kind
        or read.verb is not LIST
        or read.form is not FULL
    ):
        return None
    may_ask = informer.health.state is State.SYNCED and registry.resolver_of(informer).may_ask
    patience, ask = within_timeout(read, LONGEST_LOAD_WAIT), registry.reflector_of(informer).ask_for_list_kind
    cause = "the apiserver has yet to say what kind its lists have"
    return Holdup(Reason.NOT_SYNCED, patience if may_ask else 0, cause=cause, informer=informer, ask=ask)


def index_in(read: Read, route: Route) -> str | None:
    return next((term.path for term in read.selector.fields if term.path in route.indexes), None)


def origin_of(informer: Informer, now: float) -> Origin:
    disconnected = informer.health.state is _DISCONNECTED
    return Origin(
        informer.scope.id, informer.version, int(informer.age(now)), disconnected, informer.warnings
    )


class ReadableInformer(Struct, frozen=True):
    informer: Informer
    registry: Registry
    # Then the read cannot be forwarded.
    is_by_index: bool

    def rank(self, read: Read, now: float) -> tuple[int, ...]:
        informer, reason = self.informer, self._why_not(read, now)
        closeness, keeps_all = _CLOSENESS.index(reason), not informer.scope.drop_managed_fields
        if reason is Reason.VERSION_TOO_OLD and self._has_new_bodies(read):
            # Its client may have a refreshed body's old version, from which another would replay the past.
            return _CLOSENESS.index(None), keeps_all, True
        if reason:
            return closeness, reason is Reason.NOT_SYNCED and not informer.health.error
        if read.verb is not GET:
            return (closeness, keeps_all, informer.version) if read.wants_state else (closeness, keeps_all)
        # By how recently it knows of the object. Only one without selectors knows of an absence.
        found = self._contents.store.objects.get(key := read.key)
        as_of = found.version if found else -1 if informer.scope.selector.filtered else informer.version
        is_whole = found is not None and keeps_all
        return closeness, as_of, is_whole, informer.fences.known.expects(key), informer.version

    def holdups(self, read: Read, state: ReadState, now: float) -> list[Holdup]:
        if read.query.page and later_page_of(read):
            return [FOREIGN_PAGE] if self._why_uncovered(read) else []
        if reason := self._why_not(read, now):
            return [self._unable(read, reason, state)]
        if read.verb is not GET:
            unnamed = unknown_list_kind(read, self.informer, self.registry)
            return [unnamed] if unnamed else self._behind(read, state) if read.wants_state else []
        informer, key = self.informer, read.key
        assert informer.contents
        may_answer = key in informer.contents.store.objects or informer.settings.trusts_absence
        may_be_behind = read.query.version or informer.fences.pending
        if (
            may_be_behind
            and (may_answer or informer.fences.known.expects(key))
            and (holdups := self._behind(read, state))
        ):
            return holdups
        return [] if may_answer else [Holdup(Reason.NOT_FOUND, informer=informer)]

    @property
    def snapshots(self) -> Snapshots | None:
        return self.informer.contents.snapshots if self.informer.contents else None

    @property
    def wire_format(self) -> WireFormat:
        assert self.informer.schema
        return self.informer.schema.wire_format

    @property
    def object_count(self) -> int:
        return len(self._contents.store.objects)

    def origin(self, read: Read, now: float) -> Origin:
        return origin_of(self.informer, now)

    def object_hit(self, read: Read, now: float) -> ObjectHit:
        informer = self.informer
        assert informer.schema and informer.contents
        found = informer.contents.store.objects.get(read.key)
        return ObjectHit(origin_of(informer, now), informer.schema.wire_format, found)

    def select(self, selector: Selector) -> tuple[list[StoredObject], Selector]:
        return self._contents.select(selector)

    def subscribe(self, read: Read, shown: Sequence[StoredObject] | None) -> Subscription:
        subscription = self._contents.broadcaster.subscribe(
            read.scope, read.query.version if shown is None else None
        )
        self.registry.resolver_of(self.informer).verify_start(subscription)
        return subscription

    @property
    def _contents(self) -> Contents:
        assert self.informer.contents
        return self.informer.contents

    def _why_uncovered(self, read: Read) -> Reason | None:
        informer, target = self.informer, read.target
        reason = informer.why_uncovered(None if read.verb is GET else read.selector, read.form is not FULL)
        is_misplaced = (
            not informer.fields.namespaced if target.namespace else target.name and informer.fields.namespaced
        )
        return reason or (Reason.PARAMETER if is_misplaced and informer.schema else None)

    def _why_not(self, read: Read, now: float) -> Reason | None:
        informer, reason = self.informer, self._why_uncovered(read)
        if (
            read.means_current_state("cached" if reason else informer.settings.plain_reads)
            and not self.is_by_index
        ):
            return Reason.LIVE
        if reason := reason or _NOT_SERVING.get(informer.health.state):
            return reason
        # Lag does not count towards maxStaleness, or an apiserver that is slow would be sent every read.
        is_silent, max_age = now - informer.heard_at > informer.settings.max_staleness, read.freshness.max_age
        if is_silent or (max_age is not None and int(informer.age(now)) > max_age):
            return Reason.TOO_STALE
        if (
            read.verb is WATCH
            and not read.wants_state
            and (read.query.version or 0) < self._contents.history.floor
        ):
            return Reason.VERSION_TOO_OLD
        return None

    def _has_new_bodies(self, read: Read) -> bool:
        contents = self.informer.contents
        return contents is not None and (read.query.version or 0) < contents.history.refreshed_at

    def _unable(self, read: Read, reason: Reason, state: ReadState) -> Holdup:
        informer, health = self.informer, self.informer.health
        holdup = Holdup(reason, cause=health.error, informer=informer)
        if reason is Reason.NOT_SYNCED:
            return holdup._replace(patience=self._patience_for_load(read))
        if state.is_accepted and reason in (Reason.MISSING, Reason.FORBIDDEN):
            return holdup._replace(
                patience=0 if health.lasting_refusal else math.inf, status=health.lasting_refusal
            )
        if reason is Reason.PARAMETER and (paths := informer.unasked_fields(read.selector)):
            ask = partial(self.registry.resolver_of(informer).ask_about, paths)
            return holdup._replace(patience=LONGEST_WAIT, ask=ask)
        if reason is Reason.VERSION_TOO_OLD and self._has_new_bodies(read):
            # The apiserver might resume this watch, and leave its client with the old bodies for good.
            problem = (
                f"objects have changed since {read.query.version} without new versions, as after a CRD's edit"
            )
            return holdup._replace(status=Status(410, f"{problem}; list again"))
        return holdup

    def _patience_for_load(self, read: Read) -> float:
        if read.verb is WATCH and read.wants_state:
            return math.inf
        if read.verb is LIST and not (self.informer.health.error or read.freshness.only_if_cached):
            return within_timeout(read, LONGEST_LOAD_WAIT)
        return LONGEST_WAIT if self.is_by_index else 0

    def _behind(self, read: Read, state: ReadState) -> list[Holdup]:
        """For a read of the current state."""
        informer, fences = self.informer, self.informer.fences
        if read.query.version and not self._contents.position.has_reached(read.query.version):
            return [
                Holdup(Reason.VERSION_AHEAD, LONGEST_WAIT, cause=informer.health.error, informer=informer)
            ]
        if not fences.pending:
            return []
        wait, objects = (
            state.fence_waits.setdefault("", FenceWait(state.arrived)),
            self._contents.store.objects,
        )
        if read.verb is GET:
            is_held = wait.holds_get(fences, read.key, objects)
        else:
            is_held = wait.holds_list(fences, [read.selector.within(informer.scope.selector)], objects)
        if not is_held:
            return []
        holdup = Holdup(Reason.FENCE, cause=informer.health.error, informer=informer)
        if not self._resolves_by_itself(read, wait):
            return [holdup._replace(patience=self._patience_for_fence(read, wait), fence=wait)]
        patience = EVENT_HEAD_START if fences.unknown.events_would_resolve(wait.unknown) else 0
        # A 404 tells no version, and so resolves nothing. The list by name that confirms an absence does.
        reason = Reason.FENCE if read.key in objects else Reason.NOT_FOUND
        return [holdup._replace(reason=reason, patience=patience)]

    def _resolves_by_itself(self, read: Read, wait: FenceWait) -> bool:
        """Forwarding such a GET costs the one request that a lookup would, and no wait for an event."""
        is_of_one_object = read.verb is GET and bool(wait.unknown) and all(each.name for each in wait.unknown)
        may_forward = is_of_one_object and not read.freshness.only_if_cached
        return may_forward and would_resolve(self.informer, read.target.resource, read.form is not FULL)

    def _patience_for_fence(self, read: Read, wait: FenceWait) -> float:
        informer = self.informer
        # Forwarding this LIST would raise the same fence anew, so a client that polls would never hit.
        awaits_own_cure = (
            read.verb is LIST
            and any(map(informer.fences.unknown.is_from_lists, wait.unknown))
            and informer.health.state is State.SYNCED
            and self.registry.resolver_of(informer).may_ask
        )
        if awaits_own_cure:
            return within_timeout(read, LONGEST_LOAD_WAIT)
        return within_timeout(read, _LONGEST_INDEX_WAIT) if self.is_by_index else LONGEST_WAIT


def within_timeout(read: Read, patience: float) -> float:
    """Half of the client's own timeout is left for forwarding."""
    timeouts = (parse_duration(read.query.params.get("timeout") or "0"), read.query.timeout_seconds)
    return min([patience, *(each / 2 for each in timeouts if each > 0)])
