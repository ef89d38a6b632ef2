"""What a read of a merged view waits for. Its answer is whole, or it is an error: it is never forwarded."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from cachesvc import clock
from cachesvc.informers.answers import ObjectHit, Origin, Reject
from cachesvc.informers.entries.tenants import FIRST_MEMBERS_TIMEOUT
from cachesvc.informers.fences.wait import FenceWait
from cachesvc.informers.informer import State
from cachesvc.informers.merged.health import MEMBERSHIP, PATIENCE, Part, health_of, holdup_in, parts_of
from cachesvc.informers.merged.log import Reader
from cachesvc.informers.merged.view import View, ViewHealth
from cachesvc.informers.merged.watchers import Watchers
from cachesvc.informers.reads.decision import bypass_of, later_page_of
from cachesvc.informers.reads.informer import LONGEST_WAIT, index_in, unknown_list_kind
from cachesvc.informers.reads.readable import Candidates, Holdup, ReadState
from cachesvc.informers.reflector.lookups import Lookup
from cachesvc.informers.watch.subscription import Subscription
from cachesvc.kube import Form, MalformedError, Read, Reason, Selector, Status, Verb
from cachesvc.kube.encoding import WireFormat
from cachesvc.kube.fields import NAME, NAMESPACE, OWNER, is_selectable
from cachesvc.kube.request import strictest
from cachesvc.store import StoredObject
from cachesvc.store.snapshots import Snapshots
from cachesvc.upstream.discovery import NotServedError, check_cacheable
from cachesvc.upstream.errors import UpstreamError

# A second watch loses no event, so it gets this long before a list takes its place.
_RELIST_AFTER = 1.0
_NO_VERSION = Holdup(Reason.FORBIDDEN, cause="no member has synced; see cachesvc status")
_STARTING = holdup_in(MEMBERSHIP, Reason.NOT_SYNCED, "has yet to load", FIRST_MEMBERS_TIMEOUT)
_CHANGING = holdup_in(MEMBERSHIP, Reason.NOT_SYNCED, "is changing", FIRST_MEMBERS_TIMEOUT)
_OUT_OF_TOUCH = holdup_in(MEMBERSHIP, Reason.TOO_STALE, "has been out of touch for longer than maxStaleness")


def candidates_among(views: Sequence[View], read: Read) -> Candidates:
    """`views` show the read's resource, in any API version."""
    readables = [ReadableView(each) for each in views if each.scope.resource == read.target.resource]
    if not (holdup := _never_answered(read)) and not readables:
        # An entry that names no version has none until discovery has seen its CRD.
        has_version = any(each.scope.resource.version for each in views)
        holdup = Holdup(Reason.UNCOVERED_VERSION if has_version else Reason.NO_INFORMER)
    return Candidates(readables, holdup, is_merged=True)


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
        status = Status(410, f"{problem}; list again with no resourceVersion")
        return Holdup(Reason.VERSION_TOO_OLD, status=status)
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
    def __init__(self, view: View) -> None:
        self._view, self._registry = view, view.registry
        self._health: ViewHealth | None = None

    def rank(self, read: Read, now: float) -> tuple[int, ...]:
        """By its scope alone, so that a list and the watch that follows it always meet the same view."""
        return (not self._why_uncovered(read),)

    def holdups(self, read: Read, state: ReadState, now: float) -> list[Holdup]:
        view = self._view
        if reason := self._why_uncovered(read):
            return [Holdup(reason)]
        view.catch_up()
        if not view.has_started:
            return health_of(view, Selector(), now).holdups or [_STARTING]
        if _takes_current_state(read):
            behind = self._parts_behind(read, state, now)
            is_exact = read.freshness.max_age is not None or bool(state.confirmations)
            self._health = health_of(view, read.selector, now, state.confirmations if is_exact else None)
            holdups = [*self._health.holdups, *behind, *(() if view.tenants.is_settled else [_CHANGING])]
        else:
            self._health = health_of(view, read.selector, now)
            holdups = [_OUT_OF_TOUCH] if self._health.is_too_stale else []
        if holdups:
            return holdups
        last = (
            self._open(state)
            or self._unselectable(read)
            or self._list_kind(read)
            or self._reach_version(read)
        )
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
        return len(self._view.contents.objects)

    def origin(self, read: Read, now: float) -> Origin:
        assert self._health
        health, watchers, reader = self._health, self._watchers, Reader(read.program, read.scope)
        # A version is given out only with the state that it stands for.
        version = watchers.give_version(reader, now) if _takes_current_state(read) else watchers.log.version
        age = int(now - health.as_of)
        return Origin(self._view.id, version, age, health.is_disconnected, health.warnings)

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

    def _open(self, state: ReadState) -> Holdup | None:
        view = self._view
        if view.wire_format is None:
            if view.undescribed and view.undescribed[0] >= state.arrived:
                return view.undescribed[1]
            lookup = Lookup(view.scope.resource, "", view)
            ask = partial(self._registry.shared.lookups.start, lookup, self._describe, is_urgent=True)
            return Holdup(Reason.NOT_SYNCED, FIRST_MEMBERS_TIMEOUT, ask=ask)
        if not view.contents.watchers:
            view.open(view.least_version)
        return None if view.contents.watchers else _NO_VERSION

    async def _describe(self) -> None:
        """An empty list needs its kind. The first member corrects the guess at how objects look."""
        view, resource = self._view, self._view.scope.resource
        try:
            check_cacheable(info := await self._registry.shared.discovery.describe(resource), "any")
        except (UpstreamError, MalformedError) as error:
            reason = Reason.MISSING if isinstance(error, NotServedError) else Reason.NOT_SYNCED
            view.undescribed = (clock.now(), Holdup(reason, cause=str(error)))
        else:
            view.wire_format = view.wire_format or WireFormat.guess(resource, info.kind)
        self._registry.changes.wake()

    def _unselectable(self, read: Read) -> Holdup | None:
        view, sample, scope = self._view, self._view.sample, self._view.scope
        paths = {term.path for term in read.selector.within(scope.selector).fields} - {NAME, NAMESPACE, OWNER}
        # With no object there is nothing to get wrong, and no informer to ask about a CRD's fields.
        if not paths or (self.wire_format.is_custom and not view.members):
            return None
        # A member may share an informer that holds more, which must not change what the view can select by.
        paths.difference_update(*(each.entry.config.indexes for each in view.entries))
        if sample and not scope.metadata_only:
            paths.difference_update(field.path for field in sample.fields.selectable)
        if all(is_selectable(scope.resource, path) for path in paths):
            return None
        if sample and (unasked := sample.unasked_fields(read.selector)):
            ask = partial(self._registry.resolver_of(sample).ask_about, unasked)
            return Holdup(Reason.NOT_SYNCED, FIRST_MEMBERS_TIMEOUT, informer=sample, ask=ask)
        return Holdup(Reason.PARAMETER)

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
        informers = (each.informer for each in parts_of(self._view, read.selector))
        shown = [max(each.version, each.fences.known.highest) for each in informers]
        if least <= (reached := max(log.version, self._view.least_version, *shown)):
            log.note_bookmark(least)
            return None
        # In the apiserver's words, on which client-go lists again with no version.
        cause = {"reason": "ResourceVersionTooLarge", "message": "Too large resource version"}
        message = f"Timeout: Too large resource version: {least}, current: {reached}"
        status = Status(504, message, details={"causes": [cause], "retryAfterSeconds": 1})
        return Holdup(Reason.VERSION_AHEAD, status=status)

    def _parts_behind(self, read: Read, state: ReadState, now: float) -> list[Holdup]:
        view, namespaces = self._view, self._view.tenants.namespaces
        is_live = read.freshness.live or (
            read.means_current_state(strictest(each.entry.config.plain_reads for each in view.entries))
            and not index_in(read, self._registry.routes.find(read.target.resource, ""))
        )
        wants_proof = is_live or read.query.version or read.freshness.max_age is not None
        informer = namespaces.informer
        is_membership_sure = informer is None or (namespaces.feed.informer and not informer.fences)
        if is_membership_sure and not (wants_proof or view.stand_ins or view.has_fences):
            return []  # As for most reads, which then need no look at each member.
        return [
            holdup
            for part in parts_of(view, read.selector)
            if (
                holdup := self._unconfirmed(part, read, state, is_live, now)
                or self._fenced(part, read, state)
            )
        ]

    def _unconfirmed(
        self, part: Part, read: Read, state: ReadState, is_live: bool, now: float
    ) -> Holdup | None:
        """A confirmation raises fences for all that differs, so the read must pass those afterwards."""
        informer, freshness, least = part.informer, read.freshness, read.query.version or 0
        if (earlier := state.confirmations.get(part.namespace)) and earlier.fences is informer.fences:
            return None
        is_too_old = _is_too_old(part, read, informer.age(now), now - informer.heard_at)
        is_behind = least and not (informer.contents and informer.contents.position.has_reached(least))
        if not (is_live or is_behind or is_too_old):
            return None
        resolver = self._registry.resolver_of(informer) if self._registry.runs(informer) else None
        if resolver and (found := resolver.confirmation):
            is_recent = not (is_too_old and _is_too_old(part, read, now - found.at, now - found.at))
            if found.at >= state.arrived or (is_recent and found.version >= least and not is_live):
                state.confirmations[part.namespace] = found
                state.fence_waits.pop(part.namespace, None)
                return None
        if not self._is_refused(part):
            reason = Reason.TOO_STALE if is_live or is_too_old else Reason.VERSION_AHEAD
            patience = 0 if freshness.only_if_cached else PATIENCE
            holdup = _holdup(part, reason, "could not be confirmed in time", patience)
            return holdup._replace(informer=informer, ask=resolver.confirm) if resolver else holdup
        # Only a read that sets its own limit fails for a refusal, or one tenant could stop all.
        is_limited = freshness.live or _is_too_old(part, read, informer.age(now), silence=0)
        return _holdup(part, Reason.TOO_STALE, "is refused, so it may be stale", 0) if is_limited else None

    def _fenced(self, part: Part, read: Read, state: ReadState) -> Holdup | None:
        informer, fences = part.informer, part.informer.fences
        if not fences:
            return None
        wait = state.fence_waits.setdefault(
            part.namespace, FenceWait(state.arrived, LONGEST_WAIT, _RELIST_AFTER)
        )
        selectors = self._selectors_in(part, read.selector)
        objects = informer.contents.store.objects if informer.contents else part.feed.last_seen
        if not wait.holds_list(fences, selectors, objects):
            return None
        problem = "is behind what a client has written or seen"
        if self._is_refused(part):
            # Nothing can settle a mere doubt there, so only a change that is certain counts.
            is_written = any(fences.known.block_list(each, objects, state.arrived) for each in selectors)
            if not (is_written or any(map(fences.unknown.is_certain, wait.unknown))):
                return None
            problem += "; permit it again, or take it out of the entry"
        return _holdup(part, Reason.FENCE, problem, PATIENCE)._replace(informer=informer, fence=wait)

    def _is_refused(self, part: Part) -> bool:
        """A watch stays open when its permission is taken away, so a lookup may be the first to tell."""
        lookups, scope = self._registry.shared.lookups, part.informer.scope
        places = (part.namespace, scope.selector.namespace)
        return part.health.refused or any(lookups.are_forbidden(scope.resource, each) for each in places)

    def _selectors_in(self, part: Part, wanted: Selector) -> list[Selector]:
        """What a read takes from that informer."""
        if part.namespace != MEMBERSHIP:
            return [wanted._replace(namespace=part.namespace).within(part.informer.scope.selector)]
        names = tuple(term._replace(path=NAME) for term in wanted.fields if term.path == NAMESPACE)
        labels = (each.entry.selector for each in self._view.entries)
        return [each._replace(fields=names) for each in labels if each is not None]


def _holdup(part: Part, reason: Reason, problem: str, patience: float) -> Holdup:
    return holdup_in(part.namespace, reason, problem, patience, part.health.error)


def _is_too_old(part: Part, read: Read, age: float, silence: float) -> bool:
    if read.freshness.max_age is not None and int(age) > read.freshness.max_age:
        return True
    # A healthy watch may be silent for longer than a short maxStaleness.
    return part.health.state is State.SYNCED and silence > part.informer.settings.max_staleness


def _takes_current_state(read: Read) -> bool:
    return read.wants_state and not later_page_of(read)
