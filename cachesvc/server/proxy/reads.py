"""Forwards the reads, other than watches, that the cache does not answer."""

from cachesvc import clock
from cachesvc.informers.cache import Cache
from cachesvc.kube import Read, Reason, Verb, observations
from cachesvc.kube.query import parse_query
from cachesvc.kube.status import unreachable
from cachesvc.server import cache_status
from cachesvc.server.http.messages import Reply
from cachesvc.server.http.request import ClientRequest
from cachesvc.server.proxy import relay
from cachesvc.server.stats import ReadStats
from cachesvc.upstream.client import Upstream
from cachesvc.upstream.errors import UnreachableError

# The others, such as a pod's log, do not show the object.
_SHOWING_SUBRESOURCES = ("", "status", "scale", "ephemeralcontainers", "resize", "approval")


class Forwarder:
    def __init__(self, upstream: Upstream, cache: Cache, stats: ReadStats) -> None:
        self.upstream = upstream
        self._cache = cache
        self._stats = stats

    async def read(self, request: ClientRequest, read: Read | None, reason: Reason) -> Reply | None:
        """`read` is None for a path that is no resource, and for HEAD and OPTIONS."""
        followed = read is not None and self._cache.follows(read.target.resource)
        query = relay.fresh_query(request, read, self._cache) if read else request.raw_query
        shows_object = read and read.verb is Verb.GET and read.target.subresource in _SHOWING_SUBRESOURCES
        forwarded = relay.upstream_request(request, query, readable=bool(shows_object and followed))
        mark, sent_at = cache_status.forwarded(reason), clock.now()
        try:
            async with self.upstream.open(forwarded) as response:
                # Others have no beginning to wait for: a followed log may be silent for hours.
                answer = None
                if read and (shows_object or read.verb is Verb.LIST):
                    most = relay.ONE_OBJECT if followed and shows_object else relay.SMALL
                    answer = await relay.Beginning.of(response, most)
                    # An informer may have started meanwhile. With none, the body need not be parsed.
                    if followed or self._cache.follows(read.target.resource):
                        shown = _shown_by(read, response.status, answer)
                        is_consistent = not parse_query(query).params.get("resourceVersion")
                        self._cache.record(read.target.resource, shown, sent_at if is_consistent else None)
                self.count(request, read, reason, response.status)
                return await relay.pass_on(request, response, mark, answer)
        except UnreachableError as error:
            self.count(request, read, reason, 503)
            return request.refusal(unreachable(reason, error), mark)

    def count(self, request: ClientRequest, read: Read | None, reason: Reason, code: int) -> None:
        cached = read is not None and self._cache.has_informer_for(read.target)
        self._stats.count_other(
            request, read, reason, exists=cached or code == 200, is_forwarded=True, code=code
        )


def _shown_by(read: Read, code: int, answer: relay.Beginning) -> observations.Observation | None:
    if read.verb is Verb.LIST:
        return observations.of_list(read.selector, code, answer.pieces[0], answer.is_whole)
    return observations.of_get(read.target, code, answer.whole_body)
