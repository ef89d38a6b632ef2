"""Forwards each write once, and records its outcome before the client hears of it."""

import logging
import math
from collections.abc import Callable
from typing import Protocol

from msgspec import Struct

from cachesvc import clock, metrics
from cachesvc.informers.cache import Cache
from cachesvc.kube import Read, Resource, observations
from cachesvc.kube.negotiation import JSON
from cachesvc.kube.observations import Observation
from cachesvc.kube.paths import Target, is_self_review
from cachesvc.kube.status import Status, parse_status, try_again
from cachesvc.kube.updates import Update
from cachesvc.queues.writing.requests import OwnWrite, Withheld
from cachesvc.server import cache_status, guards
from cachesvc.server.http.messages import REFUSED, RefusedError, Reply, json_body
from cachesvc.server.http.request import ClientRequest
from cachesvc.server.programs import program_of
from cachesvc.server.proxy import relay
from cachesvc.server.proxy.unchanged import UnchangedWrites
from cachesvc.store import StoredObject
from cachesvc.upstream.client import Purpose, Request, Upstream
from cachesvc.upstream.errors import UnreachableError

log = logging.getLogger(__name__)

MAX_BODY = 4 << 20
# A controller retries a refused write without end.
_REFUSAL_LOG_INTERVAL = 1.0
_READ_ONLY = "cachesvc is read-only; start it with --allow-writes, or send writes to the apiserver"


class Condition(Protocol):
    """Something that must hold for as long as a write is with the apiserver."""

    def before_sending(self) -> Status | None:
        """Called once the body is whole, or a slow upload could outlast the check. A Status refuses."""

    def hears(self, resource: Resource, stored: StoredObject) -> bool:
        """True if any change to this object would make the writer run again."""

    def before_answering(self, code: int | None) -> None:
        """It was sent, and its outcome is recorded. A stalled client may never finish reading that."""


class _Sent(Struct):
    method: str
    target: Target | None
    is_dry_run: bool | None
    condition: Condition | None
    at: float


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
        has_token = guards.has_real_token(request, self._upstream.credentials.current)
        if self._cache.config.forwards_writes(has_token) or is_self_review(request.method, request.raw_path):
            return None
        metrics.REFUSED_WRITES.inc()
        if clock.now() - self._logged_refusal_at > _REFUSAL_LOG_INTERVAL:
            self._logged_refusal_at = clock.now()
            log.warning("refused %s %r: %s", request.method, request.path[:400], _READ_ONLY)
        return request.refusal(Status(405, _READ_ONLY), REFUSED, (b"allow", b"GET, HEAD, OPTIONS"))

    async def serve(
        self, request: ClientRequest, target: Target | None, condition: Condition | None = None
    ) -> Reply | None:
        try:
            body = await request.read_body(MAX_BODY)
        except RefusedError:
            metrics.REFUSED_WRITES.inc()
            raise
        request.outlives_client = True  # The write may still happen, and its fence must stand.
        content_type = request.headers.get(b"content-type", b"")
        refusal = self._cache.refusal_of_write(request.method, target, content_type) if target else None
        is_followed, read = target is not None and self._cache.follows(target.resource), None
        if target and is_followed and request.method in ("PUT", "PATCH") and not refusal:
            read = self._read_of(request, Target(target.resource, target.namespace, target.name))
            refusal = await self._cache.refusal_of_update(read, body, is_patch=request.method == "PATCH")
        if refusal := refusal or (condition.before_sending() if condition else None):
            metrics.REFUSED_WRITES.inc()
            return request.refusal(refusal)
        examined = None
        if target and read:
            update = Update(request.method, target, request.raw_query, content_type, body)
            claim_hears = condition.hears if condition else None
            examined = self._unchanged.examine(update, read, program_of(request.headers), claim_hears)
        if examined and examined.is_skipped:
            fields = cache_status.json_unchanged_fields(examined.current.origin)
            return Reply(200, fields, (json_body(examined.current.render(), request.wants_pretty),))
        forwarded = relay.upstream_request(request, request.raw_query, is_followed, body)
        is_dry_run = observations.is_dry_run(request.method, request.query, body)
        sent = _Sent(request.method, target, is_dry_run, condition, clock.now())
        metrics.FORWARDED_WRITES.inc()
        try:
            async with self._upstream.open(forwarded) as response:
                # The status alone tells all that a delete collection can: its fence needs no body.
                shows_object = target and is_followed and (target.name or request.method != "DELETE")
                answer = await relay.Beginning.of(response, relay.ONE_OBJECT if shows_object else relay.SMALL)
                shown = self._record(sent, response.status, answer.whole_body)
                if examined:
                    self._unchanged.note_answer(examined, response.status, shown)
                return await relay.pass_on(request, response, cache_status.FORWARDED_WRITE, answer)
        except UnreachableError as error:
            return request.refusal(self._failed(sent, error), cache_status.FORWARDED_WRITE)

    async def send(self, write: OwnWrite, condition: Condition) -> bytes | Status:
        """For one that the sidecar makes in a worker's place. Returns the answer, or why it failed."""
        method, target, content_type, body, _, timeout = write
        refusal = None if self._cache.config.allow_writes else Status(405, _READ_ONLY)
        refusal = refusal or self._cache.refusal_of_write(method, target, content_type.encode())
        if refusal := refusal or condition.before_sending():
            metrics.REFUSED_WRITES.inc()
            return Withheld(refusal.code, refusal.message)
        headers = [("accept", JSON), ("content-type", content_type)]
        request = Request(Purpose.FORWARD, write.url, headers, method, body, timeout=timeout)
        sent = _Sent(method, target, False, condition, clock.now())
        metrics.FORWARDED_WRITES.inc()
        try:
            async with self._upstream.open(request) as response:
                answer = await response.read()
        except UnreachableError as error:
            return self._failed(sent, error)
        self._record(sent, response.status, answer)
        return answer if response.status < 300 else parse_status(answer, response.status)

    def _record(self, sent: _Sent, code: int | None, answer: bytes) -> Observation | None:
        """Raises the write's fences. `code` is None if the response was lost."""
        shown = None
        if sent.target and self._cache.follows(sent.target.resource):
            shown = observations.of_write(sent.method, sent.target, sent.is_dry_run, code, answer)
            self._cache.record(sent.target.resource, shown, sent.at)
        if sent.condition:
            sent.condition.before_answering(code)
        return shown

    def _failed(self, sent: _Sent, error: UnreachableError) -> Status:
        if error.maybe_sent:
            self._record(sent, None, b"")
        return status_of_failure("the write", error)


def status_of_failure(what: str, error: UnreachableError) -> Status:
    """Clients repeat a request that gets 503 or Retry-After, so one that may have happened gets neither."""
    if error.maybe_sent:
        return Status(502, f"{what} may or may not have happened: {error}")
    return try_again(503, f"{what} was not sent: {error}")
