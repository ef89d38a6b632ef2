"""Forwards the reads that the cache does not answer."""

from cachesvc import clock
from cachesvc.informers.fences import Subject
from cachesvc.informers.informer import Informer
from cachesvc.informers.registry import Registry
from cachesvc.kube import outcomes
from cachesvc.kube.encoding import metadata_of
from cachesvc.kube.negotiation import Form, parse_accept
from cachesvc.kube.objects import MalformedError, parse_version
from cachesvc.kube.reasons import Reason
from cachesvc.kube.request import Read, Verb
from cachesvc.kube.resources import object_key
from cachesvc.kube.scope import Selector
from cachesvc.kube.status import Status, not_found, parse_status, try_again
from cachesvc.kube.wire import LineSplitter, parse_envelope
from cachesvc.server import cache_status, relay
from cachesvc.server.exchange import Exchange, Headers
from cachesvc.server.ledger import Ledger
from cachesvc.server.observe import record, record_lookup
from cachesvc.server.sinks import Sink
from cachesvc.upstream.client import Response, Upstream
from cachesvc.upstream.errors import ApiError, UnreachableError

# The others, such as a pod's log, do not show the object.
_SHOWING_SUBRESOURCES = ("", "status", "scale", "ephemeralcontainers", "resize", "approval")


class Forwarder:
    def __init__(self, upstream: Upstream, registry: Registry, ledger: Ledger) -> None:
        self._upstream = upstream
        self._registry = registry
        self._ledger = ledger

    async def read(self, exchange: Exchange, read: Read | None, reason: Reason) -> None:
        """`read` is None for a path that is no resource, and for HEAD and OPTIONS."""
        informers = self._registry.routes.concerned_by(read.target.resource) if read else ()
        query = relay.fresh_query(exchange, read, informers) if read else exchange.scope["query_string"]
        shows_object = read and read.verb is Verb.GET and read.target.subresource in _SHOWING_SUBRESOURCES
        request = relay.upstream_request(exchange, query, readable=bool(shows_object and informers))
        mark, started = cache_status.forwarded(reason), False
        try:
            async with self._upstream.open(request) as response:
                headers = relay.downstream_headers(response, mark)
                if read and shows_object:
                    body = await response.read()
                    record(
                        self._registry,
                        read.target.resource,
                        outcomes.of_get(read.target, response.status, body),
                    )
                    self._count(exchange, read, reason, response.status)
                    await exchange.respond(response.status, headers, body)
                    return
                self._count(exchange, read, reason, response.status)
                if length := response.header("Content-Length"):
                    headers.append((b"content-length", length.encode()))
                started = True
                await exchange.start(response.status, headers)
                # A followed log may be silent for hours.
                while chunk := await response.next_chunk(patience=None):
                    await exchange.write(chunk)
                await exchange.write(b"", last=True)
        except UnreachableError as error:
            if started:
                await exchange.cut()
            else:
                self._count(exchange, read, reason, 503)
                await exchange.refuse(_unreachable(error, reason), [mark])

    async def confirm_absence(self, exchange: Exchange, read: Read, informer: Informer) -> None:
        """One list by name answers the GET, and tells the version at which that answer holds."""
        target, began, metadata_only = read.target, clock.now(), read.form is Form.METADATA
        reflector, shape = self._registry.reflector_of(informer), informer.intake.shape
        if not reflector.settler.may_ask:
            await self.read(exchange, read, Reason.NOT_FOUND)
            return
        key, mark = object_key(target.namespace, target.name), cache_status.forwarded(Reason.NOT_FOUND)
        try:
            page = await reflector.listwatch.lookup(Selector(target.namespace), target.name, metadata_only)
            seen: outcomes.Observation = outcomes.Absent(key, page.version)
            for item in map(bytes, page.items or ()):
                body = metadata_of(item) if metadata_only else shape.to_object(shape.to_item(item))
                metadata = parse_envelope(body).metadata
                if metadata.name != target.name:
                    raise MalformedError("the server ignored a field selector")
                seen = outcomes.Present(key, parse_version(metadata.resource_version), body, metadata_only)
        except UnreachableError as error:
            self._count(exchange, read, Reason.NOT_FOUND, 503)
            await exchange.refuse(_unreachable(error, Reason.NOT_FOUND), [mark])
            return
        except (ApiError, MalformedError) as error:
            if isinstance(error, ApiError) and error.retry_after:
                reflector.settler.note_failure(error)
            # The client must get the apiserver's answer to its own request, not to this one.
            await self.read(exchange, read, Reason.NOT_FOUND)
            return
        record_lookup(self._registry, target.resource, Subject(target.namespace, target.name), began, seen)
        self._count(exchange, read, Reason.NOT_FOUND, 200)
        if isinstance(seen, outcomes.Present):
            await exchange.respond_json(200, [mark], seen.body)
        else:
            await exchange.refuse(not_found(target.resource, target.name), [mark])

    async def watch(self, sink: Sink, read: Read, reason: Reason) -> None:
        exchange, mark = sink.exchange, cache_status.forwarded(reason)
        informers = self._registry.routes.concerned_by(read.target.resource)
        query = relay.fresh_query(exchange, read, informers)
        request = relay.upstream_request(exchange, query, readable=bool(informers) or exchange.is_websocket)
        try:
            async with self._upstream.open(request) as response:
                headers = relay.downstream_headers(response, mark)
                refusal = await response.read() if response.status != 200 else None
                if not sink.started:
                    self._count(exchange, read, reason, response.status)
                if refusal is None:
                    await self._relay_events(sink, read, response, headers, bool(informers))
                elif sink.started:
                    await sink.fail(parse_status(refusal, response.status), [])
                else:
                    sink.finished = True
                    await exchange.respond(response.status, headers, refusal)
        except (UnreachableError, MalformedError) as error:
            # Only whole events were sent, so a started stream ends cleanly and its client resumes.
            if not sink.started:
                self._count(exchange, read, reason, 503)
                await sink.fail(_unreachable(error, reason), [mark])

    async def _relay_events(
        self, sink: Sink, read: Read, response: Response, headers: Headers, asked_for_json: bool
    ) -> None:
        target, splitter, is_json = read.target, LineSplitter(), relay.is_plain_json(response)
        if not is_json and sink.exchange.is_websocket:
            await sink.fail(Status(406, "over WebSocket, cachesvc sends JSON only"), [cache_status.REFUSED])
            return
        await sink.start(headers)
        could_be_json = (
            not asked_for_json and parse_accept(sink.exchange.headers.get(b"accept", b"")).readable
        )
        filtered = read.selector.filtered or not read.query.understood
        while chunk := await response.next_chunk(patience=None):
            if not is_json:
                # An informer has started since. The client will resume, and can then be given JSON.
                if could_be_json and self._registry.routes.concerned_by(target.resource):
                    return
                record(self._registry, target.resource, outcomes.Unknown(target.namespace, target.name))
                await sink.send([chunk])
            elif lines := splitter.feed(chunk):
                for line in lines if self._registry.routes.concerned_by(target.resource) else ():
                    record(self._registry, target.resource, outcomes.of_event(target, filtered, line))
                await sink.send([line + b"\n" for line in lines])

    def _count(self, exchange: Exchange, read: Read | None, reason: Reason, code: int) -> None:
        cached = read is not None and bool(self._registry.routes.find(read.target).informers)
        self._ledger.count_other(exchange, read, reason, exists=cached or code == 200)


def _unreachable(error: Exception, reason: Reason) -> Status:
    return try_again(503, f"the cache cannot answer this read ({reason}), and {error}")
