"""The routes that tell where a queue's keys stand, and why one of them ran."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, Self

from fastapi import APIRouter, HTTPException, Query
from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from cachesvc import clock
from cachesvc.kube.paths import object_key
from cachesvc.queues.causes import Trigger
from cachesvc.queues.claims import Claim, ClaimedWrite
from cachesvc.queues.journal import JournalEntry
from cachesvc.queues.keys import KeyState, Standing
from cachesvc.queues.queue import Queue
from cachesvc.queues.queues import Queues
from cachesvc.queues.when_read import FollowedRead

MOST_KEYS = 1000


class Described(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)


class TriggerView(Described):
    cause: Literal["event", "start", "resync", "requeue", "retry", "request"]
    type: Literal["ADDED", "MODIFIED", "DELETED"] | None = Field(None, description="For an event, as below.")
    resource: str | None = None
    namespace: str | None = None
    name: str | None = None


class ExplainedTrigger(TriggerView):
    manager: str | None = Field(None, description="The field manager that wrote it. Empty if nothing tells.")
    paths: list[str] | None = Field(None, description="Up to ten that changed. Absent if no longer known.")

    @classmethod
    def of(cls, trigger: Trigger) -> Self:
        difference = trigger.edit and trigger.edit.difference()
        return cls.model_validate(trigger.describe() | (difference._asdict() if difference else {}))


class WriteView(Described):
    method: str
    resource: str
    namespace: str
    name: str
    subresource: str
    code: int | None = Field(description="Null if no answer came.")

    @classmethod
    def of(cls, write: ClaimedWrite) -> Self:
        parts = ("resource", "namespace", "name", "subresource")
        target = {part: str(getattr(write.target, part, "")) for part in parts}
        return cls.model_validate({"method": write.method, "code": write.code, **target})


class PastClaim(Described):
    started: datetime
    seconds: float
    attempt: int
    worker: str
    outcome: str = Field(description="As in cachesvc_queue_claims_total, or `open`.")
    error: str
    triggers: list[ExplainedTrigger]
    writes: list[WriteView] = Field(description="The first 20 that were sent to the apiserver.")
    write_count: int

    @classmethod
    def of(cls, claim: JournalEntry | Claim) -> Self:
        now = clock.now()
        ended, outcome, error = (
            (claim.ended_at, claim.outcome, claim.error)
            if isinstance(claim, JournalEntry)
            else (now, "open", "")
        )
        return cls(
            started=_time_of(now - claim.granted_at),
            seconds=round(ended - claim.granted_at, 4),
            attempt=claim.attempt,
            worker=claim.worker,
            outcome=outcome,
            error=error,
            triggers=list(map(ExplainedTrigger.of, claim.triggers)),
            writes=list(map(WriteView.of, claim.writes)),
            write_count=claim.write_count,
        )


class ReadView(Described):
    resource: str
    namespace: str
    name: str = Field(description="Empty for a list.")
    selector: str
    followed: bool = Field(description="False if it reaches outside the source's scope.")

    @classmethod
    def of(cls, read: FollowedRead) -> Self:
        if isinstance(interest := read.interest, str):
            (namespace, _, name), selector = interest.rpartition("/"), ""
        else:
            namespace, name = interest.namespace, ""
            selector = ",".join(filter(None, [interest.label_text, interest.field_text]))
        resource, followed = str(read.resource), read.is_followed
        return cls(resource=resource, namespace=namespace, name=name, selector=selector, followed=followed)


class KeyView(Described):
    namespace: str
    name: str
    state: KeyState
    since: datetime | None = Field(description="Null for an idle key.")
    seconds: float | None = Field(description="How long ago that was.")
    waiting_for: str = Field(description="For a person to read.")
    attempts: int = Field(description="Its errors in a row.")
    error: str

    @classmethod
    def of(cls, standing: Standing, **more: Any) -> Self:
        (namespace, _, name), seconds, failure = (
            standing.key.rpartition("/"),
            standing.seconds,
            standing.failure,
        )
        return cls(
            namespace=namespace,
            name=name,
            state=standing.state,
            since=None if seconds is None else _time_of(seconds),
            seconds=seconds and round(seconds, 3),
            waiting_for=standing.waiting_for,
            attempts=failure.attempts if failure else 0,
            error=failure.error if failure else "",
            **more,
        )


class ExplainedKey(KeyView):
    """The further fields come only with `name`."""

    triggers: list[ExplainedTrigger] | None = Field(None, description="Those that wait for its next claim.")
    reads: list[ReadView] | None = Field(None, description="What it has read of `whenRead` sources.")
    claims: list[PastClaim] | None = Field(None, description="The last ten and the open one, newest first.")


class KeyList(Described):
    items: list[ExplainedKey] = Field(description=f"The {MOST_KEYS} that have been longest in their state.")
    total: int


def key_routes(queues: Queues) -> APIRouter:
    router = APIRouter()

    def find(name: str) -> Queue:
        if queue := queues.by_name.get(name):
            return queue
        raise HTTPException(404, queues.describe_absence(name))

    @router.get("/queues/{name}/keys", response_model_exclude_unset=True)
    async def list_keys(
        name: str,
        state: KeyState | None = None,
        namespace: str | None = None,
        key_name: Annotated[str | None, Query(alias="name")] = None,
    ) -> KeyList:
        """Those that are not idle. With `name` in the query, that key alone, with its history."""
        if key_name is not None:
            items = _explain(find(name), object_key(namespace or "", key_name), state)
            return KeyList(items=items, total=len(items))
        standings, total = find(name).keys.oldest(
            MOST_KEYS, state, lambda key: namespace in (None, key.rpartition("/")[0])
        )
        return KeyList(items=list(map(ExplainedKey.of, standings)), total=total)

    @router.get("/queues/{name}/idle", status_code=204, responses={503: {"description": "It has work."}})
    async def check_idle(name: str) -> None:
        """For tests: no key waits or is claimed, and every write through here has had its triggers."""
        if why := find(name).why_not_idle():
            raise HTTPException(503, f"the queue {name} is not idle: {why}")

    return router


def _explain(queue: Queue, key: str, state: KeyState | None) -> list[ExplainedKey]:
    found, records = queue.keys.oldest(1, state, key.__eq__)[0], queue.journal.of(key)
    if not found and (state or not (records or queue.holds(key))):
        return []
    standing = found[0] if found else queue.keys.idle(key)
    claims = [PastClaim.of(each) for each in (standing.claim, *records) if each]
    triggers = list(map(ExplainedTrigger.of, standing.triggers))
    reads = list(map(ReadView.of, queue.reads_of(key)))
    return [ExplainedKey.of(standing, triggers=triggers, reads=reads, claims=claims)]


def _time_of(seconds_ago: float) -> datetime:
    return datetime.now(UTC) - timedelta(seconds=seconds_ago)
