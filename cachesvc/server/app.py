"""The one path of every request: its guards, its route, and the answer to a read."""

from msgspec import Struct

from cachesvc import clock
from cachesvc.informers.answers import Answer, Confirmed, Forward, ListHit, ObjectHit, Pending, Reject
from cachesvc.informers.cache import Cache
from cachesvc.kube import Reason
from cachesvc.kube.negotiation import Accept, parse_accept
from cachesvc.kube.paths import Target, is_plain_tunnel, parse_path
from cachesvc.kube.request import WATCH, Freshness, Read, parse_cache_control, parse_read
from cachesvc.kube.status import Status, not_cached
from cachesvc.queues.queues import Queues
from cachesvc.server import cache_status, guards
from cachesvc.server.cached.reads import list_reply, object_reply
from cachesvc.server.http.admission import PROBES
from cachesvc.server.http.messages import JSON_FIELDS, Later, Reply, fields_of, json_body
from cachesvc.server.http.request import CLAIM_HEADER, ClientRequest, Handler
from cachesvc.server.programs import Programs, program_of
from cachesvc.server.proxy.reads import Forwarder
from cachesvc.server.proxy.tunnels import Tunnels
from cachesvc.server.proxy.unchanged import UnchangedWrites
from cachesvc.server.proxy.writes import Writes
from cachesvc.server.queues.claimed import ClaimedWrites
from cachesvc.server.queues.workers import Workers
from cachesvc.server.stats import ReadStats
from cachesvc.server.watches import Watches
from cachesvc.upstream.client import Upstream

_READS = ("GET", "HEAD", "OPTIONS")
# A token that expires, or stops being the sidecar's own, is noticed this soon.
_TRUST_SECONDS = 1.0


class _Client(Struct):
    """What a request's headers ask for, once they have passed the guards."""

    accept: Accept
    freshness: Freshness
    as_caller: bool
    own_identity: bool
    has_claim: bool
    # None if its reads opt in to the cache, as those under a claim do.
    program: bytes | None
    trusted_until: float


class App:
    def __init__(
        self,
        cache: Cache,
        upstream: Upstream,
        stats: ReadStats,
        queues: Queues,
        probes: Handler,
        admin: Handler,
    ) -> None:
        self._cache = cache
        self._credentials = upstream.credentials
        self._stats = stats
        self._queues = queues
        self._probes = probes
        self._admin = admin
        self._programs = Programs()
        self._forwarder = Forwarder(upstream, cache, stats)
        self._writes = Writes(upstream, cache, UnchangedWrites(cache, self._programs, stats), self._read_of)
        self._claimed = ClaimedWrites(self._writes, queues, upstream, stats)
        self._workers = Workers(queues, self._claimed, cache)
        self._tunnels = Tunnels(upstream, stats)
        self.watches = Watches(cache, self._forwarder, stats, self._programs)

    def handle(self, request: ClientRequest) -> Reply | Later:
        """A hit, a claim or a refusal returns at once. Only a wait or a stream needs a task."""
        client, path = request.headers.client, request.path
        if client is None or request.arrived > client.trusted_until:
            client = request.headers.client = self._admit(request)
        request.as_caller = client.as_caller
        if path[:4] != "/api" and _is_own_route(request):
            guards.check_own_route(request)
            return self._workers.handle(request) or (self._probes if path in PROBES else self._admin)(request)

        target = parse_path(path)
        if target is None or request.method != "GET":
            return self._route(request, target)
        read, arrived = self._read_of(request, target), request.arrived
        if client.has_claim or request.claim_id is not None:
            self._queues.follow(request.claim_ids, read)
            arrived = clock.now()  # It must show every event that came too early to trigger its key.
        if request.upgrade or (read.verb is WATCH and not target.subresource):
            return self._route(request, target, read)
        answer = self._cache.resolve(read, arrived)
        return self._reply_to_hit(request, read, answer) or self._route(request, target, read, answer)

    def _route(
        self,
        request: ClientRequest,
        target: Target | None,
        read: Read | None = None,
        answer: Answer | Pending | None = None,
    ) -> Reply | Later:
        """For all that may reach the apiserver."""
        client, path = request.headers.client, request.path
        credentials, config = self._credentials.current, self._cache.config
        guards.check_forwardable(request, credentials, config)
        is_read = request.method in _READS
        if target and target.subresource and is_plain_tunnel(path):
            self._claimed.check_tunnel(request)
            if is_read and client.freshness.only_if_cached:
                return self._refuse_uncached(request, read, Reason.SUBRESOURCE)
            if not config.allow_tunnels:
                guards.withhold_credentials(request, credentials)
            return self._tunnels.serve(request, read)
        if read and read.verb is WATCH and not read.target.subresource:
            return self.watches.serve(request, read)
        if request.upgrade:
            return request.refusal(Status(400, "only a watch can use WebSocket"))
        if not is_read:
            self._stats.count_write(request.method, request.path)
            if not config.allow_writes:
                guards.withhold_credentials(request, credentials)
            return self._writes.refusal_if_read_only(request) or self._claimed.serve(request, target)
        if read and answer:
            return self._answer_miss(request, read, answer)
        reason = Reason.FORMAT if target else Reason.DISCOVERY
        if client.freshness.only_if_cached:
            return self._refuse_uncached(request, None, reason)
        return self._forwarder.read(request, None, reason)

    def _admit(self, request: ClientRequest) -> _Client:
        """Depends on nothing of the request but its headers, which others share, and its listener."""
        headers, authorization = request.headers, guards.authorization_of(request.headers)
        guards.check_access(headers, authorization, self._cache.config, request.is_tls)
        as_caller = not self._credentials.is_own(authorization) if authorization else False
        return _Client(
            parse_accept(headers.get(b"accept", b"")),
            parse_cache_control(headers.get(b"cache-control", b"")),
            as_caller,
            own_identity=not as_caller and not guards.impersonates(headers),
            has_claim=CLAIM_HEADER in headers,
            program=None if CLAIM_HEADER in headers else program_of(headers),
            # Another's token may be the sidecar's next one.
            trusted_until=0.0 if as_caller else request.arrived + _TRUST_SECONDS,
        )

    def _read_of(self, request: ClientRequest, target: Target) -> Read:
        client: _Client = request.headers.client
        freshness = client.freshness._replace(live=True) if request.live else client.freshness
        read = parse_read(target, request.query, client.accept, freshness, client.own_identity)
        if client.program is not None and request.claim_id is None:
            read.program = client.program
            if self._programs.has_any and request.query.version is None:
                read.is_watched = self._programs.has_copy(client.program, read, request.arrived)
        return read

    def _reply_to_hit(
        self, request: ClientRequest, read: Read, answer: Answer | Pending
    ) -> Reply | Later | None:
        reply: Reply | Later
        if type(answer) is ObjectHit:
            reply = object_reply(request, read, answer)
        elif type(answer) is ListHit:
            reply = list_reply(request, read, answer)
        else:
            return None
        self._stats.count_hit(request.arrived, read, answer.origin)
        return reply

    def _answer_miss(self, request: ClientRequest, read: Read, answer: Answer | Pending) -> Reply | Later:
        match answer:
            case Pending():
                return self._answer_after_wait(request, read, answer)
            case Forward(reason):
                return self._forwarder.read(request, read, reason)
            case Confirmed(result):
                code = result.code if isinstance(result, Status) else 200
                self._stats.count_other(request, read, Reason.NOT_FOUND, exists=True, code=code)
                mark = cache_status.forwarded(Reason.NOT_FOUND)
                if isinstance(result, Status):
                    return request.refusal(result, mark)
                return Reply(200, JSON_FIELDS + fields_of([mark]), (json_body(result, request.wants_pretty),))
            case Reject(reason, status):
                self._stats.count_other(request, read, reason, self._cache.has_informer_for(read.target))
                return request.refusal(status, cache_status.rejected(reason))
        raise AssertionError(f"a GET or LIST got {answer}")

    async def _answer_after_wait(self, request: ClientRequest, read: Read, pending: Pending) -> Reply | None:
        answer = await pending.answer()
        await request.connection.drain()
        outcome = self._reply_to_hit(request, read, answer) or self._answer_miss(request, read, answer)
        return outcome if isinstance(outcome, Reply) else await outcome

    def _refuse_uncached(self, request: ClientRequest, read: Read | None, reason: Reason) -> Reply:
        self._stats.count_other(request, read, reason, exists=False)
        return request.refusal(not_cached(reason), cache_status.rejected(reason))


def _is_own_route(request: ClientRequest) -> bool:
    # Over TLS the sidecar stands in for the apiserver, which has probes and metrics of its own.
    is_probe = request.path in PROBES and not request.is_tls
    return (is_probe or f"{request.path}/".startswith("/cachesvc/")) and not (request.live or request.upgrade)
