"""What becomes of a read that the cache does not answer: it is forwarded, unless only the cache could."""

from cachesvc.informers.answers import Forward, Reject
from cachesvc.informers.registry.routing import Route
from cachesvc.kube import Read, Reason, Verb
from cachesvc.kube.status import Status, not_cached, try_again

UNREADY = (Reason.MISSING, Reason.FORBIDDEN, Reason.OVERSIZED, Reason.NOT_SYNCED, Reason.TOO_STALE)

_TEMPORARY = frozenset({*UNREADY, Reason.FENCE, Reason.VERSION_AHEAD})
_NEVER_ANSWERED = {
    Reason.FORMAT: "ask for JSON (with kubectl, -o json)",
    Reason.LIVE: "drop no-cache or the /cachesvc/live prefix",
    Reason.OTHER_IDENTITY: "send no credentials or impersonation",
    Reason.PARAMETER: "check the other parameters, and that each field is under indexes",
}


def without_cache(read: Read, route: Route, reason: Reason, cause: str | None = None) -> Forward | Reject:
    if read.freshness.only_if_cached:
        return Reject(reason, not_cached(reason))
    if read.query.page and read.verb is Verb.LIST and read.bypass in (None, Reason.LIVE):
        problem = f"only the cache can continue this list, and it cannot answer ({reason})"
        status = try_again(503, problem) if reason in _TEMPORARY else Status(410, f"{problem}: list again")
        return Reject(reason, status)
    if not (path := index_in(read, route)):
        return Forward(reason)
    problem = f"only the cache can select by {path}, and it cannot answer ({reason})"
    if reason is Reason.VERSION_TOO_OLD:
        return Reject(reason, Status(410, f"{problem}: list again"))
    if reason in _TEMPORARY:
        return Reject(reason, try_again(503, f"{problem}: {cause or 'try again'}"))
    uncovered = f"configure an informer that covers this read of {read.target.resource}"
    return Reject(reason, Status(400, f"{problem}: {_NEVER_ANSWERED.get(reason, uncovered)}"))


def index_in(read: Read, route: Route) -> str | None:
    return next((term.path for term in read.selector.fields if term.path in route.indexes), None)
