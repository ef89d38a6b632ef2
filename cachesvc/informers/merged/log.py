"""A merged view's changes in the order in which they came, and where a client at each version stands. No I/O.

Members' events come in no common order, so a version does not name one place in the log. Say that the events
105, 103 and 104 arrive in that order. Lists carry the highest version, so a client that holds 105 may have
seen one, two or all three of them. The log keeps that range for each version that it has given out.
"""

import math
from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple

from cachesvc.kube import Scope
from cachesvc.store import Change, History, RelistDiff, history

# Beside those that events make. Only lists and bookmarks at new versions add to them.
_MOST_SPARE_MARKS = 4096
_MARK_BYTES = 250
# Clients choose their names and selectors, so there is a limit.
_MOST_READERS = 1024


class Reader(NamedTuple):
    program: bytes | None
    scope: Scope


@dataclass(slots=True)
class _Account:
    lists: int = 0
    refusals: int = 0
    # Its refusals before anyone's last list.
    answered_refusals: int = 0


class Holders:
    """Who may resume from a version that was given out before, with a state that is no longer known.

    While nothing is written to the cluster, a restarted sidecar has no other version for its lists than the
    last that its predecessor gave out. The number cannot tell a client that has listed since from one that
    missed an event, so each list admits one watch, of the same program and scope.
    """

    def __init__(self, version: int) -> None:
        self.version = version
        self._accounts: dict[Reader, _Account] = {}
        self._refused: set[Reader] = set()

    def note_list(self, reader: Reader) -> None:
        self._account_of(reader).lists += 1
        # One that lists under another name, or once for several watches, must not be refused for ever.
        while self._refused:
            account = self._accounts[self._refused.pop()]
            account.answered_refusals = account.refusals

    def note_bookmark(self, reader: Reader, watches: int) -> None:
        account = self._account_of(reader)
        account.lists = max(account.lists, watches)

    def admit(self, reader: Reader, watches: int) -> bool:
        """`watches` counts those that it has open."""
        account = self._account_of(reader)
        if watches < max(account.lists, account.answered_refusals):
            return True
        account.refusals += 1
        self._refused.add(reader)
        return False

    def _account_of(self, reader: Reader) -> _Account:
        if reader not in self._accounts and len(self._accounts) >= _MOST_READERS:
            del self._accounts[oldest := next(iter(self._accounts))]
            self._refused.discard(oldest)
        return self._accounts.setdefault(reader, _Account())


class Mark(NamedTuple):
    """A client with this version has seen all before position `first`, and nothing from `last` on."""

    first: int
    last: int


class MergedLog(History):
    """`version` is the highest reached. `floor` stays 0, because `mark_of` says who may resume."""

    def __init__(self, version: int) -> None:
        """`version` must be at least the cluster's at the time when an earlier log was last in use."""
        super().__init__(0)
        self.version = version
        # The position after the last change that did not raise the version.
        self.disordered_until = 0
        # In the order of `first`.
        self._marks: OrderedDict[int, Mark] = OrderedDict()
        # Clients may hold any version up to this from a position that is no longer known.
        self._forgotten = version
        # For the last such version that had to be given out again.
        self.holders = Holders(0)
        # When lists and bookmarks last carried each version, lowest first.
        self._listed_at: OrderedDict[int, float] = OrderedDict()

    @property
    def bytes_with_marks(self) -> int:
        return self.bytes + _MARK_BYTES * len(self._marks)

    def mark_of(self, version: int) -> Mark | None:
        return self._marks.get(version)

    def note_given(self, version: int, position: int) -> None:
        """A client gets this version when it has seen the log up to `position`."""
        if mark := self._marks.get(version):
            if position > mark.last:
                self._marks[version] = Mark(mark.first, position)
        elif version > self._forgotten:
            self._marks[version] = Mark(position, position)

    def give_version(self, now: float) -> int:
        """For a list or a bookmark, from which a client can always resume."""
        if self.version <= self._forgotten and self.version not in self._marks:
            # No member has moved on since the start, or since memory ran short.
            self._marks.pop(self.holders.version, None)
            self._marks[self.version], self.holders = Mark(self.end, self.end), Holders(self.version)
        self.note_given(self.version, self.end)
        self._listed_at[self.version] = now
        while len(self._marks) > self.end - self.start + _MOST_SPARE_MARKS:
            self.forget(next(iter(self._marks)))
        return self.version

    def append(self, item: Change | RelistDiff, now: float) -> None:
        highest = self.version
        super().append(item, now)
        if item.version <= highest:
            self.version, self.disordered_until = highest, self.end
        self.note_given(item.version, self.end)

    def note_bookmark(self, version: int) -> None:
        self.version = max(self.version, version)

    def evict(self, now: float, most: int = history.MAX_BYTES) -> bool:
        """Age alone never takes what a recent list or bookmark needs, or what the next one will."""
        while self._listed_at and now - next(iter(self._listed_at.values())) > history.KEEP_SECONDS:
            self._listed_at.popitem(last=False)
        marks = map(self._marks.get, (next(iter(self._listed_at), self.version), self.version))
        needed = min((mark.first for mark in marks if mark), default=self.end)
        arrived = self._stamps[needed - self.start][0] if needed < self.end else math.inf
        evicted = super().evict(min(now, arrived + history.KEEP_SECONDS - 1), most)
        self.floor = 0
        while self._marks and next(iter(self._marks.values())).first < self.start:
            self.forget(next(iter(self._marks)))
        return evicted

    def forget(self, version: int) -> None:
        del self._marks[version]
        self._listed_at.pop(version, None)
        self._forgotten = max(self._forgotten, version)

    def forget_all(self) -> None:
        self._marks.clear()
        self._listed_at.clear()
        self._forgotten = self.version
