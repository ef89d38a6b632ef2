"""Who may resume from a version that was given out before, with a state that is no longer known. No I/O.

While nothing is written to the cluster, a restarted sidecar has no other version for its lists than the last
that its predecessor gave out. The number cannot tell a client that has listed since from one that missed an
event, so each list admits one watch, of the same program and scope.
"""

from dataclasses import dataclass
from typing import NamedTuple

from cachesvc.kube import Scope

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
