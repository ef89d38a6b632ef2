"""Counts the requests that are being answered, each of which keeps its parsed head and its tasks."""

from collections.abc import Callable
from functools import partial

from cachesvc.kube.status import try_again
from cachesvc.memory import LEFT_FOR_HEADS, Allowance
from cachesvc.server.http.backlog import size_of_request
from cachesvc.server.http.exchange import Headers
from cachesvc.upstream.flow_control import Priority

NO_ROOM = try_again(429, "cachesvc has no memory for another request now; raise maxMemory if this lasts")
_TASKS = 6 << 10
# A client's usual head, with a long token.
_USUAL = 40 << 10

_HEADS = {
    Priority.URGENT: Allowance(512 << 10),
    Priority.STREAM: Allowance(1 << 20),
    Priority.ORDINARY: Allowance(1 << 20),
}
_LARGE = Allowance(1 << 20)


def count_head(target: bytes, headers: Headers, copies: int = 1) -> Callable[[], None] | None:
    """Returns what ends the count, or None if the budget has no room."""
    # It is kept a second time, by name or as it goes upstream.
    size = _TASKS + 2 * copies * size_of_request(target, headers)
    priority = Priority.of(target.decode("latin-1"))
    allowance = _LARGE if size > _USUAL else _HEADS[priority]
    # What is large or lasting must not take the room of what is neither.
    leaving = LEFT_FOR_HEADS if size > _USUAL or priority is Priority.STREAM else 0
    return partial(allowance.give_back, size) if allowance.take(size, leaving) else None
