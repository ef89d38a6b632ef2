"""Keeps small stores' objects unpacked while they are being listed. Unpacking is most of a list's cost."""

import asyncio
from collections.abc import Callable

from cachesvc.memory import BUDGET
from cachesvc.store import StoredObject

# For the whole process. Once full it takes no more, so lists beyond it cost only what they would anyway.
MOST_BYTES = 4 << 20
# It only buys speed, so it stays out of a process that is anywhere near maxMemory.
_LEAST_HEADROOM = 8 * MOST_BYTES
# Then it starts again, without the objects that have been replaced or are no longer listed.
KEEP_SECONDS = 30.0


class Unpacked:
    def __init__(self) -> None:
        self.bytes = 0
        self._bodies: dict[StoredObject, bytes] = {}
        # None until a list needs it.
        self._capacity: int | None = None

    def reader_for(self, store_bytes: int) -> Callable[[StoredObject], bytes]:
        """What gives the bodies of a store that is about this large when unpacked."""
        if store_bytes > MOST_BYTES:
            return StoredObject.body
        if self._capacity is None:
            self._capacity = MOST_BYTES if BUDGET.has_headroom(_LEAST_HEADROOM, displace=False) else 0
            BUDGET.add_buffer(self)
            asyncio.get_running_loop().call_later(KEEP_SECONDS, self._expire)
        return self._body_of

    def give_way(self) -> None:
        self._bodies, self.bytes, self._capacity = {}, 0, 0

    def _body_of(self, stored: StoredObject) -> bytes:
        if (body := self._bodies.get(stored)) is None:
            body = stored.body()
            if stored.codec and self.bytes + len(body) <= (self._capacity or 0):
                self._bodies[stored] = body
                self.bytes += len(body) + stored.own_size
        return body

    def _expire(self) -> None:
        self.give_way()
        self._capacity = None
        BUDGET.remove(self)


UNPACKED = Unpacked()
