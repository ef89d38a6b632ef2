"""Answers a GET or LIST from the cache."""

import functools

from cachesvc import clock
from cachesvc.informers.answers import ListHit, ObjectHit
from cachesvc.kube import Read
from cachesvc.kube.encoding import METADATA_FORMAT, indented
from cachesvc.kube.negotiation import FULL
from cachesvc.kube.status import not_found
from cachesvc.server import cache_status
from cachesvc.server.cached.unpacked import UNPACKED
from cachesvc.server.http.messages import JSON_HEADERS, PRIVATE, Later, Reply, fields_of, json_body
from cachesvc.server.http.request import ClientRequest

# Large enough to make few writes, and small enough that ten lists at once hold little.
_CHUNK_BYTES = 512 << 10
_MOST_IN_CHUNK = 2000
# Each list that is not being read holds a chunk, so in a crowd they are smaller.
_CROWD = 8
_CROWDED_CHUNK_BYTES = 64 << 10
_INSIDE_TWO_ARRAYS = slice(len(b"[\n  ["), -len(b"\n  ]\n]"))
_TAG = b'"%b-%d-%x%b"'
_ETAG_FIELD = b"etag: W/%b\r\n" % _TAG

_streaming: set[ClientRequest] = set()


def object_reply(request: ClientRequest, read: Read, hit: ObjectHit) -> Reply:
    pretty = request.headers.is_human if read.query.pretty is None else read.query.pretty
    fields, found = cache_status.json_hit_fields(hit.origin), hit.found
    if found is None:
        status = not_found(read.target.resource, read.target.name)
        return Reply(404, fields, (json_body(status.encode(), pretty),))
    is_whole, item = read.form is FULL, found.body()
    # Weak, because indentation may differ. A CRD's edit or an etcd restore gives one version another body.
    tag = (found.uid.encode(), found.version, found.checksum(item), b"" if is_whole else b"-metadata")
    if request.headers.known_tags and _is_among(_TAG % tag, request.headers.known_tags):
        return Reply(304, fields_of([PRIVATE, *cache_status.hit(hit.origin)]) + _ETAG_FIELD % tag)
    fields += _ETAG_FIELD % tag
    wire_format = hit.wire_format
    if is_whole and not pretty:
        pieces = (
            (item, b"\n") if wire_format.typed_items else (wire_format.opening, memoryview(item)[1:], b"\n")
        )
        return Reply(200, fields, pieces)
    body = wire_format.to_object(item) if is_whole else found.metadata(body=item)
    return Reply(200, fields, (json_body(body, pretty),))


def _is_among(tag: bytes, known_tags: bytes) -> bool:
    return any(each.strip().removeprefix(b"W/") in (b"*", tag) for each in known_tags.split(b","))


def list_reply(request: ClientRequest, read: Read, hit: ListHit) -> Reply | Later:
    # Its first object's size spares unpacking many, just to find that they are too much.
    if not hit.objects or (len(hit.objects) - 1) * hit.objects[0].length() <= _CHUNK_BYTES:
        items = _next_items(hit, 0, read) if hit.objects else []
        if len(items) == len(hit.objects):
            pieces = _list_pieces(read, hit, items, request.wants_pretty, is_first=True, is_last=True)
            return Reply(200, cache_status.json_hit_fields(hit.origin), pieces)
    return _stream_list(request, read, hit)


async def _stream_list(request: ClientRequest, read: Read, hit: ListHit) -> None:
    request.start(200, [*JSON_HEADERS, *cache_status.hit(hit.origin)])
    # The store may replace any of them meanwhile, and then only this response keeps them.
    request.connection.pins = functools.cache(lambda: sum(each.size for each in hit.objects))
    turn, sent, total = clock.Turn(), 0, len(hit.objects)
    _streaming.add(request)
    try:
        while sent < total:
            if turn.is_over():
                await turn.yield_to_loop()
            await request.connection.drain()
            items, is_first = _next_items(hit, sent, read), not sent
            sent += len(items)
            request.write_pieces(
                _list_pieces(read, hit, items, request.wants_pretty, is_first, sent == total)
            )
            del items  # A slow client must not hold these as well.
        await request.connection.drain()
    finally:
        _streaming.discard(request)


def _next_items(hit: ListHit, start: int, read: Read) -> list[bytes]:
    """About _CHUNK_BYTES of them."""
    items: list[bytes] = []
    room = _CHUNK_BYTES if len(_streaming) < _CROWD else _CROWDED_CHUNK_BYTES
    some = hit.objects[start : start + _MOST_IN_CHUNK]
    for item in map(UNPACKED.reader_for(hit.out_of * some[0].length()), some):
        items.append(item)
        if (room := room - len(item)) < 0:
            break
    if read.form is FULL:
        return items
    return [each.metadata(not read.prefers_protobuf, item) for each, item in zip(some, items, strict=False)]


def _list_pieces(
    read: Read, hit: ListHit, items: list[bytes], pretty: bool, is_first: bool, is_last: bool
) -> list[bytes]:
    """These items with the commas between them, and the list's beginning or end if it falls here."""
    opening = b","
    if is_first:
        wire_format = hit.wire_format if read.form is FULL else METADATA_FORMAT
        head = wire_format.list_head(hit.version, hit.continue_token, hit.remaining, read.selector.shard_text)
        if not items:
            return [json_body(head + wire_format.empty_items + b"}", pretty)]
        opening = indented(head + b"[]}").removesuffix(b"]\n}") if pretty else head + b"["
    if pretty:
        # Two arrays put an item as deep as it stands in a list.
        items = [indented(b"[[%b]]" % item)[_INSIDE_TWO_ARRAYS] for item in items]
    pieces = [b","] * (2 * len(items))
    pieces[0], pieces[1::2] = opening, items
    if is_last:
        pieces.append(b"\n  ]\n}" if pretty else b"]}\n")
    return pieces
