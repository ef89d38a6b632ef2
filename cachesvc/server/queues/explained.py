"""The routes that tell where a queue's keys stand, and why one of them ran."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from itertools import chain
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import Field

from cachesvc import clock
from cachesvc.bodies import Body
from cachesvc.kube.paths import object_key
from cachesvc.queues.causes import Trigger
from cachesvc.queues.claims import Claim, ClaimedWrite
from cachesvc.queues.queue import Queue
from cachesvc.queues.queues import Queues
from cachesvc.queues.workqueue import Delay
from cachesvc.server.admin.application import listed

MOST_KEYS = 1000

_DELAYS = {"retry": "its retry", "requeue": "its requeueAfter", "request": "a trigger with `after`"}


class KeyState(StrEnum):
    """A key may be in several. Unless one was asked for, the first here is shown."""

    HOT = "hot"
    CLAIMED = "claimed"
    BLOCKED = "blocked"
    WAITING = "waiting"
    FAILING = "failing"
    DELAYED = "delayed"
    IDLE = "idle"


class TriggerView(Body):
    cause: Literal["event", "start", "resync", "requeue", "retry", "request"]
    type: Literal["ADDED", "MODIFIED", "DELETED"] | None = Field(None, description="For an event, as below.")
    resource: str | None = None
    namespace: str | None = None
    name: str | None = None


class ExplainedTrigger(TriggerView):
    manager: str | None = Field(None, description="The field manager that wrote it. Empty if nothing tells.")
    paths: list[str] | None = Field(None, description="Up to ten that changed. Absent if no longer known.")


class WriteView(Body):
    method: str
    resource: str
    namespace: str
    name: str
    subresource: str
    code: int | None = Field(description="Null if no answer came.")


class PastClaim(Body):
    started: datetime
    seconds: float
    attempt: int
    worker: str
    outcome: str = Field(description="As in cachesvc_queue_claims_total, or `open`.")
    error: str
    triggers: list[ExplainedTrigger]
    writes: list[WriteView] = Field(description="The first 20 that were sent to the apiserver.")
    write_count: int


class ReadView(Body):
    resource: str
    namespace: str
    name: str = Field(description="Empty for a list.")
    selector: str
    followed: bool = Field(description="False if it reaches outside the source's scope.")


class KeyView(Body):
    namespace: str
    name: str
    state: KeyState
    since: datetime | None = Field(description="Null for an idle key.")
    seconds: float | None = Field(description="How long ago that was.")
    waiting_for: str = Field(description="For a person to read.")
    attempts: int = Field(description="Its errors in a row.")
    error: str


class ExplainedKey(KeyView):
    """The further fields come only with `name`."""

    triggers: list[ExplainedTrigger] | None = Field(None, description="Those that wait for its next claim.")
    reads: list[ReadView] | None = Field(None, description="What it has read of `whenRead` sources.")
    claims: list[PastClaim] | None = Field(None, description="The last ten and the open one, newest first.")


class KeyList(Body):
    items: list[ExplainedKey] = Field(description=f"The {MOST_KEYS} that have been longest in their state.")
    total: int


def key_routes(queues: Queues) -> APIRouter:
    router = APIRouter()

    def find(name: str) -> Queue:
        if queue := queues.by_name.get(name):
            return queue
        raise HTTPException(404, queues.describe_absence(name))

    @router.get("/queues/{name}/keys", response_model=KeyList, response_model_exclude_unset=True)
    async def list_keys(
        name: str,
        state: KeyState | None = None,
        namespace: str | None = None,
        key_name: Annotated[str | None, Query(alias="name")] = None,
    ) -> KeyList | Response:
        """Those that are not idle. With `name` in the query, that key alone, with its history."""
        if key_name is not None:
            items = _explain(find(name), object_key(namespace or "", key_name), state)
            return KeyList(items=items, total=len(items))
        keys, total = oldest_keys(
            find(name), MOST_KEYS, state, lambda key: namespace in (None, key.rpartition("/")[0])
        )
        return await listed(keys, total=total)

    @router.get("/queues/{name}/idle", status_code=204, responses={503: {"description": "It has work."}})
    async def check_idle(name: str) -> None:
        """For tests: no key waits or is claimed, and every write through here has had its triggers."""
        if why := find(name).why_not_idle():
            raise HTTPException(503, f"the queue {name} is not idle: {why}")

    return router


def oldest_keys(
    queue: Queue, most: int, state: KeyState | None, selects: Callable[[str], bool] = lambda _: True
) -> tuple[Iterator[KeyView], int]:
    """The keys that are not idle, the longest in its state first, and how many there are in all."""
    found: dict[str, tuple[float, str, KeyState]] = {}
    for each in [state] if state else reversed(KeyState):
        found |= {key: (since, key, each) for key, since in _in_state(queue, each) if selects(key)}
    oldest = {key: (each, since) for since, key, each in heapq.nsmallest(most, found.values())}
    return _views_of(queue, oldest), len(found)


def name_of(key: str) -> dict[str, str]:
    namespace, _, name = key.rpartition("/")
    return {"namespace": namespace, "name": name}


def _in_state(queue: Queue, state: KeyState) -> Iterable[tuple[str, float]]:
    """Each key, with since when."""
    work = queue.work
    match state:
        case KeyState.HOT:
            return ((key, hot.since) for key, hot in work.hot.items())
        case KeyState.CLAIMED:
            return ((key, it.started_at) for key, it in work.taken.items() if it.started_at is not None)
        case KeyState.BLOCKED:
            return ((key, work.taken[key].waiting_since) for key in queue.dispatcher.blocked)
        case KeyState.WAITING:
            return chain(work.urgent.items(), work.routine.items())
        case KeyState.FAILING:
            return ((key, failure.since) for key, failure in work.failures.items())
        case KeyState.DELAYED:
            return ((each.key, each.since) for each in _delays_of(queue))
    return ()


def _delays_of(queue: Queue) -> Iterator[Delay]:
    delays = chain(queue.work.scheduled, queue.work.delayed.values())
    return (each for each in delays if each.reason != "brake")


def _views_of(queue: Queue, states: Mapping[str, tuple[KeyState, float | None]]) -> Iterator[KeyView]:
    claims = {claim.key: claim for claim in queue.claims}
    delays = (each for each in _delays_of(queue) if each.key in states)
    soonest = {each.key: each for each in sorted(delays, reverse=True)}
    for key, (state, since) in states.items():
        failure = queue.work.failures.get(key)
        yield KeyView(
            **name_of(key),
            state=state,
            since=None if since is None else _time_of(since),
            seconds=None if since is None else round(clock.now() - since, 3),
            waiting_for=_waiting_for(queue, key, claims.get(key), soonest.get(key)),
            attempts=failure.attempts if failure else 0,
            error=failure.error if failure else "",
        )


def _waiting_for(queue: Queue, key: str, claim: Claim | None, delay: Delay | None) -> str:
    work = queue.work
    if claim:
        worker = f"the worker {claim.worker}" if claim.worker else "its worker"
        return f"{worker}, whose claim expires in {claim.ends_at - clock.now():.0f}s"
    if read := queue.dispatcher.blocked.get(key):
        return read.waits_for
    if key in work.taken:
        return "the writes of its last claim to be answered"
    if key in work.delayed and work.delayed[key].reason == "brake":
        return "the brake, which lets it run once a second"
    if key in work.urgent or key in work.routine:
        return "a worker"
    if delay:
        return f"{_DELAYS[delay.reason]}, in {max(0, delay.until - clock.now()):.1f}s"
    return "its next trigger"


def _explain(queue: Queue, key: str, state: KeyState | None) -> list[ExplainedKey]:
    found, past = next(oldest_keys(queue, 1, state, key.__eq__)[0], None), queue.journal.of(key)
    if not found and (state or not (past or key in queue.triggers.targets.keys)):
        return []
    view = found or next(_views_of(queue, {key: (KeyState.IDLE, None)}))
    claims = [_claim_view(each) for each in (*queue.claims, *past) if each.key == key]
    triggers = list(map(_trigger_view, queue.work.triggers.get(key, ())))
    return [ExplainedKey(**dict(view), triggers=triggers, reads=_read_views(queue, key), claims=claims)]


def _claim_view(claim: Claim) -> PastClaim:
    return PastClaim(
        started=_time_of(claim.granted_at),
        seconds=round((claim.ends_at if claim.result else clock.now()) - claim.granted_at, 4),
        attempt=claim.attempt,
        worker=claim.worker,
        outcome=claim.result.outcome if claim.result else "open",
        error=claim.result.error if claim.result else "",
        triggers=list(map(_trigger_view, claim.triggers)),
        writes=list(map(_write_view, claim.writes)),
        write_count=claim.write_count,
    )


def _trigger_view(trigger: Trigger) -> ExplainedTrigger:
    difference = trigger.edit and trigger.edit.difference()
    return ExplainedTrigger.model_validate(trigger.describe() | (difference._asdict() if difference else {}))


def _write_view(write: ClaimedWrite) -> WriteView:
    parts = ("resource", "namespace", "name", "subresource")
    target = {part: str(getattr(write.target, part, "")) for part in parts}
    return WriteView(method=write.method, code=write.code, **target)


def _read_views(queue: Queue, key: str) -> list[ReadView]:
    """Several sources may hold one resource between them."""
    found: dict[tuple[str, str, str, str], bool] = {}
    for source in queue.triggers.read_sources:
        for interest in source.followed.of(key):
            if isinstance(interest, str):
                (namespace, _, name), selector = interest.rpartition("/"), ""
            else:
                namespace, name = interest.namespace, ""
                selector = ",".join(filter(None, [interest.label_text, interest.field_text]))
            read = (str(source.feeds.resource), namespace, name, selector)
            found[read] = found.get(read) or source.covers(interest)
    views = [
        ReadView(resource=resource, namespace=namespace, name=name, selector=selector, followed=followed)
        for (resource, namespace, name, selector), followed in sorted(found.items())
    ]
    return sorted(views, key=lambda view: (view.resource, not view.name))


def _time_of(moment: float) -> datetime:
    return datetime.now(UTC) - timedelta(seconds=clock.now() - moment)
