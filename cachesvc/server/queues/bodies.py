"""What workers send. Each function raises ValueError, with a message for the worker's author."""

import math
from typing import Annotated, Any, TypeVar

import msgspec

from cachesvc.kube.durations import parse_duration
from cachesvc.kube.paths import object_key
from cachesvc.queues.claims import LONGEST_ERROR, Outcome, Result
from cachesvc.queues.writing.events import WantedEvent
from cachesvc.queues.writing.writer import Wanted

MAX_BODY = 64 << 10
MAX_DONE_BODY = 4 << 20
MAX_CHILDREN = MAX_EVENTS = 1000

_T = TypeVar("_T")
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


def parse_done(body: bytes) -> Wanted:
    if body.strip() in (b"", b"{}"):
        return _SUCCESS
    done = _decode(body, _DoneBody, _DONE_FORMS)
    if done.error is not None and done.children is not None:
        raise ValueError("error cannot come with children, which are the whole wanted set; leave them out")
    return Wanted(_result_of(done), done.children, done.status, done.events or ())


def _result_of(done: _DoneBody) -> Result:
    delay = None if done.requeue_after is None else duration_in("requeueAfter", done.requeue_after)
    if done.retry is False and (done.error is None or delay is not None):
        raise ValueError('"retry": false goes with error, and without requeueAfter')
    if done.error is None:
        return Result(Outcome.SUCCESS if delay is None else Outcome.REQUEUE, delay)
    return Result(Outcome.ERROR, math.inf if done.retry is False else delay, done.error[:LONGEST_ERROR])


def parse_trigger(body: bytes) -> tuple[str | None, float]:
    """The key, which is None for all, and the seconds to wait."""
    trigger = _decode(body, _TriggerBody, _TRIGGER_FORM)
    if trigger.all:
        if trigger != _TriggerBody(all=True):
            raise ValueError('"all": true takes no other field')
        return None, 0.0
    if not trigger.name or "/" in trigger.name:
        raise ValueError(f"name must be an object's name, with no slash; the body must be {_TRIGGER_FORM}")
    after = 0.0 if trigger.after is None else duration_in("after", trigger.after)
    return object_key(trigger.namespace or "", trigger.name), after


def duration_in(field: str, text: str) -> float:
    try:
        return parse_duration(text if len(text) <= 100 else f"{text[:100]}...")
    except ValueError as error:
        raise ValueError(f"{field}: {error}") from None


def _decode(body: bytes, form: type[_T], advice: str) -> _T:
    try:
        return msgspec.json.decode(body, type=form)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the body must be {advice} ({str(error)[:200]})") from None
