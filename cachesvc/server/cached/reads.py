"""Answers a GET or LIST from the cache."""

from collections.abc import Iterator, Sequence

from cachesvc import clock
from cachesvc.informers.answers import ListHit, ObjectHit
from cachesvc.kube import Form, Read
from cachesvc.kube.encoding import METADATA_FORMAT, WireFormat, indented, metadata_of
from cachesvc.kube.status import not_found
from cachesvc.server import cache_status
from cachesvc.server.http.exchange import JSON_HEADERS, PRIVATE, Exchange, Headers
from cachesvc.store import StoredObject

# Large enough to make few writes, and small enough that ten lists at once hold little.
_CHUNK_BYTES = 512 << 10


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
    head = wire_format.list_head(hit.version, hit.continue_token, hit.remaining)
    render = _pretty_chunks if exchange.wants_pretty else _chunks
    chunks = render(head, wire_format, _batches(hit.objects, read))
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


def _chunks(
    head: bytes, wire_format: WireFormat, batches: Iterator[tuple[list[bytes], bool]]
) -> Iterator[bytes]:
    opening = head + b"["
    for items, last in batches:
        if not items:
            yield head + wire_format.empty_items + b"}\n"
            return
        # Gluing the ends to their items spares a copy of the whole chunk.
        items[0] = opening + items[0]
        if last:
            items[-1] += b"]}\n"
        yield b",".join(items)
        opening = b","


def _pretty_chunks(
    head: bytes, wire_format: WireFormat, batches: Iterator[tuple[list[bytes], bool]]
) -> Iterator[bytes]:
    opening = indented(head + b"[]}").removesuffix(b"]\n}")
    for items, last in batches:
        if not items:
            yield indented(head + wire_format.empty_items + b"}")
            return
        nested = (b"\n" + b",\n".join(map(indented, items))).replace(b"\n", b"\n    ")
        yield opening + nested + (b"\n  ]\n}" if last else b"")
        opening = b","
