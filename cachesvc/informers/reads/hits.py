"""The answer to a LIST or a WATCH, from an informer or a merged view that nothing holds up."""

from bisect import bisect_right
from functools import partial

from cachesvc import clock
from cachesvc.informers.answers import ListHit, Pending, Reject, WatchHit
from cachesvc.informers.reads.readable import Readable
from cachesvc.kube import Read, Selector
from cachesvc.store.diff import ADDED, WatchEvent
from cachesvc.store.snapshots import Snapshot, Snapshots

_FILTERED_PER_TURN = 2000


def watch_hit(read: Read, source: Readable, now: float) -> WatchHit | Reject:
    """The objects and the subscription are taken in one step, so that no event falls between them."""
    origin, objects, initial = source.origin(read, now), None, None
    if read.wants_state:
        objects, remaining = source.select(read.selector)
        if read.query.send_initial_events is not False:
            initial = (
                WatchEvent(ADDED, None, it, it.version) if remaining.matches(it) else None for it in objects
            )
    if isinstance(subscription := source.subscribe(read, objects), Reject):
        return subscription
    return WatchHit(origin, source.wire_format, initial, subscription)


def list_hit(read: Read, source: Readable, now: float) -> ListHit | Pending:
    query, snapshots, hit = read.query, source.snapshots, _empty_hit(read, source, now)
    assert snapshots is not None
    if query.limit and (kept := snapshots.reuse(read.selector, hit.version, now)):
        return _with_page(hit, read, snapshots, kept)
    candidates, remaining = source.select(read.selector)
    if not (remaining.filtered or query.limit or query.page):
        hit.objects = candidates
        return hit
    snapshot = snapshots.take(read.selector, hit.version, candidates)
    if remaining.filtered:
        if len(candidates) > _FILTERED_PER_TURN:
            return Pending(partial(_filter_in_turns, hit, read, snapshots, snapshot, remaining))
        snapshot.objects = list(filter(remaining.matches, candidates))
    return _with_page(hit, read, snapshots, snapshot)


def later_page_hit(read: Read, source: Readable, now: float, snapshot: Snapshot, start: int) -> ListHit:
    assert source.snapshots is not None
    return _with_page(_empty_hit(read, source, now), read, source.snapshots, snapshot, start)


def _empty_hit(read: Read, source: Readable, now: float) -> ListHit:
    origin = source.origin(read, now)
    return ListHit(origin, source.wire_format, origin.version, (), source.object_count)


async def _filter_in_turns(
    hit: ListHit, read: Read, snapshots: Snapshots, snapshot: Snapshot, remaining: Selector
) -> ListHit:
    candidates, snapshot.objects, turn = snapshot.objects, [], clock.Turn()
    for start in range(0, len(candidates), _FILTERED_PER_TURN):
        if turn.is_over():
            await turn.yield_to_loop()
        snapshot.objects += filter(remaining.matches, candidates[start : start + _FILTERED_PER_TURN])
    return _with_page(hit, read, snapshots, snapshot)


def _with_page(hit: ListHit, read: Read, snapshots: Snapshots, snapshot: Snapshot, start: int = 0) -> ListHit:
    query, objects, total = read.query, snapshot.objects, len(snapshot.objects)
    if query.page and query.page.in_current_state:
        start = bisect_right(objects, query.page.last_key, key=lambda each: each.key)
    # The apiserver ignores the limit when asked for any version.
    limit = query.limit if query.page or query.version != 0 else 0
    end = min(start + limit, total) if limit else total
    hit.version, hit.objects = snapshot.version, objects if end - start == total else objects[start:end]
    if end < total:
        hit.continue_token = snapshots.token_for(snapshot, end, clock.now())
        hit.remaining = None if read.selector.filtered else total - end
    return hit
