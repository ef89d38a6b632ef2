"""Finds out whether a silent forwarded watch has missed anything before an informer's history begins.

A bookmark would tell, but the apiserver sends none until its watch cache has passed the watch's version.
For a quiet resource on etcd 3.4 that takes many minutes.
"""

import copy
from dataclasses import replace
from urllib.parse import urlencode

from cachesvc import clock
from cachesvc.informers.informer import Informer, Replica
from cachesvc.informers.reflector.load import visit_items
from cachesvc.informers.reflector.lookups import TIMEOUT
from cachesvc.informers.watch.progress import Progress, Step, digest_of
from cachesvc.kube import Scope, Selector, negotiation
from cachesvc.kube.objects import parse_version
from cachesvc.kube.resources import object_key
from cachesvc.kube.wire import parse_envelope
from cachesvc.store import Change
from cachesvc.store.diff import event_of
from cachesvc.upstream.client import Purpose, Request, Upstream
from cachesvc.upstream.errors import ApiError, UnreachableError
from cachesvc.upstream.listwatch import EventStream, ListWatch

# The apiserver sends a bookmark 2 s before a watch's end, if it has one to send.
_SHORT_WATCH = 3


async def quiet_until(
    upstream: Upstream, informer: Informer, replica: Replica, scope: Scope, progress: Progress
) -> int:
    """A version up to which no event is still to come. 0 if one is, or may be."""
    listwatch, floor = ListWatch(upstream, replace(scope, metadata_only=True)), replica.history.floor
    progress = copy.deepcopy(progress)
    if (reached := await _watch_briefly(listwatch, progress, floor)) is not None:
        return reached
    # A watch cache that lags is silent too. It cannot hide a change from etcd's own list.
    listed: int | None
    try:
        listed = await _digest_at(listwatch, progress.version)
    except ApiError as error:
        if error.status.code != 410:
            raise
        # etcd has compacted that version, so see that the watch cache does not lag, and then ask it again.
        listed = await _digest_of_watch_cache(upstream, scope)
        if (reached := await _watch_briefly(listwatch, progress, floor)) is not None:
            return reached
    if _has_events_after(floor, informer, replica, scope):
        return 0
    return floor if listed == await _digest_of_store(replica, scope.selector) else 0


async def version_of_state(informer: Informer, replica: Replica, scope: Scope, progress: Progress) -> int:
    """For a watch that has sent only ADDED: the informer's version, if it holds just those objects. Or 0."""
    version = replica.position.version
    if _has_events_after(progress.newest, informer, replica, scope):
        return 0
    return version if progress.digest == await _digest_of_store(replica, scope.selector) else 0


def _has_events_after(version: int, informer: Informer, replica: Replica, scope: Scope) -> bool:
    """An object that has come and gone leaves no trace in the store."""
    history, selector = replica.history, scope.selector.within(informer.scope.selector)
    items = history.since(history.position_after(version))
    return any(isinstance(each, Change) and event_of(each, selector) for each in items)


async def _watch_briefly(listwatch: ListWatch, progress: Progress, floor: int) -> int | None:
    """As `quiet_until`, or None if the apiserver has nothing to say."""
    async with listwatch.watch(progress.complete, TIMEOUT, lifetime=_SHORT_WATCH) as stream:
        while event := await stream.next(TIMEOUT):
            step = Step(event.type, *_place_of(event.body))
            if step.type == "BOOKMARK":
                # Other deletions may yet share the version of the last one.
                if step.version >= floor and step.version > progress.version:
                    return step.version
            elif not progress.has_sent(step):
                return floor if step.version > floor else 0
    if not stream.is_due_to_end:
        raise UnreachableError("the apiserver closed the watch early")
    return None


async def _digest_at(listwatch: ListWatch, version: int) -> int:
    digest = 0

    def add(item: bytes) -> None:
        nonlocal digest
        digest += digest_of(*_place_of(item))

    await visit_items(listwatch.pages(Purpose.CONFIRM, listwatch.scope.selector, True, at=version), add)
    return digest


async def _digest_of_watch_cache(upstream: Upstream, scope: Scope) -> int | None:
    """None if it changes meanwhile."""
    selector, digest = scope.selector, 0
    selectors = {"labelSelector": selector.label_text, "fieldSelector": selector.field_text}
    # Bookmarks would make this a streaming list, which fails on etcd 3.4.
    query = urlencode(selectors | {"watch": "true", "resourceVersion": 0, "timeoutSeconds": _SHORT_WATCH})
    headers = [("Accept", f"{negotiation.METADATA},{negotiation.JSON}")]
    request = Request(Purpose.CONFIRM, f"{scope.resource.path(selector.namespace)}?{query}", headers)
    async with upstream.open(request) as response:
        await response.raise_for_status()
        stream = EventStream(response, clock.now() + _SHORT_WATCH, selector.shard)
        while event := await stream.next(TIMEOUT):
            if event.type != "ADDED":
                return None
            digest += digest_of(*_place_of(event.body))
    return digest


async def _digest_of_store(replica: Replica, selector: Selector) -> int:
    (candidates, remaining), digest, turn = replica.select(selector), 0, clock.Turn()
    for stored in candidates:
        if remaining.matches(stored):
            digest += digest_of(stored.key, stored.version)
        if turn.is_over():
            await turn.give_way()
    return digest


def _place_of(body: bytes) -> tuple[str, int]:
    metadata = parse_envelope(body).metadata
    return object_key(metadata.namespace, metadata.name), parse_version(metadata.resource_version)
