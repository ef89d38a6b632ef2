"""Bounds what one connection has sent and the sidecar has not yet acted on."""

import asyncio
from collections.abc import Callable

from cachesvc.kube.status import Status, try_again
from cachesvc.server.http.exchange import Headers
from cachesvc.server.http.holding import BACKLOGS, Hold

MAX_BYTES = 8 << 20
STALL_SECONDS = 120.0
# Less than a connection costs anyway.
NEGLIGIBLE = 4 << 10
_REQUEST_OVERHEAD = 2500
HEADER_OVERHEAD = 150


def size_of_request(url: bytes, headers: Headers) -> int:
    """Parsed, which keeps the target three times over."""
    fields = sum(len(name) + len(value) + HEADER_OVERHEAD for name, value in headers)
    return _REQUEST_OVERHEAD + 3 * len(url) + fields


class Backlog:
    def __init__(self, measure: Callable[[], int], refuse: Callable[[Status], None]) -> None:
        self._measure = measure
        self._refuse = refuse
        self._hold = Hold(BACKLOGS, self._evict)
        self._stall: asyncio.TimerHandle | None = None

    def update(self) -> None:
        size = self._measure()
        if size > MAX_BYTES:
            self._refuse(try_again(429, f"at most {MAX_BYTES >> 20} MiB of requests may be pipelined"))
        elif size <= NEGLIGIBLE:
            self.clear()
        else:
            self._stall = self._stall or asyncio.get_running_loop().call_later(STALL_SECONDS, self._on_stall)
            self._hold.resize(size)

    def note_progress(self) -> None:
        self._cancel_stall()
        self.update()

    def clear(self) -> None:
        self._cancel_stall()
        self._hold.resize(0)

    def _cancel_stall(self) -> None:
        if self._stall:
            self._stall.cancel()
            self._stall = None

    def _on_stall(self) -> None:
        if self._measure() > NEGLIGIBLE:
            self._refuse(Status(408, f"a request was unfinished, or behind another, for {STALL_SECONDS:g} s"))
        self.clear()

    def _evict(self) -> bool:
        # The count is from the last arrival, and the body may have been taken since.
        if self._measure() > NEGLIGIBLE:
            self._refuse(try_again(429, "cachesvc has no memory for the requests waiting on this connection"))
        return True
