"""Whether an informer is in step with the apiserver and, if not, why."""

from enum import StrEnum
from typing import NamedTuple

from cachesvc.kube import Status


class State(StrEnum):
    SYNCING = "syncing"
    SYNCED = "synced"
    DISCONNECTED = "disconnected"
    MISSING = "missing"
    FORBIDDEN = "forbidden"
    OVERSIZED = "oversized"


class Health(NamedTuple):
    state: State
    error: str | None = None
    # The apiserver's refusal, once it has lasted too long to be a start-up glitch.
    lasting_refusal: Status | None = None

    @property
    def refused(self) -> bool:
        """It will serve nothing until something outside it changes, so narrower scopes do not count on it."""
        return self.state in (State.MISSING, State.FORBIDDEN, State.OVERSIZED)

    @property
    def may_serve(self) -> bool:
        return self.state in (State.SYNCED, State.DISCONNECTED)
