"""Answers a GET or LIST from the cache."""

import functools
from collections.abc import Iterator, Sequence

from cachesvc import clock
from cachesvc.informers.answers import ListHit, ObjectHit
from cachesvc.kube import Read
from cachesvc.kube.encoding import METADATA_FORMAT, WireFormat, indented, metadata_of
from cachesvc.kube.negotiation import FULL
from cachesvc.kube.status import not_found
from cachesvc.server import cache_status
from cachesvc.server.http.exchange import JSON_HEADERS, PRIVATE, Exchange, Reply, fields_of, json_body
from cachesvc.store import StoredObject

# Large enough to make few writes, and small enough that ten lists at once hold little.
_CHUNK_BYTES = 512 << 10
_LIKELY_ONE_CHUNK = 100
# Each list that is not being read holds a chunk, so in a crowd they are smaller.
_CROWD = 8
_CROWDED_CHUNK_BYTES = 64 << 10

# A piece of the body, and whether it is the last.
_Chunks = Iterator[tuple[bytes, bool]]
_streaming: set[Exchange] = set()


def object_reply(read: Read, hit: ObjectHit, pretty: bool, known_tags: bytes = b"") -> Reply:
    """`known_tags` is the If-None-Match header."""
    fields, found = cache_status.json_hit_fields(hit.origin), hit.found
    if found is None:
        return Reply(
            404, fields, json_body(not_found(read.target.resource, read.target.name).encode(), pretty)
        )
    is_whole, item = read.form is FULL, found.body()
    # Weak, because indentation may differ. A CRD's edit or an etcd restore gives one version another body.
    form = b"" if is_whole else b"-metadata"
    tag = b'"%b-%d-%x%b"' % (found.uid.encode(), found.version, found.checksum(item), form)
    if known_tags and any(each.strip().removeprefix(b"W/") in (b"*", tag) for each in known_tags.split(b",")):
        return Reply(304, fields_of([PRIVATE, *cache_status.hit(hit.origin), (b"etag", b"W/" + tag)]), b"")
    body = hit.wire_format.to_object(item) if is_whole else metadata_of(item)
    return Reply(200, b"%betag: W/%b\r\n" % (fields, tag), json_body(body, pretty))


def short_list_reply(read: Read, hit: ListHit, pretty: bool) -> Reply | None:
    """None if the list must be streamed."""
    if len(hit.objects) > _LIKELY_ONE_CHUNK:
        return None
    body, is_whole = next(_list_chunks(read, hit, pretty))
    return Reply(200, cache_status.json_hit_fields(hit.origin), body) if is_whole else None


async def answer_list(exchange: Exchange, read: Read, hit: ListHit) -> None:
    headers = [*JSON_HEADERS, *cache_status.hit(hit.origin)]
    chunks = _list_chunks(read, hit, exchange.wants_pretty)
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


def _list_chunks(read: Read, hit: ListHit, pretty: bool) -> _Chunks:
    wire_format = hit.wire_format if read.form is FULL else METADATA_FORMAT
    # The apiserver has no `shardInfo` in lists of metadata or of custom objects.
    shard = read.selector.shard_text if read.form is FULL and not wire_format.is_custom else ""
    head = wire_format.list_head(hit.version, hit.continue_token, hit.remaining, shard)
    return (_pretty_chunks if pretty else _chunks)(head, wire_format, _batches(hit.objects, read))


def _batches(objects: Sequence[StoredObject], read: Read) -> Iterator[tuple[list[bytes], bool]]:
    """Items of about _CHUNK_BYTES at a time, and whether they are the last."""
    items: list[bytes] = []
    size, whole = 0, read.form is FULL
    most = _CHUNK_BYTES if len(_streaming) < _CROWD else _CROWDED_CHUNK_BYTES
    for stored in objects:
        if size > most:
            yield items, False
            items, size = [], 0
        item = stored.body()
        size += len(item)
        items.append(item if whole else metadata_of(item, typed=not read.prefers_protobuf))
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
