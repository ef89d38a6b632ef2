"""Answers a GET or LIST from the cache."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence

from cachesvc import clock
from cachesvc.informers.informer import Informer
from cachesvc.kube.encoding import METADATA_SHAPE, Shape, indented, metadata_of
from cachesvc.kube.negotiation import Form
from cachesvc.kube.request import Read
from cachesvc.kube.scope import Selector
from cachesvc.kube.status import not_found
from cachesvc.server import cache_status
from cachesvc.server.exchange import JSON_HEADERS, PRIVATE, Exchange, Headers
from cachesvc.store.snapshots import Snapshot
from cachesvc.store.stored import StoredObject

# Large enough to make few writes, and small enough that ten lists at once hold little.
_CHUNK_BYTES = 512 << 10
_FILTERED_PER_TURN = 2000


async def answer_get(exchange: Exchange, read: Read, informer: Informer, found: StoredObject | None) -> None:
    headers = cache_status.hit(informer, clock.now())
    if found is None:
        await exchange.refuse(not_found(read.target.resource, read.target.name), headers)
        return
    # Weak, because indentation may differ. A CRD's edit or an etcd restore gives one version another body.
    form = "" if read.form is Form.FULL else "-metadata"
    etag = f'W/"{found.uid}-{found.version}-{found.checksum():x}{form}"'.encode()
    headers.append((b"etag", etag))
    known = exchange.headers.get(b"if-none-match")
    if known and any(tag.strip().removeprefix(b"W/") in (b"*", etag[2:]) for tag in known.split(b",")):
        await exchange.start(304, [PRIVATE, *headers])
        await exchange.write(b"", last=True)
        return
    item = found.body()
    body = informer.intake.shape.to_object(item) if read.form is Form.FULL else metadata_of(item)
    await exchange.respond_json(200, headers, body)


def take_snapshot(informer: Informer, selector: Selector) -> tuple[Snapshot, Selector]:
    """The objects that could match, and the selector that `narrow` must still apply to them."""
    objects, remaining = informer.store.select(selector.within(informer.scope.selector))
    snapshots = informer.snapshots
    return Snapshot(
        selector, informer.version, objects, snapshots.retired_bytes, snapshots.changes
    ), remaining


async def narrow(snapshot: Snapshot, selector: Selector) -> None:
    candidates, snapshot.objects, turn = snapshot.objects, [], clock.Turn()
    for start in range(0, len(candidates), _FILTERED_PER_TURN):
        if turn.is_over():
            await turn.give_way()
        snapshot.objects += filter(selector.matches, candidates[start : start + _FILTERED_PER_TURN])


async def answer_list(
    exchange: Exchange, read: Read, informer: Informer, page: tuple[Snapshot, int] | None
) -> None:
    headers = [*JSON_HEADERS, *cache_status.hit(informer, clock.now())]
    shape = informer.intake.shape if read.form is Form.FULL else METADATA_SHAPE
    if page:
        snapshot, start = page
    elif read.query.limit and (
        kept := informer.snapshots.reuse(read.selector, informer.version, clock.now())
    ):
        snapshot, start = kept, 0
    else:
        (snapshot, remaining), start = take_snapshot(informer, read.selector), 0
        if remaining.filtered:
            await narrow(snapshot, remaining)
    if read.query.page and not page:
        start = bisect_right(snapshot.objects, read.query.page.last_key, key=lambda each: each.key)
    total = len(snapshot.objects)
    # The apiserver ignores the limit when asked for any version.
    limit = read.query.limit if read.query.page or read.query.version != 0 else 0
    end = min(start + limit, total) if limit else total
    if end < total:
        token = informer.snapshots.token_for(snapshot, end, clock.now())
        head = shape.list_head(snapshot.version, token, None if read.selector.filtered else total - end)
    else:
        head = shape.list_head(snapshot.version)
    objects = snapshot.objects if end - start == total else snapshot.objects[start:end]
    render = _pretty_chunks if exchange.wants_pretty else _chunks
    chunks = render(head, shape, _batches(objects, read))
    first, second = next(chunks), next(chunks, None)
    if second is None:
        await exchange.respond(200, headers, first)
    else:
        await exchange.while_connected(_stream(exchange, headers, [first, second], chunks))


async def _stream(exchange: Exchange, headers: Headers, ready: list[bytes], rest: Iterator[bytes]) -> None:
    await exchange.start(200, headers)
    while ready:
        await exchange.write(ready.pop(0))
    turn = clock.Turn()
    for chunk in rest:
        await exchange.write(chunk)
        if turn.is_over():
            await turn.give_way()
    await exchange.write(b"", last=True)


def _batches(objects: Sequence[StoredObject], read: Read) -> Iterator[tuple[list[bytes], bool]]:
    """Items of about _CHUNK_BYTES at a time, and whether they are the last."""
    items: list[bytes] = []
    size, whole = 0, read.form is Form.FULL
    for item in map(StoredObject.body, objects):
        if size > _CHUNK_BYTES:
            yield items, False
            items, size = [], 0
        size += len(item)
        items.append(item if whole else metadata_of(item, typed=not read.prefers_protobuf))
    yield items, True


def _chunks(head: bytes, shape: Shape, batches: Iterator[tuple[list[bytes], bool]]) -> Iterator[bytes]:
    opening = head + b"["
    for items, last in batches:
        if not items:
            yield head + shape.empty_items + b"}\n"
            return
        # Gluing the ends to their items spares a copy of the whole chunk.
        items[0] = opening + items[0]
        if last:
            items[-1] += b"]}\n"
        yield b",".join(items)
        opening = b","


def _pretty_chunks(head: bytes, shape: Shape, batches: Iterator[tuple[list[bytes], bool]]) -> Iterator[bytes]:
    opening = indented(head + b"[]}").removesuffix(b"]\n}")
    for items, last in batches:
        if not items:
            yield indented(head + shape.empty_items + b"}")
            return
        nested = (b"\n" + b",\n".join(map(indented, items))).replace(b"\n", b"\n    ")
        yield opening + nested + (b"\n  ]\n}" if last else b"")
        opening = b","
