"""Turns a decision to serve into the values that answer the read."""

from bisect import bisect_right
from functools import partial
from typing import Protocol

from cachesvc import clock
from cachesvc.informers.answers import ListHit, ObjectHit, Origin, Pending, WatchHit
from cachesvc.informers.informer import Informer, State
from cachesvc.informers.reads.decision import Serve
from cachesvc.informers.watch.subscription import Events
from cachesvc.kube import Read, Selector
from cachesvc.kube.encoding import WireFormat
from cachesvc.store import StoredObject
from cachesvc.store.diff import ADDED, WatchEvent
from cachesvc.store.snapshots import Snapshot, Snapshots

_FILTERED_PER_TURN = 2000
_DISCONNECTED = State.DISCONNECTED


class Listable(Protocol):
    """An informer's contents, or a merged view's state."""

    snapshots: Snapshots

    def select(self, selector: Selector) -> tuple[list[StoredObject], Selector]: ...


def origin_of(informer: Informer, now: float) -> Origin:
    disconnected = informer.health.state is _DISCONNECTED
    return Origin(
        informer.scope.id, informer.version, int(informer.age(now)), disconnected, informer.warnings
    )


def object_hit(serve: Serve, now: float) -> ObjectHit:
    return ObjectHit(origin_of(serve.informer, now), _wire_format(serve), serve.found)


def watch_hit(read: Read, serve: Serve, now: float) -> WatchHit:
    """The objects and the subscription are taken in one step, so that no event falls between them."""
    initial = None
    if read.wants_state:
        initial = initial_events(*serve.contents.select(read.selector))
    subscription = serve.contents.broadcaster.subscribe(read.scope, None if initial else read.query.version)
    return WatchHit(origin_of(serve.informer, now), _wire_format(serve), initial, subscription)


def initial_events(objects: list[StoredObject], remaining: Selector) -> Events:
    return (WatchEvent(ADDED, None, it, it.version) if remaining.matches(it) else None for it in objects)


def list_hit(read: Read, serve: Serve, now: float) -> ListHit | Pending:
    origin = origin_of(serve.informer, now)
    if serve.page:
        return page_of(read, origin, _wire_format(serve), serve.contents.snapshots, *serve.page)
    return list_of(serve.contents, read, origin, _wire_format(serve), now)


def list_of(
    source: Listable, read: Read, origin: Origin, wire_format: WireFormat, now: float
) -> ListHit | Pending:
    snapshots = source.snapshots
    if read.query.limit and (kept := snapshots.reuse(read.selector, origin.version, now)):
        return page_of(read, origin, wire_format, snapshots, kept)
    candidates, remaining = source.select(read.selector)
    if not (remaining.filtered or read.query.limit or read.query.page):
        return ListHit(origin, wire_format, origin.version, candidates)
    page = partial(page_of, read, origin, wire_format, snapshots)
    snapshot = snapshots.take(read.selector, origin.version, candidates)

    async def filter_in_turns() -> ListHit:
        snapshot.objects, turn = [], clock.Turn()
        for start in range(0, len(candidates), _FILTERED_PER_TURN):
            if turn.is_over():
                await turn.give_way()
            snapshot.objects += filter(remaining.matches, candidates[start : start + _FILTERED_PER_TURN])
        return page(snapshot)

    if remaining.filtered:
        if len(candidates) > _FILTERED_PER_TURN:
            return Pending(filter_in_turns)
        snapshot.objects = list(filter(remaining.matches, candidates))
    return page(snapshot)


def page_of(
    read: Read,
    origin: Origin,
    wire_format: WireFormat,
    snapshots: Snapshots,
    snapshot: Snapshot,
    start: int = 0,
) -> ListHit:
    query, total = read.query, len(snapshot.objects)
    if query.page and query.page.in_current_state:
        start = bisect_right(snapshot.objects, query.page.last_key, key=lambda each: each.key)
    # The apiserver ignores the limit when asked for any version.
    limit = query.limit if query.page or query.version != 0 else 0
    end = min(start + limit, total) if limit else total
    objects = snapshot.objects if end - start == total else snapshot.objects[start:end]
    hit = ListHit(origin, wire_format, snapshot.version, objects)
    if end < total:
        hit.continue_token = snapshots.token_for(snapshot, end, clock.now())
        hit.remaining = None if read.selector.filtered else total - end
    return hit


def _wire_format(serve: Serve) -> WireFormat:
    assert serve.informer.schema
    return serve.informer.schema.wire_format
