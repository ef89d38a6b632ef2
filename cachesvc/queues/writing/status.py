"""The status to apply for the one that a worker wants. No I/O."""

from functools import partial
from typing import Any

from cachesvc.kube import managed_fields
from cachesvc.kube.managed_fields import Document
from cachesvc.queues.writing.events import timestamp


def to_apply(wanted: Document, live: Document, manager: str, keeps_omitted: bool) -> Document:
    """A null leaves its field out, which with `keeps_omitted` is the way to remove one."""
    kept = _own_status(live, manager) if keeps_omitted else {}
    status: Document = _merged(kept, wanted)
    if _are_conditions(status.get("conditions")):
        stored, now = _conditions_of(live.get("status")), timestamp()
        timed = {each["type"]: _with_transition_time(each, stored, now) for each in status["conditions"]}
        if wanted.get("conditions") is not None and keeps_omitted:
            timed = _conditions_of(kept) | timed
        status["conditions"] = list(timed.values())
    return status


def is_unchanged(status: Document, live: Document, manager: str) -> bool:
    is_same = partial(managed_fields.are_same, _by_type(status))
    return is_same(_by_type(live.get("status") or {})) or is_same(_by_type(_own_status(live, manager)))


def _own_status(live: Document, manager: str) -> Document:
    """All of it, for an object that is cached without `managedFields`."""
    if "managedFields" not in live["metadata"]:
        return live.get("status") or {}
    return managed_fields.applied_part(live, manager, "status").get("status") or {}


def _merged(kept: Any, wanted: Any) -> Any:
    if type(wanted) is list:
        return [_merged(None, each) for each in wanted]
    if type(wanted) is float and wanted.is_integer() and abs(wanted) <= 2**53:
        return int(wanted)  # As the apiserver stores it, or it would differ on every pass.
    if type(wanted) is not dict:
        return wanted
    kept = kept if type(kept) is dict else {}
    changes = {name: _merged(kept.get(name), value) for name, value in wanted.items()}
    return {name: value for name, value in (kept | changes).items() if value is not None}


def _are_conditions(value: Any) -> bool:
    """Some resources have something else under that name."""
    if type(value) is not list or not all(type(it) is dict and type(it.get("type")) is str for it in value):
        return False
    return len({each["type"] for each in value}) == len(value)


def _conditions_of(status: Any) -> dict[str, Document]:
    conditions = status.get("conditions") if type(status) is dict else None
    return {each["type"]: each for each in conditions or ()} if _are_conditions(conditions) else {}


def _with_transition_time(condition: Document, stored: dict[str, Document], now: str) -> Document:
    if condition.get("lastTransitionTime"):
        return condition
    before = stored.get(condition["type"], {})
    since = before.get("lastTransitionTime") if before.get("status") == condition.get("status") else None
    return condition | {"lastTransitionTime": since or now}


def _by_type(status: Document) -> Document:
    """The order of conditions means nothing, and an empty list of them has no owner."""
    is_keyed = "conditions" not in status or _are_conditions(status["conditions"])
    return status | {"conditions": _conditions_of(status)} if is_keyed else status
