"""An event loop that never waits: when nothing is ready, its time jumps to the next timer."""

import asyncio
import selectors
from unittest import mock

from cachesvc import clock


class _Selector(selectors.SelectSelector):
    now = 1000.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        self.now += timeout
        return []


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        super().__init__(selector := _Selector())
        self.time = lambda: selector.now


def run(main):
    """As `asyncio.run`, for code that does no I/O. `clock.now` follows the loop's time."""
    with (
        asyncio.Runner(loop_factory=_Loop) as runner,
        mock.patch.object(clock, "now", runner.get_loop().time),
    ):
        return runner.run(main)
