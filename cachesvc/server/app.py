"""The ASGI callable. Kubernetes paths never pass through FastAPI, whose router would triple their cost."""

import contextlib

from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.utils import ClientDisconnected

from cachesvc.informers.decision import Forward, Reject, Serve, not_cached
from cachesvc.informers.on_demand import OnDemand
from cachesvc.informers.registry import Registry
from cachesvc.kube.freshness import parse_cache_control
from cachesvc.kube.negotiation import parse_accept
from cachesvc.kube.paths import Target, parse_path
from cachesvc.kube.reasons import Reason
from cachesvc.kube.request import Read, Verb, parse_read
from cachesvc.kube.status import Status
from cachesvc.server import cache_status, guards
from cachesvc.server.deciding import Decider
from cachesvc.server.exchange import DisconnectedError, Exchange
from cachesvc.server.forward import Forwarder
from cachesvc.server.ledger import Ledger
from cachesvc.server.responses import answer_get, answer_list
from cachesvc.server.watches import Watches
from cachesvc.server.writes import Writes
from cachesvc.upstream.client import Upstream

# Paths below these, such as /livez/ping, are the apiserver's.
_OWN_PATHS = frozenset({"/metrics", "/livez", "/healthz", "/readyz", "/cachesvc"})


class App:
    def __init__(
        self, upstream: Upstream, registry: Registry, on_demand: OnDemand, ledger: Ledger, own_routes: ASGIApp
    ) -> None:
        self._keyring = upstream.keyring
        self._registry = registry
        self._ledger = ledger
        self._own_routes = own_routes
        self._decider = Decider(registry, on_demand)
        self._forwarder = Forwarder(upstream, registry, ledger)
        self._writes = Writes(upstream, registry)
        self.watches = Watches(registry, self._decider, self._forwarder, ledger)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        if refusal := guards.check_origin(exchange, self._registry.config):
            await exchange.refuse(refusal, [cache_status.REFUSED])
            return
        if authorization := guards.authorization_of(exchange):
            exchange.as_caller = not self._keyring.is_own(authorization)
        target = parse_path(exchange.path)
        read = self._parse_read(exchange, target) if target and exchange.method == "GET" else None
        if read and read.verb is not Verb.WATCH and not exchange.is_websocket:
            decision = self._decider.decide(read, exchange.arrived)
            if type(decision) is Serve:
                await self._serve(exchange, read, decision)
                return
        with contextlib.suppress(DisconnectedError, ClientDisconnected):
            await self._dispatch(exchange, target, read)

    async def _dispatch(self, exchange: Exchange, target: Target | None, read: Read | None) -> None:
        """All but an immediate hit."""
        is_own = not exchange.live and (exchange.path in _OWN_PATHS or exchange.path.startswith("/cachesvc/"))
        if is_own and not exchange.is_websocket:
            await self._own_routes(exchange.scope, exchange.receive, exchange.send)
        elif refusal := guards.check_forwardable(exchange, self._keyring.current):
            await exchange.refuse(refusal, [cache_status.REFUSED])
        elif read and read.verb is Verb.WATCH and not read.target.subresource:
            await self.watches.serve(exchange, read)
        elif exchange.is_websocket:
            await exchange.refuse(Status(400, "only a watch can use WebSocket"), [cache_status.REFUSED])
        elif exchange.method not in ("GET", "HEAD", "OPTIONS"):
            await self._writes.serve(exchange, target)
        elif read:
            await exchange.while_connected(self._read(exchange, read))
        else:
            await exchange.while_connected(
                self._pass_through(exchange, Reason.FORMAT if target else Reason.DISCOVERY)
            )

    def _parse_read(self, exchange: Exchange, target: Target) -> Read:
        headers = exchange.headers
        freshness = parse_cache_control(headers.get(b"cache-control", b""))
        if exchange.live:
            freshness = freshness._replace(live=True)
        own_identity = not exchange.as_caller and not guards.impersonates(exchange)
        return parse_read(
            target, exchange.query, parse_accept(headers.get(b"accept", b"")), freshness, own_identity
        )

    async def _read(self, exchange: Exchange, read: Read) -> None:
        decision = await self._decider.conclude(read, self._decider.decide(read, exchange.arrived))
        match decision:
            case Serve():
                await self._serve(exchange, read, decision)
            case Forward(Reason.NOT_FOUND, informer) if informer and informer.version >= (
                read.query.version or 0
            ):
                await self._forwarder.confirm_absence(exchange, read, informer)
            case Forward(reason):
                await self._forwarder.read(exchange, read, reason)
            case Reject(reason, status):
                self._ledger.count_other(exchange, read, reason, exists=decision.informer is not None)
                await exchange.refuse(status, [cache_status.rejected(reason)])

    async def _serve(self, exchange: Exchange, read: Read, decision: Serve) -> None:
        self._ledger.count_hit(exchange, read, cache_status.hit_reason(decision.informer))
        if read.verb is Verb.GET:
            await answer_get(exchange, read, decision.informer, decision.found)
        else:
            await answer_list(exchange, read, decision.informer, decision.page)

    async def _pass_through(self, exchange: Exchange, reason: Reason) -> None:
        if parse_cache_control(exchange.headers.get(b"cache-control", b"")).only_if_cached:
            self._ledger.count_other(exchange, None, reason, exists=False)
            await exchange.refuse(not_cached(reason), [cache_status.rejected(reason)])
        else:
            await self._forwarder.read(exchange, None, reason)
