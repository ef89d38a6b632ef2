"""The list of queues, and the OpenAPI description of the routes that `workers.py` serves."""

import heapq
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import ConfigDict, Field

from cachesvc.bodies import Body
from cachesvc.queues.queue import Queue, QueueState
from cachesvc.queues.queues import Queues
from cachesvc.server.admin.application import v1_router
from cachesvc.server.queues.explained import KeyState, KeyView, TriggerView, key_routes, name_of, oldest_keys
from cachesvc.server.queues.workers import MAX_CHILDREN, MAX_EVENTS

_Wait = Annotated[str, Query(description="How long to wait for a key, such as 10s. 5m at most.")]
_Worker = Annotated[str, Query(description="Asking again under one name ends its open claim as an error.")]
_MOST_KEYS_SHOWN = 10


class FailingKey(Body):
    namespace: str
    name: str
    attempts: int
    error: str


class QueueView(Body):
    name: str
    state: QueueState
    depth: int = Field(description="Keys that wait for a worker.")
    claimed: int
    delayed: int = Field(description="Backoffs, requeueAfter, and triggers with `after`.")
    leader: str | None = Field(description="The holder of its Lease. Null with no Lease, or no holder.")
    failing: list[FailingKey] = Field(description="The ten keys that have failed most often in a row.")
    oldest_claim: KeyView | None
    blocked: list[KeyView] = Field(description="The ten that have waited longest.")
    hot: list[KeyView] = Field(description="The ten that have been hot longest.")


class QueueList(Body):
    items: list[QueueView]


class Claim(Body):
    id: str
    namespace: str = Field(description="Empty for a cluster-scoped object.")
    name: str
    attempt: int = Field(description="From 1. Errors and expired claims raise it, and success resets it.")
    gone: bool = Field(description="It was deleted or has left the scope, and `object` is its last state.")
    expires_in: float = Field(description="Seconds until it ends as an error, unless it is renewed.")
    triggers: list[TriggerView] = Field(description="Up to ten causes, newest first. They are for logs.")
    object: dict[str, Any]
    children: list[dict[str, Any]] = Field([], description="Those it controls, if the queue has `children`.")


class EventView(Body):
    model_config = ConfigDict(extra="forbid")
    type: Literal["Normal", "Warning"]
    reason: str = Field(min_length=1, max_length=128)
    message: str | None = None


class Done(Body):
    """Empty for success with nothing to write."""

    model_config = ConfigDict(extra="forbid")
    children: list[dict[str, Any]] | None = Field(
        None,
        max_length=MAX_CHILDREN,
        description="All that should exist. Others that it applied are deleted.",
    )
    status: dict[str, Any] | None = Field(None, description="The whole status. With `error`, a part will do.")
    events: list[EventView] | None = Field(None, max_length=MAX_EVENTS)
    requeue_after: str | None = Field(None, description="Come back after this, such as 30s.")
    error: str | None = Field(None, description="Failure: retry with backoff. Not with `children`.")
    retry: bool | None = Field(None, description="False, with `error`, waits for the next trigger.")


class Failed(Body):
    error: str = Field(description="Why the worker's open claim ends, if it has one.")


class Trigger(Body):
    model_config = ConfigDict(extra="forbid")
    namespace: str = ""
    name: str = ""
    after: str | None = Field(None, description="A delay, such as 30s.")
    all: bool = Field(False, description="Every key, in place of the other fields.")


def queue_routes(queues: Queues) -> APIRouter:
    router = v1_router()
    ended: dict[int | str, dict[str, Any]] = {410: {"description": "The claim has ended."}}
    # Only a path that `workers.py` did not take could get as far as these handlers.
    elsewhere = HTTPException(404)

    @router.get("/queues")
    async def list_queues() -> QueueList:
        return QueueList(items=list(map(_view_of, queues.by_name.values())))

    @router.post("/queues/{name}/next", responses={204: {"description": "There was no key in time."}})
    async def claim_next_key(
        name: str, wait: _Wait = "30s", worker: _Worker = "", failed: Failed | None = None
    ) -> Claim:
        """Nobody else gets this key until the claim ends."""
        raise elsewhere

    @router.post(
        "/queues/{name}/keys",
        status_code=202,
        response_class=Response,
        responses={503: {"description": "The queue is not active."}},
    )
    async def trigger_key(name: str, trigger: Trigger) -> None:
        """A trigger from outside the cluster. 404 if `for` holds no such object."""
        raise elsewhere

    failed = ended | {424: {"description": "A write failed, and the claim has ended as an error."}}

    @router.post("/claims/{id}/done", status_code=204, responses=failed)
    async def finish_claim(id: str, done: Done | None = None) -> None:
        raise elsewhere

    @router.post("/claims/{id}/renew", status_code=204, responses=ended)
    async def renew_claim(id: str) -> None:
        """`claimTimeout` starts again."""
        raise elsewhere

    router.include_router(key_routes(queues))
    return router


def _view_of(queue: Queue) -> QueueView:
    work, state = queue.work, queue.state
    failing = heapq.nlargest(_MOST_KEYS_SHOWN, work.failures.items(), lambda each: each[1].attempts)
    return QueueView(
        name=queue.name,
        state=state,
        depth=queue.depth,
        claimed=queue.claimed,
        delayed=len(work.delayed) - work.braked + len(work.scheduled),
        leader=queue.elector.holder if queue.elector else None,
        failing=[FailingKey(**name_of(key), attempts=it.attempts, error=it.error) for key, it in failing],
        oldest_claim=next(oldest_keys(queue, 1, KeyState.CLAIMED)[0], None),
        blocked=list(oldest_keys(queue, _MOST_KEYS_SHOWN, KeyState.BLOCKED)[0]),
        hot=list(oldest_keys(queue, _MOST_KEYS_SHOWN, KeyState.HOT)[0]),
    )
