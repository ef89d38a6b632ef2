"""The hit path: from a request's headers and URL to a whole reply, with no wait in between."""

from collections.abc import Mapping

from msgspec import Struct

from cachesvc.informers.answers import Answer, ListHit, ObjectHit, Pending
from cachesvc.informers.cache import Cache
from cachesvc.kube.negotiation import Accept, parse_accept
from cachesvc.kube.paths import Target, parse_path
from cachesvc.kube.query import Query, parse_query
from cachesvc.kube.request import Freshness, Read, parse_cache_control, parse_read
from cachesvc.server import guards
from cachesvc.server.cached.reads import object_reply, short_list_reply
from cachesvc.server.http import prefixes
from cachesvc.server.http.exchange import Headers, Reply, by_name, is_human
from cachesvc.server.programs import Programs, program_of
from cachesvc.server.stats import ReadStats
from cachesvc.upstream.auth.rotation import RotatingCredentials

_NO_QUERY = parse_query(b"")


class Client(Struct):
    """What a request's headers ask for."""

    accept: Accept
    freshness: Freshness
    own_identity: bool
    is_human: bool
    # None if its reads opt in to the cache, as those under a claim do.
    program: bytes | None

    @classmethod
    def of(cls, headers: Mapping[bytes, bytes], as_caller: bool) -> "Client":
        return cls(
            parse_accept(headers.get(b"accept", b"")),
            parse_cache_control(headers.get(b"cache-control", b"")),
            own_identity=not as_caller and not guards.impersonates(headers),
            is_human=is_human(headers),
            program=None if prefixes.CLAIM_HEADER in headers else program_of(headers),
        )


class Begun(Struct):
    """A read that has no whole reply at once. `App` takes it over, so that it is not resolved twice."""

    read: Read
    answer: Answer | Pending  # A ListHit here is too long for one reply.


class Hits:
    """The listener asks here first. It is the cache that decides, just as it does for `App`."""

    def __init__(self, cache: Cache, credentials: RotatingCredentials, stats: ReadStats) -> None:
        self.programs = Programs()
        self._cache = cache
        self._credentials = credentials
        self._stats = stats

    def admit(self, headers: Headers, is_tls: bool) -> Client | None:
        named = by_name(headers)
        authorization = named.get(b"authorization")
        if guards.check_access(named, authorization, self._cache.config, is_tls) or b"if-none-match" in named:
            return None
        client = Client.of(
            named, as_caller=not self._credentials.is_own(authorization) if authorization else False
        )
        return client if client.own_identity else None

    def read_of(self, client: Client, target: Target, query: Query, arrived: float) -> Read:
        read = parse_read(target, query, client.accept, client.freshness, client.own_identity)
        read.program = client.program
        if client.program is not None and query.version is None:
            read.is_watched = self.programs.has_copy(client.program, read, arrived)
        return read

    def reply_at_once(
        self, client: Client, path: str, raw_query: bytes, arrived: float
    ) -> Reply | Begun | None:
        target, query = parse_path(path), parse_query(raw_query) if raw_query else _NO_QUERY
        if target is None or target.legacy_watch or query.watch:
            return None
        read = self.read_of(client, target, query, arrived)
        answer = self._cache.resolve(read, arrived)
        pretty = query.is_pretty_for(client.is_human)
        reply: Reply | None
        if type(answer) is ObjectHit:
            reply = object_reply(read, answer, pretty)
        elif type(answer) is not ListHit or not (reply := short_list_reply(read, answer, pretty)):
            return Begun(read, answer)
        self._stats.count_hit(arrived, read, answer.origin)
        return reply
