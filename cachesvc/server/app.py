"""The ASGI callable. Kubernetes paths never pass through FastAPI, whose router would triple their cost."""

from starlette.types import ASGIApp, Receive, Scope, Send

from cachesvc.informers.answers import Answer, Confirmed, Forward, ListHit, ObjectHit, Pending, Reject
from cachesvc.informers.cache import Cache
from cachesvc.kube import Reason
from cachesvc.kube.paths import Target, is_plain_tunnel, parse_path
from cachesvc.kube.request import Read, Verb, parse_cache_control
from cachesvc.kube.status import Status, not_cached
from cachesvc.queues.queues import Queues
from cachesvc.server import cache_status, guards
from cachesvc.server.cached.reads import answer_list, object_reply, stream_list
from cachesvc.server.hits import Begun, Client, Hits
from cachesvc.server.http import prefixes
from cachesvc.server.http.exchange import BEGUN, DisconnectedError, Exchange
from cachesvc.server.programs import program_of
from cachesvc.server.proxy.reads import Forwarder
from cachesvc.server.proxy.tunnels import Tunnels
from cachesvc.server.proxy.writes import Writes
from cachesvc.server.queues import claimed
from cachesvc.server.queues.workers import Workers
from cachesvc.server.stats import ReadStats
from cachesvc.server.watches import Watches
from cachesvc.upstream.client import Upstream

# Paths below these, such as /livez/ping, are the apiserver's.
_OWN_PATHS = frozenset({"/metrics", "/livez", "/healthz", "/readyz", "/cachesvc"})
_READS = ("GET", "HEAD", "OPTIONS")


class App:
    def __init__(
        self, cache: Cache, upstream: Upstream, stats: ReadStats, queues: Queues, own_routes: ASGIApp
    ) -> None:
        self._cache = cache
        self._credentials = upstream.credentials
        self._stats = stats
        self._own_routes = own_routes
        self._forwarder = Forwarder(upstream, cache, stats)
        self._writes = claimed.ClaimedWrites(Writes(upstream, cache, self._parse_read), queues)
        self._workers = Workers(queues)
        self._tunnels = Tunnels(upstream, stats)
        self.hits = Hits(cache, upstream.credentials, stats)
        self.watches = Watches(cache, self._forwarder, stats)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["raw_path"].startswith(prefixes.CLAIMED):
            scope = claimed.with_prefix_as_header(scope)
        exchange = Exchange(scope, receive, send)
        authorization = guards.authorization_of(exchange)
        if refusal := guards.check_access(
            exchange.headers, authorization, self._cache.config, exchange.is_tls
        ):
            await exchange.refuse(refusal, [cache_status.REFUSED])
            return
        if authorization:
            exchange.as_caller = not self._credentials.is_own(authorization)
        target = parse_path(exchange.path)
        read = self._parse_read(exchange, target) if target and exchange.method == "GET" else None
        answer, begun = None, scope.pop(BEGUN, None)
        # The shortcut remembers for a second whose token a request bears, so it may have read it otherwise.
        if isinstance(begun, Begun) and begun.read == read:
            answer = begun.answer
            if isinstance(answer, ListHit):
                self._stats.count_hit(exchange.arrived, begun.read, answer.origin)
                await stream_list(exchange, begun.read, answer)
                return
        elif read and (read.verb is not Verb.WATCH or read.target.subresource) and not exchange.is_websocket:
            answer = self._cache.resolve(read, exchange.arrived)
            if isinstance(answer, ObjectHit | ListHit):
                await self._answer(exchange, read, answer)
                return
        try:
            await self._dispatch(exchange, target, read, answer)
        except DisconnectedError:
            return

    async def _dispatch(
        self, exchange: Exchange, target: Target | None, read: Read | None, answer: Answer | Pending | None
    ) -> None:
        """All but an immediate hit."""
        # Over TLS the sidecar stands in for the apiserver, which has probes and metrics of its own.
        own_paths = ("/cachesvc",) if exchange.is_tls else _OWN_PATHS
        is_own = not exchange.live and (exchange.path in own_paths or exchange.path.startswith("/cachesvc/"))
        if is_own and not exchange.is_websocket:
            if refusal := guards.check_own_route(exchange):
                await exchange.refuse(refusal, [cache_status.REFUSED])
            elif not await self._workers.try_serve(exchange):
                await self._own_routes(exchange.scope, exchange.receive, exchange.send)
        elif refusal := guards.check_forwardable(exchange, self._credentials.current, self._cache.config):
            await exchange.refuse(refusal, [cache_status.REFUSED])
        elif target and target.subresource and is_plain_tunnel(exchange.path):
            if refusal := self._writes.refusal_of_tunnel(exchange):
                await exchange.refuse(refusal, [cache_status.REFUSED])
            elif _wants_cache_alone(exchange):
                await self._refuse_uncached(exchange, read, Reason.SUBRESOURCE)
            else:
                await self._tunnels.serve(exchange, read)
        elif read and read.verb is Verb.WATCH and not read.target.subresource:
            with self.hits.programs.watching(program_of(exchange.headers), read):
                await self.watches.serve(exchange, read)
        elif exchange.is_websocket:
            await exchange.refuse(Status(400, "only a watch can use WebSocket"), [cache_status.REFUSED])
        elif exchange.method not in _READS:
            self._stats.count_write(exchange)
            await self._writes.serve(exchange, target)
        elif read and answer:
            await exchange.while_connected(self._answer(exchange, read, answer))
        else:
            reason = Reason.FORMAT if target else Reason.DISCOVERY
            await exchange.while_connected(self._pass_through(exchange, reason))

    def _parse_read(self, exchange: Exchange, target: Target) -> Read:
        client = Client.of(exchange.headers, exchange.as_caller)
        if exchange.live:
            client.freshness = client.freshness._replace(live=True)
        return self.hits.read_of(client, target, exchange.query, exchange.arrived)

    async def _answer(self, exchange: Exchange, read: Read, answer: Answer | Pending) -> None:
        match answer:
            case ObjectHit():
                self._stats.count_hit(exchange.arrived, read, answer.origin)
                await exchange.connection.drain()
                known_tags = exchange.headers.get(b"if-none-match", b"")
                await exchange.reply(object_reply(read, answer, exchange.wants_pretty, known_tags))
            case ListHit():
                self._stats.count_hit(exchange.arrived, read, answer.origin)
                await answer_list(exchange, read, answer)
            case Pending():
                await self._answer(exchange, read, await answer.answer())
            case Forward(reason):
                await self._forwarder.read(exchange, read, reason)
            case Confirmed(result):
                code = result.code if isinstance(result, Status) else 200
                self._stats.count_other(exchange, read, Reason.NOT_FOUND, exists=True, code=code)
                headers = [cache_status.forwarded(Reason.NOT_FOUND)]
                if isinstance(result, Status):
                    await exchange.refuse(result, headers)
                else:
                    await exchange.respond_json(200, headers, result)
            case Reject(reason, status):
                self._stats.count_other(exchange, read, reason, self._cache.has_informer_for(read.target))
                await exchange.refuse(status, [cache_status.rejected(reason)])

    async def _pass_through(self, exchange: Exchange, reason: Reason) -> None:
        if _wants_cache_alone(exchange):
            await self._refuse_uncached(exchange, None, reason)
        else:
            await self._forwarder.read(exchange, None, reason)

    async def _refuse_uncached(self, exchange: Exchange, read: Read | None, reason: Reason) -> None:
        self._stats.count_other(exchange, read, reason, exists=False)
        await exchange.refuse(not_cached(reason), [cache_status.rejected(reason)])


def _wants_cache_alone(exchange: Exchange) -> bool:
    freshness = parse_cache_control(exchange.headers.get(b"cache-control", b""))
    return freshness.only_if_cached and exchange.method in _READS
