"""The routes that workers call. They bypass FastAPI, whose router would triple the cost of a key."""

import asyncio
import math
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, TypeVar

import msgspec

from cachesvc import clock
from cachesvc.informers.cache import Cache
from cachesvc.kube.durations import parse_duration
from cachesvc.kube.paths import object_key
from cachesvc.kube.status import Status, try_again
from cachesvc.queues.causes import REQUEST
from cachesvc.queues.claims import LONGEST_ERROR, Claim, Outcome, Result
from cachesvc.queues.queue import Queue
from cachesvc.queues.queues import Queues
from cachesvc.queues.writing.events import WantedEvent
from cachesvc.queues.writing.finisher import CLAIM_ENDED
from cachesvc.queues.writing.writer import Wanted
from cachesvc.server.http.messages import JSON_FIELDS, Later, RefusedError, Reply, json_body
from cachesvc.server.http.request import ClientRequest
from cachesvc.server.queues.claimed import ClaimedWrites, UnderClaim

MAX_BODY, MAX_DONE_BODY = 64 << 10, 4 << 20
MAX_CHILDREN = MAX_EVENTS = MAX_WAITING_WORKERS = 1000
MAX_SCHEDULED_TRIGGERS = 100_000
DEFAULT_WAIT = 30.0
LONGEST_WAIT = 300.0
LONGEST_WORKER_NAME = 300

_T = TypeVar("_T")
_Route = Callable[[ClientRequest, str], Reply | Later]
# How long the body of `next` is waited for.
_ERROR_SECONDS = 1.0
_ROOT = "/cachesvc/v1/"
_NO_CONTENT = Reply(204)
_SUCCESS = Wanted(Result(Outcome.SUCCESS))
_DONE_FORMS = "empty, or an object with some of children, status, events, requeueAfter, error and retry"
_TRIGGER_FORM = (
    'like {"namespace": "default", "name": "web"}, which may have "after": "30s", or {"all": true}'
)


class _DoneBody(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    requeue_after: str | None = None
    error: str | None = None
    retry: bool | None = None
    children: Annotated[list[dict[str, Any]], msgspec.Meta(max_length=MAX_CHILDREN)] | None = None
    status: dict[str, Any] | None = None
    events: Annotated[list[WantedEvent], msgspec.Meta(max_length=MAX_EVENTS)] | None = None


class _TriggerBody(msgspec.Struct, forbid_unknown_fields=True):
    name: str = ""
    namespace: str | None = None
    after: str | None = None
    all: bool = False


class Workers:
    def __init__(self, queues: Queues, writes: ClaimedWrites, cache: Cache) -> None:
        self._queues = queues
        self._writes = writes
        self._cache = cache
        self._routes: dict[tuple[str, str], _Route] = {
            ("queues", "next"): self._next,
            ("queues", "keys"): _with_body(MAX_BODY, self._trigger),
            ("claims", "done"): _with_body(MAX_DONE_BODY, self._done),
            ("claims", "renew"): self._renew,
        }

    def handle(self, request: ClientRequest) -> Reply | Later | None:
        """None if the request is for another route."""
        parts = request.path.removeprefix(_ROOT).split("/")
        route = self._routes.get((parts[0], parts[2])) if len(parts) == 3 else None
        return route(request, parts[1]) if route and request.method == "POST" else None

    def _next(self, request: ClientRequest, name: str) -> Reply | Later:
        queue, params = self._queue(name), request.query.params
        _require_own_identity(request, "a claim holds an object that was read as the sidecar")
        wait = min(_duration("wait", params["wait"]), LONGEST_WAIT) if "wait" in params else DEFAULT_WAIT
        if len(worker := params.get("worker", "")) > LONGEST_WORKER_NAME:
            raise _bad(f"worker may be {LONGEST_WORKER_NAME} characters at most")
        if abandoned := queue.claims.by_worker.get(worker):
            return self._next_after_failure(request, queue, abandoned, wait)
        return self._claim_next(request, queue, wait)

    async def _next_after_failure(
        self, request: ClientRequest, queue: Queue, abandoned: Claim, wait: float
    ) -> Reply | None:
        queue.claims.abandon(abandoned, await _error_in(request))
        outcome = _NO_CONTENT if request.is_over else self._claim_next(request, queue, wait)
        return outcome if isinstance(outcome, Reply) else await outcome

    def _claim_next(self, request: ClientRequest, queue: Queue, wait: float) -> Reply | Later:
        if (claim := queue.try_next()) and not queue.finisher.lacks_finalizer(claim):
            return _hand_out(request, queue, claim)
        return self._next_in_time(request, queue, claim, clock.now() + wait)

    async def _next_in_time(
        self, request: ClientRequest, queue: Queue, claim: Claim | None, deadline: float
    ) -> Reply:
        while claim := claim or await _wait_for_claim(queue, deadline - clock.now()):
            if not claim.result and await self._has_finalizer(request, queue, claim):
                return _hand_out(request, queue, claim)
            if request.is_over or clock.now() >= deadline:
                break
            claim = None
        return _NO_CONTENT

    async def _has_finalizer(self, request: ClientRequest, queue: Queue, claim: Claim) -> bool:
        """False if the claim has ended over adding it."""
        if not queue.finisher.lacks_finalizer(claim):
            return True
        request.outlives_client = True  # The write may still happen, and its fence must stand.
        is_added = await queue.finisher.add_finalizer(claim, UnderClaim(self._writes, claim.id))
        request.outlives_client = False
        return is_added

    def _done(self, request: ClientRequest, claim_id: str, body: bytes) -> Reply | Later:
        wanted = _parse_done(body)
        queue, claim = self._claim(claim_id)
        if queue.finisher.try_finish(claim, wanted):
            return _NO_CONTENT
        _require_own_identity(request, "what done writes is written as the sidecar")
        if wanted.has_writes and not self._cache.config.allow_writes:
            raise _bad("children, status and events need allowWrites: true in the config")
        request.outlives_client = True
        return self._finish(claim_id, wanted)

    async def _finish(self, claim_id: str, wanted: Wanted) -> Reply:
        queue, claim = self._claim(claim_id)
        if refusal := await queue.finisher.finish(claim, wanted, UnderClaim(self._writes, claim_id)):
            raise RefusedError(refusal)
        return _NO_CONTENT

    def _renew(self, request: ClientRequest, claim_id: str) -> Reply:
        queue, claim = self._claim(claim_id)
        queue.claims.renew(claim)
        return _NO_CONTENT

    def _trigger(self, request: ClientRequest, name: str, body: bytes) -> Reply:
        queue, (key, after) = self._queue(name), _parse_trigger(body)
        if not queue.is_active():
            raise RefusedError(try_again(503, f"the queue {name} is {queue.state}, not active"))
        if key is None:
            queue.triggers.enqueue_all(False, REQUEST)  # As a resync, so that changes do not wait behind it.
        elif key not in queue.triggers.targets.keys:
            raise RefusedError(Status(404, f"the queue {name} has no object {key[:400]!r} under `for`"))
        elif not after:
            queue.work.add(key, True, REQUEST)
        elif len(queue.work.scheduled) < MAX_SCHEDULED_TRIGGERS:
            queue.work.add_after(key, after)
        else:
            limit = f"at most {MAX_SCHEDULED_TRIGGERS} triggers with `after` may be pending on one queue"
            raise RefusedError(try_again(429, limit))
        return Reply(202)

    def _queue(self, name: str) -> Queue:
        if queue := self._queues.by_name.get(name):
            return queue
        if self._queues.is_shutting_down:
            raise RefusedError(try_again(503, "cachesvc is shutting down"))
        raise RefusedError(Status(404, self._queues.describe_absence(name)))

    def _claim(self, claim_id: str) -> tuple[Queue, Claim]:
        if found := self._queues.find_claim(claim_id):
            return found
        raise RefusedError(CLAIM_ENDED)


def _with_body(limit: int, route: Callable[[ClientRequest, str, bytes], Reply | Later]) -> _Route:
    return lambda request, name: request.with_body(limit, partial(route, request, name))


def _parse_done(body: bytes) -> Wanted:
    if body.strip() in (b"", b"{}"):
        return _SUCCESS
    done = _decode(body, _DoneBody, _DONE_FORMS)
    if done.error is not None and done.children is not None:
        raise _bad("error cannot come with children, which are the whole wanted set; leave them out")
    delay = None if done.requeue_after is None else _duration("requeueAfter", done.requeue_after)
    if done.retry is False and (done.error is None or delay is not None):
        raise _bad('"retry": false goes with error, and without requeueAfter')
    if done.error is None:
        result = Result(Outcome.SUCCESS if delay is None else Outcome.REQUEUE, delay)
    else:
        result = Result(Outcome.ERROR, math.inf if done.retry is False else delay, done.error[:LONGEST_ERROR])
    return Wanted(result, done.children, done.status, done.events or ())


async def _error_in(request: ClientRequest) -> str:
    """The body of `next` only explains. Were it refused, its worker might never get a key again."""
    try:
        async with asyncio.timeout(_ERROR_SECONDS):
            return _parse_done(await request.read_body(MAX_BODY)).result.error
    except (RefusedError, TimeoutError):
        return ""


def _parse_trigger(body: bytes) -> tuple[str | None, float]:
    """The key, which is None for all, and the seconds to wait."""
    trigger = _decode(body, _TriggerBody, _TRIGGER_FORM)
    if trigger.all:
        if trigger != _TriggerBody(all=True):
            raise _bad('"all": true takes no other field')
        return None, 0.0
    if not trigger.name or "/" in trigger.name:
        raise _bad(f"name must be an object's name, with no slash; the body must be {_TRIGGER_FORM}")
    after = 0.0 if trigger.after is None else _duration("after", trigger.after)
    return object_key(trigger.namespace or "", trigger.name), after


def _duration(field: str, text: str) -> float:
    try:
        return parse_duration(text if len(text) <= 100 else f"{text[:100]}...")
    except ValueError as error:
        raise _bad(f"{field}: {error}") from None


def _decode(body: bytes, form: type[_T], advice: str) -> _T:
    try:
        return msgspec.json.decode(body, type=form)
    except (ValueError, RecursionError) as error:
        raise _bad(f"the body must be {advice} ({str(error)[:200]})") from None


def _bad(message: str) -> RefusedError:
    return RefusedError(Status(400, message))


def _require_own_identity(request: ClientRequest, reason: str) -> None:
    if not request.headers.client.own_identity:
        raise RefusedError(Status(403, f"{reason}; send no other credentials or impersonation"))


async def _wait_for_claim(queue: Queue, wait: float) -> Claim | None:
    if len(queue.dispatcher.workers) >= MAX_WAITING_WORKERS:
        raise RefusedError(try_again(429, f"at most {MAX_WAITING_WORKERS} workers may wait on one queue"))
    return await queue.next(wait)


def _hand_out(request: ClientRequest, queue: Queue, claim: Claim) -> Reply:
    if (shown := claim.shown) is None or not request.connection.is_writable():
        queue.claims.end(claim, Result(Outcome.UNSENT))
        return _NO_CONTENT
    if worker := request.query.params.get("worker"):
        queue.claims.give_to(claim, worker)
    namespace, _, name = claim.key.rpartition("/")
    fields = {"id": claim.id, "namespace": namespace, "name": name, "attempt": claim.attempt}
    fields["gone"], fields["expiresIn"] = claim.gone, round(claim.ends_at - clock.now(), 1)
    fields["triggers"] = [each.describe() for each in claim.triggers]
    fields["object"] = msgspec.Raw(shown.body)
    if shown.children is not None:
        fields["children"] = [msgspec.Raw(each.found.render()) for each in shown.children]
    return Reply(200, JSON_FIELDS, (json_body(msgspec.json.encode(fields), request.wants_pretty),))
