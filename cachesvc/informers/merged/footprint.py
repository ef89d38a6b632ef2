"""A merged view's place in the memory budget. Its objects are its members', and count there."""

from cachesvc import clock
from cachesvc.informers.merged.state import MergedState
from cachesvc.memory import BUDGET


class Footprint:
    def __init__(self, state: MergedState) -> None:
        self._state = state
        BUDGET.add_buffer(self)

    @property
    def bytes(self) -> int:
        return self._log_bytes + self._state.snapshots.bytes + self._state.orphaned_bytes

    def give_way(self) -> None:
        self._state.snapshots.give_way()
        if watchers := self._state.watchers:
            watchers.evict(clock.now(), most=0 if self._state.orphaned_bytes else watchers.log.bytes // 2)

    def close(self) -> None:
        BUDGET.remove(self)

    @property
    def _log_bytes(self) -> int:
        return self._state.watchers.log.bytes_with_marks if self._state.watchers else 0
