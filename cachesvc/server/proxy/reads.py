"""Forwards the reads that the cache does not answer."""

from cachesvc import metrics
from cachesvc.informers.cache import Cache
from cachesvc.kube import MalformedError, Read, Reason, Verb, observations
from cachesvc.kube.negotiation import parse_accept
from cachesvc.kube.objects import parse_version
from cachesvc.kube.status import Status, parse_status, unreachable
from cachesvc.kube.wire import LineSplitter, events_in_shard, parse_envelope, parse_event
from cachesvc.server import cache_status
from cachesvc.server.http.exchange import Exchange, Headers
from cachesvc.server.http.sinks import Sink
from cachesvc.server.proxy import relay, streaming
from cachesvc.server.read_stats import ReadStats
from cachesvc.server.read_stats.watchers import Watcher
from cachesvc.upstream.client import Response, Upstream
from cachesvc.upstream.errors import UnreachableError

# The others, such as a pod's log, do not show the object.
_SHOWING_SUBRESOURCES = ("", "status", "scale", "ephemeralcontainers", "resize", "approval")


class Forwarder:
    def __init__(self, upstream: Upstream, cache: Cache, stats: ReadStats) -> None:
        self._upstream = upstream
        self._cache = cache
        self._stats = stats

    async def read(self, exchange: Exchange, read: Read | None, reason: Reason) -> None:
        """`read` is None for a path that is no resource, and for HEAD and OPTIONS."""
        followed = read is not None and self._cache.follows(read.target.resource)
        query = relay.fresh_query(exchange, read, self._cache) if read else exchange.raw_query
        shows_object = read and read.verb is Verb.GET and read.target.subresource in _SHOWING_SUBRESOURCES
        request = relay.upstream_request(exchange, query, readable=bool(shows_object and followed))
        mark = cache_status.forwarded(reason)
        try:
            async with self._upstream.open(request) as response:
                headers = relay.downstream_headers(response, mark)
                if read and shows_object:
                    most = streaming.ONE_OBJECT if followed else streaming.SMALL
                    answer = await streaming.Beginning.of(response, most)
                    self._cache.record(
                        read.target.resource,
                        observations.of_get(read.target, response.status, answer.whole_body),
                    )
                    self._count(exchange, read, reason, response.status)
                    await streaming.pass_on(exchange, response, headers, answer)
                else:
                    self._count(exchange, read, reason, response.status)
                    # A followed log may be silent for hours.
                    await streaming.stream(exchange, response, headers, [], timeout=None)
        except UnreachableError as error:
            self._count(exchange, read, reason, 503)
            await exchange.refuse(unreachable(reason, error), [mark])

    async def watch(self, sink: Sink, read: Read, reason: Reason, watcher: Watcher) -> None:
        exchange, mark = sink.exchange, cache_status.forwarded(reason)
        followed = self._cache.follows(read.target.resource)
        query = relay.fresh_query(exchange, read, self._cache)
        request = relay.upstream_request(exchange, query, readable=followed or exchange.is_websocket)
        metrics.FORWARDED_WATCHES.inc()
        try:
            async with self._upstream.open(request) as response:
                headers = relay.downstream_headers(response, mark)
                refusal = await response.read(streaming.ONE_OBJECT) if response.status != 200 else None
                if not sink.started:
                    self._count(exchange, read, reason, response.status)
                if refusal is None:
                    await self._relay_events(sink, read, response, headers, followed, watcher)
                elif sink.started:
                    await sink.fail(parse_status(refusal, response.status), [])
                else:
                    sink.finished = True
                    await exchange.respond(response.status, headers, refusal)
        except (UnreachableError, MalformedError) as error:
            # Only whole events were sent, so a started stream ends cleanly and its client resumes.
            if not sink.started:
                self._count(exchange, read, reason, 503)
                await sink.fail(unreachable(reason, error), [mark])
        finally:
            metrics.FORWARDED_WATCHES.dec()

    async def _relay_events(
        self,
        sink: Sink,
        read: Read,
        response: Response,
        headers: Headers,
        asked_for_json: bool,
        watcher: Watcher,
    ) -> None:
        target, splitter, is_json = read.target, LineSplitter(), relay.is_plain_json(response)
        if not is_json and sink.exchange.is_websocket:
            await sink.fail(Status(406, "over WebSocket, cachesvc sends JSON only"), [cache_status.REFUSED])
            return
        streaming.count_read_ahead(sink.exchange)
        await sink.start(headers)
        could_be_json = (
            not asked_for_json and parse_accept(sink.exchange.headers.get(b"accept", b"")).readable
        )
        filtered = read.selector.filtered or not read.query.understood
        # Its client may have seen `shardInfo` in a list from the cache, and so may not filter for itself.
        shard = read.selector.shard if asked_for_json and not read.bypass else None
        while chunk := await response.next_chunk(timeout=None):
            if not is_json:
                # An informer has started since. The client will resume, and can then be given JSON.
                if could_be_json and self._cache.follows(target.resource):
                    return
                self._cache.record(target.resource, observations.Unknown(target.namespace, target.name))
                await sink.send([chunk])
            elif lines := events_in_shard(splitter.feed(chunk), shard):
                for line in lines if self._cache.follows(target.resource) else ():
                    self._cache.record(target.resource, observations.of_event(target, filtered, line))
                watcher.version = _version_of(lines[-1]) or watcher.version
                lines = [line + b"\n" for line in lines]
                await sink.send(lines)

    def _count(self, exchange: Exchange, read: Read | None, reason: Reason, code: int) -> None:
        cached = read is not None and self._cache.has_informer_for(read.target)
        self._stats.count_other(exchange, read, reason, exists=cached or code == 200, is_forwarded=True)


def _version_of(line: bytes) -> int:
    try:
        return parse_version(parse_envelope(parse_event(line).body).metadata.resource_version)
    except MalformedError:
        return 0
