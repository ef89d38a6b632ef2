"""How far an informer's events are behind the cluster.

If the resource was at version U at time t, and an event at or below U comes later, the watch is at least
that late. A version and its time are called a mark here.
"""

import copy
import math
from typing import NamedTuple

# `Age` counts in whole seconds, and a healthy watch is far below one.
_NOTICEABLE = 1.0
_MARK_SPACING = 1.0
_MOST_MARKS = 600
# A write that changes nothing answers with an old version, so one low measure from a write proves little.
_WRITES_COMPARED = 3
_QUIET_SECONDS = 15.0
# Longer than the time between bookmarks, which a resource with no watch cache never gets.
_SILENT_SECONDS = 90.0
# Nothing marks the end of what a resumed watch replays, so this much silence must.
_REPLAY_SECONDS = 2.0


class _Mark(NamedTuple):
    version: int
    at: float
    is_write: bool


class Lag:
    def __init__(self) -> None:
        self.seconds = 0.0
        # When a write's response last gave a measure, or a mark for one.
        self.written_at = -math.inf
        # No deques: an empty one takes 760 bytes, in each of thousands of informers.
        self._marks: list[_Mark] = []
        self._measures: list[float] = []
        self._last_event_at = -math.inf
        # While a watch replays what an outage held back: when the informer was last current.
        self.current_at = math.inf
        self._resumed = _Mark(0, -math.inf, is_write=False)

    def copy(self) -> "Lag":
        """For a successor, whose own watch will give it measures of its own."""
        lag = copy.copy(self)
        lag.written_at, lag._marks, lag._measures = -math.inf, [], self._measures.copy()
        return lag

    def note_resumed(self, version: int, current_at: float, now: float) -> None:
        """A watch has opened after an outage, with the cluster at `version`."""
        self.current_at, self._resumed = current_at, _Mark(version, now, is_write=False)

    def note_watching(self, reached: int, now: float) -> None:
        resumed = self._resumed
        if reached >= resumed.version or now - max(resumed.at, self._last_event_at) > _REPLAY_SECONDS:
            self.current_at = math.inf

    def mark(self, version: int, reached: int, now: float, is_write: bool) -> None:
        """The cluster is at `version` now, and the informer at `reached`."""
        mark, last = _Mark(version, now, is_write), self._marks[-1] if self._marks else None
        if is_write:
            if version < reached or (version == reached and now - self._last_event_at >= _NOTICEABLE):
                return  # It may have changed nothing.
            self.written_at = now
        if version <= reached:
            self._measure(mark, 0)
            self._update()
        elif len(self._marks) < _MOST_MARKS and (last is None or _adds_to(last, mark)):
            self._marks.append(mark)

    def note_event(self, version: int, now: float) -> None:
        if self._marks:
            self._pass_marks_below(version)
            self._last_event_at = now
            self._pass_marks_below(version + 1)
            self._update()
        self._last_event_at = now

    def note_bookmark(self, version: int, now: float) -> None:
        self._pass_marks_below(version + 1)
        self._update()
        self._end_if_quiet(now, _QUIET_SECONDS)

    def note_time(self, now: float) -> None:
        """Called now and then while a watch is open. Its silence counts as age anyway."""
        self._end_if_quiet(now, _SILENT_SECONDS)

    def _end_if_quiet(self, now: float, least: float) -> None:
        if now - self._last_event_at > max(least, self.seconds):
            # Other resources take the cluster's version past this one's, so no event may ever pass these.
            while self._marks and self._marks[0].at < self._last_event_at:
                self._marks.pop(0)
            self._measures.clear()
            self._update()

    def _pass_marks_below(self, version: int) -> None:
        while self._marks and self._marks[0].version < version:
            mark = self._marks.pop(0)
            self._measure(mark, self._last_event_at - mark.at)

    def _measure(self, mark: _Mark, seconds: float) -> None:
        self._measures = [*self._measures, seconds][-_WRITES_COMPARED:] if mark.is_write else [seconds]

    def _update(self) -> None:
        so_far = self._last_event_at - self._marks[0].at if self._marks else 0
        seconds = max(so_far, *self._measures, 0)
        self.seconds = seconds if seconds >= _NOTICEABLE else 0.0


def _adds_to(last: _Mark, mark: _Mark) -> bool:
    return mark.version > last.version and (not mark.is_write or mark.at - last.at > _MARK_SPACING)
