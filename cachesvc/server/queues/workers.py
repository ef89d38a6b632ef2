"""The routes that workers call. They bypass FastAPI, whose router would triple the cost of a key."""

from collections.abc import Awaitable, Callable
from typing import ParamSpec, TypeVar

import msgspec

from cachesvc.kube.status import Status, try_again
from cachesvc.queues.claims import Claim, Outcome, Result
from cachesvc.queues.dispatcher import Assignment
from cachesvc.queues.queue import Queue
from cachesvc.queues.queues import Queues
from cachesvc.server import guards
from cachesvc.server.http.exchange import Exchange, TooLargeError
from cachesvc.server.queues.bodies import MAX_BODY, duration_in, parse_result, parse_trigger

MAX_WAITING_WORKERS = 1000
MAX_SCHEDULED_TRIGGERS = 100_000
DEFAULT_WAIT = 30.0
LONGEST_WAIT = 300.0
CLAIM_ENDED = Status(410, "this claim has ended, or never existed; stop working on it, and ask for the next")

_P = ParamSpec("_P")
_T = TypeVar("_T")
_ROOT = "/cachesvc/v1/"


class _RefusedError(Exception):
    def __init__(self, status: Status) -> None:
        self.status = status


class Workers:
    def __init__(self, queues: Queues) -> None:
        self._queues = queues
        self._routes: dict[tuple[str, str], Callable[[Exchange, str], Awaitable[None]]] = {
            ("queues", "next"): self._next,
            ("queues", "keys"): self._trigger,
            ("claims", "done"): self._done,
            ("claims", "renew"): self._renew,
        }

    async def try_serve(self, exchange: Exchange) -> bool:
        """False if the request is for another route."""
        parts = exchange.path.removeprefix(_ROOT).split("/")
        route = self._routes.get((parts[0], parts[2])) if len(parts) == 3 else None
        if route is None or exchange.method != "POST":
            return False
        try:
            await route(exchange, parts[1])
        except _RefusedError as refusal:
            await exchange.refuse(refusal.status, [])
        except TooLargeError:
            await exchange.refuse(Status(413, f"the body may be {MAX_BODY >> 10} KiB at most"), [])
        return True

    async def _next(self, exchange: Exchange, name: str) -> None:
        queue, wait = self._queue(name), DEFAULT_WAIT
        if exchange.as_caller or guards.impersonates(exchange.headers):
            problem = "a claim holds an object that was read as the sidecar"
            raise _RefusedError(Status(403, f"{problem}; send no other credentials or impersonation"))
        if "wait" in exchange.query.params:
            wait = min(_parsed(duration_in, "wait", exchange.query.params["wait"]), LONGEST_WAIT)
        if assignment := queue.try_next():
            await _send(exchange, queue, assignment)
        elif queue.waiting_workers >= MAX_WAITING_WORKERS:
            raise _RefusedError(
                try_again(429, f"at most {MAX_WAITING_WORKERS} workers may wait on one queue")
            )
        else:
            await exchange.while_connected(_wait_and_send(exchange, queue, wait))

    async def _done(self, exchange: Exchange, claim_id: str) -> None:
        result = _parsed(parse_result, await exchange.body(MAX_BODY))
        queue, claim = self._claim(claim_id)
        queue.claims.end(claim, result)
        await exchange.respond(204, [], b"")

    async def _renew(self, exchange: Exchange, claim_id: str) -> None:
        queue, claim = self._claim(claim_id)
        queue.claims.renew(claim)
        await exchange.respond(204, [], b"")

    async def _trigger(self, exchange: Exchange, name: str) -> None:
        body = await exchange.body(MAX_BODY)
        queue, (key, after) = self._queue(name), _parsed(parse_trigger, body)
        if not queue.is_active:
            raise _RefusedError(try_again(503, f"the queue {name} is {queue.status().state}, not active"))
        if not queue.holds(key):
            raise _RefusedError(Status(404, f"the queue {name} has no object {key[:400]!r} under `for`"))
        if after and queue.scheduled_triggers >= MAX_SCHEDULED_TRIGGERS:
            limit = f"at most {MAX_SCHEDULED_TRIGGERS} triggers with `after` may be pending on one queue"
            raise _RefusedError(try_again(429, limit))
        queue.trigger(key, after)
        await exchange.respond(202, [], b"")

    def _queue(self, name: str) -> Queue:
        if queue := self._queues.by_name.get(name):
            return queue
        if self._queues.is_shutting_down:
            raise _RefusedError(try_again(503, "cachesvc is shutting down"))
        known = ", ".join(self._queues.by_name) or "none; add one under `queues` in the config file"
        raise _RefusedError(Status(404, f"there is no queue named {name[:100]!r}; the sidecar has {known}"))

    def _claim(self, claim_id: str) -> tuple[Queue, Claim]:
        if found := self._queues.find_claim(claim_id):
            return found
        raise _RefusedError(CLAIM_ENDED)


def _parsed(parse: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
    try:
        return parse(*args, **kwargs)
    except ValueError as error:
        raise _RefusedError(Status(400, str(error))) from None


async def _wait_and_send(exchange: Exchange, queue: Queue, wait: float) -> None:
    if assignment := await queue.next(wait):
        await _send(exchange, queue, assignment)
    else:
        await exchange.respond(204, [], b"")


async def _send(exchange: Exchange, queue: Queue, assignment: Assignment) -> None:
    claim = assignment.claim
    if not exchange.connection.is_writable():
        queue.claims.end(claim, Result(Outcome.UNSENT))
        await exchange.respond(204, [], b"")
        return
    namespace, _, name = claim.key.rpartition("/")
    fields = {"id": claim.id, "namespace": namespace, "name": name, "attempt": claim.attempt}
    fields |= {"gone": claim.gone, "object": msgspec.Raw(assignment.body)}
    await exchange.respond_json(200, [], msgspec.json.encode(fields))
