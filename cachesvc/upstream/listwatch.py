"""The LIST and WATCH requests for one scope."""

import asyncio
import contextlib
import random
import re
from collections.abc import AsyncGenerator, AsyncIterator
from urllib.parse import urlencode

from cachesvc import clock
from cachesvc.kube import MalformedError, Scope, Selector, negotiation
from cachesvc.kube.fields import NAME, Term
from cachesvc.kube.shards import Shard
from cachesvc.kube.status import parse_status
from cachesvc.kube.wire import (
    Event,
    LineSplitter,
    Page,
    PageSplitter,
    events_in_shard,
    is_in_shard,
    parse_event,
    parse_page,
)
from cachesvc.upstream.client import REQUEST_TIMEOUT, Purpose, Request, Response, Upstream
from cachesvc.upstream.errors import ApiError

# Pages are sized in bytes, since objects range from 200 B to 1.5 MB.
_PAGE_BYTES = 2 << 20
_FIRST_PAGE = 50
# Small objects say little of those after them, and the apiserver builds each page in memory.
_PAGE_GROWTH = 4
# Shared by all lists. A lone one reads a usual page to its end, and asks for the next before storing it.
_READ_AHEAD_BYTES = 3 << 20
# Ending now and then lets load balancers spread watches over apiservers.
WATCH_SECONDS = (300, 600)
_WARNING = re.compile(rb'299 - "((?:[^"\\]|\\.)*+)"')


class EventStream:
    def __init__(self, response: Response, due_to_end: float, shard: Shard | None = None) -> None:
        self.heard_at = clock.now()
        self._shard = shard
        self._response = response
        self._due_to_end = due_to_end
        self._splitter = LineSplitter()
        self._lines: list[bytes] = []

    @property
    def has_more(self) -> bool:
        """True if `next` would return without giving way to other tasks."""
        return bool(self._lines)

    @property
    def warnings(self) -> tuple[str, ...]:
        """Each one's text, with its escapes."""
        values = (value for name, value in self._response.headers if name == b"warning")
        return tuple(text.decode(errors="replace") for value in values for text in _WARNING.findall(value))

    @property
    def is_due_to_end(self) -> bool:
        """True once its `timeoutSeconds` have passed."""
        return clock.now() >= self._due_to_end

    async def raise_early_error(self, timeout: float) -> None:
        """Waits briefly for the first event, and leaves it to be read unless it is an ERROR."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                if await self._fill(None):
                    _parse(self._lines[-1])

    async def next(self, timeout: float) -> Event | None:
        """None at the stream's clean end. An ERROR event is raised."""
        return _parse(self._lines.pop()) if self._lines or await self._fill(timeout) else None

    async def _fill(self, timeout: float | None) -> bool:
        while not self._lines:
            chunk = await self._response.next_chunk(timeout)
            if not chunk:
                if self._splitter.pending_bytes:
                    raise MalformedError("the watch ended inside an event")
                return False
            self.heard_at = clock.now()
            self._lines = events_in_shard(self._splitter.feed(chunk), self._shard)[::-1]
        return True


def _parse(line: bytes) -> Event:
    event = parse_event(line)
    if event.type == "ERROR":
        raise ApiError(parse_status(event.body, 500))
    return event


def _narrowed(page: Page, shard: Shard | None) -> Page:
    """An apiserver without the feature ignores `shardSelector`."""
    if shard:
        page.items = [item for item in page.items or () if is_in_shard(bytes(item), shard)]
    return page


def _accept_for_list(metadata_only: bool) -> str:
    # An aggregated API may have whole objects only.
    return f"{negotiation.METADATA_LIST},{negotiation.JSON}" if metadata_only else negotiation.JSON


class ListWatch:
    """Every list here is consistent: `resourceVersion=0` could go back in time."""

    _lists_under_way = 0

    def __init__(self, upstream: Upstream, scope: Scope) -> None:
        self._upstream = upstream
        self.scope = scope

    async def probe(self, timeout: float = REQUEST_TIMEOUT) -> Page:
        """The cheapest list that tells the cluster's version."""
        # Other selectors would make the apiserver scan, but RBAC may allow this name alone.
        target = self._target(Selector(self.scope.selector.namespace, fields=self._names()), limit=1)
        return parse_page(await self._list(Purpose.INFORMER, target, self.scope.metadata_only, timeout))

    async def is_selectable(self, path: str) -> bool:
        """Asking needs no permission to read the CRD. The name keeps the apiserver from scanning."""
        terms = (*(self._names() or [Term(NAME, "-")]), Term(path, ""))
        target = self._target(Selector(self.scope.selector.namespace, fields=terms), limit=1)
        try:
            await self._list(Purpose.CONFIRM, target, metadata_only=True)
        except ApiError as error:
            if error.status.code == 400:
                return False
            raise
        return True

    async def lookup(self, selector: Selector, name: str, metadata_only: bool) -> Page:
        """Unlike a GET, this tells the version at which an object is absent."""
        target = self._target(selector._replace(fields=(*selector.fields, Term(NAME, name))))
        return _narrowed(parse_page(await self._list(Purpose.CONFIRM, target, metadata_only)), selector.shard)

    async def pages(
        self, purpose: Purpose, selector: Selector, metadata_only: bool, at: int | None = None
    ) -> AsyncGenerator[Page]:
        """The latest state, or exactly that at version `at`.

        A large page comes in parts, and only the last part of a page has a version.
        """
        connection = contextlib.AsyncExitStack()

        def request(**paging: object) -> asyncio.Task[Response]:
            headers = [("Accept", _accept_for_list(metadata_only))]
            opening = self._upstream.open(Request(purpose, self._target(selector, **paging), headers))
            return asyncio.create_task(connection.enter_async_context(opening))

        exactly = {"resourceVersion": at, "resourceVersionMatch": "Exact"} if at else {}
        limit = _FIRST_PAGE
        coming = request(limit=limit, **exactly)
        ListWatch._lists_under_way += 1
        try:
            while True:
                response = await coming
                await response.raise_for_status()
                splitter, items, count, size, handed_over = PageSplitter(), [], 0, 0, 0
                while chunk := await response.next_chunk():
                    items += splitter.feed(chunk)
                    size += len(chunk)
                    if items and size - handed_over > _READ_AHEAD_BYTES // ListWatch._lists_under_way:
                        count, handed_over = count + len(items), size
                        yield _narrowed(Page.part(items), selector.shard)
                        items = []
                await connection.aclose()
                page = splitter.finish()
                page.items = [*items, *(page.items or ())]
                if page.metadata.token:
                    fitting = _PAGE_BYTES * (count + len(page.items)) // size or 500
                    limit = max(10, min(2000, fitting, _PAGE_GROWTH * limit))
                    # The apiserver works on the next page while this one is stored.
                    coming = request(limit=limit, **{"continue": page.metadata.token})
                is_last = not page.metadata.token
                yield _narrowed(page, selector.shard)
                if is_last:
                    return
                del page
        finally:
            ListWatch._lists_under_way -= 1
            coming.cancel()
            async with connection:
                await asyncio.gather(coming, return_exceptions=True)

    @contextlib.asynccontextmanager
    async def watch(
        self, version: int | None, timeout: float, lifetime: int = 0
    ) -> AsyncIterator[EventStream]:
        """With no version, a streaming list."""
        start: dict[str, object] = {"resourceVersion": version}
        if version is None:
            start = {"sendInitialEvents": "true", "resourceVersionMatch": "NotOlderThan"}
        lifetime = lifetime or random.randint(*WATCH_SECONDS)
        due_to_end = clock.now() + lifetime
        target = self._target(
            self.scope.selector, watch="true", allowWatchBookmarks="true", timeoutSeconds=lifetime, **start
        )
        accept = negotiation.METADATA if self.scope.metadata_only else negotiation.JSON
        request = Request(
            Purpose.INFORMER, target, [("Accept", f"{accept},{negotiation.JSON}")], timeout=timeout
        )
        async with self._upstream.open(request) as response:
            await response.raise_for_status()
            yield EventStream(response, due_to_end, self.scope.selector.shard)

    async def _list(
        self, purpose: Purpose, target: str, metadata_only: bool, timeout: float = REQUEST_TIMEOUT
    ) -> bytes:
        return await self._upstream.fetch(purpose, target, _accept_for_list(metadata_only), timeout)

    def _names(self) -> tuple[Term, ...]:
        return tuple(term for term in self.scope.selector.fields if term.path == NAME and not term.negated)

    def _target(self, selector: Selector, **params: object) -> str:
        selectors = {
            "labelSelector": selector.label_text,
            "fieldSelector": selector.field_text,
            "shardSelector": selector.shard_text,
        }
        query = {name: text for name, text in selectors.items() if text} | params
        return f"{self.scope.resource.path(selector.namespace)}?{urlencode(query)}"
