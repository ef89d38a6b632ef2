"""Sets an informer's health, now or unless something else is heard first."""

import asyncio

from cachesvc.informers.informer import Health, Informer, State
from cachesvc.informers.reflector.turns import RefusedTurns

SYNCED = Health(State.SYNCED)


class Marks:
    __slots__ = ("_informer", "_refused_turns", "pending")

    def __init__(self, informer: Informer, refused_turns: RefusedTurns) -> None:
        self.pending: asyncio.TimerHandle | None = None
        self._informer = informer
        self._refused_turns = refused_turns

    def set(self, health: Health) -> None:
        self.cancel()
        if self._informer.health.refused and not health.refused:
            self._refused_turns.note_healed(self._informer.scope.resource)
        self._informer.mark(health)

    def set_later(self, delay: float, health: Health) -> None:
        self.cancel()
        self.pending = asyncio.get_running_loop().call_later(delay, self.set, health)

    def cancel(self) -> None:
        if self.pending:
            self.pending.cancel()
            self.pending = None
