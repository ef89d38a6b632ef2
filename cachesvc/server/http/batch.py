"""Answers together the GETs that arrive in one round of the event loop."""

import asyncio
from typing import Any, Protocol

from cachesvc.server.http.outbox import Outbox
from cachesvc.server.http.shortcut import Shortcut


class Asker(Protocol):
    transport: asyncio.Transport

    def take_outcome(self, data: bytes, outcome: object) -> bytes | None:
        """Takes what the shortcut made of `data`. Returns a response that is still to be written."""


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
            if asker.transport.is_closing():
                continue
            try:
                outcome = self._shortcut.reply_to(data)
            except Exception:
                outcome = None  # The application will meet it too, and report it to that client alone.
            if response := asker.take_outcome(data, outcome):
                outbox.add(asker.transport, response)
        outbox.send()
