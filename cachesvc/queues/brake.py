"""Finds the keys that run in a loop, and says when each may run again. No I/O, and the time is given."""

from collections import OrderedDict
from dataclasses import dataclass

MOST_CLAIMS = 50
WINDOW = 10.0
HOT_INTERVAL = 1.0

_KEY_BYTES = 130
_TIME_BYTES = 32


@dataclass(slots=True)
class Hot:
    since: float
    triggered_at: float
    free_at: float


class Brake:
    def __init__(self) -> None:
        # The longest without a trigger comes first.
        self.hot: OrderedDict[str, Hot] = OrderedDict()
        # The times of each key's last claims. A key that stays in `_older` for a window is dropped with it.
        self._recent: dict[str, list[float]] = {}
        self._older: dict[str, list[float]] = {}
        self._claims = self._older_claims = 0
        self._turns_at = 0.0

    @property
    def bytes(self) -> int:
        keys = len(self._recent) + len(self._older) + 2 * len(self.hot)
        return _KEY_BYTES * keys + _TIME_BYTES * (self._claims + self._older_claims)

    def note_claim(self, key: str, now: float) -> bool:
        """True if this claim makes the key hot."""
        if hot := self.hot.get(key):
            hot.free_at = now + HOT_INTERVAL
            return False
        self._claims += 1
        if (times := self._recent.get(key)) is None:
            times = self._recent[key] = self._older.pop(key, [])
        times.append(now)
        if len(times) <= MOST_CLAIMS or now - times.pop(0) > WINDOW:
            return False
        del self._recent[key]
        self.hot[key] = Hot(now, now, now + HOT_INTERVAL)
        return True

    def note_trigger(self, key: str, now: float) -> None:
        self.sweep(now)
        if hot := self.hot.get(key):
            hot.triggered_at = now
            self.hot.move_to_end(key)

    def sweep(self, now: float) -> None:
        while self.hot and now - next(iter(self.hot.values())).triggered_at >= WINDOW:
            self.hot.popitem(last=False)
        if now >= self._turns_at:
            self._older, self._recent, self._turns_at = self._recent, {}, now + WINDOW
            self._older_claims, self._claims = self._claims, 0
