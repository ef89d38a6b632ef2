"""Asks the apiserver before a 404, because a false one makes a controller duplicate or delete something."""

from cachesvc import clock
from cachesvc.informers.answers import Confirmed, Forward
from cachesvc.informers.informer import Informer
from cachesvc.informers.informer.record import record_confirmed
from cachesvc.informers.manager.registry import Registry
from cachesvc.kube import Form, MalformedError, Read, Reason, Selector
from cachesvc.kube.encoding import metadata_of
from cachesvc.kube.observations import Absent, Present, of_item
from cachesvc.kube.resources import object_key
from cachesvc.kube.status import not_found, unreachable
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
        record_confirmed(each, target.resource, seen, began, clock.now())
    return Confirmed(seen.body if isinstance(seen, Present) else not_found(target.resource, target.name))
