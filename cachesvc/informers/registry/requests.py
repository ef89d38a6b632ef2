"""Who wants a scope cached, and what they ask of its informer."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum

from cachesvc.config.resources import UnchangedWrites
from cachesvc.config.schema import Config
from cachesvc.informers.informer.informer import Informer, Settings
from cachesvc.kube import Scope
from cachesvc.kube.request import PlainReads, strictest


class Source(StrEnum):
    FILE = "file"
    API = "api"
    ON_DEMAND = "on-demand"


@dataclass(frozen=True)
class ScopeRequest:
    scope: Scope
    source: Source
    holder: str = ""
    indexes: frozenset[str] = frozenset()
    trusts_absence: bool = False
    # Readiness waits for it.
    required: bool = False
    # The apiserver can stand in for it, which it cannot for a queue's source or a merged view.
    may_be_forwarded: bool = True
    # The id of the entry with a selector or a merged view for whose sake it is wanted.
    selection: str = ""
    # Towards maxInformers. An entry with members is bounded by memory instead.
    is_counted: bool = True
    # What a read has started has no entry, so it follows `defaults`, across reloads too.
    plain_reads: PlainReads | None = None
    unchanged_writes: UnchangedWrites | None = None


@dataclass(frozen=True)
class Registration:
    """A wanted scope, and the informer that serves it: its own or a wider one."""

    scope: Scope
    # In the order of `Source`.
    wants: list[ScopeRequest]
    informer: Informer

    @property
    def is_required(self) -> bool:
        return any(want.required for want in self.wants)

    @property
    def is_shared(self) -> bool:
        return self.informer.scope != self.scope


class Served:
    """The scopes that one informer serves, with running totals of what their wants ask for."""

    def __init__(self) -> None:
        self.wants: dict[Scope, list[ScopeRequest]] = {}
        self._indexes: Counter[str] = Counter()
        self._plain_reads: Counter[PlainReads | None] = Counter()
        self._unchanged_writes: Counter[UnchangedWrites | None] = Counter()
        self._confirming = 0

    def put(self, scope: Scope, wants: list[ScopeRequest]) -> None:
        """With no wants, it no longer serves the scope."""
        for sign, each in ((-1, self.wants.pop(scope, [])), (1, wants)):
            self._confirming += sign * sum(not want.trusts_absence for want in each)
            for want in each:
                self._plain_reads[want.plain_reads] += sign
                self._unchanged_writes[want.unchanged_writes] += sign
                self._indexes.update(dict.fromkeys(want.indexes, sign))
        self._indexes = +self._indexes
        if wants:
            self.wants[scope] = wants

    def settings(self, config: Config) -> Settings:
        return Settings(
            frozenset(self._indexes),
            trusts_absence=not self._confirming,
            max_staleness=config.max_staleness,
            idle_timeout=config.watch_idle_timeout,
            plain_reads=strictest(each or config.defaults.plain_reads for each in +self._plain_reads),
            skips_unchanged_writes=all(
                (each or config.defaults.unchanged_writes) == "skip" for each in +self._unchanged_writes
            ),
        )
