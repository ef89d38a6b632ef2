"""Turns what a client was shown into one informer's fences."""

import math

from cachesvc.informers.fences import Sighting, Subject, key_may_match
from cachesvc.informers.informer import Informer
from cachesvc.kube.encoding import fingerprint
from cachesvc.kube.fields import Term, is_selectable
from cachesvc.kube.objects import MalformedError
from cachesvc.kube.outcomes import Absent, Observation, Present, Unknown
from cachesvc.kube.resources import Resource, object_key

# Before Kubernetes 1.38 a GET gives these defaults that their events lack, and no relist would cure that.
_DEFAULTED_ON_READ = ("services", "persistentvolumeclaims")


def observe(informer: Informer, resource: Resource, observation: Observation, now: float) -> None:
    """`resource` is the one in the request, which may be another version of the informer's."""
    selector, fences = informer.scope.selector, informer.fences
    match observation:
        case Unknown(namespace, name, version, uid):
            if informer.info and not informer.info.namespaced:
                namespace = ""
            in_scope = not name or key_may_match(object_key(namespace, name), selector)
            if in_scope and Subject(namespace).touches(selector.namespace):
                fences.doubt(Subject(namespace or selector.namespace, name), now, version, uid)
        case Absent(key, version) if selector.spans(key):
            fences.sight(Sighting(key, version, since=now))
        case Present(key, version) if selector.spans(key):
            namespace, _, name = key.rpartition("/")
            same_form = resource == informer.scope.resource
            if same_form:
                compare_body(informer, observation, now)
            elif observation.written and informer.is_custom:
                # Only a read in the informer's own API version can be compared with its event.
                fences.doubt(Subject(namespace, name), now)
            if version <= informer.version:
                return
            sighting = sighting_of(informer, observation, same_form, now)
            if sighting and not sighting.may_match(selector._replace(fields=_checkable(informer))):
                fences.sight(Sighting(key, version, since=now))
            elif sighting and _knows_scope(informer, sighting):
                fences.sight(sighting)
            else:
                # No event may ever come, and only the apiserver can tell.
                fences.doubt(Subject(namespace, name), now, version)


def compare_body(informer: Informer, shown: Present, now: float) -> None:
    """For a second after a CRD is edited, an open watch still prunes and defaults by the old schema."""
    scope, kind = informer.scope, informer.info.kind if informer.info else shown.kind
    partial = shown.metadata_only or scope.metadata_only
    if partial or shown.kind not in ("", kind) or scope.resource.group_resource in _DEFAULTED_ON_READ:
        return
    if shown.version > informer.version:
        informer.fences.expect_body(shown.key, shown.version, shown.fingerprint)
        return
    stored = informer.store.objects.get(shown.key)
    if stored and stored.version != shown.version:
        stored = informer.feed.history.object_at(shown.key, shown.version)
    if stored and fingerprint(stored.body()) != shown.fingerprint:
        informer.fences.dispute(shown.key, now)


def sighting_of(
    informer: Informer, present: Present, same_fields: bool = True, since: float = -math.inf
) -> Sighting | None:
    layout = informer.intake.layout
    try:
        head = layout.read(present.body)
    except MalformedError:
        return None
    whole = same_fields and not present.metadata_only
    values = zip(layout.places, head.values, strict=True)
    known = {path: value for path, value in values if whole or path.startswith("metadata.")}
    return Sighting(present.key, present.version, head.labels, known, since)


def _checkable(informer: Informer) -> tuple[Term, ...]:
    """The terms of its field selector that are known to mean here what they mean to the apiserver."""
    scope = informer.scope
    return tuple(term for term in scope.selector.fields if is_selectable(scope.resource, term.path))


def _knows_scope(informer: Informer, sighting: Sighting) -> bool:
    terms = informer.scope.selector.fields
    return terms == _checkable(informer) and all(sighting.field(term.path) is not None for term in terms)
