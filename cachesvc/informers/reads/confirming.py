"""Asks the apiserver where the cache alone could cost data: before a 404, and before a doubtful update."""

from contextlib import suppress

import msgspec
from msgspec import structs

from cachesvc import clock
from cachesvc.config.document import yaml_to_json
from cachesvc.informers.answers import Confirmed, Forward
from cachesvc.informers.informer import Informer
from cachesvc.informers.informer.record import record
from cachesvc.informers.registry.registry import Registry
from cachesvc.kube import Form, MalformedError, Read, Reason, Selector, Status
from cachesvc.kube.depth import at_any_depth
from cachesvc.kube.encoding import metadata_of
from cachesvc.kube.managed_fields import UNREADABLE
from cachesvc.kube.objects import parse_version
from cachesvc.kube.observations import Absent, Present, of_item
from cachesvc.kube.paths import object_key
from cachesvc.kube.pruning import overwritten, replaces_items, would_erase
from cachesvc.kube.status import not_found, unreachable
from cachesvc.kube.wire import parse_envelope
from cachesvc.upstream.errors import ApiError, UnreachableError, retry_after


async def confirm(read: Read, informer: Informer, registry: Registry) -> Confirmed | Forward:
    """One list by name answers the GET, and tells the version at which that answer holds."""
    target, began, metadata_only = read.target, clock.now(), read.form is Form.METADATA
    resolver, key = registry.resolver_of(informer), object_key(target.namespace, target.name)
    if informer.schema is None or not resolver.may_ask:
        return Forward(Reason.NOT_FOUND)
    wire_format = informer.schema.wire_format
    try:
        page = await resolver.listwatch.lookup(Selector(target.namespace), target.name, metadata_only)
        seen: Absent | Present = Absent(key, page.version)
        for item in map(bytes, page.items or ()):
            body = metadata_of(item) if metadata_only else wire_format.to_object(wire_format.to_item(item))
            if (seen := of_item(body, metadata_only)).key != key:
                raise MalformedError("the server ignored a field selector")
    except UnreachableError as error:
        return Confirmed(unreachable(Reason.NOT_FOUND, error))
    except (ApiError, MalformedError) as error:
        if retry_after(error):
            resolver.note_failure(error)
        # The client must get the apiserver's answer to its own request, not to this one.
        return Forward(Reason.NOT_FOUND)
    for each in registry.routes.concerned_by(target.resource, target.namespace):
        record(each, target.resource, seen, clock.now(), began)
    return Confirmed(seen.body if isinstance(seen, Present) else not_found(target.resource, target.name))


async def refusal_of_update(read: Read, update: bytes, is_patch: bool, registry: Registry) -> Status | None:
    """409 for a write that would erase a field which a pruned event hid. `read` is a GET of its object."""
    target, key = read.target, object_key(read.target.namespace, read.target.name)
    if read.bypass is Reason.OTHER_IDENTITY:  # The cache has shown it nothing.
        return None
    for informer in registry.routes.find(target.resource, target.namespace).informers:
        doubt = informer.fences.bodies.doubts.get(key)
        # The apiserver would have sent a watching program the same event, so that costs it no request.
        if not doubt or (read.is_watched and not doubt.has_sign):
            continue
        shown, version = doubt.stored.body(), doubt.stored.version
        sent = patch_as_json(update, shown) if is_patch else update
        if replaces_items(sent, shown) if is_patch else _version_in(sent) == version:
            answer = await confirm(structs.replace(read, form=Form.FULL), informer, registry)
            stored = answer.result if isinstance(answer, Confirmed) else None
            if (
                isinstance(stored, bytes)
                and _version_in(stored) == version
                and would_erase(overwritten(sent, stored) if is_patch else sent, shown, stored)
            ):
                problem = f"{target.name} has fields that were hidden just after an edit of its CRD"
                return Status(409, f"{problem}; read it again, and apply your changes to that")
    return None


def patch_as_json(patch: bytes, shown: bytes) -> bytes:
    """An apply may be YAML. One that cannot be read is taken to send back all that its writer was shown."""
    with suppress(*UNREADABLE):
        at_any_depth(msgspec.json.decode, patch)
        return patch
    return yaml_to_json(patch) or shown


def _version_in(update: bytes) -> int | None:
    try:
        return parse_version(parse_envelope(update).metadata.resource_version)
    except MalformedError:
        return None
