"""The list of queues, and the OpenAPI description of the routes that `workers.py` serves."""

from typing import Annotated, Any, Literal, Self

from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from cachesvc.queues.queue import Queue
from cachesvc.queues.queues import Queues
from cachesvc.queues.stats import QueueState
from cachesvc.server.admin.views import StatusView
from cachesvc.server.queues.bodies import MAX_CHILDREN, MAX_EVENTS

_Wait = Annotated[str, Query(description="How long to wait for a key, such as 10s. 5m at most.")]


class _Described(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)


class FailingKey(_Described):
    namespace: str
    name: str
    attempts: int
    error: str


class QueueView(_Described):
    name: str
    state: QueueState
    depth: int = Field(description="Keys that wait for a worker.")
    claimed: int
    delayed: int = Field(description="Backoffs, requeueAfter, and triggers with `after`.")
    leader: str | None = Field(description="The holder of its Lease. Null with no Lease, or no holder.")
    failing: list[FailingKey] = Field(description="The ten keys that have failed most often in a row.")

    @classmethod
    def of(cls, queue: Queue) -> Self:
        failing = [
            {"namespace": key.rpartition("/")[0], "name": key.rpartition("/")[2], **failure._asdict()}
            for key, failure in queue.failing()
        ]
        return cls.model_validate(vars(queue.status()) | {"failing": failing})


class QueueList(_Described):
    items: list[QueueView]


class ClaimView(_Described):
    id: str
    namespace: str = Field(description="Empty for a cluster-scoped object.")
    name: str
    attempt: int = Field(description="From 1. Errors and expired claims raise it, and success resets it.")
    gone: bool = Field(description="It was deleted or has left the scope, and `object` is its last state.")
    object: dict[str, Any]
    children: list[dict[str, Any]] = Field([], description="Those it controls, if the queue has `children`.")


class EventView(_Described):
    model_config = ConfigDict(extra="forbid")
    type: Literal["Normal", "Warning"]
    reason: str = Field(min_length=1, max_length=128)
    message: str = ""


class Done(_Described):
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


class Trigger(_Described):
    model_config = ConfigDict(extra="forbid")
    namespace: str = ""
    name: str
    after: str | None = Field(None, description="A delay, such as 30s.")


def queue_routes(queues: Queues) -> APIRouter:
    router = APIRouter(prefix="/cachesvc/v1", responses={"4XX": {"model": StatusView}})
    ended: dict[int | str, dict[str, Any]] = {410: {"description": "The claim has ended."}}
    # Only a path that `workers.py` did not take could get as far as these handlers.
    elsewhere = HTTPException(404)

    @router.get("/queues")
    async def list_queues() -> QueueList:
        return QueueList(items=list(map(QueueView.of, queues.by_name.values())))

    @router.post("/queues/{name}/next", responses={204: {"description": "There was no key in time."}})
    async def claim_next_key(name: str, wait: _Wait = "30s") -> ClaimView:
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

    return router
