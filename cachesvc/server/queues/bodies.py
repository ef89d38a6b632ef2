"""What workers send. Each function raises ValueError, with a message for the worker's author."""

from typing import TypeVar

import msgspec

from cachesvc.kube.durations import parse_duration
from cachesvc.kube.resources import object_key
from cachesvc.queues.claims import Outcome, Result

MAX_BODY = 64 << 10
MAX_ERROR = 4096

_T = TypeVar("_T")
_SUCCESS = Result(Outcome.SUCCESS)
_DONE_FORMS = 'empty, {}, {"requeueAfter": "30s"} or {"error": "why"}'
_TRIGGER_FORM = 'like {"namespace": "default", "name": "web"}, and may have "after": "30s"'


class _DoneBody(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    requeue_after: str | None = None
    error: str | None = None


class _TriggerBody(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    namespace: str | None = None
    after: str | None = None


def parse_result(body: bytes) -> Result:
    if body.strip() in (b"", b"{}"):
        return _SUCCESS
    done = _decode(body, _DoneBody, _DONE_FORMS)
    if done.error is None:
        if done.requeue_after is None:
            return _SUCCESS
        return Result(Outcome.REQUEUE, duration_in("requeueAfter", done.requeue_after))
    if done.requeue_after is not None:
        raise ValueError("give either error, which retries with backoff, or requeueAfter")
    if len(done.error) > MAX_ERROR:
        raise ValueError(f"error may be {MAX_ERROR} characters at most; send its start")
    return Result(Outcome.ERROR, error=done.error)


def parse_trigger(body: bytes) -> tuple[str, float]:
    """The key, and the seconds to wait."""
    trigger = _decode(body, _TriggerBody, _TRIGGER_FORM)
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
