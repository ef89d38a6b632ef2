"""An informer's lists. A store is built aside, so that a load that breaks off changes nothing."""

import contextlib
from collections.abc import AsyncGenerator, Callable

from cachesvc import clock
from cachesvc.informers.informer import Informer, Replica, RewoundError
from cachesvc.informers.informer.schema import Schema
from cachesvc.kube.encoding import WireFormat
from cachesvc.kube.fields import SELECTABLE_SINCE, selectable_fields
from cachesvc.kube.objects import parse_version
from cachesvc.kube.resources import object_key
from cachesvc.kube.wire import INITIAL_EVENTS_END, Page, parse_envelope
from cachesvc.store import Store
from cachesvc.upstream.client import Purpose
from cachesvc.upstream.discovery import Discovery, check_cacheable
from cachesvc.upstream.errors import SilenceError, UnreachableError
from cachesvc.upstream.listwatch import EventStream, ListWatch

# The apiserver starts a streaming list within 3 s and does not pause, so this long means no end is coming.
STREAM_TIMEOUT = 6.0


async def survey(informer: Informer, discovery: Discovery, listwatch: ListWatch) -> int:
    """Tells the informer what its resource is now, and returns the cluster's version."""
    resource = informer.scope.resource
    info = await discovery.describe(resource)
    check_cacheable(info, informer.scope.selector.namespace)
    sample = await listwatch.probe()
    server = await listwatch.server_version()
    served = WireFormat.of(resource.api_version, info.kind, sample)
    if served.is_custom:
        selectable = tuple(
            [it for it in informer.fields.selectable if await listwatch.is_selectable(it.path)]
        )
    elif resource in SELECTABLE_SINCE and not server.is_at_least(SELECTABLE_SINCE[resource]):
        selectable = ()
    else:
        selectable = selectable_fields(resource)
    informer.describe(Schema.of(informer.scope, info.namespaced, served, server.git_version), selectable)
    return sample.version


async def load_streaming(informer: Informer, stream: EventStream, cluster_version: int) -> tuple[Store, int]:
    """Reads up to the bookmark that ends the initial events. The watch goes on in the same stream."""
    draft, turn, progressed_at = informer.new_draft(), clock.Turn(), clock.now()
    while event := await stream.next(STREAM_TIMEOUT):
        if event.type == "BOOKMARK":
            metadata = parse_envelope(event.body).metadata
            if (metadata.annotations or {}).get(INITIAL_EVENTS_END) == "true":
                return draft, parse_version(metadata.resource_version)
        else:
            stored = informer.admit(event.body, may_be_stored=True)
            if event.type == "DELETED":
                draft.remove(stored.key)
            else:
                draft.put(stored)
            # Newer objects may be live events from a server that ignored the request.
            if stored.version <= cluster_version:
                progressed_at = clock.now()
        if clock.now() - progressed_at > STREAM_TIMEOUT:
            raise SilenceError("the streaming list never ended")
        if turn.is_over():
            await turn.give_way()
    raise UnreachableError("the streaming list closed before its end")


async def visit_items(pages: AsyncGenerator[Page], visit: Callable[[bytes], object]) -> int:
    """Takes turns with other work, and returns the list's version."""
    turn = clock.Turn()
    async with contextlib.aclosing(pages):
        async for page in pages:
            for item in page.items or ():
                visit(bytes(item))
                if turn.is_over():
                    await turn.give_way()
    return page.version


async def load_pages(informer: Informer, listwatch: ListWatch) -> tuple[Store, int]:
    draft, scope = informer.new_draft(), informer.scope
    pages = listwatch.pages(Purpose.INFORMER, scope.selector, scope.metadata_only)
    version = await visit_items(pages, lambda item: draft.put(informer.admit(item, may_be_stored=True)))
    return draft, version


async def verify_history(contents: Replica, listwatch: ListWatch) -> bool:
    """A restored cluster that was written past the informer's version resumes its watch without a murmur.

    False if the store holds more than the cluster did, but may only lack deletions that share its version.
    """
    objects, version, listed = contents.store.objects, contents.position.version, 0
    rewound = RewoundError(f"the cluster's state at version {version} is not what the watch had seen")

    def compare(item: bytes) -> None:
        nonlocal listed
        metadata = parse_envelope(item).metadata
        cached = objects.get(object_key(metadata.namespace, metadata.name))
        if cached is None or cached.uid != metadata.uid or str(cached.version) != metadata.resource_version:
            raise rewound
        listed += 1

    pages = listwatch.pages(Purpose.INFORMER, listwatch.scope.selector, metadata_only=True, at=version)
    await visit_items(pages, compare)
    if listed != len(objects) and contents.position.complete == version:
        raise rewound
    return listed == len(objects)
