"""Forwards one watch, until it ends or can migrate to the cache."""

import asyncio
import contextlib

from cachesvc import metrics
from cachesvc.informers.answers import WatchHit, step_of
from cachesvc.informers.cache import Cache
from cachesvc.kube import MalformedError, Read, Reason, observations
from cachesvc.kube.negotiation import parse_accept
from cachesvc.kube.query import without_params
from cachesvc.kube.status import Status, parse_status, unreachable
from cachesvc.kube.wire import LineSplitter, events_in_shard
from cachesvc.server import cache_status
from cachesvc.server.http.messages import Header, Reply, fields_of
from cachesvc.server.http.sinks import Sink
from cachesvc.server.proxy import relay
from cachesvc.server.proxy.reads import Forwarder
from cachesvc.server.stats import Watcher
from cachesvc.upstream.client import Request, Response
from cachesvc.upstream.errors import UnreachableError


class ForwardedWatch:
    def __init__(self, forwarder: Forwarder, cache: Cache, sink: Sink, read: Read, watcher: Watcher) -> None:
        self._forwarder = forwarder
        self._cache = cache
        self._sink = sink
        self._read = read
        self._watcher = watcher
        self._migration = None if read.bypass else cache.migration_for(read)
        self._splitter = LineSplitter()
        accept = sink.request.headers.get(b"accept", b"")
        self._takes_json = parse_accept(accept).readable is not None
        # Just after a start, the config file's resources are not known yet.
        self._is_followed = cache.follows(read.target.resource) or bool(self._migration and cache.is_starting)
        gets_json = self._is_followed or bool(sink.request.upgrade) or not _offers_binary(accept)
        # With bookmarks, a watch from no version becomes a streaming list, which fails on etcd 3.4.
        lacks_bookmarks = not (read.query.bookmarks or read.wants_state)
        self._adds_bookmarks = self._migration is not None and gets_json and lacks_bookmarks

    async def run(self, reason: Reason) -> WatchHit | None:
        """Returns where it goes on in the cache, if it does. The receiver must end that subscription."""
        metrics.FORWARDED_WATCHES.inc()
        try:
            await self._forward(reason)
        except BaseException:
            if self._migration and self._migration.hit:
                self._migration.hit.subscription.end()
            raise
        finally:
            metrics.FORWARDED_WATCHES.dec()
        return self._migration.hit if self._migration else None

    def _request(self) -> Request:
        request = self._sink.request
        query = relay.fresh_query(request, self._read, self._cache)
        if self._adds_bookmarks:
            query = (without_params(query, ["allowWatchBookmarks"]) + b"&allowWatchBookmarks=true").lstrip(
                b"&"
            )
        readable = self._is_followed or self._adds_bookmarks or bool(request.upgrade)
        return relay.upstream_request(request, query, readable=readable)

    async def _forward(self, reason: Reason) -> None:
        sink, request, mark = self._sink, self._sink.request, cache_status.forwarded(reason)
        try:
            async with self._forwarder.upstream.open(self._request()) as response:
                headers = relay.downstream_headers(response, mark)
                refusal = await response.read(relay.ONE_OBJECT) if response.status != 200 else None
                if not sink.started:
                    self._forwarder.count(request, self._read, reason, response.status)
                if refusal is None:
                    await self._relay(response, headers)
                elif sink.started:
                    await sink.fail(parse_status(refusal, response.status))
                else:
                    sink.refusal = Reply(response.status, fields_of(headers), (refusal,))
        except (UnreachableError, MalformedError) as error:
            # Only whole events were sent, so a started stream ends cleanly and its client resumes.
            if not sink.started:
                self._forwarder.count(request, self._read, reason, 503)
                await sink.fail(unreachable(reason, error), mark)

    async def _relay(self, response: Response, headers: list[Header]) -> None:
        sink, migration, is_json = self._sink, self._migration, relay.is_plain_json(response)
        if not is_json and sink.request.upgrade:
            await sink.fail(Status(406, "over WebSocket, cachesvc sends JSON only"))
            return
        relay.count_read_ahead(sink.request)
        sink.start(headers)
        send = self._send_events if is_json else self._send_unread
        # If it is not JSON though that was asked for, resuming would not help.
        if migration is None or (self._is_followed and not is_json):
            while (chunk := await response.next_chunk(timeout=None)) and await send(chunk):
                pass
            return
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None) as stop:
                with migration.awaited(lambda: stop.reschedule(0), is_json):
                    migration.note_idle()
                    # A chunk may have come just as the migration fell due.
                    while (chunk := await response.next_chunk(timeout=None)) and not migration.is_due:
                        migration.note_busy()
                        if not await send(chunk):
                            break
                        migration.note_idle()

    async def _send_unread(self, chunk: bytes) -> bool:
        """For protobuf and the like. False if the watch is to end."""
        target = self._read.target
        # An informer has started since. The client will resume, and can then be given JSON.
        if self._takes_json and not self._is_followed and self._cache.follows(target.resource):
            return False
        self._cache.record(target.resource, observations.Unknown(target.namespace, target.name))
        await self._sink.send([chunk])
        return True

    async def _send_events(self, chunk: bytes) -> bool:
        read, target, lines = self._read, self._read.target, []
        is_followed = self._cache.follows(target.resource)
        filtered = read.selector.filtered or not read.query.understood
        # Its client may have seen `shardInfo` in a list from the cache, and so may not filter for itself.
        shard = read.selector.shard if self._is_followed and not read.bypass else None
        for line in events_in_shard(self._splitter.feed(chunk), shard):
            step = step_of(line)
            self._watcher.version = step.version or self._watcher.version
            if self._migration:
                self._migration.progress.note(step)
            if is_followed:
                self._cache.record(target.resource, observations.of_event(target, filtered, line))
            if not (self._adds_bookmarks and step.type == "BOOKMARK"):
                lines.append(line + b"\n")
        if lines:
            await self._sink.send(lines)
        return True


def _offers_binary(accept: bytes) -> bool:
    return b"protobuf" in accept or b"cbor" in accept
