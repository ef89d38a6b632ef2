"""Forwards each write once, and records its outcome before the client hears of it."""

import logging
import math
from collections.abc import Callable
from typing import Protocol

from cachesvc import clock
from cachesvc.informers.cache import Cache
from cachesvc.kube import Read, Resource, observations
from cachesvc.kube.observations import Observation
from cachesvc.kube.paths import Target, is_self_review
from cachesvc.kube.status import Status, try_again
from cachesvc.kube.updates import Update
from cachesvc.server import cache_status
from cachesvc.server.http.messages import REFUSED, Reply, json_body
from cachesvc.server.http.request import ClientRequest
from cachesvc.server.programs import program_of
from cachesvc.server.proxy import relay
from cachesvc.server.proxy.unchanged import UnchangedWrites, Writer
from cachesvc.store import StoredObject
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

    def hears(self, resource: Resource, stored: StoredObject) -> bool:
        """True if any change to this object would make the writer run again."""

    def before_answering(self) -> None:
        """The outcome is recorded. A stalled client may never finish reading it."""


class Writes:
    def __init__(
        self,
        upstream: Upstream,
        cache: Cache,
        unchanged: UnchangedWrites,
        read_of: Callable[[ClientRequest, Target], Read],
    ) -> None:
        self._unchanged = unchanged
        self._read_of = read_of
        self._upstream = upstream
        self._cache = cache
        self._logged_refusal_at = -math.inf

    def refusal_if_read_only(self, request: ClientRequest) -> Reply | None:
        if self._cache.config.allow_writes or is_self_review(request.method, request.raw_path):
            return None
        advice = "cachesvc is read-only; start it with --allow-writes, or send writes to the apiserver"
        if clock.now() - self._logged_refusal_at > _REFUSAL_LOG_INTERVAL:
            self._logged_refusal_at = clock.now()
            log.warning("refused %s %r: %s", request.method, request.path[:400], advice)
        return request.refusal(Status(405, advice), REFUSED, (b"allow", b"GET, HEAD, OPTIONS"))

    async def serve(
        self, request: ClientRequest, target: Target | None, condition: Condition | None = None
    ) -> Reply | None:
        body = await request.read_body(MAX_BODY)
        request.outlives_client = True  # The write may still happen, and its fence must stand.
        content_type = request.headers.get(b"content-type", b"")
        refusal = self._cache.refusal_of_write(request.method, target, content_type) if target else None
        read = examined = None
        if (
            not refusal
            and request.method in ("PUT", "PATCH")
            and target
            and self._cache.follows(target.resource)
        ):
            read = self._read_of(request, Target(target.resource, target.namespace, target.name))
            refusal = await self._cache.refusal_of_update(read, body, is_patch=request.method == "PATCH")
        if refusal := refusal or (condition.before_sending() if condition else None):
            return request.refusal(refusal)
        if target and read:
            update = Update(request.method, target, request.raw_query, content_type, body)
            writer = Writer(read, program_of(request.headers), condition.hears if condition else None)
            examined = self._unchanged.examine(update, writer)
        if examined and examined.is_skipped:
            fields = cache_status.json_unchanged_fields(examined.current.origin)
            return Reply(200, fields, (json_body(examined.current.render(), request.wants_pretty),))
        cached = target is not None and self._cache.follows(target.resource)
        forwarded = relay.upstream_request(request, request.raw_query, cached, body)
        try:
            async with self._upstream.open(forwarded) as response:
                # The status alone tells all that a delete collection can: its fence needs no body.
                shows_object = target and cached and (target.name or request.method != "DELETE")
                most = relay.ONE_OBJECT if shows_object else relay.SMALL
                answer = await relay.Beginning.of(response, most)
                shown = self._record(request, target, body, response.status, answer.whole_body)
                if examined:
                    self._unchanged.note_answer(examined, response.status, shown)
                if condition:
                    condition.before_answering()
                return await relay.pass_on(request, response, cache_status.FORWARDED_WRITE, answer)
        except UnreachableError as error:
            if error.maybe_sent:
                self._record(request, target, body, None, b"")
            if condition:
                condition.before_answering()
            return request.refusal(status_of_failure("the write", error), cache_status.FORWARDED_WRITE)

    def _record(
        self, request: ClientRequest, target: Target | None, body: bytes, code: int | None, answer: bytes
    ) -> Observation | None:
        if not (target and self._cache.follows(target.resource)):
            return None
        dry_run = observations.is_dry_run(request.method, request.query, body)
        shown = observations.of_write(request.method, target, dry_run, code, answer)
        self._cache.record(target.resource, shown)
        return shown


def status_of_failure(what: str, error: UnreachableError) -> Status:
    """Clients repeat a request that gets 503 or Retry-After, so one that may have happened gets neither."""
    if error.maybe_sent:
        return Status(502, f"{what} may or may not have happened: {error}")
    return try_again(503, f"{what} was not sent: {error}")
