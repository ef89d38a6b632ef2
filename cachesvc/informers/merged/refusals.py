"""Why a merged view cannot answer a read. It is not forwarded, since that would show other namespaces."""

from cachesvc.informers.answers import Reject
from cachesvc.informers.informer import Informer
from cachesvc.informers.informer.informer import Settings
from cachesvc.informers.merged.view import View
from cachesvc.kube import Form, Read, Reason, Status
from cachesvc.kube.fields import NAME, NAMESPACE
from cachesvc.kube.status import not_cached, try_again

_FIXES = {
    Reason.FORMAT: "ask for JSON (with kubectl, -o json), or for one namespace",
    Reason.OTHER_IDENTITY: "send no credentials or impersonation, or ask for one namespace",
    Reason.PARAMETER: "check the parameters, and that each field is under indexes",
    Reason.UNCOVERED_VERSION: "add an entry for this API version, or ask for the one that is configured",
    Reason.UNCOVERED_SELECTOR: "add its entry's selectors to the request, or remove them from the entry",
    Reason.METADATA_ONLY: "ask for metadata alone, or remove metadataOnly from its entry",
}


def refusal(read: Read, reason: Reason, cause: str = "") -> Reject:
    """400 with the fix if asking again cannot help, and otherwise 503."""
    if read.freshness.only_if_cached:
        return Reject(reason, not_cached(reason))
    resource = read.target.resource
    problem = f"all namespaces of {resource} are merged by the cache, and it cannot answer ({reason})"
    if not cause and reason in _FIXES:
        return Reject(reason, Status(400, f"{problem}: {_FIXES[reason]}"))
    return Reject(reason, try_again(503, f"{problem}: {cause or 'try again'}"))


def too_old(version: int) -> Reject:
    problem = f"the merged view does not know what a client at version {version} has seen; list again"
    return Reject(Reason.VERSION_TOO_OLD, Status(410, problem))


def not_exact(version: int) -> Reject:
    """As for a version that was compacted away, on which client-go lists again with none."""
    problem = f"the merged view cannot show exactly version {version}; list again with no resourceVersion"
    return Reject(Reason.VERSION_TOO_OLD, Status(410, problem))


def too_large(wanted: int, reached: int) -> Reject:
    """In the apiserver's words, on which client-go lists again with no version."""
    cause = {"reason": "ResourceVersionTooLarge", "message": "Too large resource version"}
    message = f"Timeout: Too large resource version: {wanted}, current: {reached}"
    return Reject(
        Reason.VERSION_AHEAD, Status(504, message, details={"causes": [cause], "retryAfterSeconds": 1})
    )


def why_uncovered(view: View, read: Read) -> Reason | None:
    """By its scope alone, so that a list and the watch that follows it always meet the same view."""
    if not view.scope.selector.covers(read.selector):
        return Reason.UNCOVERED_SELECTOR
    fields = read.selector.within(view.scope.selector).fields
    needs_bodies = read.form is Form.FULL or not all(term.path.startswith("metadata.") for term in fields)
    return Reason.METADATA_ONLY if view.scope.metadata_only and needs_bodies else None


def why_unselectable(view: View, read: Read) -> tuple[Reason | None, list[str]]:
    """For the read's fields. Also gives those that only the apiserver can judge."""
    if all(term.path in (NAME, NAMESPACE) for term in read.selector.within(view.scope.selector).fields):
        return None, []
    # A member may share an informer that holds more, which must not change what the view can select by.
    indexes = frozenset(path for each in view.entries for path in each.entry.config.indexes)
    model = Informer(view.scope, Settings(indexes))
    if (host := view.sample) is None:
        reason = model.why_uncovered(read.selector, read.form is not Form.FULL)
        # With no object there is nothing to get wrong, and no informer to ask about a CRD's fields.
        is_custom = view.wire_format is not None and view.wire_format.is_custom
        return None if is_custom and not view.feeds else reason, []
    if not view.scope.metadata_only:
        for field in host.fields.selectable:
            if field.path not in model.fields.paths:
                model.learn_field(field.path, selectable=True)
    reason = model.why_uncovered(read.selector, read.form is not Form.FULL)
    return reason, host.unasked_fields(read.selector) if reason is Reason.PARAMETER else []
