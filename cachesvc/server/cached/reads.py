"""Answers a GET or LIST from the cache."""

import functools
from collections.abc import Iterator, Sequence

from cachesvc import clock
from cachesvc.informers.answers import ListHit, ObjectHit
from cachesvc.kube import Form, Read
from cachesvc.kube.encoding import METADATA_FORMAT, WireFormat, indented, metadata_of
from cachesvc.kube.status import not_found
from cachesvc.server import cache_status
from cachesvc.server.http.exchange import JSON_HEADERS, PRIVATE, Exchange
from cachesvc.store import StoredObject

# Large enough to make few writes, and small enough that ten lists at once hold little.
_CHUNK_BYTES = 512 << 10
# Each list that is not being read holds a chunk, so in a crowd they are smaller.
_CROWD = 8
_CROWDED_CHUNK_BYTES = 64 << 10

# A piece of the body, and whether it is the last.
_Chunks = Iterator[tuple[bytes, bool]]
_streaming: set[Exchange] = set()


async def answer_get(exchange: Exchange, read: Read, hit: ObjectHit) -> None:
    headers, found = cache_status.hit(hit.origin), hit.found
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
    body = hit.wire_format.to_object(item) if read.form is Form.FULL else metadata_of(item)
    await exchange.respond_json(200, headers, body)


async def answer_list(exchange: Exchange, read: Read, hit: ListHit) -> None:
    headers = [*JSON_HEADERS, *cache_status.hit(hit.origin)]
    wire_format = hit.wire_format if read.form is Form.FULL else METADATA_FORMAT
    # The apiserver has no `shardInfo` in lists of metadata or of custom objects.
    shard = read.selector.shard_text if read.form is Form.FULL and not wire_format.is_custom else ""
    head = wire_format.list_head(hit.version, hit.continue_token, hit.remaining, shard)
    render = _pretty_chunks if exchange.wants_pretty else _chunks
    chunks = render(head, wire_format, _batches(hit.objects, read))
    await exchange.connection.drain()
    first, is_last = next(chunks)
    if is_last:
        await exchange.respond(200, headers, first)
        return
    # The store may replace any of them meanwhile, and then only this response keeps them.
    exchange.connection.pins = functools.cache(lambda: sum(each.size for each in hit.objects))
    _streaming.add(exchange)
    try:
        await exchange.start(200, headers)
        await exchange.write(first)
        del first
        await exchange.while_connected(_stream(exchange, chunks))
    finally:
        _streaming.discard(exchange)


async def _stream(exchange: Exchange, chunks: _Chunks) -> None:
    turn, is_last = clock.Turn(), False
    while not is_last:
        if turn.is_over():
            await turn.give_way()
        await exchange.connection.drain()
        chunk, is_last = next(chunks)
        await exchange.write(chunk, is_last)
        del chunk


def _batches(objects: Sequence[StoredObject], read: Read) -> Iterator[tuple[list[bytes], bool]]:
    """Items of about _CHUNK_BYTES at a time, and whether they are the last."""
    items: list[bytes] = []
    size, whole = 0, read.form is Form.FULL
    most = _CHUNK_BYTES if len(_streaming) < _CROWD else _CROWDED_CHUNK_BYTES
    for stored in objects:
        if size > most:
            yield items, False
            items, size = [], 0
        items.append(stored.body())
        size += len(items[-1])
        if not whole:
            items[-1] = metadata_of(items[-1], typed=not read.prefers_protobuf)
    yield items, True


def _chunks(head: bytes, wire_format: WireFormat, batches: Iterator[tuple[list[bytes], bool]]) -> _Chunks:
    opening = head + b"["
    for items, last in batches:
        if not items:
            yield head + wire_format.empty_items + b"}\n", True
            return
        # Gluing the ends to their items spares a copy of the whole chunk.
        items[0] = opening + items[0]
        if last:
            items[-1] += b"]}\n"
        yield _take_joined(b",", items), last
        opening = b","


def _pretty_chunks(
    head: bytes, wire_format: WireFormat, batches: Iterator[tuple[list[bytes], bool]]
) -> _Chunks:
    opening = indented(head + b"[]}").removesuffix(b"]\n}")
    for items, last in batches:
        if not items:
            yield indented(head + wire_format.empty_items + b"}"), True
            return
        items[:] = ((b"\n" + indented(item)).replace(b"\n", b"\n    ") for item in items)
        items[0] = opening + items[0]
        if last:
            items[-1] += b"\n  ]\n}"
        yield _take_joined(b",", items), last
        opening = b","


def _take_joined(separator: bytes, items: list[bytes]) -> bytes:
    """Empties `items`, which the generators would keep while the client is slow."""
    joined = separator.join(items)
    items.clear()
    return joined
