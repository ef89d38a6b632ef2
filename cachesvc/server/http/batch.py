"""Answers together the GETs that arrive in one round of the event loop."""

import asyncio
import logging
from typing import Any, Protocol

from cachesvc.server.http.outbox import Outbox
from cachesvc.server.http.shortcut import Shortcut

log = logging.getLogger(__name__)


class Asker(Protocol):
    def has_room(self) -> bool:
        """A response may be made for it now."""

    def take_outcome(self, data: bytes, outcome: object, outbox: Outbox) -> None:
        """Takes what the shortcut made of `data`, or None if it was not asked."""

    def abort(self) -> None: ...


class Batch:
    def __init__(self, shortcut: Shortcut[Any]) -> None:
        self._shortcut = shortcut
        self.waiting: dict[Asker, bytes] = {}

    def add(self, asker: Asker, data: bytes) -> None:
        """For an idle connection, which must call `answer` before it takes any more bytes."""
        if not self.waiting:
            asyncio.get_running_loop().call_soon(self.answer)
        self.waiting[asker] = data

    def answer(self) -> None:
        waiting, self.waiting = self.waiting, {}
        outbox = Outbox()
        for asker, data in waiting.items():
            try:
                outcome = self._shortcut.reply_to(data) if asker.has_room() else None
            except Exception:
                outcome = None  # The application will meet it too, and report it to that client alone.
            try:
                asker.take_outcome(data, outcome, outbox)
            except Exception:
                log.exception("closed a connection that failed unexpectedly")
                asker.abort()
        outbox.send()
