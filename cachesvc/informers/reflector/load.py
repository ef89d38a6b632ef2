"""An informer's lists. A store is built aside, so that a load that breaks off changes nothing."""

import contextlib
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import replace
from typing import NamedTuple

from cachesvc import clock
from cachesvc.informers.informer import Informer
from cachesvc.informers.informer.schema import Schema
from cachesvc.informers.reflector.phases import refusal_in
from cachesvc.informers.reflector.shared import Shared
from cachesvc.kube.encoding import WireFormat
from cachesvc.kube.fields import SELECTABLE_SINCE, Field, selectable_fields
from cachesvc.kube.objects import MalformedError, parse_version
from cachesvc.kube.wire import INITIAL_EVENTS_END, Event, Page, ServerVersion, parse_envelope
from cachesvc.store import Store
from cachesvc.upstream.client import Purpose
from cachesvc.upstream.discovery import TRUSTED_FOR, check_cacheable, may_be_custom
from cachesvc.upstream.errors import ApiError, SilenceError, UnreachableError, UpstreamError
from cachesvc.upstream.limiter import Permit
from cachesvc.upstream.listwatch import EventStream, ListWatch

log = logging.getLogger(__name__)

# The apiserver starts a streaming list within 3 s and does not pause, so this long means no end is coming.
STREAM_TIMEOUT = 6.0
OPEN_TIMEOUT = 30.0

_PageHook = Callable[[Page], Awaitable[None]] | None


class Listed(NamedTuple):
    store: Store
    version: int
    # When it was asked for.
    began: float


class Loader:
    """Loads an informer by a streaming list, or in pages where that does not work."""

    __slots__ = ("_ends_streaming_lists", "_informer", "_listwatch", "_shared")

    def __init__(self, informer: Informer, listwatch: ListWatch, shared: Shared) -> None:
        self._informer = informer
        self._listwatch = listwatch
        self._shared = shared
        # What this apiserver has turned out to do.
        self._ends_streaming_lists = True

    async def discover(self, server: ServerVersion, since: float | None) -> None:
        """Tells the informer what its resource is. `since` is when its last attempt or watch broke off."""
        informer, resource, before = self._informer, self._informer.scope.resource, self._informer.schema
        is_upgraded = before is not None and before.server_version != server.git_version
        may_differ = may_be_custom(resource) or informer.health.refused or is_upgraded
        info = await self._shared.discovery.describe(resource, since if may_differ else None)
        check_cacheable(info, informer.scope.selector.namespace)
        selectable = await self._selectable_fields(server)
        if before and before.wire_format.kind == info.kind:
            served, is_known = before.wire_format, before.knows_list_kind
        else:  # The load's first answer corrects this.
            served, is_known = WireFormat.guess(resource, info.kind), False
        informer.describe(
            Schema.of(informer.scope, info.namespaced, served, server.git_version, is_known), selectable
        )
        self._shared.on_discovery(informer)

    async def load(
        self, connection: contextlib.AsyncExitStack, permit: Permit, since: float | None
    ) -> tuple[Listed, EventStream | None]:
        """A streaming list goes on as a watch, which stays open in `connection`."""
        since = since or clock.now() - TRUSTED_FOR
        try:
            if streamed := await self._stream(connection, permit, since):
                return streamed
        except (UpstreamError, MalformedError) as error:
            if _is_final(error):
                raise
            self._ends_streaming_lists = self._ends_streaming_lists and not isinstance(error, SilenceError)
            log.debug("%s falls back to a paged list: %s", self._informer.scope, error)
            await connection.aclose()

        async def on_first_page(page: Page) -> None:
            permit.release()
            await self._learn_format(bytes(page.items[0]) if page.items else b"", page, since)

        return await load_pages(self._informer, self._listwatch, on_first_page), None

    async def learn_list_kind(self) -> None:
        resource = self._informer.scope.resource
        list_kind = (await self._shared.sample(self._listwatch, clock.now())).wire_format.list_kind
        self._shared.listed.add(resource)
        for each in self._shared.informers_of(resource, ""):
            each.learn_list_kind(list_kind)

    async def _stream(
        self, connection: contextlib.AsyncExitStack, permit: Permit, since: float
    ) -> tuple[Listed, EventStream] | None:
        informer, streaming, resource = self._informer, self._shared.streaming, self._informer.scope.resource
        async with streaming.trial(resource):
            # Where it is of no use, opening it still spares a refused informer a list that it cannot keep.
            is_useful = self._ends_streaming_lists and streaming.may_work_for(resource)
            if not (is_useful or informer.health.refused):
                return None
            began = clock.now()
            stream = await connection.enter_async_context(self._listwatch.watch(None, OPEN_TIMEOUT))
            informer.warnings = stream.warnings
            permit.release()
            first = await _next_initial_event(stream)
            streaming.note_success(resource)
        await self._learn_format(first.body, None, since)
        return Listed(*await _read_initial_events(informer, stream, first), began), stream

    async def _learn_format(self, first: bytes, page: Page | None, since: float) -> None:
        """From a load's first object or bookmark, and its page if it came in one."""
        informer, schema, resource = self._informer, self._informer.schema, self._informer.scope.resource
        assert schema
        if informer.scope.metadata_only:
            return
        # A shared answer of discovery may be from before the CRD was made again.
        expected = schema.wire_format.kind
        kind = (parse_envelope(first).kind if first and may_be_custom(resource) else "") or expected
        needs_list_kind = (schema.knows_list_kind and kind == expected) or resource in self._shared.listed
        knows_list_kind = True
        if page and page.kind and (page.items or not page.metadata.token):
            seen = WireFormat.of("", "", page)
        # The apiserver writes a built-in object's kind first, and sorts a custom one's keys.
        elif not page and first.startswith(b'{"kind":'):
            seen = WireFormat("", "", f"{kind}List")
        elif not page and first.startswith(b'{"apiVersion":') and not needs_list_kind:
            seen, knows_list_kind = WireFormat("", "", f"{kind}List", True, True), False
        else:
            seen = (await self._shared.sample(self._listwatch, since)).wire_format
        served = replace(seen, api_version=resource.api_version, kind=kind)
        learned = Schema.of(informer.scope, schema.namespaced, served, schema.server_version, knows_list_kind)
        informer.describe(learned, informer.fields.selectable)

    async def _selectable_fields(self, server: ServerVersion) -> tuple[Field, ...]:
        resource = self._informer.scope.resource
        if resource in SELECTABLE_SINCE and not server.is_at_least(SELECTABLE_SINCE[resource]):
            return ()
        # A custom resource's are those that reads have asked about.
        return selectable_fields(resource) or tuple(
            [it for it in self._informer.fields.selectable if await self._listwatch.is_selectable(it.path)]
        )


async def visit_items(
    pages: AsyncGenerator[Page], visit: Callable[[bytes], object], on_first_page: _PageHook = None
) -> int:
    """Lets other work run meanwhile, and returns the list's version."""
    turn = clock.Turn()
    async with contextlib.aclosing(pages):
        async for page in pages:
            if on_first_page:
                await on_first_page(page)
                on_first_page = None
            for item in page.items or ():
                visit(bytes(item))
                if turn.is_over():
                    await turn.yield_to_loop()
            page.items = None  # Or they would stay in memory beside the next page.
    return page.version


async def load_pages(informer: Informer, listwatch: ListWatch, on_first_page: _PageHook = None) -> Listed:
    draft, scope, began = informer.new_draft(), informer.scope, clock.now()

    def put(item: bytes) -> None:
        draft.put(informer.admit(item, may_be_stored=True))

    pages = listwatch.pages(Purpose.INFORMER, scope.selector, scope.metadata_only)
    return Listed(draft, await visit_items(pages, put, on_first_page), began)


async def _read_initial_events(informer: Informer, stream: EventStream, event: Event) -> tuple[Store, int]:
    """Reads up to the bookmark that ends them. The watch goes on in the same stream."""
    draft, turn = informer.new_draft(), clock.Turn()
    # Anything but an addition is a live event, which a server that ignored the request sends for ever.
    live_since: float | None = None
    while True:
        if event.type == "BOOKMARK":
            metadata = parse_envelope(event.body).metadata
            if (metadata.annotations or {}).get(INITIAL_EVENTS_END) == "true":
                return draft, parse_version(metadata.resource_version)
        elif event.type == "DELETED":
            draft.remove(informer.admit(event.body).key)
        else:
            draft.put(informer.admit(event.body, may_be_stored=True))
        live_since = live_since or (None if event.type == "ADDED" else clock.now())
        if live_since and clock.now() - live_since > STREAM_TIMEOUT:
            raise SilenceError("the streaming list never ended")
        if turn.is_over():
            await turn.yield_to_loop()
        event = await _next_initial_event(stream)


async def _next_initial_event(stream: EventStream) -> Event:
    if (event := await stream.next(STREAM_TIMEOUT)) is None:
        raise UnreachableError("the streaming list closed before its end")
    return event


def _is_final(error: Exception) -> bool:
    """True if a paged list would get the same answer, or be unwelcome."""
    if isinstance(error, ApiError) and not refusal_in(error):
        # A streaming list gets 504, with Retry-After, for as long as etcd cannot report its progress.
        return error.status.code in (401, 429) or (bool(error.retry_after) and error.status.code != 504)
    return refusal_in(error) is not None
