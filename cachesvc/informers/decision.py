"""Serve, wait, forward or reject: the one place that decides, and says why. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cachesvc.informers.fences import Hold, Reader, Subject
from cachesvc.informers.informer import Informer, State
from cachesvc.kube.fields import OWNER, is_selectable
from cachesvc.kube.negotiation import Form
from cachesvc.kube.paging import PageToken
from cachesvc.kube.query import PREDICATE
from cachesvc.kube.reasons import Reason
from cachesvc.kube.request import Read, Verb
from cachesvc.kube.resources import object_key
from cachesvc.kube.status import Status, try_again
from cachesvc.store.snapshots import Snapshot
from cachesvc.store.stored import StoredObject


class Route(NamedTuple):
    """The informers of a read's resource and namespace, those that keep the most first."""

    informers: Sequence[Informer]
    if_none: Reason
    # Field paths that only the cache can select by.
    indexes: frozenset[str] = frozenset({OWNER})


@dataclass(slots=True)
class Serve:
    informer: Informer
    found: StoredObject | None = None  # For a GET; None is a trusted 404.
    page: tuple[Snapshot, int] | None = None  # For a LIST that continues.


@dataclass(slots=True)
class Forward:
    reason: Reason
    informer: Informer | None = None


@dataclass(slots=True)
class Reject:
    reason: Reason
    status: Status
    informer: Informer | None = None


@dataclass(slots=True)
class Wait:
    reason: Reason
    informer: Informer
    reader: Reader
    hold: Hold | None = None


Decision = Serve | Wait | Forward | Reject

# Of several informers that cannot answer, the one that came closest gives the reason.
_UNREADY = (Reason.MISSING, Reason.FORBIDDEN, Reason.NOT_SYNCED, Reason.TOO_STALE)
_CLOSENESS = (Reason.UNCOVERED_SELECTOR, Reason.METADATA_ONLY, Reason.PARAMETER, *_UNREADY)
_PASSING = frozenset({*_UNREADY, Reason.FENCE, Reason.VERSION_AHEAD})
_NOT_SERVING = {
    State.SYNCING: Reason.NOT_SYNCED,
    State.MISSING: Reason.MISSING,
    State.FORBIDDEN: Reason.FORBIDDEN,
}
_NEVER_ANSWERED = {
    Reason.FORMAT: "ask for JSON (with kubectl, -o json)",
    Reason.LIVE: "drop no-cache or the /cachesvc/live prefix",
    Reason.OTHER_IDENTITY: "send no credentials or impersonation",
    Reason.PARAMETER: "check the other parameters, and that each field is under indexes",
}


def decide(read: Read, route: Route, now: float, earlier: Wait | None = None) -> Decision:
    """`earlier` is the last wait of this same read, if any."""
    query, arrived = read.query, earlier.reader.arrived if earlier else now
    if query.predicate is not None and (query.predicate != "generation" or read.verb is not Verb.WATCH):
        return Reject(
            Reason.PARAMETER, Status(400, f"{PREDICATE} takes only `generation`, and only on a watch")
        )
    if query.continue_token and read.verb is Verb.LIST and read.bypass in (None, Reason.LIVE):
        if query.page is None:
            return without_cache(read, route, read.bypass or Reason.PARAMETER)
        if not query.page.in_current_state:
            return _next_page(read, route, query.page)
    elif read.bypass:
        return without_cache(read, route, read.bypass)

    able: list[Informer] = []
    unable: list[tuple[Reason, Informer]] = []
    for informer in route.informers:
        if reason := why_uncovered(informer, read) or _why_unready(informer, read, now):
            unable.append((reason, informer))
        else:
            able.append(informer)
    if able:
        return (_get if read.verb is Verb.GET else _collection)(read, route, able, arrived, earlier)
    if not unable:
        return without_cache(read, route, route.if_none)
    reason, informer = max(unable, key=lambda each: _CLOSENESS.index(each[0]))
    if reason is Reason.NOT_SYNCED and (waits_for_sync(read) or _index_in(read, route)):
        return Wait(reason, informer, Reader(arrived))
    if reason is Reason.PARAMETER and informer.loaded and informer.unasked_fields(read.selector):
        return Wait(reason, informer, Reader(arrived))
    return without_cache(read, route, reason, informer)


def waits_for_sync(read: Read) -> bool:
    return read.verb is Verb.WATCH and read.wants_state


def without_cache(
    read: Read, route: Route, reason: Reason, informer: Informer | None = None
) -> Forward | Reject:
    """What becomes of a read that the cache does not answer."""
    if read.freshness.only_if_cached:
        return Reject(reason, not_cached(reason))
    if read.query.page and read.verb is Verb.LIST and read.bypass in (None, Reason.LIVE):
        problem = f"only the cache can continue this list, and it cannot answer ({reason})"
        status = try_again(503, problem) if reason in _PASSING else Status(410, f"{problem}: list again")
        return Reject(reason, status, informer)
    if not (path := _index_in(read, route)):
        return Forward(reason, informer)
    problem = f"only the cache can select by {path}, and it cannot answer ({reason})"
    if reason is Reason.VERSION_TOO_OLD:
        return Reject(reason, Status(410, f"{problem}: list again"))
    if reason in _PASSING:
        return Reject(
            reason, try_again(503, f"{problem}: {(informer and informer.error) or 'try again'}"), informer
        )
    advice = _NEVER_ANSWERED.get(
        reason, f"configure an informer that covers this read of {read.target.resource}"
    )
    return Reject(reason, Status(400, f"{problem}: {advice}"))


def not_cached(reason: Reason) -> Status:
    return Status(504, f"only-if-cached: the cache cannot answer this read ({reason})")


def why_uncovered(informer: Informer, read: Read) -> Reason | None:
    """For an informer on the read's route."""
    scope, target = informer.scope, read.target
    if read.verb is not Verb.GET and not scope.selector.covers(read.selector):
        return Reason.UNCOVERED_SELECTOR
    if scope.metadata_only and read.form is Form.FULL:
        return Reason.METADATA_ONLY
    if (
        (info := informer.info)
        and (target.name or target.namespace)
        and info.namespaced != bool(target.namespace)
    ):
        return Reason.PARAMETER
    if read.selector.fields:
        for term in read.selector.within(scope.selector).fields:
            if term.path not in informer.field_paths:
                dropped = scope.metadata_only and is_selectable(scope.resource, term.path)
                return Reason.METADATA_ONLY if dropped else Reason.PARAMETER
    return None


def _why_unready(informer: Informer, read: Read, now: float) -> Reason | None:
    if reason := _NOT_SERVING.get(informer.state):
        return reason
    age, max_age = now - informer.heard_at, read.freshness.max_age
    if age > informer.max_staleness or (max_age is not None and int(age) > max_age):
        return Reason.TOO_STALE
    return None


def _get(read: Read, route: Route, able: list[Informer], arrived: float, earlier: Wait | None) -> Decision:
    subject = Subject(read.target.namespace, read.target.name)
    key = object_key(*subject)
    informer = able[0] if len(able) == 1 else _best_for(key, able)
    found, fences = informer.store.objects.get(key), informer.fences
    may_answer = found is not None or informer.trusts_absence
    if may_answer or fences.expects(key):
        if not informer.has_reached(read.query.version or 0):
            return Wait(Reason.VERSION_AHEAD, informer, Reader(arrived))
        if fences.pending and (
            hold := fences.hold_get(subject, informer.store.objects, _reader(informer, arrived, earlier))
        ):
            return Wait(Reason.FENCE, informer, Reader(arrived, hold.horizon), hold)
    return Serve(informer, found) if may_answer else without_cache(read, route, Reason.NOT_FOUND, informer)


def _best_for(key: str, able: list[Informer]) -> Informer:
    """The one with the latest word on this key. Only an informer without selectors has a word on absence."""

    def latest_word(informer: Informer) -> tuple[int, bool, bool, int]:
        scope, found = informer.scope, informer.store.objects.get(key)
        as_of = found.version if found else -1 if scope.selector.filtered else informer.version
        is_whole = found is not None and not scope.drop_managed_fields
        return as_of, is_whole, informer.fences.expects(key), informer.version

    return max(able, key=latest_word)


def _collection(
    read: Read, route: Route, able: list[Informer], arrived: float, earlier: Wait | None
) -> Decision:
    version = read.query.version or 0
    if not read.wants_state:
        if any(version < each.feed.history.refreshed_at for each in able):
            # The apiserver might resume this watch, and leave its client with the old bodies for good.
            problem = f"objects have changed since {version} without new versions, as after a CRD's edit"
            return Reject(Reason.VERSION_TOO_OLD, Status(410, f"{problem}; list again"), able[0])
        informer = next((each for each in able if each.feed.history.floor <= version), None)
        return Serve(informer) if informer else without_cache(read, route, Reason.VERSION_TOO_OLD, able[0])
    informer = max(able, key=lambda each: (not each.scope.drop_managed_fields, each.version))
    if not informer.has_reached(version):
        return Wait(Reason.VERSION_AHEAD, informer, Reader(arrived))
    if informer.fences.pending:
        selector, reader = read.selector.within(informer.scope.selector), _reader(informer, arrived, earlier)
        if hold := informer.fences.hold_list(selector, informer.store.objects, reader):
            return Wait(Reason.FENCE, informer, Reader(arrived, hold.horizon), hold)
    return Serve(informer)


def _reader(informer: Informer, arrived: float, earlier: Wait | None) -> Reader:
    """A horizon holds only for the informer whose fences set it."""
    return earlier.reader if earlier and earlier.informer is informer else Reader(arrived)


def _next_page(read: Read, route: Route, token: PageToken) -> Decision:
    for informer in route.informers:
        if page := informer.snapshots.resume(token):
            if page[0].selector != read.selector or why_uncovered(informer, read):
                return Reject(Reason.PARAMETER, Status(400, "this continue token belongs to another list"))
            return Serve(informer, page=page)
    problem = "this continue token has expired; start the list again"
    if not token.last_key:
        return Reject(Reason.VERSION_TOO_OLD, Status(410, problem))
    advice = "or use the token in this response to get the rest as it is now, which is no consistent list"
    rest = PageToken(last_key=token.last_key)
    return Reject(Reason.VERSION_TOO_OLD, Status(410, f"{problem}, {advice}", continue_token=str(rest)))


def _index_in(read: Read, route: Route) -> str | None:
    return next((term.path for term in read.selector.fields if term.path in route.indexes), None)
