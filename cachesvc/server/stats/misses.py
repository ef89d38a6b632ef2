"""The reads that the cache did not answer: one by one, and grouped by resource and reason."""

import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from cachesvc.kube import Read, Reason, Resource, Verb
from cachesvc.server.http.request import ClientRequest

NO_RESOURCE = Resource("", "", "")
LONGEST_TEXT = 400

_KEPT = 500
_SHOWN = 50
_LIFETIME = 3600.0
_MOST_NAMESPACES = 10

_Key = TypeVar("_Key", bound=Hashable)


class Miss(NamedTuple):
    path: str
    verb: Verb
    resource: Resource
    namespace: str
    label_selector: str
    field_selector: str
    user_agent: str
    reason: Reason
    # A plain read of what its program watches.
    watched: bool


@dataclass(slots=True)
class Seen:
    latest: Miss
    count: int = 0
    # Unix time.
    last_seen: float = 0.0
    # Holds "" once a read was of all namespaces, or there are too many to name.
    namespaces: set[str] = field(default_factory=set)


class _Frequent(Generic[_Key]):
    def __init__(self) -> None:
        # The least recently seen first.
        self._seen: dict[_Key, Seen] = {}

    def add(self, key: _Key, miss: Miss, now: float) -> Seen:
        seen = self._seen.pop(key, None)
        if seen is None or seen.last_seen < now - _LIFETIME:
            seen = Seen(miss)
        seen.latest, seen.count, seen.last_seen = miss, seen.count + 1, now
        self._seen[key] = seen
        if len(self._seen) > _KEPT:
            # A flood of one-off misses must not push out the frequent ones.
            older = list(self._seen)[: _KEPT * 3 // 4]
            for rare in sorted(older, key=lambda each: self._seen[each].count)[: _KEPT // 4]:
                del self._seen[rare]
        return seen

    def top(self) -> list[Seen]:
        since = time.time() - _LIFETIME
        recent = (each for each in self._seen.values() if each.last_seen > since)
        return sorted(recent, key=lambda each: (each.count, each.last_seen), reverse=True)[:_SHOWN]


class Misses:
    def __init__(self) -> None:
        self.by_read: _Frequent[Miss] = _Frequent()
        # With bypasses. A thousand names of one resource, each read once, show only here.
        self.by_resource: _Frequent[tuple[Resource, Reason, bool]] = _Frequent()

    def remember(self, request: ClientRequest, read: Read | None, reason: Reason, watched: bool) -> None:
        miss, now = _miss_of(request, read, reason, watched), time.time()
        if reason.result == "miss":
            self.by_read.add(miss, miss, now)
        namespaces = self.by_resource.add((miss.resource, reason, watched), miss, now).namespaces
        has_room = len(namespaces) < _MOST_NAMESPACES or miss.namespace in namespaces
        namespaces.add(miss.namespace if has_room else "")


def user_agent_of(request: ClientRequest) -> str:
    return request.headers.get(b"user-agent", b"")[:LONGEST_TEXT].decode(errors="replace")


def _miss_of(request: ClientRequest, read: Read | None, reason: Reason, watched: bool) -> Miss:
    params = request.query.params
    return Miss(
        request.path[:LONGEST_TEXT],
        read.verb if read else Verb.GET,
        Resource(*(part[:LONGEST_TEXT] for part in read.target.resource)) if read else NO_RESOURCE,
        read.target.namespace[:LONGEST_TEXT] if read else "",
        params.get("labelSelector", "")[:LONGEST_TEXT],
        params.get("fieldSelector", "")[:LONGEST_TEXT],
        user_agent_of(request),
        reason,
        watched,
    )
