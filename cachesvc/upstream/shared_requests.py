"""Lets callers that need the same answer share one request."""

import asyncio
import math
from collections.abc import Callable, Coroutine, Hashable
from functools import partial
from typing import Generic, TypeVar

from cachesvc import clock

_T = TypeVar("_T")


class SharedRequests(Generic[_T]):
    """Keeps each key's last answer, and its requests under way. Each caller says how recent one must be."""

    def __init__(self, kept_for: float = math.inf) -> None:
        self._kept_for = kept_for
        self._answered: dict[Hashable, tuple[float, asyncio.Task[_T]]] = {}
        self._under_way: dict[Hashable, tuple[float, asyncio.Task[_T]]] = {}

    def find(self, key: Hashable, since: float) -> asyncio.Task[_T] | None:
        """One that was sent at `since` or later. An answer comes first, since a newer request may hang."""
        known = filter(None, (self._answered.get(key), self._under_way.get(key)))
        return next((task for sent_at, task in known if sent_at >= since and not has_failed(task)), None)

    async def answer(
        self, key: Hashable, since: float, request: Callable[[], Coroutine[None, None, _T]]
    ) -> _T:
        if (task := self.find(key, since)) is None:
            self._under_way[key] = sent_at, task = clock.now(), asyncio.create_task(request())
            task.add_done_callback(partial(self._note_end, key, sent_at))
        return await asyncio.shield(task)

    def _note_end(self, key: Hashable, sent_at: float, task: asyncio.Task[_T]) -> None:
        if self._under_way.get(key) == (sent_at, task):
            del self._under_way[key]
        oldest = clock.now() - self._kept_for
        self._answered = {each: answer for each, answer in self._answered.items() if answer[0] > oldest}
        if not has_failed(task) and sent_at >= self._answered.get(key, (sent_at,))[0]:
            self._answered[key] = sent_at, task


def has_failed(task: asyncio.Task[_T]) -> bool:
    return task.done() and (task.cancelled() or task.exception() is not None)
