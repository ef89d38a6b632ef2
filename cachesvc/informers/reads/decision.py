"""Answer, wait, confirm, forward or reject: the one place that decides, and says why. No I/O."""

from collections.abc import Sequence

from msgspec import Struct

from cachesvc.informers.answers import Forward, ListHit, ObjectHit, Pending, Reject, WatchHit
from cachesvc.informers.informer import Informer
from cachesvc.informers.reads.hits import later_page_hit, list_hit, watch_hit
from cachesvc.informers.reads.readable import Candidates, Holdup, Readable, ReadState
from cachesvc.kube import Read, Reason, Status
from cachesvc.kube.query import PageToken
from cachesvc.kube.request import GET, LIST, misused_parameter
from cachesvc.kube.status import not_cached, try_again

UNREADY = (Reason.MISSING, Reason.FORBIDDEN, Reason.OVERSIZED, Reason.NOT_SYNCED, Reason.TOO_STALE)
FOREIGN_PAGE = Holdup(Reason.PARAMETER, status=Status(400, "this continue token belongs to another list"))

_TEMPORARY = frozenset({*UNREADY, Reason.FENCE, Reason.VERSION_AHEAD})
_FIXES_BY_INDEX = {
    Reason.FORMAT: "ask for JSON (with kubectl, -o json)",
    Reason.LIVE: "drop no-cache or the /cachesvc/live prefix",
    Reason.OTHER_IDENTITY: "send no credentials or impersonation",
    Reason.PARAMETER: "check the other parameters, and that each field is under indexes",
}
_FIXES_IF_MERGED = {
    Reason.FORMAT: "ask for JSON (with kubectl, -o json), or for one namespace",
    Reason.OTHER_IDENTITY: "send no credentials or impersonation, or ask for one namespace",
    Reason.PARAMETER: "check the parameters, and that each field is under indexes",
    Reason.UNCOVERED_VERSION: "add an entry for this API version, or ask for the one that is configured",
    Reason.UNCOVERED_SELECTOR: "add its entry's selectors to the request, or remove them from the entry",
    Reason.METADATA_ONLY: "ask for metadata alone, or remove metadataOnly from its entry",
}


class Wait(Struct):
    holdups: list[Holdup]
    # The one with the least patience.
    first: Holdup


class Confirm(Struct):
    """A GET for an object that the informer lacks."""

    informer: Informer


# A long list is `Pending` while it is filtered.
Decision = ObjectHit | ListHit | WatchHit | Pending | Wait | Confirm | Forward | Reject


def decide(read: Read, candidates: Candidates, state: ReadState, now: float) -> Decision:
    if read.query.params and (misuse := misused_parameter(read)):
        return Reject(Reason.PARAMETER, misuse)
    if candidates.holdup:
        return _held_up(read, candidates, [candidates.holdup])
    readables = candidates.readables
    if read.query.page and (token := later_page_of(read)):
        return _decide_page(read, candidates, token, state, now)
    source = readables[0] if len(readables) == 1 else _best_of(readables, read, now)
    if holdups := source.holdups(read, state, now):
        return _held_up(read, candidates, holdups)
    if read.verb is GET:
        return source.object_hit(read, now)
    return list_hit(read, source, now) if read.verb is LIST else watch_hit(read, source, now)


def bypass_of(read: Read) -> Reason | None:
    """A list that the cache began goes on there, even for a client that wants its reads live."""
    if read.query.continue_token and read.verb is LIST and read.bypass in (None, Reason.LIVE):
        return None if read.query.page else read.bypass or Reason.PARAMETER
    return read.bypass


def later_page_of(read: Read) -> PageToken | None:
    """The token of a LIST that continues a snapshot."""
    token = read.query.page
    return token if token and read.verb is LIST and not token.in_current_state else None


def miss(read: Read, candidates: Candidates, holdup: Holdup) -> Confirm | Forward | Reject:
    """It is forwarded, unless only the cache could answer: then 503 if asking again may help, or a 4xx."""
    reason, cause, resource = holdup.reason, holdup.cause, read.target.resource
    if holdup.status:
        return Reject(reason, holdup.status)
    if read.freshness.only_if_cached:
        return Reject(reason, not_cached(reason))
    if candidates.is_merged:
        task, fix = f"all namespaces of {resource} are merged by the cache", _FIXES_IF_MERGED.get(reason)
        code = 400 if fix else 503
    elif read.query.page and read.verb is LIST and read.bypass in (None, Reason.LIVE):
        task, fix = "only the cache can continue this list", "list again"
        code = 503 if reason in _TEMPORARY else 410
    elif candidates.index:
        task = f"only the cache can select by {candidates.index}"
        code = 503 if reason in _TEMPORARY else 410 if reason is Reason.VERSION_TOO_OLD else 400
        uncovered = f"configure an informer that covers this read of {resource}"
        fix = "list again" if code == 410 else _FIXES_BY_INDEX.get(reason, uncovered)
    elif (
        reason is Reason.NOT_FOUND
        and holdup.informer
        and holdup.informer.version >= (read.query.version or 0)
    ):
        return Confirm(holdup.informer)
    else:
        return Forward(reason)
    problem = f"{task}, and it cannot answer ({reason})"
    if code == 503:
        return Reject(reason, try_again(503, f"{problem}: {cause or 'try again'}"))
    return Reject(reason, Status(code, f"{problem}: {fix}"))


def _best_of(readables: Sequence[Readable], read: Read, now: float) -> Readable:
    return max(readables, key=lambda each: each.rank(read, now))


def _held_up(read: Read, candidates: Candidates, holdups: list[Holdup]) -> Wait | Confirm | Forward | Reject:
    first = min(holdups, key=lambda each: each.patience)
    return Wait(holdups, first) if first.patience else miss(read, candidates, first)


def _decide_page(
    read: Read, candidates: Candidates, token: PageToken, state: ReadState, now: float
) -> Decision:
    for source in candidates.readables:
        if source.snapshots and (page := source.snapshots.resume(token)):
            is_own = page[0].selector == read.selector
            holdups = source.holdups(read, state, now) if is_own else [FOREIGN_PAGE]
            return (
                _held_up(read, candidates, holdups) if holdups else later_page_hit(read, source, now, *page)
            )
    problem = "this continue token has expired; start the list again"
    if not token.last_key:
        return Reject(Reason.VERSION_TOO_OLD, Status(410, problem))
    advice = "or use the token in this response to get the rest as it is now, which is no consistent list"
    rest = PageToken(last_key=token.last_key)
    return Reject(Reason.VERSION_TOO_OLD, Status(410, f"{problem}, {advice}", continue_token=str(rest)))
