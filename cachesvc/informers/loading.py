"""Whole lists. A store is built aside, so that a load that breaks off changes nothing."""

import contextlib
from collections.abc import AsyncGenerator, Callable, Iterator

from cachesvc import clock
from cachesvc.informers.fences import Subject
from cachesvc.informers.informer import Informer, RewoundError
from cachesvc.kube.objects import parse_version
from cachesvc.kube.resources import object_key
from cachesvc.kube.wire import INITIAL_EVENTS_END, Page, parse_envelope
from cachesvc.store.store import Store
from cachesvc.upstream.client import Purpose
from cachesvc.upstream.errors import SilenceError, UnreachableError
from cachesvc.upstream.listwatch import EventStream, ListWatch

# The apiserver starts a streaming list within 3 s and does not pause, so this long means no end is coming.
STREAM_PATIENCE = 6.0


async def load_streaming(informer: Informer, stream: EventStream, cluster_version: int) -> tuple[Store, int]:
    """Reads up to the bookmark that ends the initial events. The watch goes on in the same stream."""
    draft, turn, progressed_at = Store(informer.intake.layout), clock.Turn(), clock.now()
    while event := await stream.next(STREAM_PATIENCE):
        if event.type == "BOOKMARK":
            metadata = parse_envelope(event.body).metadata
            if (metadata.annotations or {}).get(INITIAL_EVENTS_END) == "true":
                return draft, parse_version(metadata.resource_version)
        else:
            stored = informer.intake.admit(event.body, informer.store.objects)
            if event.type == "DELETED":
                draft.remove(stored.key)
            else:
                draft.put(stored)
            # Newer objects may be live events from a server that ignored the request.
            if stored.version <= cluster_version:
                progressed_at = clock.now()
        if clock.now() - progressed_at > STREAM_PATIENCE:
            raise SilenceError("the streaming list never ended")
        if turn.is_over():
            await turn.give_way()
    raise UnreachableError("the streaming list closed before its end")


async def visit_items(pages: AsyncGenerator[Page], visit: Callable[[bytes], object]) -> int:
    """Takes turns with other work, and returns the list's version."""
    turn = clock.Turn()
    async with contextlib.aclosing(pages):
        async for page in pages:
            version = page.version
            for item in page.items or ():
                visit(bytes(item))
                if turn.is_over():
                    await turn.give_way()
    return version


async def load_pages(informer: Informer, listwatch: ListWatch) -> tuple[Store, int]:
    draft, scope = Store(informer.intake.layout), informer.scope
    pages = listwatch.pages(Purpose.INFORMER, scope.selector, scope.metadata_only)
    version = await visit_items(
        pages, lambda item: draft.put(informer.intake.admit(item, informer.store.objects))
    )
    return draft, version


async def verify_history(informer: Informer, listwatch: ListWatch) -> bool:
    """A restored cluster that was written past the informer's version resumes its watch without a murmur.

    False if the store holds more than the cluster did, but may only lack deletions that share its version.
    """
    objects, listed = informer.store.objects, 0
    rewound = RewoundError(
        f"the cluster's state at version {informer.version} is not what the watch had seen"
    )

    def compare(item: bytes) -> None:
        nonlocal listed
        metadata = parse_envelope(item).metadata
        cached = objects.get(object_key(metadata.namespace, metadata.name))
        if cached is None or cached.uid != metadata.uid or str(cached.version) != metadata.resource_version:
            raise rewound
        listed += 1

    pages = listwatch.pages(
        Purpose.INFORMER, informer.scope.selector, metadata_only=True, at=informer.version
    )
    await visit_items(pages, compare)
    if listed != len(objects) and informer.complete_version == informer.version:
        raise rewound
    return listed == len(objects)


def inherit(heir: Informer, parent: Informer) -> Iterator[None]:
    """Starts `heir` where a wider informer stops. Its history is ready at once, its store after the steps."""
    assert parent.info is not None
    heir.describe(parent.info, parent.intake.shape, parent.selectable)
    heir.begin_after(parent)
    if parent.fences.pending:
        heir.fences.doubt_for_every_read(Subject(heir.scope.selector.namespace), clock.now())
    selector = heir.scope.selector.within(parent.scope.selector)
    candidates, state, error = parent.store.candidates(selector), parent.state, parent.error

    def copy() -> Iterator[None]:
        draft = Store(heir.intake.layout)
        for stored in candidates:
            if selector.matches(stored):
                draft.put(heir.intake.admit(stored.body()))
            yield
        heir.adopt(draft)
        heir.state, heir.error = state, error

    return copy()
