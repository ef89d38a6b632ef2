"""Forwards each write once, and records its outcome before the client hears of it."""

import logging
import math
from collections.abc import Callable
from typing import Protocol

from cachesvc import clock
from cachesvc.informers.cache import Cache
from cachesvc.kube import Read, observations
from cachesvc.kube.paths import Target, is_self_review
from cachesvc.kube.status import Status, try_again
from cachesvc.server import cache_status
from cachesvc.server.http.exchange import Exchange, TooLargeError
from cachesvc.server.proxy import relay, streaming
from cachesvc.upstream.client import Upstream
from cachesvc.upstream.errors import UnreachableError

log = logging.getLogger(__name__)

MAX_BODY = 4 << 20
# A controller retries a refused write without end.
_REFUSAL_LOG_INTERVAL = 1.0


class Condition(Protocol):
    """Something that must hold for as long as a write is with the apiserver."""

    def before_sending(self) -> Status | None:
        """Called once the body is whole, or a slow upload could outlast the check. A Status refuses."""

    def before_answering(self) -> None:
        """The outcome is recorded. A stalled client may never finish reading it."""


class Writes:
    def __init__(self, upstream: Upstream, cache: Cache, read_of: Callable[[Exchange, Target], Read]) -> None:
        self._read_of = read_of
        self._upstream = upstream
        self._cache = cache
        self._logged_refusal_at = -math.inf

    async def serve(
        self, exchange: Exchange, target: Target | None, condition: Condition | None = None
    ) -> None:
        """Goes on if the client leaves: the write may still happen, and its fence must stand."""
        if not self._cache.config.allow_writes and not is_self_review(exchange.method, exchange.raw_path):
            await self._refuse(exchange)
            return
        try:
            body = await exchange.body(MAX_BODY)
        except TooLargeError:
            status = Status(413, f"a write's body may be {MAX_BODY >> 20} MiB at most")
            await exchange.refuse(status, [cache_status.REFUSED])
            return
        content_type = exchange.headers.get(b"content-type", b"")
        refusal = self._cache.refusal_of_write(exchange.method, target, content_type) if target else None
        if (
            not refusal
            and exchange.method in ("PUT", "PATCH")
            and target
            and self._cache.follows(target.resource)
        ):
            read = self._read_of(exchange, Target(target.resource, target.namespace, target.name))
            refusal = await self._cache.refusal_of_update(read, body, is_patch=exchange.method == "PATCH")
        if refusal := refusal or (condition.before_sending() if condition else None):
            await exchange.refuse(refusal, [cache_status.REFUSED])
            return
        cached = target is not None and self._cache.follows(target.resource)
        request = relay.upstream_request(exchange, exchange.raw_query, cached, body)
        try:
            async with self._upstream.open(request) as response:
                # The status alone tells all that a delete collection can: its fence needs no body.
                shows_object = target and cached and (target.name or exchange.method != "DELETE")
                most = streaming.ONE_OBJECT if shows_object else streaming.SMALL
                answer = await streaming.Beginning.of(response, most)
                self._record(exchange, target, body, response.status, answer.whole_body)
                if condition:
                    condition.before_answering()
                headers = relay.downstream_headers(response, cache_status.FORWARDED_WRITE)
                await streaming.pass_on(exchange, response, headers, answer)
        except UnreachableError as error:
            if error.maybe_sent:
                self._record(exchange, target, body, None, b"")
            if condition:
                condition.before_answering()
            await exchange.refuse(status_of_failure("the write", error), [cache_status.FORWARDED_WRITE])

    def _record(
        self, exchange: Exchange, target: Target | None, body: bytes, code: int | None, answer: bytes
    ) -> None:
        if target and self._cache.follows(target.resource):
            dry_run = observations.is_dry_run(exchange.method, exchange.query, body)
            self._cache.record(
                target.resource, observations.of_write(exchange.method, target, dry_run, code, answer)
            )

    async def _refuse(self, exchange: Exchange) -> None:
        advice = "cachesvc is read-only; start it with --allow-writes, or send writes to the apiserver"
        if clock.now() - self._logged_refusal_at > _REFUSAL_LOG_INTERVAL:
            self._logged_refusal_at = clock.now()
            log.warning("refused %s %r: %s", exchange.method, exchange.path[:400], advice)
        await exchange.refuse(Status(405, advice), [cache_status.REFUSED, (b"allow", b"GET, HEAD, OPTIONS")])


def status_of_failure(request: str, error: UnreachableError) -> Status:
    """Clients repeat a request that gets 503 or Retry-After, so one that may have happened gets neither."""
    if error.maybe_sent:
        return Status(502, f"{request} may or may not have happened: {error}")
    return try_again(503, f"{request} was not sent: {error}")
