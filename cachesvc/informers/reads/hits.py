"""The answer to a LIST or a WATCH, from an informer or a merged view that nothing holds up."""

from bisect import bisect_right

from cachesvc import clock
from cachesvc.informers.answers import ListHit, Pending, Reject, WatchHit
from cachesvc.informers.reads.readable import Readable
from cachesvc.kube import Read
from cachesvc.store.diff import ADDED, WatchEvent
from cachesvc.store.snapshots import Snapshot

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


def list_hit(
    read: Read, source: Readable, now: float, page: tuple[Snapshot, int] | None = None
) -> ListHit | Pending:
    """`page` is where a list that continues stands in its snapshot."""
    query, origin, wire_format, snapshots = (
        read.query,
        source.origin(read, now),
        source.wire_format,
        source.snapshots,
    )
    assert snapshots is not None

    def page_of(snapshot: Snapshot, start: int = 0) -> ListHit:
        total = len(snapshot.objects)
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

    if page:
        return page_of(*page)
    if query.limit and (kept := snapshots.reuse(read.selector, origin.version, now)):
        return page_of(kept)
    candidates, remaining = source.select(read.selector)
    if not (remaining.filtered or query.limit or query.page):
        return ListHit(origin, wire_format, origin.version, candidates)
    snapshot = snapshots.take(read.selector, origin.version, candidates)

    async def filter_in_turns() -> ListHit:
        snapshot.objects, turn = [], clock.Turn()
        for start in range(0, len(candidates), _FILTERED_PER_TURN):
            if turn.is_over():
                await turn.yield_to_loop()
            snapshot.objects += filter(remaining.matches, candidates[start : start + _FILTERED_PER_TURN])
        return page_of(snapshot)

    if remaining.filtered:
        if len(candidates) > _FILTERED_PER_TURN:
            return Pending(filter_in_turns)
        snapshot.objects = list(filter(remaining.matches, candidates))
    return page_of(snapshot)
