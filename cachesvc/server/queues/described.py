"""The list of queues, and the OpenAPI description of the routes that `workers.py` serves."""

from typing import Annotated, Any, Literal, Self

from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import ConfigDict, Field

from cachesvc.queues.keys import KeyState
from cachesvc.queues.queue import Queue
from cachesvc.queues.queues import Queues
from cachesvc.queues.stats import QueueState
from cachesvc.server.admin.application import StatusView
from cachesvc.server.queues.bodies import MAX_CHILDREN, MAX_EVENTS
from cachesvc.server.queues.explained import Described, KeyView, TriggerView, key_routes

_Wait = Annotated[str, Query(description="How long to wait for a key, such as 10s. 5m at most.")]
_Worker = Annotated[str, Query(description="Asking again under one name ends its open claim as an error.")]
_MOST_KEYS_SHOWN = 10


class FailingKey(Described):
    namespace: str
    name: str
    attempts: int
    error: str


class QueueView(Described):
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

    @classmethod
    def of(cls, queue: Queue) -> Self:
        failing = [
            {"namespace": key.rpartition("/")[0], "name": key.rpartition("/")[2], **failure._asdict()}
            for key, failure in queue.failing()
        ]
        claimed, blocked, hot = (
            list(map(KeyView.of, queue.keys.oldest(_MOST_KEYS_SHOWN, state)[0]))
            for state in (KeyState.CLAIMED, KeyState.BLOCKED, KeyState.HOT)
        )
        keys = {"failing": failing, "oldest_claim": next(iter(claimed), None), "blocked": blocked, "hot": hot}
        return cls.model_validate(vars(queue.status()) | keys)


class QueueList(Described):
    items: list[QueueView]


# A class's name is its schema's, which generated clients use.
class Claim(Described):
    id: str
    namespace: str = Field(description="Empty for a cluster-scoped object.")
    name: str
    attempt: int = Field(description="From 1. Errors and expired claims raise it, and success resets it.")
    gone: bool = Field(description="It was deleted or has left the scope, and `object` is its last state.")
    expires_in: float = Field(description="Seconds until it ends as an error, unless it is renewed.")
    triggers: list[TriggerView] = Field(description="Up to ten causes, newest first. They are for logs.")
    object: dict[str, Any]
    children: list[dict[str, Any]] = Field([], description="Those it controls, if the queue has `children`.")


class EventView(Described):
    model_config = ConfigDict(extra="forbid")
    type: Literal["Normal", "Warning"]
    reason: str = Field(min_length=1, max_length=128)
    message: str | None = None


class Done(Described):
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


class Trigger(Described):
    model_config = ConfigDict(extra="forbid")
    namespace: str = ""
    name: str = ""
    after: str | None = Field(None, description="A delay, such as 30s.")
    all: bool = Field(False, description="Every key, in place of the other fields.")


def queue_routes(queues: Queues) -> APIRouter:
    router = APIRouter(prefix="/cachesvc/v1", responses={"4XX": {"model": StatusView}})
    ended: dict[int | str, dict[str, Any]] = {410: {"description": "The claim has ended."}}
    # Only a path that `workers.py` did not take could get as far as these handlers.
    elsewhere = HTTPException(404)

    @router.get("/queues")
    async def list_queues() -> QueueList:
        return QueueList(items=list(map(QueueView.of, queues.by_name.values())))

    @router.post("/queues/{name}/next", responses={204: {"description": "There was no key in time."}})
    async def claim_next_key(name: str, wait: _Wait = "30s", worker: _Worker = "") -> Claim:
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
