"""Serve, wait, confirm, forward or reject: the one place that decides, and says why. No I/O."""

from msgspec import Struct

from cachesvc.informers.answers import Forward, Reject
from cachesvc.informers.fences.fences import Barrier
from cachesvc.informers.fences.unknown_outcomes import Subject
from cachesvc.informers.informer import Informer, Replica, State
from cachesvc.informers.reads.misses import UNREADY, index_in, without_cache
from cachesvc.informers.registry.routing import Route
from cachesvc.kube import Read, Reason, Status
from cachesvc.kube.negotiation import FULL
from cachesvc.kube.query import PageToken
from cachesvc.kube.request import GET, LIST, WATCH, misused_parameter
from cachesvc.kube.resources import object_key
from cachesvc.store import StoredObject
from cachesvc.store.snapshots import Snapshot


class Serve(Struct):
    informer: Informer
    contents: Replica
    found: StoredObject | None = None  # For a GET; None is a trusted 404.
    page: tuple[Snapshot, int] | None = None  # For a LIST that continues.


class Wait(Struct):
    reason: Reason
    informer: Informer
    barrier: Barrier


class AwaitSync(Struct):
    """A watch that asks for the current state is accepted, and waits for as long as the sync takes."""

    reason: Reason
    informer: Informer


class Confirm(Struct):
    """A GET for an object that the informer lacks."""

    informer: Informer


Decision = Serve | Wait | AwaitSync | Confirm | Forward | Reject

# Of several informers that cannot answer, the one that came closest gives the reason.
_CLOSENESS = (Reason.UNCOVERED_SELECTOR, Reason.METADATA_ONLY, Reason.PARAMETER, *UNREADY)
_NOT_SERVING = {
    State.SYNCING: Reason.NOT_SYNCED,
    State.MISSING: Reason.MISSING,
    State.FORBIDDEN: Reason.FORBIDDEN,
    State.OVERSIZED: Reason.OVERSIZED,
}


def decide(read: Read, route: Route, now: float, earlier: Wait | AwaitSync | None = None) -> Decision:
    """`earlier` is the last decision on this same read, if it was to wait."""
    query = read.query
    if query.params and (misuse := misused_parameter(read)):
        return Reject(Reason.PARAMETER, misuse)
    if query.continue_token and read.verb is LIST and read.bypass in (None, Reason.LIVE):
        if query.page is None:
            return without_cache(read, route, read.bypass or Reason.PARAMETER)
        if not query.page.in_current_state:
            return _next_page(read, route, query.page)
    elif read.bypass:
        return without_cache(read, route, read.bypass)

    able: list[Serve] = []
    unable: list[tuple[Reason, Informer]] = []
    for informer in route.informers:
        reason = _why_uncovered(informer, read)
        if (
            not reason
            and read.means_current_state(informer.settings.plain_reads)
            and not index_in(read, route)
        ):
            return Forward(Reason.LIVE)
        if reason := reason or _why_unready(informer, read, now):
            unable.append((reason, informer))
        elif informer.contents:
            able.append(Serve(informer, informer.contents))
    waited = earlier if type(earlier) is Wait else None
    if not able:
        return _unable(read, route, unable, now, earlier)
    if read.verb is GET:
        return _get(read, route, able, now, waited)
    return _state(read, able, now, waited) if read.wants_state else _resume(read, route, able)


def _why_uncovered(informer: Informer, read: Read) -> Reason | None:
    target = read.target
    reason = informer.why_uncovered(None if read.verb is GET else read.selector, read.form is not FULL)
    names_a_place = informer.schema and (target.name or target.namespace)
    misplaced = names_a_place and informer.fields.namespaced != bool(target.namespace)
    return reason or (Reason.PARAMETER if misplaced else None)


def _why_unready(informer: Informer, read: Read, now: float) -> Reason | None:
    if reason := _NOT_SERVING.get(informer.health.state):
        return reason
    # Lag does not count towards maxStaleness, or an apiserver that is slow would be sent every read.
    silence, max_age = now - informer.heard_at, read.freshness.max_age
    if silence > informer.settings.max_staleness or (
        max_age is not None and int(informer.age(now)) > max_age
    ):
        return Reason.TOO_STALE
    return None


def _unable(
    read: Read,
    route: Route,
    unable: list[tuple[Reason, Informer]],
    now: float,
    earlier: Wait | AwaitSync | None,
) -> Decision:
    if read.means_current_state("cached") and not index_in(read, route):  # No informer would change that.
        return Forward(Reason.LIVE)
    if not unable:
        return without_cache(read, route, route.if_none)
    reason, informer = max(unable, key=lambda each: _CLOSENESS.index(each[0]))
    if reason is Reason.NOT_SYNCED and read.verb is WATCH and read.wants_state:
        return AwaitSync(reason, informer)
    if isinstance(earlier, AwaitSync) and reason in (Reason.MISSING, Reason.FORBIDDEN):
        refusal = informer.health.lasting_refusal
        return Reject(reason, refusal) if refusal else AwaitSync(reason, informer)
    only_cache_will_do = reason is Reason.NOT_SYNCED and index_in(read, route)
    if only_cache_will_do or (reason is Reason.PARAMETER and informer.unasked_fields(read.selector)):
        return Wait(reason, informer, Barrier(earlier.barrier.arrived if isinstance(earlier, Wait) else now))
    return without_cache(read, route, reason, informer.health.error)


def _get(read: Read, route: Route, able: list[Serve], now: float, waited: Wait | None) -> Decision:
    target = read.target
    key = object_key(target.namespace, target.name)
    serve = able[0] if len(able) == 1 else max(able, key=lambda each: _knowledge_of(key, each))
    informer, objects, least = serve.informer, serve.contents.store.objects, read.query.version or 0
    serve.found, fences = objects.get(key), informer.fences
    may_answer = serve.found is not None or informer.settings.trusts_absence
    if may_answer or fences.known.expects(key):
        if least and not serve.contents.position.has_reached(least):
            return Wait(Reason.VERSION_AHEAD, informer, _so_far(informer, now, waited))
        if fences.pending:
            subject = Subject(target.namespace, target.name)
            if barrier := fences.barrier_for_get(subject, objects, _so_far(informer, now, waited)):
                return Wait(Reason.FENCE, informer, barrier)
    if may_answer:
        return serve
    miss = without_cache(read, route, Reason.NOT_FOUND)
    return Confirm(informer) if isinstance(miss, Forward) and informer.version >= least else miss


def _knowledge_of(key: str, serve: Serve) -> tuple[int, bool, bool, int]:
    """How recently an informer knows of this object. Only one without selectors knows of an absence."""
    informer, scope, found = serve.informer, serve.informer.scope, serve.contents.store.objects.get(key)
    as_of = found.version if found else -1 if scope.selector.filtered else informer.version
    is_whole = found is not None and not scope.drop_managed_fields
    return as_of, is_whole, informer.fences.known.expects(key), informer.version


def _state(read: Read, able: list[Serve], now: float, waited: Wait | None) -> Decision:
    """For a LIST, or a watch that begins with the current objects."""
    serve = able[0] if len(able) == 1 else max(able, key=_fitness_for_state)
    informer = serve.informer
    if not serve.contents.position.has_reached(read.query.version or 0):
        return Wait(Reason.VERSION_AHEAD, informer, _so_far(informer, now, waited))
    if informer.fences.pending:
        selector, objects = read.selector.within(informer.scope.selector), serve.contents.store.objects
        if barrier := informer.fences.barrier_for_list(selector, objects, _so_far(informer, now, waited)):
            return Wait(Reason.FENCE, informer, barrier)
    return serve


def _fitness_for_state(serve: Serve) -> tuple[bool, int]:
    return not serve.informer.scope.drop_managed_fields, serve.informer.version


def _resume(read: Read, route: Route, able: list[Serve]) -> Decision:
    version = read.query.version or 0
    if serve := next((each for each in able if each.contents.history.floor <= version), None):
        return serve
    if any(version < each.contents.history.refreshed_at for each in able):
        # The apiserver might resume this watch, and leave its client with the old bodies for good.
        problem = f"objects have changed since {version} without new versions, as after a CRD's edit"
        return Reject(Reason.VERSION_TOO_OLD, Status(410, f"{problem}; list again"))
    return without_cache(read, route, Reason.VERSION_TOO_OLD)


def _so_far(informer: Informer, now: float, waited: Wait | None) -> Barrier:
    """A barrier's version holds only for the informer whose fences set it."""
    if waited is None:
        return Barrier(now)
    arrived, _, version = waited.barrier
    return Barrier(arrived, version=version if waited.informer is informer else None)


def _next_page(read: Read, route: Route, token: PageToken) -> Decision:
    for informer in route.informers:
        if informer.contents and (page := informer.contents.snapshots.resume(token)):
            if page[0].selector != read.selector or _why_uncovered(informer, read):
                return foreign_page()
            return Serve(informer, informer.contents, page=page)
    return expired_page(token)


def foreign_page() -> Reject:
    return Reject(Reason.PARAMETER, Status(400, "this continue token belongs to another list"))


def expired_page(token: PageToken) -> Reject:
    problem = "this continue token has expired; start the list again"
    if not token.last_key:
        return Reject(Reason.VERSION_TOO_OLD, Status(410, problem))
    advice = "or use the token in this response to get the rest as it is now, which is no consistent list"
    rest = PageToken(last_key=token.last_key)
    return Reject(Reason.VERSION_TOO_OLD, Status(410, f"{problem}, {advice}", continue_token=str(rest)))
