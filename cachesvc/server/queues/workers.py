"""The routes that workers call. They bypass FastAPI, whose router would triple the cost of a key."""

from collections.abc import Callable
from functools import partial
from typing import ParamSpec, TypeVar

import msgspec

from cachesvc import clock
from cachesvc.informers.cache import Cache
from cachesvc.kube.status import Status, try_again
from cachesvc.queues.claims import Claim, Outcome, Result
from cachesvc.queues.queue import Queue
from cachesvc.queues.queues import Queues
from cachesvc.queues.writing.finisher import CLAIM_ENDED
from cachesvc.queues.writing.writer import Wanted
from cachesvc.server import guards
from cachesvc.server.http.messages import JSON_FIELDS, Later, RefusedError, Reply, json_body
from cachesvc.server.http.request import ClientRequest
from cachesvc.server.queues.bodies import MAX_BODY, MAX_DONE_BODY, duration_in, parse_done, parse_trigger
from cachesvc.server.queues.claimed import ClaimedWrites, UnderClaim

MAX_WAITING_WORKERS = 1000
MAX_SCHEDULED_TRIGGERS = 100_000
DEFAULT_WAIT = 30.0
LONGEST_WAIT = 300.0
LONGEST_WORKER_NAME = 300

_P = ParamSpec("_P")
_T = TypeVar("_T")
_ROOT = "/cachesvc/v1/"
_NO_CONTENT = Reply(204)


class Workers:
    def __init__(self, queues: Queues, writes: ClaimedWrites, cache: Cache) -> None:
        self._queues = queues
        self._writes = writes
        self._cache = cache
        self._routes: dict[tuple[str, str], Callable[[ClientRequest, str], Reply | Later]] = {
            ("queues", "next"): self._next,
            ("queues", "keys"): lambda request, name: request.with_body(
                MAX_BODY, partial(self._trigger, name)
            ),
            ("claims", "done"): lambda request, id: request.with_body(
                MAX_DONE_BODY, partial(self._done, request, id)
            ),
            ("claims", "renew"): self._renew,
        }

    def handle(self, request: ClientRequest) -> Reply | Later | None:
        """None if the request is for another route."""
        parts = request.path.removeprefix(_ROOT).split("/")
        route = self._routes.get((parts[0], parts[2])) if len(parts) == 3 else None
        return route(request, parts[1]) if route and request.method == "POST" else None

    def _next(self, request: ClientRequest, name: str) -> Reply | Later:
        queue, wait = self._queue(name), DEFAULT_WAIT
        _require_own_identity(request, "a claim holds an object that was read as the sidecar")
        if "wait" in request.query.params:
            wait = min(_parsed(duration_in, "wait", request.query.params["wait"]), LONGEST_WAIT)
        if len(worker := request.query.params.get("worker", "")) > LONGEST_WORKER_NAME:
            raise RefusedError(Status(400, f"worker may be {LONGEST_WORKER_NAME} characters at most"))
        queue.claims.end_claim_of(worker)
        claim = assignment.claim if (assignment := queue.try_next()) else None
        if claim and not queue.finisher.lacks_finalizer(claim):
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
        wanted = _parsed(parse_done, body)
        queue, claim = self._claim(claim_id)
        if queue.finisher.try_finish(claim, wanted):
            return _NO_CONTENT
        _require_own_identity(request, "what done writes is written as the sidecar")
        if wanted.has_writes and not self._cache.config.allow_writes:
            raise RefusedError(
                Status(400, "children, status and events need allowWrites: true in the config")
            )
        request.outlives_client = True
        return self._finish(claim_id, wanted)

    async def _finish(self, claim_id: str, wanted: Wanted) -> Reply:
        queue, claim = self._claim(claim_id)
        if refusal := await queue.finisher.finish(claim, wanted, UnderClaim(self._writes, claim_id)):
            raise RefusedError(refusal)
        return _NO_CONTENT

    def _renew(self, _: ClientRequest, claim_id: str) -> Reply:
        queue, claim = self._claim(claim_id)
        queue.claims.renew(claim)
        return _NO_CONTENT

    def _trigger(self, name: str, body: bytes) -> Reply:
        queue, (key, after) = self._queue(name), _parsed(parse_trigger, body)
        if not queue.is_active:
            raise RefusedError(try_again(503, f"the queue {name} is {queue.status().state}, not active"))
        if key is None:
            queue.trigger_all()
            return Reply(202)
        if not queue.holds(key):
            raise RefusedError(Status(404, f"the queue {name} has no object {key[:400]!r} under `for`"))
        if after and queue.scheduled_triggers >= MAX_SCHEDULED_TRIGGERS:
            limit = f"at most {MAX_SCHEDULED_TRIGGERS} triggers with `after` may be pending on one queue"
            raise RefusedError(try_again(429, limit))
        queue.trigger(key, after)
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


def _parsed(parse: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
    try:
        return parse(*args, **kwargs)
    except ValueError as error:
        raise RefusedError(Status(400, str(error))) from None


def _require_own_identity(request: ClientRequest, reason: str) -> None:
    if request.as_caller or guards.impersonates(request.headers):
        raise RefusedError(Status(403, f"{reason}; send no other credentials or impersonation"))


async def _wait_for_claim(queue: Queue, wait: float) -> Claim | None:
    if queue.waiting_workers >= MAX_WAITING_WORKERS:
        raise RefusedError(try_again(429, f"at most {MAX_WAITING_WORKERS} workers may wait on one queue"))
    assignment = await queue.next(wait)
    return assignment.claim if assignment else None


def _hand_out(request: ClientRequest, queue: Queue, claim: Claim) -> Reply:
    if (shown := claim.shown) is None or not request.connection.is_writable():
        queue.claims.end(claim, Result(Outcome.UNSENT))
        return _NO_CONTENT
    if worker := request.query.params.get("worker"):
        queue.claims.give_to(claim, worker)
    namespace, _, name = claim.key.rpartition("/")
    fields = {"id": claim.id, "namespace": namespace, "name": name, "attempt": claim.attempt}
    fields["gone"], fields["expiresIn"] = claim.gone, round(claim.deadline - clock.now(), 1)
    fields["triggers"] = [each.describe() for each in claim.triggers]
    fields["object"] = msgspec.Raw(shown.body)
    if shown.children is not None:
        fields["children"] = [msgspec.Raw(each.found.render()) for each in shown.children]
    return Reply(200, JSON_FIELDS, (json_body(msgspec.json.encode(fields), request.wants_pretty),))
