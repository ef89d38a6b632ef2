"""Resolves an unknown outcome with one consistent list, for all the informers that have it."""

import math
from collections.abc import Sequence

from cachesvc import clock
from cachesvc.informers.fences.known_versions import KnownVersion
from cachesvc.informers.fences.unknown_outcomes import Subject
from cachesvc.informers.informer import Informer
from cachesvc.informers.informer.record import record_listed
from cachesvc.informers.reflector.load import visit_items
from cachesvc.kube import Selector
from cachesvc.kube.fields import NAME, NAMESPACE, is_selectable
from cachesvc.kube.observations import of_item
from cachesvc.kube.resources import object_key
from cachesvc.upstream.client import Purpose
from cachesvc.upstream.errors import ApiError
from cachesvc.upstream.listwatch import ListWatch

# A whole namespace may be far larger than its informers' selections, so a few of those are the cheaper way.
_MOST_LISTED_APART = 3


def can_share_list(informer: Informer, subject: Subject) -> bool:
    """True if it can apply its own field selector to what such a list shows."""
    if informer.scope.selector.namespace and not subject.namespace:
        return False  # RBAC may allow its own namespace alone.
    paths = {term.path for term in informer.scope.selector.fields} - {NAME, NAMESPACE}
    known = paths <= informer.fields.paths and all(is_selectable(informer.scope.resource, p) for p in paths)
    return not paths or (known and bool(subject.name))


async def resolve_for(informers: Sequence[Informer], subject: Subject, listwatch: ListWatch) -> None:
    among = [subject] if subject.name else None
    wondering = [each for each in informers if any(each.fences.unknown.standing_at(math.inf, among))]
    if len(wondering) > (1 if subject.name else _MOST_LISTED_APART):
        try:
            await list_for(wondering, subject, Selector(subject.namespace), listwatch)
            return
        except ApiError as error:
            if error.status.code != 403:  # RBAC may allow only a name, or a node's own pods.
                raise
    for each in wondering:
        selector = each.scope.selector
        namespace = subject.namespace or selector.namespace
        await list_for([each], subject, selector._replace(namespace=namespace), listwatch)


def _needs_bodies(informer: Informer, subject: Subject) -> bool:
    """The event of a write to a custom object may have been pruned, which only its body can tell."""
    unknown = informer.fences.unknown
    may_be_pruned = informer.is_custom and not all(map(unknown.is_from_lists, unknown.standing_at(math.inf)))
    return bool(subject.name) or may_be_pruned


async def list_for(
    informers: list[Informer], subject: Subject, selector: Selector, listwatch: ListWatch
) -> int:
    """Fences all in which the informers differ from a consistent list, and returns its version."""
    began, keys = clock.now(), set()
    metadata_only = all(each.scope.metadata_only or not _needs_bodies(each, subject) for each in informers)

    def record(item: bytes) -> None:
        listed = of_item(item, metadata_only)
        keys.add(listed.key)
        for each in informers:
            record_listed(each, listed, len(informers) == 1, clock.now())

    if subject.name:
        page = await listwatch.lookup(selector, subject.name, metadata_only)
        version = page.version
        for item in page.items or ():
            record(bytes(item))
    else:
        version = await visit_items(listwatch.pages(Purpose.CONFIRM, selector, metadata_only), record)
    for each in informers:
        if not subject.name:
            cached = each.contents.store.candidates(Selector(subject.namespace)) if each.contents else ()
            each.fences.known.add_list(subject.namespace, version, keys, (stored.key for stored in cached))
        elif not keys:
            each.fences.known.add(KnownVersion(object_key(*subject), version))
        each.fences.unknown.resolve(subject, began)
        each.notify()
    return version
