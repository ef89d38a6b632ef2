"""Records an observation as one informer's fences."""

import math

from cachesvc.informers.fences.known_versions import KnownVersion
from cachesvc.informers.fences.unknown_outcomes import Subject
from cachesvc.informers.informer.informer import Informer
from cachesvc.kube import MalformedError, Resource
from cachesvc.kube.fields import is_selectable
from cachesvc.kube.observations import Absent, Observation, Present, Unknown

# Before Kubernetes 1.38 a GET of these adds defaults that events lack, so their bodies are never compared.
_DEFAULTED_ON_READ = ("services", "persistentvolumeclaims")


def record(
    informer: Informer, resource: Resource, observation: Observation, now: float, sent_at: float | None = None
) -> None:
    """`resource` is the one in the request, which may be another API version of the informer's.

    `sent_at` is for a write or a consistent read, which resolves its object's earlier unknown outcomes.
    """
    selector, fences, since = informer.scope.selector, informer.fences, now
    if sent_at is not None and fences.unknown and _resolve(informer, resource, observation, sent_at):
        since = -math.inf  # The reads that were waiting for that outcome must now wait for what it was.
    match observation:
        case Unknown(namespace, name, version, uid, written, listed):
            # An event alone does not show that it has all that was written; see `_record_present`.
            version = None if written and informer.is_custom else version
            if informer.fields.namespaced:
                namespace = namespace or selector.namespace
                subject = Subject(namespace, "" if listed and not namespace else name)
            else:
                subject = Subject(selector.namespace, name)
            if subject.may_match(selector):
                fences.unknown.add(subject, now, version, uid, listed=listed)
        case Absent(key, version) if selector.spans(key):
            fences.known.add(KnownVersion(key, version, since=since))
        case Present(key) if selector.spans(key):
            if observation.written:
                informer.lag.mark(observation.version, informer.version, now, is_write=True)
            _record_present(informer, observation, resource == informer.scope.resource, now, since)


def would_resolve(informer: Informer, resource: Resource, metadata_only: bool) -> bool:
    """For a response that shows an object. Only its whole body can tell that an event was pruned."""
    scope = informer.scope
    return not informer.is_custom or scope.metadata_only or (resource == scope.resource and not metadata_only)


def _resolve(informer: Informer, resource: Resource, seen: Observation, sent_at: float) -> bool:
    """True if there was an unknown outcome to resolve."""
    if isinstance(seen, Unknown) or (
        isinstance(seen, Present) and not would_resolve(informer, resource, seen.metadata_only)
    ):
        return False
    namespace, _, name = seen.key.rpartition("/")
    subject, unknown = Subject(namespace, name), informer.fences.unknown
    if was_unknown := any(unknown.standing_at(sent_at, [subject])):
        unknown.resolve(subject, sent_at)
        informer.notify()
    return was_unknown


def record_listed(informer: Informer, listed: Present, is_in_scope: bool, now: float) -> None:
    """For an item of a consistent list. Unless `is_in_scope`, the list lacked the informer's selectors."""
    _compare_body(informer, listed, now)
    if listed.version > informer.version:
        # It holds back the reads that already wait, too.
        known = _known_version(informer, listed, same_api_version=True, since=-math.inf)
        matches = is_in_scope or known.may_match(informer.scope.selector)
        informer.fences.known.add(known if matches else KnownVersion(listed.key, listed.version))


def _record_present(
    informer: Informer, shown: Present, same_api_version: bool, now: float, since: float
) -> None:
    scope, fences = informer.scope, informer.fences
    namespace, _, name = shown.key.rpartition("/")
    if same_api_version and not shown.metadata_only:
        _compare_body(informer, shown, now)
    elif shown.written and informer.is_custom:
        # Its event may be pruned by an old schema. Only a whole body in the same API version can tell.
        fences.unknown.add(Subject(namespace, name), now)
    if shown.version <= informer.version:
        return
    # The terms that are known to mean here what they mean to the apiserver.
    terms = tuple(term for term in scope.selector.fields if is_selectable(scope.resource, term.path))
    try:
        known = _known_version(informer, shown, same_api_version, since)
    except MalformedError:
        known = None
    if known and not known.may_match(scope.selector._replace(fields=terms)):
        fences.known.add(KnownVersion(shown.key, shown.version, since=since))
    elif known and terms == scope.selector.fields and all(known.field(t.path) is not None for t in terms):
        fences.known.add(known)
    else:
        # It may be outside the scope, so that no event ever comes. Only the apiserver can tell.
        fences.unknown.add(Subject(namespace, name), now, shown.version, since=since)


def _known_version(informer: Informer, shown: Present, same_api_version: bool, since: float) -> KnownVersion:
    extractor = informer.fields.extractor
    head, whole = extractor.read(shown.body), same_api_version and not shown.metadata_only
    values = zip(extractor.places, head.values, strict=True)
    fields = {path: value for path, value in values if whole or path.startswith("metadata.")}
    return KnownVersion(shown.key, shown.version, head.labels, fields, since, head.uid)


def _compare_body(informer: Informer, shown: Present, now: float) -> None:
    scope, contents = informer.scope, informer.contents
    other_kind = informer.schema is not None and shown.kind not in ("", informer.schema.wire_format.kind)
    partial = shown.metadata_only or scope.metadata_only
    if partial or other_kind or scope.resource.group_resource in _DEFAULTED_ON_READ:
        return
    if contents is None or shown.version > informer.version:
        informer.fences.bodies.expect(shown)
        return
    stored = contents.store.objects.get(shown.key)
    if stored and stored.version != shown.version:
        stored = contents.history.object_at(shown.key, shown.version)
    if stored:
        informer.fences.bodies.compare(stored, shown, now)
