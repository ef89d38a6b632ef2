"""Chooses the informers to tidy, so that thousands of quiet ones cost little more than a hundred."""

from collections.abc import Sequence

from cachesvc.informers.informer import Informer, State

QUIET_AT_ONCE = 100
_QUIET_AFTER = 2.0


def due_for_tidying(informers: Sequence[Informer], tick: int, now: float) -> list[Informer]:
    """Every one that has something going on, and the others in turn."""
    period, quiet_since = (len(informers) - 1) // QUIET_AT_ONCE + 1, now - _QUIET_AFTER
    return [
        each
        for turn, each in enumerate(informers, tick)
        if turn % period == 0
        or each.heard_at > quiet_since
        or each.health.state is not State.SYNCED
        or each.fences.pending
    ]
