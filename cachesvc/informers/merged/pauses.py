"""The writes that are refused while a client's watches may disagree about a namespace. No I/O.

Its watches hear of a join or a leave one after the other. A ReplicaSet controller that sees its
ReplicaSet and no pods makes more.
"""

from collections.abc import Callable

from cachesvc.kube import Resource, Status
from cachesvc.kube.paths import Target, object_key
from cachesvc.kube.resources import LEASES

PAUSE_AFTER_JOIN = 1.0
# Nothing is owed to a namespace that has left, so this one is long.
PAUSE_AFTER_LEAVE = 30.0
# An operator must keep its Lease, and no controller repeats an Event. A review stores nothing.
_NEVER_REFUSED = frozenset(
    {LEASES, "events", "events.events.k8s.io", "localsubjectaccessreviews.authorization.k8s.io"}
)


class Pauses:
    def __init__(self, is_absent: Callable[[Resource, str], bool]) -> None:
        """`is_absent` tells whether clients have been shown that there is no object with a key."""
        self._is_absent = is_absent
        # By namespace: until when.
        self._joined: dict[str, float] = {}
        # By namespace and view, since it may come back to some views only.
        self._left: dict[str, dict[str, float]] = {}

    def note_join(self, namespace: str, view_id: str, has_objects: bool, now: float) -> None:
        was_away = self._left.get(namespace, {}).pop(view_id, 0) > now
        # A new tenant's first objects are often being made at this very moment.
        if has_objects or was_away:
            self._joined[namespace] = now + PAUSE_AFTER_JOIN

    def note_leave(self, namespace: str, view_id: str, now: float) -> None:
        self._left.setdefault(namespace, {})[view_id] = now + PAUSE_AFTER_LEAVE

    def refusal_of(self, method: str, target: Target, content_type: bytes, now: float) -> Status | None:
        namespace = target.namespace
        if target.resource.group_resource in _NEVER_REFUSED:
            return None
        if (left := self._away_until(namespace) - now) > 0:
            return _refusal(namespace, "left", "writes", left)
        left = self._joined.get(namespace, 0) - now
        if left > 0 and self._creates_or_deletes(method, target, content_type):
            return _refusal(namespace, "entered", "creates and deletes", left)
        return None

    def sweep(self, now: float) -> None:
        self._joined = {name: until for name, until in self._joined.items() if until > now}
        self._left = {name: each for name, each in self._left.items() if self._away_until(name) > now}

    def _away_until(self, namespace: str) -> float:
        return max(self._left.get(namespace, {}).values(), default=0)

    def _creates_or_deletes(self, method: str, target: Target, content_type: bytes) -> bool:
        """An update is corrected by the next one, and some clients never repeat one that was refused."""
        if target.subresource or target.resource.group_resource == "bindings":
            return target.subresource == "eviction"
        if content_type.lower().startswith(b"application/apply-patch"):
            # Some controllers make up a name for each new child, and apply it.
            return self._is_absent(target.resource, object_key(target.namespace, target.name))
        return method in ("POST", "DELETE")


def _refusal(namespace: str, change: str, writes: str, seconds: float) -> Status:
    # Libraries repeat a 5xx by themselves, with no new look, and programs take a 409 for "already exists".
    return Status(
        403,
        f"cachesvc did not send the write: the namespace {namespace} has just {change} the merged views, and"
        f" the client's watches may not agree on that yet; {writes} there resume in {seconds:.1f} s",
    )
